"""Whether a step's time would stay true if its process were stopped every few milliseconds, found by measuring.

What goes on while a process is stopped would be hidden: a sleep, a read, another process, and the clock.
"""

from __future__ import annotations

import collections
import contextlib
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.paths import PACKAGE
from stepbench.worker.timing.pinning import TASKS

# The share of the steps' time that may go to waiting.
TOLERATED = 0.01
# A thread is working if it runs for this share of the time.
WORKING = 0.05
# Other programs are in the way if threads wait for a core for this share of the time.
CROWDED = 0.25
# A shorter wait in a few of the steps may be the machine's. Slices count it either way.
LONG_WAIT_SECONDS = 0.25
CLOCKS = {
    *(name + unit for name in ("time", "monotonic", "perf_counter", "clock_gettime") for unit in ("", "_ns")),
    *("now", "utcnow"),
}
# At one place in the code, in a step. That is enough to time it for a log, and too few to wait for a deadline.
MOST_CLOCK_READS = 2
IMPOSSIBLE, POLLS = "is not on a CPU under Linux", "reads the clock"


def is_possible(case: Case) -> bool:
    """Some sandboxes do not say what their threads did."""
    return case.device_type == "cpu" and any(ran for ran, _ in _schedule().values())


class Activity:
    """What this process's threads did during whole steps."""

    def __init__(self, cores: int) -> None:
        self._seconds = self._waited = self._queued = self._cpu = 0.0
        self._cores = cores
        self._waiting_shares: list[float] = []
        self._ran: collections.Counter[int] = collections.Counter()
        """Nanoseconds, by thread."""
        self._has_children = False
        self.spins = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        import resource

        def read() -> tuple[float, ...]:
            sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
            return time.perf_counter(), time.thread_time(), time.process_time(), sleeps, children

        before, start = _schedule(), read()
        yield
        seconds, own, everyone, sleeps, children = (b - a for a, b in zip(start, read(), strict=True))
        queued = 0.0
        for thread, (ran, in_queue) in _schedule().items():
            self._ran[thread] += ran - before.get(thread, (0, 0))[0]
            queued += in_queue - before.get(thread, (0, 0))[1]
        self._seconds += seconds
        self._queued += queued / 1e9
        self._cpu += everyone - own
        # This thread also sleeps while another has no core. Unless they spin, one that works is no wait either.
        busy = own if self.spins and queued / 1e9 < CROWDED * seconds else everyone
        waited = max(0.0, seconds - busy - queued / 1e9) if sleeps else 0.0
        self._waited += waited
        self._waiting_shares.append(waited / seconds)
        self._has_children |= bool(children) or has_children()

    @property
    def helpers(self) -> list[int]:
        """The threads that worked besides this one, busiest first."""
        working = [thread for thread, ran in self._ran.most_common() if ran > WORKING * self._seconds * 1e9]
        return [thread for thread in working if thread != threading.get_native_id()]

    @property
    def crowding(self) -> float | None:
        """The share of the time that other programs kept a thread waiting for a core, if that was much."""
        crowded = self._queued > CROWDED * self._seconds and not self._competition()
        return min(1.0, self._queued / self._seconds) if crowded else None

    def obstacle(self) -> str | None:
        usually = statistics.median(self._waiting_shares) > TOLERATED
        waits = usually or self._waited > max(TOLERATED * self._seconds, LONG_WAIT_SECONDS)
        return self._competition() or ("sleeps or waits" if waits else None)

    def _competition(self) -> str | None:
        if self._has_children:
            return "has child processes"
        torchs = torch.get_num_threads() - 1
        if len(self.helpers) > torchs or self._cpu > (torchs + 2 * WORKING) * self._seconds:
            return "has threads of its own"
        return "has more threads than cores" if len(self.helpers) >= self._cores else None


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class ClockWatch:
    """A step that works until a deadline would count the other side's slices as its own."""

    def __init__(self) -> None:
        self._reads: collections.Counter[tuple[CodeType, int]] = collections.Counter()

    @property
    def is_polled(self) -> bool:
        return max(self._reads.values(), default=0) > MOST_CLOCK_READS

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For one step."""

        def on_event(frame: FrameType, event: str, function: Any) -> None:
            if (
                event == "c_call"
                and function.__name__ in CLOCKS
                and not frame.f_code.co_filename.startswith(own)
            ):
                self._reads[frame.f_code, frame.f_lasti] += 1

        usual, own = sys.getprofile(), (str(PACKAGE / "core"), str(PACKAGE / "worker"))
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(usual)


def reads_clock(step: Callable[[], object], steps: int) -> bool:
    for _ in range(steps):
        with (clock := ClockWatch()).watching():
            step()
        if clock.is_polled:
            return True
    return False


def _schedule() -> dict[int, tuple[int, int]]:
    """For each thread, its nanoseconds on a core and in the queue for one."""
    times = {}
    for file in TASKS.glob("*/schedstat"):
        with contextlib.suppress(OSError, ValueError):
            ran, queued, _ = map(int, file.read_text().split())
            times[int(file.parent.name)] = ran, queued
    return times
