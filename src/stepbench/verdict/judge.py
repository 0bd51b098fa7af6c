"""Judges a run's cases against saved results. It passes a case only if that was measured and matched."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment, differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.store.runs.baselines import Baseline, Baselines
from stepbench.verdict import overall, saved_times
from stepbench.verdict.gate import Gate
from stepbench.verdict.matching import CaseKey, Matcher

NOTHING_TO_COMPARE = "nothing to compare: no selected case has a baseline on this device"
# Smaller moves of the yardstick are within its own noise, and not worth a note.
NOTABLE_MACHINE_CHANGE = 0.05
Settle = Callable[[Outcome, Baseline, Gate], Outcome]


class Judge:
    def __init__(
        self, baselines: Baselines, gate: Gate, cases: Sequence[CaseKey], machine: Environment
    ) -> None:
        self._matcher, self._machine = Matcher(baselines), machine
        self.matches = {each.name: found for each in cases if (found := self._matcher.find(each))}
        self._planned = {each.name for each in cases}
        self.gate = replace(gate, cases=max(1, len(self.matches)))

    def baseline_of(self, outcome: Outcome) -> Baseline | None:
        """A case may have run on another card than was planned. xdist's controller has planned none."""
        if outcome.measurement or outcome.name not in self._planned:
            return self._matcher.find(CaseKey.of(outcome))
        return self.matches.get(outcome.name)

    def judged(self, outcome: Outcome, settle: Settle | None = None) -> Outcome:
        """`settle` may put better evidence in the place of a verdict on time that is not `same`."""
        new, baseline = outcome.measurement, self.baseline_of(outcome)
        known = new or (baseline.measurement if baseline else None)
        if known is None:
            return replace(outcome, comparison=None)
        gate = self.gate.for_model(known.work.case.model)
        if baseline is None:
            return replace(outcome, comparison=self._unmatched(CaseKey.of(outcome), gate))
        if new is None:
            return replace(outcome, comparison=gate.missing(outcome, baseline.label))
        old, why = baseline.measurement, _why_incomparable(new, baseline.measurement)
        comparison = gate.refuse(Comparison("incomparable"), why) if why else _times(new, baseline, gate)
        comparison = replace(
            comparison,
            baseline=baseline.label,
            baseline_median=comparison.baseline_median or old.median,
            environment=differences(baseline.run.machine, self._machine, old, new),
        )
        outcome = replace(outcome, comparison=comparison)
        if why:
            return outcome
        if settle and gate.limit is not None and comparison.verdict != "same":
            on_time = replace(gate, checks=(), limits=tuple(each for each in gate.limits if not each.figure))
            outcome = settle(outcome, baseline, on_time)
        if outcome.comparison is None or outcome.measurement is None:
            return outcome
        inspected = gate.inspect(replace(outcome.comparison, method="saved"), new, old)
        counts = inspected.counts or outcome.comparison.counts
        return replace(
            outcome, comparison=replace(inspected, method=outcome.comparison.method, counts=counts)
        )

    def _unmatched(self, wanted: CaseKey, gate: Gate) -> Comparison:
        comparison = Comparison("new", gated=gate.on)
        claimed = {each.measurement.name for name, each in self.matches.items() if name != wanted.name}
        kin = [
            each.measurement for each in self._matcher.related(wanted) if wanted.same_family(each.measurement)
        ]
        if left := next((each for each in kin if each.name not in claimed), None):
            card = f" on {left.setup.device_name}" if left.setup.device_name else ""
            return gate.refuse(comparison, f"it has no baseline, while that of {left.name}{card} went unused")
        return gate.refuse(comparison, NOTHING_TO_COMPARE) if gate.on and not self.matches else comparison


def compare_runs(old: Run, new: Run, gate: Gate) -> Run:
    """NEW with fresh comparisons, and then the cases that only OLD measured."""
    if gate.fail_unsure and not gate.limits:
        raise UsageError("--fail-unsure needs --gate")
    if gate.on and not old.complete:
        raise UsageError(
            f"{old.path or 'the old run'} was interrupted, so a gate would miss cases; --resume it"
        )
    gate.check_models(each.work.case.model for each in (*old.measurements, *new.measurements))
    judge = Judge(Baselines.of_runs([old]), gate, list(map(CaseKey.of, new.outcomes)), new.machine)
    matched = {each.measurement.name for each in judge.matches.values()}
    gone = [each for each in old.measurements if each.name not in matched]
    outcomes = [judge.judged(outcome) for outcome in new.outcomes]
    for each in gone:
        absent = Outcome(each.name, "not-run", "it is not in the new run")
        label = Baseline(each, old).label
        outcomes.append(
            replace(absent, comparison=gate.for_model(each.work.case.model).missing(absent, label))
        )
    return concluded(replace(new, outcomes=outcomes, accepted=False, complete=True), gate)


def concluded(run: Run, gate: Gate, plain: Sequence[Outcome] = ()) -> Run:
    """With the run's own verdict, and whether it failed its gate. `plain` are pytest-benchmark's own tests."""
    whole = overall.verdict(run.outcomes, gate)
    whole = accepted(whole) if whole and run.accepted else whole
    failed = any(each.failures for each in (whole, *(o.comparison for o in (*run.outcomes, *plain))) if each)
    covered = run.outcomes if gate.limits else [*run.outcomes, *plain]
    unproven = gate.on and run.complete and not run.accepted and not compared_any(covered, gated=True)
    return replace(run, overall=whole, gate_failed=failed or unproven)


def accepted(comparison: Comparison) -> Comparison:
    notes = [f"accepted: {failure}" for failure in comparison.failures]
    return replace(comparison, notes=[*comparison.notes, *notes], failures=[])


def compared_any(outcomes: Iterable[Outcome], gated: bool) -> bool:
    """Under a gate, only the cases that it covers count."""
    judged = [outcome.comparison for outcome in outcomes if outcome.comparison]
    return any(each.verdict != "new" and (each.gated or each.failures or not gated) for each in judged)


def _why_incomparable(new: Measurement, old: Measurement) -> str | None:
    if changed := new.work.differences(old.work):
        return f"the work differs from the baseline's: {', '.join(changed)}"
    for side, one, other in (("this run's", new, old), ("the baseline's", old, new)):
        if "batch size" in one.work.unknowns and other.work.case.batch_size:
            return f"{side} batch size is unknown; `stepbench compare --batch-size` states it"
    return None


def _times(new: Measurement, baseline: Baseline, gate: Gate) -> Comparison:
    old = baseline.measurement
    notes, remedy = [], "use more --replicates in both runs, or --against for an interleaved run"
    if min(len(new.processes), len(old.processes)) == 1:
        notes.append("run-to-run noise is unknown with one process a side, so a noisy machine's is assumed")
        remedy = "use --replicates 5 in both runs, or --against for an interleaved run"
    if baseline.run.machine.imported_from:
        remedy = "measure both with stepbench, as another tool's file holds one process"
    if unknown := new.work.unknowns:
        notes.append(
            f"neither run records its {' or '.join(unknown)}; the verdict holds only if they were equal"
        )
    if abs((machine := saved_times.machine_change(new, old)) - 1) > NOTABLE_MACHINE_CHANGE:
        way = "slower" if machine > 1 else "faster"
        notes.append(f"the machine was {way}: its torch-free yardstick took {machine - 1:+.0%}")
    interval, totals = (of(new, old, gate.cases) for of in (saved_times.of_medians, saved_times.of_totals))
    verdict, before = interval.verdict(gate.threshold), old.median
    hidden = verdict in ("same", "faster") and totals.ratio > 1 + gate.threshold
    if verdict != "slower" and (hidden or totals.verdict(gate.threshold) == "slower"):
        interval, before = totals, old.mean
        notes.append("some steps stall, so the ratio is of mean times, stalls included")
    comparison = gate.decide(interval, remedy)
    alone = saved_times.of_code(new, old, overall.SHARES)
    notes += _drift(new, baseline, gate) if comparison.verdict != "slower" else []
    return replace(
        comparison,
        baseline_median=before,
        notes=[*notes, *comparison.notes],
        code_ratio=alone.ratio,
        margin=math.log(alone.high / alone.ratio),
    )


def _drift(new: Measurement, baseline: Baseline, gate: Gate) -> list[str]:
    anchor = baseline.anchor()
    if anchor is None or new.work.differences(anchor.measurement.work):
        return []
    since = saved_times.of_medians(new, anchor.measurement, gate.cases)
    if min(since.ratio, since.ratio / since.machine) <= 1 + gate.threshold:
        return []
    doubt = "" if since.verdict(gate.threshold) == "slower" else "; that may be the machine's noise"
    return [f"small steps have added up to {since.ratio - 1:+.1%} since {anchor.label}{doubt}"]
