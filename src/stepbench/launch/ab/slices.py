"""Takes one sample on both sides at once, in alternating slices of a few milliseconds.

A shared machine's speed changes within a step. Only one side runs at a time, and so both meet the same changes.
"""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from stepbench.core import wire
from stepbench.core.messages.job import Sliced
from stepbench.launch.workers.process import ProcessWorker

# A slice has a part for each thread, as more of them take longer to stop and to wake.
SLICE_SECONDS, THREAD_SECONDS, LONGEST_SECONDS = 0.002, 0.001, 0.02
# Slices vary by this much, so that no rhythm of the code's or the kernel's can keep in step with them.
JITTER = 0.3


class SlicedSample:
    """One side's. It begins stopped, and is left so."""

    def __init__(self, worker: ProcessWorker, steps: int, threads: int, spins: bool) -> None:
        """Where threads do not spin, one that sleeps while another works is only waiting for it."""
        self._worker, self._steps, self._spins = worker, steps, spins
        self._length = min(LONGEST_SECONDS, SLICE_SECONDS + threads * THREAD_SECONDS)
        self._asleep: list[tuple[float, float]] = []
        worker.send("sliced_sample", steps=steps)

    def run_slice(self, chance: random.Random) -> float | None:
        """Returns the seconds per step, once it has ended.

        A sleep would go on while the side is stopped, so a slice ends only while the side is running.
        """
        worker = self._worker
        worker.pause(False)
        while True:
            start = time.perf_counter()
            if worker.has_replied(self._length * chance.uniform(1 - JITTER, 1 + JITTER)):
                return self._result()
            end = time.perf_counter()
            if not worker.is_asleep(wholly=not self._spins):
                worker.stop()
                return None
            self._asleep.append((start, end))

    def _result(self) -> float:
        self._worker.stop()
        sample = wire.from_json(Sliced, self._worker.receive())
        return (sample.cpu_seconds + _within(self._asleep, sample)) / self._steps


def _within(asleep: Sequence[tuple[float, float]], sample: Sliced) -> float:
    """Each look that found it asleep stands for the time since the one before. It also sleeps between calls."""
    return sum(
        end - max(start, sample.start)
        for start, end in asleep
        if sample.start < end < sample.end and not any(first < end < last for first, last in sample.gaps)
    )
