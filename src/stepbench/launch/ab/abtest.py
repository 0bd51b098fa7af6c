"""An A/B run of one case: pairs until the verdict is clear, with the answer check and the profile."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import STALLED_RATIO
from stepbench.core.results.run import Outcome
from stepbench.core.results.work import FINGERPRINTS
from stepbench.launch.ab import causes, diagnostics
from stepbench.launch.ab.pair import BASELINE, CANDIDATE, BaselineFailed, blame
from stepbench.launch.ab.pairs import Pairs, items
from stepbench.launch.builds.build import BuildTarget
from stepbench.launch.task import Task
from stepbench.verdict import intervals
from stepbench.verdict.evidence import Evidence, changed_work
from stepbench.verdict.gate import Gate
from stepbench.verdict.intervals import Interval
from stepbench.verdict.paired import Allowance, PairResult, SequentialTest

REMEDY = "raise --against-time, or use a quieter machine"
TAKING_TURNS = {
    "sliced": "in slices",
    "interleaved": "in whole steps",
    "alternated": "one process after the other",
}
# A side that was asked to differ in one of these has other inputs.
SIZES = {"batch_size", "seq_len", "new_tokens", "world_size", "parallel", "params"}


class Incomparable(Exception):
    """Further pairs would be time wasted."""

    def __init__(self, why: str, outcome: Outcome) -> None:
        self.why, self.outcome = why, outcome


@dataclass(frozen=True)
class ABTest:
    label: str
    gate: Gate
    allowance: Allowance = field(default_factory=Allowance)
    least_pairs: int = 1
    check_outputs: bool = True
    target: BuildTarget | None = None
    """What the baseline runs, where its build has a say in that."""
    status: Callable[[str], None] = lambda _: None

    def run(self, candidate: Task, baseline: Task, earlier: Outcome | None = None) -> Evidence:
        """`earlier` is a result of the candidate's, which serves if the baseline does not run."""
        name, details = candidate.case.name, Comparison("new", baseline=self.label)
        try:
            with candidate.preloaded(), baseline.preloaded(), self._pairs(candidate, baseline) as pairs:
                return self._compare(pairs)
        except BaselineFailed as stop:
            failure = self.target.explain(stop.failure) if self.target else stop.failure
            return self.without_baseline(earlier or candidate.outcome(), failure)
        except Incomparable as stop:
            return Evidence(stop.outcome, details=details, incomparable=stop.why)
        except UsageError as error:
            outcome = Outcome(name, "error", str(error))
        except CaseFailed as failure:
            outcome = Outcome(name, failure.status, failure.reason, detail=failure.detail)
        return Evidence(outcome, baseline.brief_result(), details)

    def without_baseline(self, outcome: Outcome, failure: CaseFailed) -> Evidence:
        evidence = Evidence(outcome, details=Comparison("new", baseline=self.label))
        if failure.status == "skipped" or not outcome.measurement:
            return evidence.noted(f"the baseline does not run this case: {failure.reason}")
        why = f"the baseline gave no result ({failure.status}): {failure.reason}"
        return replace(evidence, outcome=replace(outcome, detail=failure.detail), incomparable=why)

    def _pairs(self, candidate: Task, baseline: Task) -> Pairs:
        gate = self.gate
        whole = "the gate is on whole steps' figures" if gate.checks or gate.first_token else None
        return Pairs(candidate, baseline, gate.threshold if gate.needs_times else None, whole)

    def _compare(self, pairs: Pairs) -> Evidence:
        gate, checked, first_tokens = self.gate, None, None

        def take() -> PairResult:
            nonlocal checked
            result = pairs.take()
            if self.target:
                with blame(BASELINE):
                    self.target.verify_imports(pairs.tasks[BASELINE].imported)
            checked = checked or self._check(pairs)
            return result

        def is_settled(interval: Interval, alpha: float) -> bool:
            nonlocal first_tokens
            verdicts = [interval.verdict(gate.threshold)] if gate.limit is not None or gate.checks else []
            if gate.first_token and (ratios := _first_token_ratios(pairs)):
                first_tokens = intervals.paired(ratios, alpha)
                verdicts.append(first_tokens.verdict(gate.first_token.rise))
            return "unsure" not in verdicts

        def watch(interval: Interval, count: int) -> None:
            self.status(f"{interval} after {count} pairs")

        insist = gate.limit is not None and not gate.accept
        test = SequentialTest(gate.threshold, self.allowance, gate.cases, self.least_pairs, insist)
        interval = test.run(take, is_settled, watch)
        assert checked is not None
        return self._with_times(replace(checked, first_tokens=first_tokens), pairs, interval)

    def _check(self, pairs: Pairs) -> Evidence:
        """Do the sides do the same work, and give the same answer? What is accepted is still timed."""
        new, old = pairs.timed(CANDIDATE), pairs.timed(BASELINE)
        outcome = Outcome(new.name, "measured", measurement=new)
        changed = changed_work(new, old, _intended(*pairs.tasks))
        if changed and not self.gate.accept:
            raise Incomparable(changed, replace(outcome, measurement=pairs.merged(CANDIDATE)))
        pairs.release()
        answer = diagnostics.check_answer(*pairs.tasks) if self.check_outputs else diagnostics.NOT_ASKED
        if answer.wrong and not self.gate.accept:
            raise Incomparable(answer.text, Outcome(new.name, "invalid", answer.text))
        notes = [*(self.target.notes if self.target else ()), *([] if answer.wrong else [answer.text])]
        details = Comparison("new", baseline=self.label, notes=notes, outputs_compared=answer.compared)
        return Evidence(outcome, old, details, incomparable=changed, objections=(answer.text,) * answer.wrong)

    def _with_times(self, evidence: Evidence, pairs: Pairs, interval: Interval) -> Evidence:
        timed = pairs.timed(CANDIDATE)
        # The baseline's time follows from this one and the ratio, which is of totals.
        by_means = pairs.stalls or not 1 / STALLED_RATIO < timed.mean / timed.median < STALLED_RATIO
        step = timed.mean if by_means else timed.step_seconds
        is_slower = interval.verdict(self.gate.threshold) == "slower"
        found = causes.of_time(pairs, step, interval.ratio) if is_slower else causes.Findings()
        new, old = pairs.merged(CANDIDATE), pairs.merged(BASELINE)
        machines = [task.launcher.machine for task in pairs.tasks]
        details = replace(
            evidence.details,
            # Pairing cancels the machine's drift, which the baseline's own median still holds.
            baseline_median=step / interval.ratio,
            baseline_samples=[list(process) for process in old.processes],
            method=pairs.method,
            statistic="mean" if by_means else "median",
            steps_in_a_row=max(process.steps for process in pairs.processes[CANDIDATE]),
            remedy=REMEDY if self.gate.needs_times else "add a gate on time",
            notes=[*_notes(pairs, by_means, new, old), *evidence.details.notes],
            environment=[
                *differences(machines[BASELINE], machines[CANDIDATE], old, new),
                *new.work.differences(old.work),
            ],
        )
        details = causes.of_counts(pairs.tasks, self.gate.counts_past(new, old)).added_to(
            found.added_to(details)
        )
        outcome = replace(evidence.outcome, measurement=new)
        return replace(evidence, outcome=outcome, baseline=old, details=details, interval=interval)


def _intended(candidate: Task, baseline: Task) -> set[str]:
    """The parts of the work that the user asked to differ. Variables and interpreters can set the threads."""
    new, old = candidate.case.work(), baseline.case.work()
    axes = {axis for axis in new if new[axis] != old[axis]}
    return {"threads", *axes, *(FINGERPRINTS if axes & SIZES else ())}


def _first_token_ratios(pairs: Pairs) -> list[float]:
    """Logarithms, one for each pair."""
    sides = ([each.measurement.metrics.first_token_seconds for each in side] for side in pairs.processes)
    return [
        math.log(sum(new) / len(new) * len(old) / sum(old))
        for new, old in zip(*sides, strict=True)
        if new and old
    ]


def _notes(pairs: Pairs, by_means: bool, new: Measurement, old: Measurement) -> list[str]:
    notes = [f"{len(pairs.processes[CANDIDATE])} process pairs, {TAKING_TURNS[pairs.method]}"]
    if pairs.why:
        notes[0] += f", as {pairs.why}"
    if by_means:
        notes.append("some steps stall, so the times are means, stalls included")
    if (sizes := items(new, old))[0] != sizes[1]:
        notes.append(
            f"the baseline's step has {sizes[1]:g} items and takes {old.median * 1e3:.3g} ms; the ratio is of "
            f"the time per item, and the baseline's time is for {sizes[0]:g}"
        )
    return notes
