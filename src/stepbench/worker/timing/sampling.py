"""When to stop warming up, and when to stop sampling.

Every decision rests on the sampled times alone, never on a clock of its own. So ranks that share their
times make the same decisions, and tests can drive it with made-up times.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Generator
from dataclasses import replace

from stepbench.core.cases.budget import DEFAULT_ROUNDS, Budget
from stepbench.core.results.metrics import STEPS_FOR_PERCENTILE, Warmup

Take = Callable[[int], float]
"""Runs that many steps between two reads of the timer, and returns the seconds per step."""

WARMUP_SECONDS = 10.0
SETTLED_WITHIN = 0.05
NEAR_SETTLED = 1.15
# Steps this long average out their own noise, so two that agree are enough.
LONG_STEP_SECONDS = 0.25
# Past this, the default number of rounds gives way: an emulated fp16 step can take a minute.
SLOW_SAMPLING_SECONDS = 30.0
# Each halves the loss scale, so after this many the gradients are not finite at any useful scale.
MOST_SKIPPED_UPDATES = 20
# A percentile whose steps would take longer than this is left out, unless the user asks for that many.
LATENCY_SECONDS = 120.0
# Each single step is saved, and more than this many add nothing to p99.
MOST_SINGLE_STEPS = 5000


def steps_per_sample(step_seconds: float, budget: Budget, multiple: int = 1) -> int:
    # A fifth more, so that samples still last long enough if steps speed up a little.
    return multiple * max(1, math.ceil(1.2 * budget.min_time / max(step_seconds * multiple, 1e-7)))


def warm_up(take: Take, budget: Budget, skipped: Callable[[], int] = lambda: 0, multiple: int = 1) -> Warmup:
    """Step until the time stops changing. `skipped` counts the loss scaler's skipped updates so far."""
    plan = warming_up(budget, skipped, multiple)
    size = next(plan)
    while isinstance(size, int):
        size = plan.send(take(size))
    return size


def warming_up(
    budget: Budget, skipped: Callable[[], int] = lambda: 0, multiple: int = 1
) -> Generator[int | Warmup, float]:
    """Yields a number of steps, to be sent their seconds per step, and in the end what that came to."""
    limit = max(WARMUP_SECONDS, budget.max_time)
    least = min(budget.max_time / 2, 1.0)  # a GPU's clocks take a moment to rise
    times: list[float] = []
    steps, spent, size, skips = 0, 0.0, multiple, skipped()
    while True:
        times.append((yield size))
        steps, spent = steps + size, spent + times[-1] * size
        skips, before = skipped(), skips
        if before < skips < MOST_SKIPPED_UPDATES:
            continue
        if budget.settled_step and _is_near(times, budget.settled_step):
            yield Warmup(steps, spent, times[-1], settled=True)
        settled = _settled(times)
        # The first may hold one-off work of any length, such as kernel selection, so it is not charged.
        charged = spent - times[0] * multiple
        if (settled and charged >= least) or charged >= limit or steps >= budget.max_warmup_steps:
            yield Warmup(steps, spent, min(times[-3:]), settled)
        half_sample = steps_per_sample(2 * times[-1], budget, multiple)
        size = min(half_sample, multiple * (budget.max_warmup_steps - steps))


def _is_near(times: list[float], settled_step: float) -> bool:
    """The machine may be slower than it was, and then it is enough that the steps have stopped getting faster."""
    return times[-1] <= NEAR_SETTLED * settled_step or (
        len(times) >= 3 and NEAR_SETTLED * times[-1] >= min(times[:-1])
    )


def _settled(times: list[float]) -> bool:
    window = 1 if times[-1] >= LONG_STEP_SECONDS else 3
    if len(times) < 2 * window:
        return False
    recent, earlier = statistics.median(times[-window:]), statistics.median(times[-2 * window : -window])
    return abs(recent - earlier) <= SETTLED_WITHIN * earlier


def for_latency(budget: Budget, step_seconds: float) -> Budget:
    """Enough single steps for the highest percentile that there is time for."""
    affordable = max(LATENCY_SECONDS, budget.max_time) / step_seconds
    enough = max((steps for steps in STEPS_FOR_PERCENTILE.values() if steps <= affordable), default=None)
    max_time = min(budget.max_time, MOST_SINGLE_STEPS * step_seconds)
    return replace(budget, min_rounds=budget.min_rounds or enough, max_time=max_time)


def collect(take: Take, budget: Budget, size: int) -> list[float]:
    samples: list[float] = []
    spent = 0.0
    while True:
        samples.append(take(size))
        spent += samples[-1] * size
        if len(samples) >= (budget.min_rounds or DEFAULT_ROUNDS):
            if spent >= budget.max_time or _precise(samples, budget):
                return samples
        elif budget.min_rounds is None and spent >= max(SLOW_SAMPLING_SECONDS, budget.max_time):
            return samples


def _precise(samples: list[float], budget: Budget) -> bool:
    if budget.precision is None or len(samples) < 2:
        return False
    z = statistics.NormalDist().inv_cdf(0.5 + budget.confidence / 2)
    margin = z * statistics.stdev(samples) / math.sqrt(len(samples))
    return margin <= budget.precision * statistics.fmean(samples)
