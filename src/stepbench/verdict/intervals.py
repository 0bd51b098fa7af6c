"""Intervals for a ratio of times, and the verdict that follows. Knows nothing of how the times were taken.

Steps in one process are not independent, so the replicate is always the process. All sums are on log ratios.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stepbench.core.results.comparison import Comparison, Verdict

# The chance of any false alarm in a whole run, shared among its cases.
ALPHA = 0.05
# The verdict on a whole run gets the chance of a false alarm that one case of this many would.
OVERALL_SHARES = 2
# Alpha spending: the numbers of pairs at each interim analysis, and the share of ALPHA that it spends.
# The final analysis, when the time or the pairs run out, gets all that is left.
INTERIM_ANALYSES = {
    4: 0.1,
    5: 0.15,
    6: 0.12,
    8: 0.12,
    11: 0.1,
    15: 0.1,
    21: 0.08,
    30: 0.06,
    42: 0.04,
    60: 0.03,
}
MOST_PAIRS = 128
# Assumed when nothing measures it: the standard deviation between two runs on a noisy shared machine.
ASSUMED_NOISE = 0.10
# Processes that run back to back share some of their luck, which their spread cannot show.
SHARED_NOISE = 0.005
# A median's standard error is this much larger than a mean's, and a normal's deviation this much over its MAD.
MEDIAN_ERROR, MAD_TO_DEVIATION = 1.2533, 1.4826


@dataclass(frozen=True)
class Interval:
    ratio: float
    low: float
    high: float

    @classmethod
    def around(cls, log_ratio: float, half_width: float) -> Interval:
        half_width = min(half_width, 20.0)  # keeps the ends finite
        return cls(*(math.exp(log_ratio + offset) for offset in (0, -half_width, half_width)))

    def __str__(self) -> str:
        return f"{self.ratio - 1:+.1%} ({self.low - 1:+.1%} to {self.high - 1:+.1%})"

    def holding(self, ratio: float) -> Interval:
        """With that estimate, and ends that reach to it."""
        return Interval(ratio, min(self.low, ratio), max(self.high, ratio))

    def verdict(self, threshold: float) -> Verdict:
        """Is it real, and does it matter? `same` needs evidence too."""
        slow, fast = 1 + threshold, 1 / (1 + threshold)
        if self.low > 1 and self.ratio > slow:
            return "slower"
        if self.high < 1 and self.ratio < fast:
            return "faster"
        return "same" if fast <= self.low and self.high <= slow else "unsure"


def _half_width(error: float, freedom: float, alpha: float) -> float:
    """Student's t, except that a few replicates never leave us less sure than none would."""
    from scipy.special import stdtrit

    return min(float(stdtrit(freedom, 1 - alpha / 2)) * error, _assumed_half_width(2 * error, alpha))


def _assumed_half_width(error: float, alpha: float) -> float:
    return statistics.NormalDist().inv_cdf(1 - alpha / 2) * math.hypot(ASSUMED_NOISE, error)


def paired(log_ratios: Sequence[float], alpha: float) -> Interval:
    error = statistics.stdev(log_ratios) / math.sqrt(len(log_ratios))
    return Interval.around(statistics.fmean(log_ratios), _half_width(error, len(log_ratios) - 1, alpha))


def analyses(
    grow: Callable[[int], None], out_of_time: Callable[[], bool], cases: int, least: int = 1
) -> Iterator[float]:
    """The alpha of each planned analysis, to stop at once one gives a verdict. `grow(n)` measures up to n pairs."""
    count, left = max(least, min(INTERIM_ANALYSES)), 1.0
    while True:
        grow(count)
        if count >= MOST_PAIRS or out_of_time():
            yield ALPHA / cases * left
            return
        if count in INTERIM_ANALYSES:
            left -= INTERIM_ANALYSES[count]
            yield ALPHA / cases * INTERIM_ANALYSES[count]
        count += 1


def unpaired(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]], cases: int) -> Interval:
    """Each side is the samples of each of its processes."""
    alpha = ALPHA / cases
    sides = [[math.log(statistics.median(process)) for process in side] for side in (new, old)]
    log_ratio = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
    if min(map(len, sides)) == 1:
        errors = [_error_of(logs, side[0]) for logs, side in zip(sides, (new, old), strict=True)]
        return Interval.around(log_ratio, _assumed_half_width(math.hypot(*errors), alpha))
    variances = [statistics.variance(side) / len(side) for side in sides]
    parts = sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / parts if parts else len(new) + len(old) - 2  # Welch's
    error = math.sqrt(sum(variances) + SHARED_NOISE**2)
    return Interval.around(log_ratio, _half_width(error, freedom, alpha))


def unpaired_means(new: Sequence[Sequence[float]], old: Sequence[Sequence[float]], cases: int) -> Interval:
    """For the mean step, which a stall in some of the steps moves and the median does not."""
    candidate, baseline = ([[statistics.fmean(process)] for process in side] for side in (new, old))
    interval = unpaired(candidate, baseline, cases)
    if min(len(new), len(old)) > 1:
        return interval
    # One stall may be the machine's, so the mean's own error counts too.
    error = math.hypot(*(_relative_error(side[0]) for side in (new, old)))
    widened = math.hypot(1, error / ASSUMED_NOISE) * math.log(interval.high / interval.ratio)
    return Interval.around(math.log(interval.ratio), widened)


def geometric_mean(cases: Sequence[Comparison]) -> Interval:
    """One machine's luck falls on all saved cases alike, so it does not average out. A/B runs' errors do."""
    saved = sum(case.margin or _margin(case) for case in cases if case.method == "saved")
    paired = math.hypot(*(_margin(case) for case in cases if case.method != "saved"))
    log_ratio = statistics.fmean(math.log(case.ratio or 1) for case in cases)
    return Interval.around(log_ratio, (saved + paired) / len(cases))


def _margin(comparison: Comparison) -> float:
    ratio = comparison.ratio or 1
    return max(math.log((comparison.high or ratio) / ratio), math.log(ratio / (comparison.low or ratio)))


def _relative_error(samples: Sequence[float]) -> float:
    if len(samples) < 2:
        return 0.0
    return statistics.stdev(samples) / statistics.fmean(samples) / math.sqrt(len(samples))


def _error_of(log_medians: list[float], first: Sequence[float]) -> float:
    if len(log_medians) > 1:
        return statistics.stdev(log_medians) / math.sqrt(len(log_medians))
    deviation = statistics.median(abs(math.log(sample) - log_medians[0]) for sample in first)
    return MEDIAN_ERROR * MAD_TO_DEVIATION * deviation / math.sqrt(len(first))
