"""A sequential paired test: from process pairs to an interval. Knows nothing of how they were taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepbench.core.cases.budget import DEFAULT_AGAINST_TIME
from stepbench.verdict import intervals
from stepbench.verdict.intervals import Interval

# By default each case adds this to a run's time. What it does not need goes to later cases.
CASE_SECONDS = 30.0
# Where pairs are slow, so many may take DEFAULT_AGAINST_TIME, whatever other cases have left.
USEFUL_PAIRS = 7


@dataclass(frozen=True)
class PairResult:
    log_ratio: float
    """Of the candidate's total time to the baseline's."""
    seconds: float = 0.0
    """What it cost."""


@dataclass
class Allowance:
    """How long a run's cases may go on adding pairs."""

    each: float | None = None
    """Seconds for each case, in place of a share."""
    spare: float = DEFAULT_AGAINST_TIME - CASE_SECONDS

    def is_spent(self, results: Sequence[PairResult]) -> bool:
        """Whether one more pair would go past it."""
        with_next = sum(pair.seconds for pair in results) + results[-1].seconds
        if self.each is not None:
            return with_next > self.each
        least = DEFAULT_AGAINST_TIME if len(results) < USEFUL_PAIRS else 0
        return with_next > max(least, CASE_SECONDS + self.spare)

    def charge(self, results: Sequence[PairResult]) -> None:
        self.spare = max(0.0, self.spare + CASE_SECONDS - sum(pair.seconds for pair in results))


@dataclass(frozen=True)
class SequentialTest:
    threshold: float
    allowance: Allowance
    cases: int = 1
    least: int = 1
    insist: bool = False
    """An estimate that is past the threshold when the time ends gets as many pairs again."""

    def run(
        self,
        take: Callable[[], PairResult],
        is_settled: Callable[[Interval, float], bool] | None = None,
        watch: Callable[[Interval, int], None] = lambda interval, pairs: None,
    ) -> Interval:
        """Adds pairs until there is a verdict, or until `is_settled` by an analysis and its alpha."""
        results: list[PairResult] = []
        last: int | None = None

        def analyse(alpha: float) -> Interval:
            return intervals.paired([pair.log_ratio for pair in results], alpha)

        def grow(count: int) -> None:
            while len(results) < count:
                results.append(take())
                if len(results) > 1:
                    watch(analyse(intervals.ALPHA / self.cases), len(results))

        def out_of_time() -> bool:
            nonlocal last
            if last is None and self.allowance.is_spent(results):
                suspect = self.insist and analyse(intervals.ALPHA).ratio > 1 + self.threshold
                last = len(results) * (2 if suspect else 1)
            return last is not None and len(results) >= last

        interval = Interval(1.0, 0.0, math.inf)
        for alpha in intervals.analyses(grow, out_of_time, self.cases, self.least):
            # `same` is no alarm, so it needs no more evidence among many cases than it would alone.
            alone = analyse(alpha * self.cases)
            interval = alone if alone.verdict(self.threshold) == "same" else analyse(alpha)
            if is_settled(interval, alpha) if is_settled else interval.verdict(self.threshold) != "unsure":
                break
        self.allowance.charge(results)
        return interval
