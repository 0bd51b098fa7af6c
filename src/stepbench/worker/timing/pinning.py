"""Keeps torch's threads on a core each. Linux only.

They spin while they wait for each other. Two that land on one core, as they do when they wake together or when
another program runs, make a step many times slower.
"""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cores import physical_cores

TASKS = Path("/proc/self/task")
# An operator on this many values for each thread uses them all.
VALUES_PER_THREAD = 2**16
# A case that would need more has cores to spare.
MOST_IDLE_TEAMS = 4


def threads() -> set[int]:
    return {int(path.name) for path in TASKS.iterdir()}


class Pins:
    """Make it before the model is built, whose code may ask for this thread's cores or hand them on."""

    def __init__(self) -> None:
        self._cores = physical_cores() if sys.platform == "linux" else []
        self.count = sum(map(len, self._cores))
        self._helpers: list[int] = []

    def start_helpers(self, case: Case) -> None:
        """Starts and pins torch's other threads. This one stays free until it `join`s them."""
        if case.device_type != "cpu" or not 1 < (case.threads or torch.get_num_threads()) <= self.count:
            return
        _set_threads(case)
        before = threads()
        _use_every_thread()
        self._helpers = sorted(threads() - before)
        _pin(zip(self._helpers, ({core} for core in self.cores(self._helpers)[1:]), strict=False))

    def join(self) -> None:
        if self._helpers:
            self.place(self._helpers, self.cores(self._helpers))

    def cores(self, helpers: Sequence[int]) -> list[int]:
        """For this thread and those: where the scheduler last ran them, which is where other programs are not."""
        last = []
        for thread in (threading.get_native_id(), *helpers):
            with contextlib.suppress(OSError):
                last.append(int((TASKS / str(thread) / "stat").read_text().rpartition(")")[2].split()[36]))
        used = [core for cpu in last for core in self._cores if cpu in core]
        cores = list(dict.fromkeys(map(tuple, [*used, *self._cores])))
        cpus = [*(core[0] for core in cores), *(cpu for core in cores for cpu in core[1:])]
        return cpus[: 1 + len(helpers)]

    def place(self, helpers: Sequence[int], cores: Sequence[int]) -> None:
        """The first core is for this thread.

        With several helpers it gets all of them: OpenMP then ends and starts some as operators need fewer and
        more, and a new thread has the cores of the one that started it.
        """
        _pin(zip(helpers, ({core} for core in cores[1:]), strict=False))
        _pin([(threading.get_native_id(), set(cores if len(helpers) > 1 else cores[:1]))])


def _pin(places: Iterable[tuple[int, set[int]]]) -> None:
    for thread, cores in places:
        with contextlib.suppress(OSError):  # it has ended, or this is not allowed
            os.sched_setaffinity(thread, cores)


def stop_spinning(case: Case) -> None:
    """Has torch's threads sleep while they wait, for good. Beside other programs, that is far quicker.

    GNU OpenMP reads its settings only as it loads, but hardly spins once it has more threads than there are cores.
    """
    count = case.threads or torch.get_num_threads()
    if sys.platform != "linux" or case.device_type != "cpu" or count < 2:
        return
    _set_threads(case)
    for _ in range(min(MOST_IDLE_TEAMS, math.ceil(((os.cpu_count() or 1) + 1 - count) / (count - 1)))):
        started = threading.Event()
        threading.Thread(target=_idle_team, args=(started,), daemon=True).start()
        started.wait()


def _idle_team(started: threading.Event) -> None:
    try:
        _use_every_thread()
    finally:
        started.set()
    threading.Event().wait()


def _set_threads(case: Case) -> None:
    if case.threads and case.threads != torch.get_num_threads():
        torch.set_num_threads(case.threads)


def _use_every_thread() -> None:
    torch.zeros(torch.get_num_threads() * VALUES_PER_THREAD, dtype=torch.uint8, device="cpu").add_(1)
