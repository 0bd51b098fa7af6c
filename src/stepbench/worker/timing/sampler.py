"""Takes samples: timed steps on every rank at once, and then a check of their output."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from dataclasses import dataclass

from stepbench.core.collector import collector_paused
from stepbench.core.messages.job import Sliced
from stepbench.worker.counting.leaks import LeakWatch
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.step.workload import Workload


@dataclass(frozen=True)
class Sample:
    steps: int
    seconds: float
    """Per step, on the slowest rank, as is `first_token`."""
    first_token: float
    by_rank: list[float]


class Sampler:
    def __init__(self, workload: Workload, ranks: Ranks, disable_gc: bool) -> None:
        self._workload, self._ranks = workload, ranks
        self._collector = collector_paused if disable_gc else contextlib.nullcontext
        self.fastest = math.inf
        """Seconds per step in the fastest sample ever, whatever was restarted since."""
        self.restart()

    def restart(self) -> None:
        """Forget the samples so far."""
        self.taken: list[Sample] = []
        self.steps, self.seconds = 0, 0.0
        """Also of the sliced samples, which are not among those `taken`."""
        self.leaks = LeakWatch(self._workload.device)
        self._workload.token_seconds.clear()

    def take(self, steps: int) -> float:
        """Seconds per step. A latency case waits for the device after each one."""
        if self._workload.case.latency:
            return statistics.fmean(self._time(1) for _ in range(steps))
        return self._time(steps)

    def take_sliced(self, steps: int) -> Sliced:
        workload, tokens = self._workload, len(self._workload.token_seconds)
        workload.refresh()
        with self._collector():
            start = time.perf_counter()
            sample = Sliced(workload.time_steps(steps, time.thread_time), start, time.perf_counter())
        workload.check_output()
        del workload.token_seconds[tokens:]
        self.steps, self.seconds = self.steps + steps, self.seconds + sample.cpu_seconds
        return sample

    def _time(self, steps: int) -> float:
        workload = self._workload
        workload.first_token_seconds = 0.0
        workload.refresh()
        self._ranks.barrier()
        with self._collector():
            seconds = workload.time_steps(steps) / steps
        first_token = workload.first_token_seconds / steps
        workload.check_output()
        gathered = self._ranks.gather([seconds, first_token])
        slowest, first_token = max(gathered)
        self.taken.append(Sample(steps, slowest, first_token, [times[0] for times in gathered]))
        self.steps, self.seconds = self.steps + steps, self.seconds + steps * slowest
        self.fastest = min(self.fastest, slowest)
        return slowest
