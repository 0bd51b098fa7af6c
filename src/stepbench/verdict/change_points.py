"""Finds the lasting steps in a series of times or sizes. Knows nothing of runs or commits.

All sums are on logarithms. Spikes are clipped, likely places are proposed at every scale, and then the weakest
is dropped until each one that is left stands out from the noise that remains around the levels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, stdtrit

from stepbench.verdict.intervals import ALPHA, MAD_TO_DEVIATION

# A level must hold for this many values. Anything shorter is a spike.
LASTING = 3
SMALLEST_STEP = 0.03
# Sizes often repeat exactly, and a test needs some noise to divide by.
LEAST_NOISE = 0.002
# In deviations: how far a value may stray from its neighbours, and how strong a proposal must be.
CLIP, PROPOSAL = 2.5, 3.0
# Neighbouring runs share some of their luck, which a short series cannot show. Past the most, a step could
# not be told from drift.
LEAST_CORRELATION, MOST_CORRELATION = 0.35, 0.9
# Places whose squared error is within this many variances of the best make a 95% set (Siegmund, 1988).
PLACE_TOLERANCE = 7.35
# The last few values may be too few to prove a step, so a jump there that noise would rarely make is reported.
NEWEST, JUMP_DEVIATIONS, SMALLEST_JUMP = 5, 8.0, 0.25

Values = NDArray[np.float64]


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """Of the first value at the new level."""
    before: float
    after: float
    """The median of each level."""
    earliest: int
    latest: int
    """The noise allows any index from one to the other."""
    lasting: bool = True
    """False for a rise in the last values, which are too few to tell."""

    @property
    def ratio(self) -> float:
        return self.after / self.before

    def is_undone_at(self, value: float) -> bool:
        """For a rise: the value is less than a step above the old level, and nearer to it than to the new one."""
        return value < self.before * min(1 + SMALLEST_STEP, math.sqrt(self.ratio))


def find_change_points(values: Sequence[float], series: int = 1) -> list[ChangePoint]:
    """Of positive values, oldest first. `series` is how many share the chance ALPHA of any false step."""
    if len(values) <= LASTING:
        return []
    logs = np.log(np.asarray(values, dtype=np.float64))
    noise = max(MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2), LEAST_NOISE)
    clipped = _clipped(logs, noise)
    edges = _pruned(logs, clipped, [0, *_proposed(clipped, noise), len(clipped)], ALPHA / series)
    levels = [math.exp(np.median(logs[start:end])) for start, end in itertools.pairwise(edges)]
    deviation = _noise(clipped, edges)[1]
    steps = [
        ChangePoint(
            edges[n],
            levels[n - 1],
            levels[n],
            *_places(clipped, edges[n - 1], edges[n], edges[n + 1], deviation),
        )
        for n in range(1, len(edges) - 1)
    ]
    return [*(step for step in steps if _matters(math.log(step.ratio))), *_jump(logs, edges[-2])]


def _matters(log_ratio: float) -> bool:
    return abs(log_ratio) >= math.log1p(SMALLEST_STEP)


def _clipped(logs: Values, noise: float) -> Values:
    reach = min(LASTING - 1, (len(logs) - 1) // 2)
    windows = np.lib.stride_tricks.sliding_window_view(logs, 2 * reach + 1)
    middle = np.pad(np.median(windows, axis=1), reach, mode="edge")
    return np.clip(logs, middle - CLIP * noise, middle + CLIP * noise)


def _contrasts(values: Values, reach: int) -> Values:
    """For each place from LASTING on, how far apart the means of up to `reach` values on each side are."""
    sums = np.concatenate(([0.0], np.cumsum(values)))
    places = np.arange(LASTING, len(values) - LASTING + 1)
    left, right = np.minimum(places, reach), np.minimum(len(values) - places, reach)
    gap = (sums[places + right] - sums[places]) / right - (sums[places] - sums[places - left]) / left
    return np.abs(gap) / np.sqrt(1 / left + 1 / right)  # type: ignore[no-any-return]


def _proposed(values: Values, noise: float) -> list[int]:
    """Short reaches find a step that was soon undone, and long ones a small step."""
    places, spans = [], [(0, len(values))]
    while spans:
        start, end = spans.pop()
        if end - start < 2 * LASTING:
            continue
        reaches = [LASTING * 2**power for power in range(math.ceil(math.log2((end - start) / LASTING)) + 1)]
        strengths = np.max([_contrasts(values[start:end], reach) for reach in reaches], axis=0)
        if strengths.max() > PROPOSAL * noise:
            places.append(start + LASTING + int(strengths.argmax()))
            spans += [(start, places[-1]), (places[-1], end)]
    return sorted(places)


def _pruned(logs: Values, values: Values, edges: list[int], alpha: float) -> list[int]:
    while len(edges) > 2:
        sizes = np.diff(edges)
        gaps = np.diff(np.add.reduceat(values, edges[:-1]) / sizes)
        variances, deviation, freedom = _noise(values, edges)
        # A stretch that is noisier than the rest is held to its own noise.
        local = (variances[:-1] * sizes[:-1] + variances[1:] * sizes[1:]) / (sizes[:-1] + sizes[1:])
        errors = np.sqrt(np.maximum(local, deviation**2) * (1 / sizes[:-1] + 1 / sizes[1:]))
        strengths = np.abs(gaps) / errors * [_matters(gap) or 1e-3 for gap in gaps]
        # Every place was tried, at several scales.
        share, weakest = alpha / (4 * len(values)), int(strengths.argmin())
        if strengths[weakest] > -stdtrit(freedom, share):
            chances = _chances_of_spikes(logs, edges)
            if max(chances) < share:
                break
            weakest = chances.index(max(chances))
        del edges[weakest + 1]
        for n in {max(weakest, 1), weakest + 1} & set(range(1, len(edges) - 1)):
            span = values[edges[n - 1] : edges[n + 1]]
            edges[n] = edges[n - 1] + LASTING + int(_contrasts(span, len(span)).argmax())
    return edges


def _chances_of_spikes(logs: Values, edges: list[int]) -> list[float]:
    """For each step, the chance that its shorter level is only a cluster of the spikes seen elsewhere."""
    levels = [
        (logs[start:end], float(np.median(logs[start:end]))) for start, end in itertools.pairwise(edges)
    ]
    residuals = np.concatenate([own - middle for own, middle in levels])
    chances = []
    for pair in itertools.pairwise(levels):
        (short, odd), (_, usual) = sorted(pair, key=lambda level: len(level[0]))
        way, half = math.copysign(1, odd - usual), abs(odd - usual) / 2
        spikes = int((way * residuals > half).sum())
        # One spike gives no rate.
        rate = spikes / (len(logs) - len(short)) if spikes > 1 else 0
        chances.append(float(bdtrc((way * (short - usual) > half).sum() - 1, len(short), min(rate, 1))))
    return chances


def _noise(values: Values, edges: list[int]) -> tuple[Values, float, int]:
    """What a mean is subject to: each level's variance, and the deviation over all with its degrees of freedom."""
    sizes = np.diff(edges)
    residuals = values - np.repeat(np.add.reduceat(values, edges[:-1]) / sizes, sizes)
    squares, freedom = np.add.reduceat(residuals**2, edges[:-1]), len(values) - len(sizes)
    seen = float(residuals[1:] @ residuals[:-1]) / (float(squares.sum()) or 1.0)
    # Each level that is fitted hides some correlation, and the estimate has an error of its own.
    hidden = (1 + 3 * seen) * len(sizes) / len(values) + 1 / math.sqrt(len(values))
    correlation = min(max(seen + hidden, LEAST_CORRELATION), MOST_CORRELATION)
    inflation = (1 + correlation) / (1 - correlation)
    deviation = max(math.sqrt(inflation * squares.sum() / freedom), LEAST_NOISE)
    return inflation * squares / (sizes - 1), deviation, freedom


def _places(values: Values, start: int, index: int, end: int, deviation: float) -> tuple[int, int]:
    before, after = values[start:index].mean(), values[index:end].mean()
    span = values[start : end - 1]
    errors = np.cumsum((span - before) ** 2 - (span - after) ** 2)
    likely = start + 1 + np.flatnonzero(errors <= errors.min() + PLACE_TOLERANCE * deviation**2)
    return min(int(likely[0]), index), max(int(likely[-1]), index)


def _jump(logs: Values, start: int) -> list[ChangePoint]:
    for index in range(max(len(logs) - NEWEST, start + LASTING), len(logs)):
        level, last = logs[start:index], logs[index:]
        middle, freedom = float(np.median(level)), len(level) - 1
        # Few values understate their own spread.
        least = JUMP_DEVIATIONS * float(level.std(ddof=1)) * (1 + LASTING / freedom)
        if last.min() > max(level.max(), middle + max(least, math.log1p(SMALLEST_JUMP))):
            return [
                ChangePoint(index, math.exp(middle), math.exp(np.median(last)), index, index, lasting=False)
            ]
    return []
