"""An A/B run of one case: pairs until the verdict is clear, with the answer check and the profile."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepbench.core.cases.budget import DEFAULT_AGAINST_TIME
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.launch.ab import evidence
from stepbench.launch.ab.evidence import WrongAnswer
from stepbench.launch.ab.pairs import (
    BASELINE,
    CANDIDATE,
    LONG_STEPS,
    BaselineFailed,
    Pairs,
    ProcessSamples,
    blame,
    items,
)
from stepbench.launch.builds.build import BuildTarget
from stepbench.launch.task import Task, attempt
from stepbench.verdict import paired
from stepbench.verdict.gate import Gate
from stepbench.verdict.paired import Estimate, PairResult

REMEDY = "raise --against-time, or use a quieter machine"
BY_TOTALS = "one side stalls now and then, so the times are each process's mean, stalls included"


@dataclass(frozen=True)
class Against:
    label: str
    gate: Gate
    seconds: float = DEFAULT_AGAINST_TIME
    least_pairs: int = 1
    check_outputs: bool = True
    time_only: bool = False
    """Leave out the answer check, and the gate's checks on other figures."""
    benchmark: BuildTarget | None = None
    """What the other side runs, where its build has a say in that."""

    def run(self, ours: Task, theirs: Task, instead: Outcome | None = None) -> Outcome:
        """`instead` is our side's result from earlier, which serves if the other side does not run."""
        name = ours.case.name
        try:
            with Pairs(ours, theirs) as pairs:
                return self._compare(pairs)
        except BaselineFailed as stop:
            failure = self.benchmark.explain(stop.failure) if self.benchmark else stop.failure
            return self.without_baseline(ours, failure, instead)
        except WrongAnswer as wrong:
            return Outcome(
                name,
                "invalid",
                str(wrong),
                comparison=Comparison("incomparable", baseline=self.label, gated=self.gate.on),
            )
        except UsageError as error:
            return Outcome(name, "error", str(error))
        except CaseFailed as failure:
            outcome = Outcome(name, failure.status, failure.reason, detail=failure.detail)
            if failure.status == "skipped" and theirs.outcome().measurement:
                return replace(outcome, comparison=self.gate.missing(outcome, self.label))
            return outcome

    def without_baseline(self, ours: Task, failure: CaseFailed, instead: Outcome | None = None) -> Outcome:
        outcome = instead or attempt(ours.case, ours.measure)
        if not outcome.measurement:
            return outcome
        if failure.status == "skipped":
            note = f"the other side does not run this case: {failure.reason}"
            return replace(outcome, comparison=Comparison("new", baseline=self.label, notes=[note]))
        why = f"the other side gave no baseline ({failure.status}): {failure.reason}"
        comparison = Comparison("incomparable", baseline=self.label, failures=[why])
        return replace(outcome, comparison=comparison, detail=failure.detail)

    def _compare(self, pairs: Pairs) -> Outcome:
        answer: list[str] = []

        def take(long: bool) -> PairResult:
            timing = pairs.take(long)
            if self.benchmark:
                with blame(BASELINE):
                    self.benchmark.verify_imports(pairs.tasks[BASELINE].imported)
            if not (answer or self.time_only):  # now, so that no time is spent on a wrong one
                unchecked = "the outputs were not compared (--no-check-outputs)"
                answer.append(evidence.check_answer(pairs) if self.check_outputs else unchecked)
            return timing

        gate = self.gate
        finding = paired.sequential(take, self.seconds, gate.threshold, gate.cases, self.least_pairs)
        ours, theirs = pairs.merged(CANDIDATE), pairs.merged(BASELINE)
        comparison = gate.decide(finding.interval, REMEDY)
        if finding.by_totals:
            ours, theirs = (
                _as_means(ours, pairs.tallies[CANDIDATE]),
                _as_means(theirs, pairs.tallies[BASELINE]),
            )
        rows, profiled = (
            evidence.profile(pairs, ours.median, finding.interval.ratio, finding.by_totals)
            if comparison.verdict == "slower"
            else ([], [])
        )
        machines = [task.launcher.machine for task in pairs.tasks]
        comparison = replace(
            comparison,
            baseline=self.label,
            # Pairing cancels the machine's drift, which the other side's own median still holds.
            baseline_median=ours.median / finding.interval.ratio,
            method="alternated" if pairs.alternates else "interleaved",
            notes=[
                *_notes(pairs, finding, comparison, ours, theirs),
                *comparison.notes,
                *(self.benchmark.notes if self.benchmark else ()),
                *answer,
                *profiled,
            ],
            operators=rows,
            environment=[
                *differences(machines[BASELINE], machines[CANDIDATE], theirs, ours),
                *ours.work.differences(theirs.work),
            ],
        )
        comparison = comparison if self.time_only else gate.inspect(comparison, ours, theirs)
        return Outcome(ours.name, "measured", measurement=ours, comparison=comparison)


def _notes(
    pairs: Pairs, finding: Estimate, comparison: Comparison, ours: Measurement, theirs: Measurement
) -> list[str]:
    notes = [f"{len(pairs.tallies[CANDIDATE])} process pairs"]
    if pairs.alternates:
        notes.append(f"{pairs.alternates}, so whole processes alternated; this is noisier")
    if finding.by_totals:
        notes.append(BY_TOTALS)
    if finding.doubted:
        notes.append(
            "typical steps would pass, but total times do not agree yet; one side may stall now and then"
        )
    longest = min(max(tally.steps for tally in side) for side in pairs.tallies)
    if comparison.verdict in ("same", "faster") and longest < LONG_STEPS:
        notes.append(f"no process timed more than {longest} steps, so a rarer stall would be missed")
    if ours.work.case == theirs.work.case and {"revision", "inputs"} & set(ours.work.differing(theirs.work)):
        notes.append(
            "warning: the sides' benchmarks differ in inputs or revision, and the ratio includes that"
        )
    if items(ours) != items(theirs):
        notes.append(
            f"the other side's step has {items(theirs):g} items and takes {theirs.median * 1e3:.3g} ms; the "
            f"ratio is of the time per item, and the baseline's time is for our {items(ours):g}"
        )
    return notes


def _as_means(whole: Measurement, tallies: Sequence[ProcessSamples]) -> Measurement:
    """With one sample for each process, so that the median holds the stalls as the ratio does."""
    firsts = [tally.measurement.metrics.first_token_seconds for tally in tallies]
    whole = replace(
        whole,
        samples=[tally.mean for tally in tallies],
        steps_per_sample=statistics.median_low(tally.steps for tally in tallies),
    )
    return replace(
        whole,
        metrics=replace(
            whole.metrics,
            throughput=whole.throughput,
            process_samples=[1] * len(tallies),
            first_token_seconds=[statistics.fmean(each) for each in firsts if each] or None,
        ),
    )
