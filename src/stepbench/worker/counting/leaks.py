"""Notices memory that each step keeps for good."""

from __future__ import annotations

import gc
import math

import torch

from stepbench.worker.counting import memory
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.step.workload import Workload

# The allocator's own caches, and the harness's lists of samples, grow by less than these.
LEAST_BYTES_PER_STEP, LEAST_BYTES = 4096, 2**16
# Memory that grew over the samples must grow again in each of these. A cache fills up, and a leak goes on.
STRETCHES = 3
# A stretch is a third of the samples, or up to this long if a slow leak needs that to show.
STRETCH_SECONDS = 0.5


class LeakWatch:
    """Make it before the samples. It reads nothing between them."""

    def __init__(self, device: torch.device) -> None:
        gc.collect(1)  # a full collection would let a GPU cool
        self._before = {place: memory.in_use(place) for place in (device, torch.device("cpu"))}

    def growth(
        self, workload: Workload, ranks: Ranks, steps: int, seconds: float
    ) -> dict[torch.device, float]:
        """Bytes a step, in each place that can be read: 0 unless it grew, and goes on growing in further steps.

        `steps` were taken since it was made, in that many `seconds`.
        """
        rates = {}
        for place, before in self._before.items():
            if before is None or not steps:
                continue
            rate = ranks.largest((_in_use(place) - before) / steps)
            if rate < LEAST_BYTES_PER_STEP:
                rates[place] = 0.0
                continue
            stretch = max(steps / STRETCHES, min(2 * LEAST_BYTES / rate, STRETCH_SECONDS * steps / seconds))
            rates[place] = _confirmed(rate, place, workload, ranks, stretch)
        return rates


def _confirmed(rate: float, place: torch.device, workload: Workload, ranks: Ranks, stretch: float) -> float:
    steps = workload.case.accumulate * math.ceil(stretch / workload.case.accumulate)
    readings = [_in_use(place)]
    for _ in range(STRETCHES):
        try:
            for _ in range(steps):
                workload.step()
        except Exception:  # most likely, the leak has used up the memory
            return rate
        workload.token_seconds.clear()
        readings.append(_in_use(place))
        if ranks.largest(readings[-1] - readings[-2]) < max(LEAST_BYTES, steps * LEAST_BYTES_PER_STEP):
            return 0.0
    return ranks.largest(readings[-1] - readings[0]) / (STRETCHES * steps)


def _in_use(place: torch.device) -> int:
    gc.collect()  # garbage that awaits the collector is no leak
    return memory.in_use(place) or 0
