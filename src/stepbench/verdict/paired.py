"""A paired test in randomised blocks: from process pairs to an interval. Knows nothing of how they were taken.

Each pair gives two ratios. That of typical steps is precise on a shared machine, and blind to stalls. That of
total times is what a user pays, and is noisy. The first decides, unless the second shows it to be wrong.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stepbench.verdict import intervals
from stepbench.verdict.intervals import Interval

Rounds = Sequence[tuple[float, float]]
"""The candidate's time and the baseline's, for samples that were taken side by side."""

# A sample this many times its own side's lower quartile was stalled, as when another program takes a core.
STALL = 1.5
# The part of each analysis's chance of a false alarm that the totals spend.
TOTALS_SHARE = 0.2
# A pass rests on at least this many long pairs, and the totals' interval on those alone once there is one more.
LONG_PAIRS = 2
# Totals hold each block's cold first step, so they may fall this far from the typical ratio, plus this share of it.
COLD_GAP, COLD_SHARE = 0.02, 0.1


@dataclass(frozen=True)
class PairResult:
    """What one process pair showed, as log ratios of the candidate's time to the baseline's."""

    typical: float
    total: float
    long: bool = True
    """It ran enough steps in a row to meet a rare stall."""
    seconds: float = 0.0
    """What it cost."""


@dataclass(frozen=True)
class Estimate:
    interval: Interval
    by_totals: bool = False
    """The totals overruled the typical steps."""
    doubted: bool = False
    """The typical steps would have passed, and the totals did not agree."""


def without_outliers(rounds: Rounds) -> Rounds:
    limits = [STALL * sorted(side)[(len(side) - 1) // 4] for side in zip(*rounds, strict=True)]
    return [
        (candidate, baseline)
        for candidate, baseline in rounds
        if candidate <= limits[0] and baseline <= limits[1]
    ]


def typical(rounds: Rounds) -> float:
    """The mean of the middle half. A shared machine's noise has heavy tails, which would move a plain mean."""
    ordered = sorted(
        math.log(candidate / baseline) for candidate, baseline in without_outliers(rounds) or rounds
    )
    cut = (len(ordered) + 1) // 4
    return statistics.fmean(ordered[cut : len(ordered) - cut])


def sequential(
    take: Callable[[bool], PairResult],
    seconds: float,
    threshold: float,
    cases: int = 1,
    least: int = 1,
    insist: bool = False,
) -> Estimate:
    """Add pairs until there is a verdict. `take(long)` measures one.

    With `insist`, an estimate that is past the threshold when the time ends gets as many pairs again.
    """
    results: list[PairResult] = []
    estimate = Estimate(Interval(1.0, 0.0, math.inf))
    last: int | None = None

    def grow(count: int) -> None:
        while len(results) < count:
            results.append(take(_needs_long(results, threshold)))

    def out_of_time() -> bool:
        nonlocal last
        if last is None and sum(pair.seconds for pair in results) * (1 + 1 / len(results)) > seconds:
            suspect = insist and analyse(results, intervals.ALPHA, threshold).interval.ratio > 1 + threshold
            last = len(results) * (2 if suspect else 1)
        return last is not None and len(results) >= last

    for alpha in intervals.analyses(grow, out_of_time, cases, least):
        estimate = analyse(results, alpha, threshold)
        if estimate.interval.verdict(threshold) != "unsure":
            break
    return estimate


def analyse(results: Sequence[PairResult], alpha: float, threshold: float) -> Estimate:
    long = [pair.total for pair in results if pair.long]
    usual = intervals.paired([pair.typical for pair in results], alpha * (1 - TOTALS_SHARE))
    totals = intervals.paired(
        long if len(long) > LONG_PAIRS else [pair.total for pair in results], alpha * TOTALS_SHARE
    )
    apart = _apart(math.log(usual.ratio), math.log(totals.ratio))
    verdict = usual.verdict(threshold)
    if apart and not totals.low <= usual.ratio <= totals.high:
        return Estimate(totals, by_totals=True)
    if verdict == "unsure" and totals.verdict(threshold) != "unsure":
        return Estimate(totals, by_totals=apart)
    if verdict == "slower":
        agreed = totals.ratio if totals.verdict(threshold) == "slower" else usual.ratio
        return Estimate(_holding(usual, agreed, agreed))
    if len(long) < LONG_PAIRS:
        return Estimate(_holding(usual, usual.low, totals.high), doubted=verdict != "unsure")
    wide = _holding(usual, *map(math.exp, _reach(long)))
    return Estimate(wide, doubted=wide.verdict(threshold) != verdict)


def _holding(interval: Interval, low: float, high: float) -> Interval:
    return replace(interval, low=min(interval.low, low), high=max(interval.high, high))


def _reach(totals: Sequence[float]) -> tuple[float, float]:
    """What a pass must hold: their mean, and most of them, as one stall of the machine's can cancel the code's."""
    mean = statistics.fmean(totals)
    return mean, max(mean, statistics.median_high(totals))


def _apart(usual: float, total: float) -> bool:
    return abs(total - usual) > COLD_GAP + COLD_SHARE * abs(usual)


def _needs_long(results: Sequence[PairResult], threshold: float) -> bool:
    """Short pairs find a slowdown sooner. Long ones are for a case that may pass, and for totals in doubt."""
    if not results:
        return False
    gate, usual = math.log1p(threshold), statistics.fmean(pair.typical for pair in results)
    long = [pair.total for pair in results if pair.long]
    if len(long) < LONG_PAIRS:
        return usual <= gate or any(_apart(usual, total) for total in long)
    low, high = _reach(long)
    return _apart(usual, low) or (abs(usual) <= gate and max(-low, high) > gate)
