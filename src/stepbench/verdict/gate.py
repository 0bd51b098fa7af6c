"""What the user gated on, and the one decision whether a case, and then the run, passes it."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.verdict import counts, intervals
from stepbench.verdict.causes.data import loading_grew
from stepbench.verdict.evidence import Evidence
from stepbench.verdict.intervals import Interval
from stepbench.verdict.limits import EVERY_MODEL, TIME, Check, Limit, applying

DEFAULT_THRESHOLD = 0.05
NOTHING_TO_COMPARE = "nothing to compare: no selected case has a baseline on this device"
# The size of a leak is noisy, so one that the baseline has too must have grown this many times.
LEAK_GROWTH = 2


@dataclass(frozen=True)
class Gate:
    limits: tuple[Limit, ...] = ()
    checks: tuple[Check, ...] = ()
    fail_unsure: bool = False
    accept: bool = False
    """What would fail is a note."""
    by_default: bool = False
    """A case that no limit or check covers is gated on time, as in an A/B run."""
    cases: int = 1
    """How many cases share the chance of a false alarm."""

    @classmethod
    def parse(cls, texts: Iterable[object], checks: Iterable[str] = (), fail_unsure: bool = False) -> Gate:
        return cls(tuple(map(Limit.parse, texts)), tuple(map(Check.parse, checks)), fail_unsure)

    def check(self, models: Iterable[str] | None = None) -> None:
        """Refuses what could have no effect. A mistyped glob would leave its models without their limit."""
        if self.fail_unsure and not (self.limits or self.by_default):
            raise UsageError("--fail-unsure needs --gate")
        known = set(models or ())
        for limit in () if models is None else self.limits:
            if limit.models != EVERY_MODEL and not any(map(limit.covers, known)):
                raise UsageError(f"--gate: {limit.models!r} is neither a metric nor any model here")

    def for_model(self, model: str) -> Gate:
        limits = tuple(applying(self.limits, model).values())
        if self.by_default and not (limits or self.checks):
            limits = (Limit(TIME, DEFAULT_THRESHOLD),)
        return replace(self, limits=limits)

    def on_time(self) -> Gate:
        return replace(self, limits=tuple(limit for limit in self.limits if limit.metric == TIME), checks=())

    @property
    def on(self) -> bool:
        return bool(self.limits or self.checks or self.by_default)

    @property
    def limit(self) -> float | None:
        """On time, as a fraction."""
        return min((limit.rise for limit in self.limits if limit.metric == TIME), default=None)

    @property
    def first_token(self) -> Limit | None:
        return next((limit for limit in self.limits if limit.is_sampled and limit.spec), None)

    @property
    def threshold(self) -> float:
        percentages = [check.limit / 100 for check in self.checks if check.relative]
        return self.limit or min(percentages, default=DEFAULT_THRESHOLD)

    @property
    def needs_times(self) -> bool:
        """Counts are known after one step."""
        return bool(self.checks) or any(limit.is_sampled for limit in self.limits)

    def counts_past(self, new: Measurement, old: Measurement) -> dict[str, float]:
        """By how much each count rose that is past its limit."""
        readings = [
            (limit, limit.spec.of(new.metrics), limit.spec.of(old.metrics))
            for limit in self.limits
            if limit.spec and limit.spec.group == "counts"
        ]
        return {
            limit.metric: now - before
            for limit, now, before in readings
            if now is not None and before is not None and limit.is_exceeded(before, now)
        }

    def decide(self, evidence: Evidence) -> Outcome:
        """The candidate's outcome with its comparison. Call it on the gate `for_model`."""
        outcome, old, interval = evidence.outcome, evidence.baseline, evidence.interval
        new, comparison, failures = outcome.measurement, evidence.details, list(evidence.objections)
        if evidence.incomparable:
            comparison = replace(comparison, verdict="incomparable")
            failures.append(evidence.incomparable)
        elif old and not new:
            comparison = replace(comparison, verdict="missing")
            failures.append(
                f"the baseline measured this case, and now it does not run ({outcome.status}: {outcome.reason})"
            )
        elif not new:
            return replace(outcome, comparison=None)
        if new and old and interval:
            comparison = self._with_times(comparison, interval)
            comparison = replace(comparison, counts=counts.moved(new.metrics, old.metrics))
            if (before := old.work.parameters) and (after := new.work.parameters) and before != after:
                note = f"parameters {before:,.0f} -> {after:,.0f}"
                comparison = replace(comparison, notes=[*comparison.notes, note])
            failures += self._past_limits(evidence, interval, new, old)
            if (failures or comparison.verdict == "slower") and (
                data := loading_grew(new, old, interval.ratio)
            ):
                comparison = replace(comparison, notes=[*comparison.notes, data])
                failures = [
                    f"{why}; {data}" if why.startswith(("slower", "unsure")) else why for why in failures
                ]
        return replace(outcome, comparison=self._with_failures(comparison, failures))

    def conclude(self, run: Run, plain: Sequence[Outcome] = ()) -> Run:
        """With the run's own verdict, and whether it failed. `plain` are pytest-benchmark's own tests.

        A shard fails only by its cases. The rest is for the merged run to decide.
        """
        outcomes, whole = [*run.outcomes, *plain], None if run.shard else self._overall(run.outcomes)
        comparisons = [whole, *(outcome.comparison for outcome in outcomes)]
        failed = any(comparison.failures for comparison in comparisons if comparison)
        decisive = self.on and run.complete and not (self.accept or run.shard)
        unproven = decisive and not compared_any(outcomes, gated=True)
        return replace(run, overall=whole, gate_failed=failed or unproven, accepted=self.accept)

    def _with_times(self, comparison: Comparison, interval: Interval) -> Comparison:
        verdict = interval.verdict(self.threshold)
        return replace(
            comparison,
            verdict=verdict,
            ratio=interval.ratio,
            low=interval.low,
            high=interval.high,
            threshold=self.threshold,
            remedy=comparison.remedy if verdict == "unsure" else None,
            time_gated=self.limit is not None,
        )

    def _with_failures(self, comparison: Comparison, failures: list[str]) -> Comparison:
        if self.on and not self.accept:
            return replace(comparison, gated=True, failures=failures)
        notes = [f"accepted: {failure}" if self.accept else failure for failure in failures]
        return replace(comparison, gated=self.on, notes=[*comparison.notes, *notes])

    def _past_limits(
        self, evidence: Evidence, interval: Interval, new: Measurement, old: Measurement
    ) -> Iterator[str]:
        for limit in self.limits:
            if limit.spec is None:
                yield from self._slower(evidence, interval, limit)
                continue
            now, before = limit.spec.of(new.metrics), limit.spec.of(old.metrics)
            if now is None or before is None:
                side = "this run" if now is None else "the baseline"
                lacks = "both sides lack" if now is before else f"{side} lacks"
                yield f"the gate on {limit.metric} cannot pass: {lacks} that metric"
            elif limit.is_sampled:
                first_tokens = evidence.first_tokens or _first_tokens(new, old, self.cases)
                yield from (f"first token: {why}" for why in self._slower(evidence, first_tokens, limit))
            elif limit.is_exceeded(before, now):
                yield f"{counts.movement(limit.spec, before, now)}, past the gate of {limit.percent}"
            if limit.metric == "memory" and (leak := _new_leak(new, old)):
                yield f"each step now keeps {leak:,.0f} bytes for good, so memory has no bound"
        yield from filter(None, (check.failure(new, old) for check in self.checks))

    def _slower(self, evidence: Evidence, interval: Interval, limit: Limit) -> Iterator[str]:
        verdict = interval.verdict(limit.rise)
        if verdict == "slower":
            yield f"slower by {interval}, past the gate of {limit.percent}"
        suspect = interval.ratio > 1 + limit.rise and not evidence.unchanged
        if verdict == "unsure" and (suspect or self.fail_unsure):
            remedy = f"; to settle it, {evidence.details.remedy}" if evidence.details.remedy else ""
            yield f"unsure: {interval} is not within the gate of {limit.percent}{remedy}"

    def _overall(self, outcomes: Sequence[Outcome]) -> Comparison | None:
        """Each case's interval widens with the number of cases, so alone they would let a whole suite slow down."""
        timed = [
            outcome.comparison for outcome in outcomes if outcome.comparison and outcome.comparison.ratio
        ]
        gated = [comparison for comparison in timed if comparison.time_gated]
        if len(cases := gated or timed) < 2:
            return None
        threshold = statistics.geometric_mean(1 + (case.threshold or self.threshold) for case in cases) - 1
        interval = intervals.geometric_mean(cases)
        gate = replace(self, limits=(Limit(TIME, threshold),) if gated else (), checks=(), by_default=False)
        whole = replace(
            gate._with_times(Comparison("new"), interval),
            verdict=interval.verdict(threshold),
            threshold=threshold,
        )
        why = (
            f"the geometric mean of {len(cases)} cases is {interval}, past the gate of {threshold * 100:.3g}%"
        )
        return gate._with_failures(whole, [why] if gated and whole.verdict == "slower" else [])


def compared_any(outcomes: Iterable[Outcome], gated: bool) -> bool:
    """Under a gate, only the cases that it covers count."""
    comparisons = [outcome.comparison for outcome in outcomes if outcome.comparison]
    return any(comparison.verdict != "new" and (comparison.gated or not gated) for comparison in comparisons)


def _new_leak(new: Measurement, old: Measurement) -> float | None:
    now, before = new.metrics.leak_bytes_per_step or 0, old.metrics.leak_bytes_per_step
    if before is None and any(warning.kind == "leak" for warning in old.warnings):
        return None
    return now if now > LEAK_GROWTH * (before or 0) else None


def _first_tokens(new: Measurement, old: Measurement, cases: int) -> Interval:
    """A time like any other, so it needs an interval."""
    candidate, baseline = (
        replace(side, samples=side.metrics.first_token_seconds or side.samples).processes
        for side in (new, old)
    )
    return intervals.unpaired(candidate, baseline, cases)
