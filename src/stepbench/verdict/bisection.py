"""Finds where a line of builds got worse. Knows nothing of how a build is measured: each is an index.

No single measurement is final. Each build has a probability of being the first bad one, every pair updates it,
and the next probe is at its median.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stepbench.verdict import intervals
from stepbench.verdict.intervals import Interval
from stepbench.verdict.paired import Allowance, PairResult, SequentialTest

Take = Callable[[int, int], PairResult]
"""One fresh pair of an earlier build and a later one. May raise Broken."""

CONFIDENCE = 0.95
# What is left stands for the ways in which the model can be wrong.
MOST_PROBABILITY = 0.999
# Student's t with so few degrees of freedom has tails that forgive a wild pair.
FREEDOM = 3
# A few pairs can look far quieter than the machine is, so noise is never taken as less than this of the change.
LEAST_NOISE = 0.25
# Starting a build costs more than a pair does.
PAIRS_PER_VISIT = 2
MOST_PROBES = 160
MOST_CONFIRMATIONS = 2
# Shares of the whole change: a step that is worth naming, and one that leaves nothing more to look for.
NOTABLE_STEP, WHOLE_STEP = 0.25, 0.7
# It takes this many pairs to say that a build is neither good nor bad.
HALFWAY_PAIRS = 6


class Broken(Exception):
    """This build does not run."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True)
class Suspect:
    """The change came with one of the builds after `good`, up to `bad`."""

    good: int
    bad: int
    probability: float
    step: Interval | None = None
    """`bad` against `good`, if it was confirmed."""

    @property
    def is_culprit(self) -> bool:
        return self.bad == self.good + 1 and self.step is not None


def exact(count: int, is_bad: Callable[[int], bool], watch: Callable[[int, int], None]) -> tuple[int, int]:
    """For a metric with no noise: the last good build and the first bad one. Those between do not run."""
    good, bad, broken = 0, count - 1, set()
    while left := [index for index in range(good + 1, bad) if index not in broken]:
        watch(good, bad)
        probe = left[len(left) // 2]
        try:
            good, bad = (good, probe) if is_bad(probe) else (probe, bad)
        except Broken:
            broken.add(probe)
    return good, bad


@dataclass
class Search:
    take: Take
    threshold: float
    seconds: float | None
    """For each comparison of two builds that is still unsure."""
    watch: Callable[[int, int], None] = lambda good, bad: None
    """Told the range that holds the culprit, before each probe."""
    broken: set[int] = field(default_factory=set)

    def run(self, count: int) -> tuple[Interval, list[Suspect]]:
        """The last build against the first, and if that is slower, the steps between, largest first."""
        ends = _Stretch(self, 0, count - 1, self.threshold)
        suspects = ends.suspects()
        return ends.change, sorted(suspects, key=lambda suspect: -suspect.step.ratio if suspect.step else 0)


class _Stretch:
    """The builds between two that run. Every probe is paired with the first, which removes the machine's drift."""

    def __init__(self, search: Search, good: int, bad: int, threshold: float) -> None:
        self.search, self.good, self.bad, self.threshold = search, good, bad, threshold
        self.ratios: dict[tuple[int, int], list[float]] = defaultdict(list)
        self.change = self._compare(good, bad, threshold)
        self.effect = math.log(self.change.ratio)

    def suspects(self) -> list[Suspect]:
        if self.change.verdict(self.threshold) != "slower":
            return []
        attempts: Counter[tuple[int, int]] = Counter()
        for _ in range(MOST_PROBES // PAIRS_PER_VISIT):
            chances = self._chances()
            gap = max(chances, key=chances.__getitem__)
            if len(chances) == 1:
                return [Suspect(*gap, 1.0, self.change)]
            try:
                if chances[gap] < CONFIDENCE:
                    suspects = self._probe(chances)
                elif attempts[gap] < MOST_CONFIRMATIONS:
                    suspects = self._confirm(*gap)
                    attempts[gap] += 1
                else:
                    return [Suspect(self.good, self.bad, 1.0)]  # no one step is large, so the model is wrong
            except Broken as broken:
                if broken.index in (self.good, self.bad):
                    raise
                self.search.broken.add(broken.index)
                continue
            if suspects:
                return suspects
        return [_smallest_range(self._chances())]

    def _take(self, base: int, probe: int) -> PairResult:
        result = self.search.take(base, probe)
        self.ratios[base, probe].append(result.log_ratio)
        return result

    def _compare(self, base: int, probe: int, threshold: float) -> Interval:
        return SequentialTest(threshold, Allowance(self.search.seconds)).run(lambda: self._take(base, probe))

    def _chances(self) -> dict[tuple[int, int], float]:
        """For each two neighbours among the builds that may run, the chance that the change lies between."""
        running = [index for index in range(self.good, self.bad + 1) if index not in self.search.broken]
        noise = max(_pooled_deviation(list(self.ratios.values())), LEAST_NOISE * self.effect)
        evidence = {
            builds: sum(_log_density(v - self.effect, noise) - _log_density(v, noise) for v in ratios)
            for builds, ratios in self.ratios.items()
        }
        scores = {
            (low, high): math.log(high - low)
            + sum(weight for (base, probe), weight in evidence.items() if base <= low and high <= probe)
            for low, high in itertools.pairwise(running)
        }
        best = max(scores.values())
        total = sum(math.exp(score - best) for score in scores.values())
        return {gap: math.exp(score - best) / total for gap, score in scores.items()}

    def _probe(self, chances: dict[tuple[int, int], float]) -> list[Suspect]:
        """Suspects, only if the probe turns out to lie between two steps."""
        likely = _smallest_range(chances)
        self.search.watch(likely.good, likely.bad)
        up_to = dict(zip((high for _, high in chances), itertools.accumulate(chances.values()), strict=True))
        probe = min(list(up_to)[:-1], key=lambda index: abs(up_to[index] - 0.5))
        for _ in range(PAIRS_PER_VISIT):
            self._take(self.good, probe)
        if len(values := self.ratios[self.good, probe]) < HALFWAY_PAIRS:
            return []
        seen = intervals.paired(values, intervals.ALPHA)
        share = math.log(seen.ratio) / self.effect
        if NOTABLE_STEP < share < 1 - NOTABLE_STEP and seen.low > 1 and seen.high < self.change.ratio:
            return self._outside(probe, probe) or [Suspect(self.good, self.bad, 1.0)]
        return []

    def _confirm(self, low: int, high: int) -> list[Suspect]:
        """With fresh pairs, since those that chose it were chosen for agreeing."""
        self.search.watch(low, high)
        step = self._compare(low, high, self._notable)
        if step.verdict(self._notable) != "slower":
            return []
        suspect = Suspect(low, high, min(MOST_PROBABILITY, self._chances()[low, high]), step)
        if math.log(step.ratio) >= WHOLE_STEP * self.effect:
            return [suspect]
        # The chances supposed one step. With several, what stands is the test that this one passed.
        return [replace(suspect, probability=1 - intervals.ALPHA), *self._outside(low, high)]

    @property
    def _notable(self) -> float:
        return max(math.expm1(NOTABLE_STEP * self.effect), self.search.threshold / 2)

    def _outside(self, low: int, high: int) -> list[Suspect]:
        parts = [(good, bad) for good, bad in ((self.good, low), (high, self.bad)) if good < bad]
        return [
            suspect for part in parts for suspect in _Stretch(self.search, *part, self._notable).suspects()
        ]


def _log_density(error: float, scale: float) -> float:
    return -(FREEDOM + 1) / 2 * math.log1p((error / scale) ** 2 / FREEDOM)


def _pooled_deviation(groups: list[list[float]]) -> float:
    several = [group for group in groups if len(group) > 1]
    squares = sum(statistics.variance(group) * (len(group) - 1) for group in several)
    return math.sqrt(squares / max(1, sum(len(group) - 1 for group in several)))


def _smallest_range(chances: dict[tuple[int, int], float]) -> Suspect:
    gaps, before = list(chances), [0.0, *itertools.accumulate(chances.values())]
    ranges, start = [], 0
    for end in range(1, len(gaps) + 1):
        while before[end] - before[start + 1] >= CONFIDENCE:
            start += 1
        if before[end] - before[start] >= CONFIDENCE:
            ranges.append(Suspect(gaps[start][0], gaps[end - 1][1], before[end] - before[start]))
    return min(ranges, key=lambda span: (span.bad - span.good, -span.probability))
