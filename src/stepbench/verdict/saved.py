"""Compares cases with saved results, by what the two runs recorded."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from stepbench.core.cases.protocol import PLAIN
from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.store.runs.baselines import Baseline, Baselines
from stepbench.verdict import intervals
from stepbench.verdict.evidence import Evidence, changed_work, runs_repository
from stepbench.verdict.gate import NOTHING_TO_COMPARE, Gate
from stepbench.verdict.matching import CaseKey, Matcher, function_name


class BaselineComparator:
    def __init__(self, baselines: Baselines, gate: Gate, cases: Sequence[CaseKey], run: Run) -> None:
        """`run` gives the candidate's environment and commit."""
        self.matcher, self._run = Matcher(baselines), run
        self.matches = {key.name: baseline for key in cases if (baseline := self.matcher.find(key))}
        self.gate = replace(gate, cases=max(1, len(self.matches)))

    def baseline_of(self, outcome: Outcome) -> Baseline | None:
        """A case may have run on another GPU than was planned."""
        return (
            self.matcher.find(CaseKey.of(outcome)) if outcome.measurement else self.matches.get(outcome.name)
        )

    def gate_for(self, outcome: Outcome, baseline: Baseline | None) -> Gate:
        known = outcome.measurement or (baseline and baseline.measurement)
        if known and known.work.case.protocol == PLAIN.name:  # it has times, and no other metric
            return replace(
                self.gate.for_model(function_name(outcome.name)).on_time(), checks=self.gate.checks
            )
        return self.gate.for_model(known.work.case.model if known else "")

    def compared(self, outcome: Outcome, baseline: Baseline | None = None) -> Outcome:
        baseline = baseline or self.baseline_of(outcome)
        return self.gate_for(outcome, baseline).decide(self.evidence(outcome, baseline))

    def evidence(self, outcome: Outcome, baseline: Baseline | None) -> Evidence:
        new = outcome.measurement
        if baseline is None:
            return Evidence(outcome, objections=self._unmatched(CaseKey.of(outcome)) if new else ())
        old = baseline.measurement
        details = Comparison("new", baseline=baseline.label, baseline_median=old.median)
        if new is None:
            return Evidence(outcome, old, details)
        machine = self._run.origin_of(new.name).machine
        details = replace(details, environment=differences(baseline.run.machine, machine, old, new))
        evidence = Evidence(outcome, old, details, incomparable=_why_incomparable(new, old))
        if evidence.incomparable:
            return evidence
        evidence = _with_times(evidence, new, baseline, self.gate_for(outcome, baseline))
        return replace(evidence, unchanged=not details.environment and self._is_unchanged(new, baseline))

    def _is_unchanged(self, new: Measurement, baseline: Baseline) -> bool:
        old, before, now = baseline.measurement, baseline.run, self._run.origin_of(new.name)
        other_commit = before.commit != now.commit and runs_repository(new)
        if other_commit or before.machine.packages != now.machine.packages:
            return False
        if old.setup.code and new.setup.code:
            same_code = old.setup.code == new.setup.code
        else:
            same_code = not (now.commit and now.commit.dirty and not now.commit.changes)
        if new.work.case.protocol == PLAIN.name:  # it has no counts, so only git can vouch for it
            return same_code and bool(now.commit)
        return same_code and same_counts(new, old)

    def _unmatched(self, key: CaseKey) -> tuple[str, ...]:
        claimed = {baseline.measurement.name for name, baseline in self.matches.items() if name != key.name}
        for old in (baseline.measurement for baseline in self.matcher.related(key)):
            if key.same_family(old) and old.name not in claimed:
                device = ", ".join(filter(None, [old.setup.device_name, old.setup.device_hardware]))
                return (
                    f"it has no baseline, while that of {old.name}{f' on {device}' * bool(device)} went unused",
                )
        return (NOTHING_TO_COMPARE,) if self.gate.on and not self.matches else ()


def compare_runs(old: Run, new: Run, gate: Gate) -> Run:
    """NEW with fresh comparisons, and then the cases that only OLD measured."""
    if gate.on and not old.complete:
        raise UsageError(
            f"{old.path or 'the old run'} was interrupted, so a gate would miss cases; --resume it"
        )
    gate.check(result.work.case.model for result in (*old.measurements, *new.measurements))
    comparator = BaselineComparator(Baselines.of_runs([old]), gate, list(map(CaseKey.of, new.outcomes)), new)
    matched = {baseline.measurement.name for baseline in comparator.matches.values()}
    missing = [
        comparator.compared(
            Outcome(result.name, "not-run", "it is not in the new run"),
            Baseline(result, old.origin_of(result.name)),
        )
        for result in old.measurements
        if result.name not in matched
    ]
    return gate.conclude(
        replace(new, outcomes=[*map(comparator.compared, new.outcomes), *missing], complete=True, shard=None)
    )


def same_counts(new: Measurement, old: Measurement) -> bool:
    counts = new.metrics.counts
    return bool(counts and counts.operators is not None) and counts == old.metrics.counts


def _why_incomparable(new: Measurement, old: Measurement) -> str | None:
    if changed := changed_work(new, old):
        return changed
    for side, one, other in (("this run's", new, old), ("the baseline's", old, new)):
        if other.work.case.batch_size and not one.work.case.batch_size:
            return f"{side} batch size is unknown; `stepbench compare --batch-size` states it"
    return None


def _with_times(evidence: Evidence, new: Measurement, baseline: Baseline, gate: Gate) -> Evidence:
    old = baseline.measurement
    notes, remedy = [], "use more --replicates in both runs, or --against for an interleaved run"
    if min(len(new.processes), len(old.processes)) == 1:
        notes.append("run-to-run noise is unknown with one process a side, so a noisy machine's is assumed")
        remedy = "use --replicates 5 in both runs, or --against for an interleaved run"
    if baseline.run.machine.imported_from:
        remedy = "measure both with stepbench, as another tool's file holds one process"
    if unknown := [key.replace("_", " ") for key in new.work.unknowns]:
        notes.append(
            f"neither run records its {' or '.join(unknown)}; the verdict holds only if they were equal"
        )
    medians = intervals.unpaired(new.processes, old.processes, gate.cases).holding(new.median / old.median)
    means = intervals.unpaired_means(new.processes, old.processes, gate.cases).holding(new.mean / old.mean)
    verdict, slow = medians.verdict(gate.threshold), 1 + gate.threshold
    hidden = means.ratio > slow and (verdict != "unsure" or _stalling(new) > slow * _stalling(old))
    by_means = verdict != "slower" and (hidden or means.verdict(gate.threshold) == "slower")
    if by_means:
        notes.append("some steps stall, so the ratio is of mean times, stalls included")
    alone = intervals.unpaired(new.processes, old.processes, intervals.OVERALL_SHARES)
    details = replace(
        evidence.details,
        baseline_median=old.mean if by_means else old.median,
        statistic="mean" if by_means else "median",
        steps_in_a_row=min(len(side.processes[0]) * side.steps_per_sample for side in (new, old)),
        notes=notes,
        remedy=remedy,
        margin=math.log(alone.high / alone.ratio),
    )
    return replace(evidence, details=details, interval=means if by_means else medians)


def _stalling(result: Measurement) -> float:
    """The mean step over the median, within each process, since processes can differ without any stall."""
    return statistics.fmean(
        statistics.fmean(process) / statistics.median(process) for process in result.processes
    )
