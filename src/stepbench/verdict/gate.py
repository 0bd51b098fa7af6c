"""What the user gated on, and whether one case passes it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.verdict import counts, intervals
from stepbench.verdict.checks import Check
from stepbench.verdict.intervals import Interval
from stepbench.verdict.limits import EVERY_MODEL, TIME, Limit, applying

DEFAULT_THRESHOLD = 0.05


@dataclass(frozen=True)
class Gate:
    limits: tuple[Limit, ...] = ()
    checks: tuple[Check, ...] = ()
    fail_unsure: bool = False
    cases: int = 1
    """How many cases share the chance of a false alarm."""

    @classmethod
    def parse(cls, texts: Iterable[object], checks: Iterable[str] = (), fail_unsure: bool = False) -> Gate:
        return cls(tuple(map(Limit.parse, texts)), tuple(map(Check.parse, checks)), fail_unsure)

    def with_default(self) -> Gate:
        """An A/B run is gated on time unless the user chose other gates."""
        return self if self.limits else replace(self, limits=(Limit(TIME, DEFAULT_THRESHOLD),))

    def for_model(self, model: str) -> Gate:
        return replace(self, limits=tuple(applying(self.limits, model).values()))

    def check_models(self, models: Iterable[str]) -> None:
        """A mistyped glob would leave its models without a gate."""
        known = set(models)
        for limit in self.limits:
            if limit.models != EVERY_MODEL and not any(map(limit.covers, known)):
                raise UsageError(f"--gate: {limit.models!r} is neither a metric nor any model here")

    @property
    def on(self) -> bool:
        return bool(self.limits or self.checks)

    @property
    def limit(self) -> float | None:
        """On time, as a fraction."""
        return min((each.rise for each in self.limits if each.metric == TIME), default=None)

    @property
    def threshold(self) -> float:
        percentages = [check.limit / 100 for check in self.checks if check.relative]
        return self.limit or min(percentages, default=DEFAULT_THRESHOLD)

    def refuse(self, comparison: Comparison, why: str) -> Comparison:
        """A failure under a gate, and otherwise a note."""
        if self.on:
            return replace(comparison, gated=True, failures=[*comparison.failures, why])
        return replace(comparison, notes=[*comparison.notes, why])

    def missing(self, outcome: Outcome, label: str) -> Comparison:
        why = f"the baseline measured this case, and now it does not run ({outcome.status}: {outcome.reason})"
        return self.refuse(Comparison("missing", baseline=label), why)

    def decide(self, interval: Interval, remedy: str) -> Comparison:
        verdict = interval.verdict(self.threshold)
        notes = [f"to settle it, {remedy}"] if verdict == "unsure" else []
        failures = [] if self.limit is None else list(self._failures(interval, self.limit))
        numbers = (interval.ratio, interval.low, interval.high)
        return Comparison(
            verdict, *numbers, threshold=self.threshold, gated=self.on, notes=notes, failures=failures
        )

    def inspect(self, comparison: Comparison, new: Measurement, old: Measurement) -> Comparison:
        """Adds what the two measurements show besides the verdict on their times."""
        failures = [failure for check in self.checks if (failure := check.failure(new, old))]
        notes: list[str] = []
        for limit in self.limits:
            failures += self._metric_failures(limit, new, old, comparison.method != "saved", notes)
        return replace(
            comparison,
            counts=counts.moved(new.metrics, old.metrics),
            notes=[*comparison.notes, *notes],
            failures=[*comparison.failures, *failures],
        )

    def _failures(self, interval: Interval, limit: float) -> Iterator[str]:
        verdict = interval.verdict(limit)
        if verdict == "slower":
            yield f"slower by {seen(interval)}, past the gate of {limit * 100:g}%"
        if self.fail_unsure and verdict == "unsure":
            yield f"unsure: {seen(interval)} is not within the gate of {limit * 100:g}%"

    def _metric_failures(
        self, limit: Limit, new: Measurement, old: Measurement, paired: bool, notes: list[str]
    ) -> list[str]:
        figure = limit.figure
        if figure is None:
            return []
        now, before = figure.of(new.metrics), figure.of(old.metrics)
        if now is None or before is None:
            lacks = (
                "both sides lack"
                if now is before
                else "this run lacks"
                if now is None
                else "the baseline lacks"
            )
            return [f"the gate on {limit.metric} cannot pass: {lacks} that figure"]
        if figure.group == "generation":
            interval = _first_tokens(new, old, paired, self.cases)
            if interval.verdict(limit.rise) == "unsure":
                notes.append(f"the first token is unsure: {seen(interval)}")
            return [f"first token: {failure}" for failure in self._failures(interval, limit.rise)]
        over = now > before * (1 + limit.rise) and not math.isclose(
            now, before * (1 + limit.rise), rel_tol=1e-14
        )
        return [f"{counts.movement(figure, before, now)}, past the gate of {limit.rise * 100:g}%"] * over


def seen(interval: Interval) -> str:
    return f"{interval.ratio - 1:+.1%} ({interval.low - 1:+.1%} to {interval.high - 1:+.1%})"


def _first_tokens(new: Measurement, old: Measurement, paired: bool, cases: int) -> Interval:
    """A time like any other, so it needs an interval."""
    ours, theirs = (
        replace(each, samples=each.metrics.first_token_seconds or each.samples).processes
        for each in (new, old)
    )
    if paired and len(ours) == len(theirs) > 1:
        ratios = [
            math.log(statistics.median(a) / statistics.median(b)) for a, b in zip(ours, theirs, strict=True)
        ]
        return intervals.paired(ratios, intervals.ALPHA / cases)
    return intervals.unpaired(ours, theirs, cases)
