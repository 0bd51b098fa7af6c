"""An A/B run of one case: pairs until the verdict is clear, with the answer check and the profile."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepbench.core.cases.budget import DEFAULT_AGAINST_TIME
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.comparison import Comparison, OperatorChange
from stepbench.core.results.environment import differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.core.results.work import FINGERPRINTS
from stepbench.launch.ab import diagnostics
from stepbench.launch.ab.pairs import (
    BASELINE,
    CANDIDATE,
    BaselineFailed,
    Pairs,
    ProcessSamples,
    blame,
    brief_result,
    items,
)
from stepbench.launch.builds.build import BuildTarget
from stepbench.launch.task import Task
from stepbench.verdict import paired
from stepbench.verdict.evidence import Evidence, changed_work
from stepbench.verdict.gate import Gate
from stepbench.verdict.paired import Estimate, PairResult

REMEDY = "raise --against-time, or use a quieter machine"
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
    seconds: float = DEFAULT_AGAINST_TIME
    least_pairs: int = 1
    check_outputs: bool = True
    target: BuildTarget | None = None
    """What the baseline runs, where its build has a say in that."""

    def run(self, candidate: Task, baseline: Task, earlier: Outcome | None = None) -> Evidence:
        """`earlier` is a result of the candidate's, which serves if the baseline does not run."""
        name, details = candidate.case.name, Comparison("new", baseline=self.label)
        try:
            with Pairs(candidate, baseline) as pairs:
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
        return Evidence(outcome, brief_result(baseline), details)

    def without_baseline(self, outcome: Outcome, failure: CaseFailed) -> Evidence:
        evidence = Evidence(outcome, details=Comparison("new", baseline=self.label))
        if failure.status == "skipped" or not outcome.measurement:
            return evidence.noted(f"the baseline does not run this case: {failure.reason}")
        why = f"the baseline gave no result ({failure.status}): {failure.reason}"
        return replace(evidence, outcome=replace(outcome, detail=failure.detail), incomparable=why)

    def _compare(self, pairs: Pairs) -> Evidence:
        checked: list[Evidence] = []

        def take(long: bool) -> PairResult:
            result = pairs.take(long)
            if self.target:
                with blame(BASELINE):
                    self.target.verify_imports(pairs.tasks[BASELINE].imported)
            if not checked:
                checked.append(self._check(pairs))
            return result

        gate = self.gate
        seconds = self.seconds if gate.needs_times else 0
        insist = gate.limit is not None and not gate.accept
        estimate = paired.sequential(take, seconds, gate.threshold, gate.cases, self.least_pairs, insist)
        return self._with_times(checked[0], pairs, estimate)

    def _check(self, pairs: Pairs) -> Evidence:
        """Do the sides do the same work, and give the same answer? What is accepted is still timed."""
        new, old = pairs.timed(CANDIDATE), pairs.timed(BASELINE)
        outcome = Outcome(new.name, "measured", measurement=new)
        changed = changed_work(new, old, _intended(*pairs.tasks))
        if changed and not self.gate.accept:
            raise Incomparable(changed, replace(outcome, measurement=pairs.merged(CANDIDATE)))
        answer = diagnostics.check_answer(pairs) if self.check_outputs else diagnostics.NOT_ASKED
        if answer.wrong and not self.gate.accept:
            raise Incomparable(answer.text, Outcome(new.name, "invalid", answer.text))
        notes = [*(self.target.notes if self.target else ()), *([] if answer.wrong else [answer.text])]
        details = Comparison("new", baseline=self.label, notes=notes, outputs_compared=answer.compared)
        return Evidence(outcome, old, details, incomparable=changed, objections=(answer.text,) * answer.wrong)

    def _with_times(self, evidence: Evidence, pairs: Pairs, estimate: Estimate) -> Evidence:
        interval = estimate.interval
        operators: list[OperatorChange] = []
        profiled: list[str] = []
        if interval.verdict(self.gate.threshold) == "slower":
            timed = pairs.timed(CANDIDATE)
            step = timed.mean if estimate.by_totals else timed.median
            operators, profiled = diagnostics.profile(pairs, step, interval.ratio, estimate.by_totals)
        new, old = pairs.merged(CANDIDATE), pairs.merged(BASELINE)
        baseline_samples = [list(process) for process in old.processes]
        if estimate.by_totals:
            new, old = _as_means(new, pairs.processes[CANDIDATE]), _as_means(old, pairs.processes[BASELINE])
        machines = [task.launcher.machine for task in pairs.tasks]
        details = replace(
            evidence.details,
            # Pairing cancels the machine's drift, which the baseline's own median still holds.
            baseline_median=new.median / interval.ratio,
            baseline_samples=baseline_samples,
            method="alternated" if pairs.alternates else "interleaved",
            statistic="mean" if estimate.by_totals else "median",
            steps_in_a_row=min(max(process.steps for process in side) for side in pairs.processes),
            remedy=REMEDY,
            notes=[*_notes(pairs, estimate, new, old), *evidence.details.notes, *profiled],
            operators=operators,
            environment=[
                *differences(machines[BASELINE], machines[CANDIDATE], old, new),
                *new.work.differences(old.work),
            ],
        )
        outcome = replace(evidence.outcome, measurement=new)
        return replace(evidence, outcome=outcome, baseline=old, details=details, interval=interval)


def _intended(candidate: Task, baseline: Task) -> set[str]:
    """The parts of the work that the user asked to differ. Variables and interpreters can set the threads."""
    new, old = candidate.case.work(), baseline.case.work()
    axes = {axis for axis in new if new[axis] != old[axis]}
    return {"threads", *axes, *(FINGERPRINTS if axes & SIZES else ())}


def _notes(pairs: Pairs, estimate: Estimate, new: Measurement, old: Measurement) -> list[str]:
    notes = [f"{len(pairs.processes[CANDIDATE])} process pairs"]
    if pairs.alternates:
        notes.append(f"{pairs.alternates}, so whole processes alternated; this is noisier")
    if estimate.by_totals:
        notes.append("one side stalls now and then, so the times are each process's mean, stalls included")
    if estimate.doubted:
        notes.append(
            "typical steps would pass, but total times do not agree yet; one side may stall now and then"
        )
    if (sizes := items(new, old))[0] != sizes[1]:
        notes.append(
            f"the baseline's step has {sizes[1]:g} items and takes {old.median * 1e3:.3g} ms; the ratio is of "
            f"the time per item, and the baseline's time is for {sizes[0]:g}"
        )
    return notes


def _as_means(whole: Measurement, processes: Sequence[ProcessSamples]) -> Measurement:
    """With one sample for each process, so that the median holds the stalls as the ratio does."""
    firsts = [process.measurement.metrics.first_token_seconds for process in processes]
    whole = replace(
        whole,
        samples=[process.mean for process in processes],
        steps_per_sample=statistics.median_low(process.steps for process in processes),
    )
    metrics = replace(
        whole.metrics,
        throughput=whole.throughput,
        process_samples=[1] * len(processes),
        first_token_seconds=[statistics.fmean(times) for times in firsts if times] or None,
    )
    return replace(whole, metrics=metrics, warnings=[w for w in whole.warnings if w.kind != "stalls"])
