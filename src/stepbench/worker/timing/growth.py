"""Refuses a step whose work keeps growing, since its time would follow the length of the run.

Its state may be anywhere, so the step itself is watched: the values that its operators write, which have no
noise, and its time, which also shows work outside torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepbench.core.errors import CaseFailed
from stepbench.worker import tensors
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing.sampling import Take

# Nothing more is run unless even the best of the last samples is this much slower than the fastest step.
SUSPECT = 1.3
# Each of these stretches makes the run longer by this share, and must raise the work by this factor.
STRETCHES, LONGER, RISE = 4, 0.4, 1.1
# The work is read from this many single updates, which other programs interrupt least.
PROBES = 8


def check(
    take: Take,
    samples: Sequence[float],
    fastest: float,
    steps: int,
    multiple: int = 1,
    count: Callable[[], float] | None = None,
) -> None:
    """`fastest` is the shortest of the `steps` so far. `count` takes an update, and returns its exact work."""
    if min(samples[-math.ceil(len(samples) / 3) :]) < SUSPECT * fastest:
        return

    def seconds() -> float:
        return take(multiple)

    try:
        rising = {seconds: _probes(seconds)}
        if min(rising[seconds]) < SUSPECT * fastest:
            return
        rising |= {count: _probes(count)} if count else {}
        for _ in range(STRETCHES):
            steps += len(rising) * PROBES * multiple
            stretch = multiple * math.ceil(LONGER * steps / multiple)
            latest, steps = take(stretch), steps + stretch
            rising = {read: now for read, before in rising.items() if _rose(before, now := _probes(read))}
            if not rising:
                return
    except Exception:  # these steps are no part of the result, and a leak may have used up the memory
        return
    raise CaseFailed(
        "invalid",
        f"the step's work keeps growing, from {fastest * 1e3:.3g} ms to {latest * 1e3:.3g} ms over {steps:,} "
        "steps, so it has no one time; pass what grows, such as a cache, as an input, which is put back "
        "before each step",
    )


def _probes(read: Callable[[], float]) -> list[float]:
    return [read() for _ in range(PROBES)]


def _rose(before: list[float], now: list[float]) -> bool:
    """Past the two lowest, which work that varies at random seldom is, and hardly ever in every stretch."""
    return min(now) > max(RISE * min(before), sorted(before)[1])


def values_written(workload: Workload, steps: int) -> int:
    with torch.compiler.set_stance("force_eager"), _Writes() as writes:  # type: ignore[no-untyped-call]
        for _ in range(steps):
            workload.step()
    return int(writes.total)


class _Writes(TorchDispatchMode):
    supports_higher_order_operators = True
    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not getattr(func, "is_view", False):
            self.total += sum(tensor.numel() for tensor in tensors.leaves(result))
        return result
