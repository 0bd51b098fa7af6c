"""A sweep's baseline, saved or alive. Either gathers the evidence on a case, and leaves the decision to the gate."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from stepbench.catalog.registry import Catalog
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.paths import suite_root
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome, Run
from stepbench.launch import preflight, provenance
from stepbench.launch.ab import diagnostics
from stepbench.launch.ab.abtest import ABTest
from stepbench.launch.ab.replay import Replay
from stepbench.launch.ab.sides import Sides
from stepbench.launch.builds.commit import Checkout, Commit
from stepbench.launch.missing import Cases, Expectation, Scope
from stepbench.launch.plan import Plan
from stepbench.launch.task import Task
from stepbench.store.runs.baselines import Baseline, Baselines
from stepbench.verdict.evidence import Evidence
from stepbench.verdict.gate import Gate
from stepbench.verdict.matching import CaseKey, function_name
from stepbench.verdict.paired import Allowance
from stepbench.verdict.saved import BaselineComparator, same_counts

NO_BASELINE = (
    "--benchmark-compare: no baseline: there is no good saved run in {}; save one with --benchmark-autosave"
)
GONE = "there is no longer such a benchmark"
# A doubtful case that cannot be replayed is measured again, in this many more processes than before.
FURTHER_PROCESSES = 3

Measure = Callable[[Task], Outcome]


class SavedBaseline:
    def __init__(self, plan: Plan, sides: Sides) -> None:
        self._plan, self._sides, self._allowance = plan, sides, Allowance(plan.against.asked_seconds)
        self.results = Baselines.load(
            plan.outputs.storage, plan.compare if isinstance(plan.compare, str) else None
        )
        self.models = {saved.model for saved in self.results.saved}

    @property
    def remarks(self) -> list[str]:
        """What to know before the first case."""
        if held := self.results.held:
            return [
                f"after a failed gate, {held} of the baselines stay until a gated run passes or is accepted"
            ]
        return [] if self.results.saved else [NO_BASELINE.format(self._plan.outputs.storage.root)]

    def check(self) -> None:
        if not self.results.saved and self._plan.gate.on and not self._plan.gate.accept:
            raise UsageError(NO_BASELINE.format(self._plan.outputs.storage.root))

    def select(self, scope: Scope, run: Run) -> None:
        """`run` has the candidate's environment and commit."""
        keys = [CaseKey.planned(name, case, run.machine) for name, (_, case) in scope.cases.items()]
        self._scope, self._run = scope, run
        self.comparator = BaselineComparator(
            self.results, self._plan.gate, [*keys, *map(CaseKey, scope.plain)], run
        )

    def missing(self, template: Task) -> Iterator[Outcome]:
        expectation, machine = Expectation(self._plan.selection, self._scope), self._run.machine
        done = {baseline.measurement.name for baseline in self.comparator.matches.values()}
        for saved in self.results.saved:
            if (
                saved.name in done
                or not expectation.may_expect(saved.name, saved.model)
                or not (old := saved.load())
            ):
                continue
            result, name = old.measurement, saved.name
            case = replace(result.work.case, device=result.setup.device) if result.setup.device else None
            key = CaseKey.planned(name, case, machine) if case else CaseKey(name)
            if expectation.expects(name, case, old.run.options) and self.comparator.matcher.find(key):
                done.add(name)
                yield self.comparator.compared(Outcome(name, "skipped", GONE), old)

    def compared(self, outcome: Outcome, task: Task | None = None) -> Outcome:
        """For a case that ended without this baseline's help."""
        return self.comparator.compared(outcome)

    def measure(self, task: Task, measure: Measure, name: str | None = None) -> Outcome:
        """With the case's `name`, a replay may give the candidate's measurement too, in place of `measure`."""
        live = self._replayed_early(task, name) if name else None
        outcome = provenance.named(live.outcome, name, task) if live and name else measure(task)
        baseline = self.comparator.baseline_of(outcome)
        gate = self.comparator.gate_for(outcome, baseline)
        evidence = self.comparator.evidence(outcome, baseline)
        if live and not outcome.measurement:
            evidence = replace(evidence, incomparable=live.incomparable)
        if not (baseline and evidence.interval and gate.limits and not gate.accept):
            return gate.decide(evidence)
        decided = gate.decide(self._strengthened(task, evidence, baseline, gate, outputs=True, live=live))
        anchor = None if decided.failed else baseline.anchor()
        return self._since_accepted(task, decided, baseline, anchor, gate) if anchor else decided

    def _replay(self, baseline: Baseline, gate: Gate, outputs: bool) -> Replay:
        options, checks = self._plan.against, self._plan.against.check_outputs and outputs
        test = ABTest(
            baseline.label, gate, self._allowance, self._plan.replicates, checks, status=self._sides.status
        )
        return Replay(baseline.run, self._run, test, options.build_command, self._sides)

    def _replayed_early(self, task: Task, name: str) -> Evidence | None:
        """Saved times seldom settle a gate. A GPU's own measurement is kept, for what its sensors read."""
        plan, baseline = self._plan, self.comparator.matches.get(name)
        if not (baseline and plan.against.replay and task.case.device_type == "cpu") or plan.in_process:
            return None
        gate = self.comparator.gate.for_model(task.case.model)
        if gate.limit is None or gate.accept or gate.checks or gate.first_token:
            return None
        with contextlib.suppress(UsageError):  # the reason is given once the case is measured
            return self._replay(baseline, gate, outputs=True).early(task, baseline.measurement)
        return None

    def _strengthened(
        self,
        task: Task,
        evidence: Evidence,
        baseline: Baseline,
        gate: Gate,
        outputs: bool,
        live: Evidence | None = None,
    ) -> Evidence:
        plan, notes = self._plan, []
        if plan.in_process:
            return evidence
        try:
            if plan.against.replay:
                return self._replay(baseline, gate, outputs).settle(task, evidence, live)
        except UsageError as reason:
            notes = [f"the baseline was not replayed: {reason}"]
        assert evidence.interval is not None
        unsure = evidence.interval.verdict(gate.threshold) == "unsure"
        if unsure and evidence.is_past(gate.limit) and not evidence.unchanged:
            name, processes = evidence.outcome.name, plan.replicates + FURTHER_PROCESSES
            self._sides.progress(
                f"{name}: {evidence.interval.ratio - 1:+.1%} by the saved times, so measuring further"
            )
            outcome = provenance.named(task.outcome(processes), name, task)
            evidence = self.comparator.evidence(outcome, baseline).noted(
                f"it was measured again, in {processes} processes"
            )
        return evidence.noted(*notes)

    def _since_accepted(
        self, task: Task, decided: Outcome, baseline: Baseline, anchor: Baseline, gate: Gate
    ) -> Outcome:
        """Changes that each passed must also pass together."""
        evidence, comparison = self.comparator.evidence(decided, anchor), decided.comparison
        if not (evidence.interval and comparison and comparison.ratio):
            return decided
        total, gate = _since(anchor, baseline) * comparison.ratio, replace(gate, checks=(), fail_unsure=False)
        suspect = total > 1 + gate.threshold or evidence.interval.verdict(gate.threshold) == "slower"
        if suspect and gate.limit is not None:
            evidence = self._strengthened(task, evidence, anchor, gate, outputs=False)
            total = evidence.interval.ratio if evidence.interval else total
        else:
            gate = replace(gate, limits=tuple(limit for limit in gate.limits if not limit.is_sampled))
        whole = gate.decide(evidence)
        if not (whole.comparison and whole.comparison.failures):
            return replace(decided, comparison=replace(comparison, since_accepted=total))
        failures = [
            f"small changes have added up since {anchor.label}: {why}" for why in whole.comparison.failures
        ]
        return replace(whole, comparison=replace(whole.comparison, failures=failures, since_accepted=total))


class LiveBaseline:
    def __init__(self, plan: Plan, sides: Sides) -> None:
        self._plan, self._options, self._sides, self._gate = plan, plan.against, sides, plan.gate
        self._selection = plan.selection.changed(self._options.changed)
        self._allowance = Allowance(plan.against.asked_seconds)
        self.models: set[str] = set()
        self._cases: Cases = {}
        """A commit's own."""

    def check(self) -> None:
        """Builds the baseline if need be, and refuses one that cannot run the selection or could show nothing."""
        options, build, gate = self._options, self._options.build, self._gate
        gates_build = bool(gate.limits or gate.checks) and not (options.variables or options.changed)
        try:
            if gates_build and isinstance(build, Commit) and _is_checked_out(build):
                raise UsageError(
                    f"{build.label} is the code that you have here, so a gate could not fail; name its parent, "
                    f"git:{build.ref}~1, or drop the gate to see the machine's noise"
                )
            if "models_dir" in options.changed:
                self._selection.catalog()
            environment, launcher = self._sides.get(build, options.variables)
            if gates_build and environment.same_as_candidate:
                raise UsageError(f"your own packages satisfy {options.label}, so a gate could not fail")
            preflight.check(self._selection, launcher)
        except UsageError as error:
            raise UsageError(f"--against: {error}") from None

    def select(self, scope: Scope, run: Run) -> None:
        present = sum(not preflight.absence(run.machine, case) for _, case in scope.cases.values())
        self._scope, self._gate = scope, replace(self._gate, cases=max(1, present))
        for name in scope.plain:
            if self._gate.for_model(function_name(name)).needs_times:
                raise UsageError(
                    f"an A/B run cannot judge {name}, a plain pytest-benchmark test; add `-m stepbench`"
                )

    def missing(self, template: Task) -> Iterator[Outcome]:
        checkout, launcher = self._sides.get(self._options.build, self._options.variables)
        if not isinstance(checkout, Checkout):
            return
        tests, errors = self._scope.tests_of(checkout, launcher)
        checkout.note_tests(spec for spec, _ in tests.values())
        self._cases = {**self._models_of(checkout), **tests}
        self.models = {case.model for _, case in self._cases.values()}
        details = Comparison("new", baseline=self._options.label)
        for error in errors:
            outcome = Outcome("the baseline's tests", "skipped", error)
            why = f"they could not be collected, so a deleted benchmark would go unseen: {error}"
            yield self._gate.decide(Evidence(outcome, details=details, incomparable=why))
        expectation = Expectation(self._plan.selection, self._scope)
        for name, (spec, case) in self._cases.items():
            if expectation.may_expect(name, case.model) and expectation.expects(name, case):
                task = replace(template, launcher=launcher, spec=spec, case=case)
                if old := task.brief_result():
                    yield self._gate.for_model(case.model).decide(
                        Evidence(Outcome(name, "skipped", GONE), old, details)
                    )

    def compared(self, outcome: Outcome, task: Task | None = None) -> Outcome:
        """For a case that ended outside the harness, as by a skip mark, which only a commit can lack."""
        if not (task and outcome.name in self._cases):
            return outcome
        spec, case = self._cases[outcome.name]
        launcher = self._sides.get(self._options.build, self._options.variables)[1]
        old = replace(task, launcher=launcher, spec=spec, case=case, imported=set()).brief_result()
        evidence = Evidence(outcome, old, Comparison("new", baseline=self._options.label))
        return self._gate.for_model(case.model).decide(evidence)

    def measure(self, task: Task, measure: Measure) -> Outcome:
        options, gate = self._options, self._gate.for_model(task.case.model)
        test = ABTest(options.label, gate, self._allowance, self._plan.replicates, options.check_outputs)
        try:
            counterpart = options.counterpart(task, self._plan.selection)
        except UsageError as error:
            return gate.decide(test.without_baseline(measure(task), CaseFailed("skipped", str(error))))
        baseline, target = self._sides.task(counterpart, options.build, options.variables)
        evidence = replace(test, target=target, status=self._sides.status).run(task, baseline)
        if not (evidence.interval and evidence.baseline and (new := evidence.outcome.measurement)):
            return gate.decide(evidence)
        alike = baseline.imported <= task.imported and baseline.launcher.machine == task.launcher.machine
        if alike and options.names_other_code:
            why = "the baseline ran the same files as the candidate, so no change could show"
            return gate.decide(replace(evidence, interval=None, incomparable=why))
        unchanged = (
            alike and not (options.variables or options.changed) and same_counts(new, evidence.baseline)
        )
        return gate.decide(replace(evidence, unchanged=unchanged).noted(*diagnostics.imports(task, baseline)))

    def _models_of(self, checkout: Checkout) -> Cases:
        """The cases of the model files in the repository."""
        selection, paths = self._plan.selection, checkout.paths
        own = [Path(folder) for folder in (*selection.axis("models_dir"), suite_root() / "models")]
        cases: dict[str, tuple[ModelSpec, Case]] = {}
        for folder in map(paths.of, filter(paths.holds, own)):
            with contextlib.suppress(UsageError):  # the commit has no such folder
                specs = [
                    spec
                    for spec in Catalog([str(folder)]).models.values()
                    if Path(spec.path).parent == folder
                ]
                cases |= {case.name: (spec, case) for spec in specs for case in selection.cases_of(spec)}
        return cases


def _since(anchor: Baseline, baseline: Baseline) -> float:
    """The ratios since the anchor multiply to a better estimate than two saved times give, if they were replayed."""
    own = baseline.measurement.comparison
    known = own and (own.ratio if own.baseline == anchor.label else own.since_accepted)
    return known or baseline.measurement.median / anchor.measurement.median


def _is_checked_out(commit: Commit) -> bool:
    return commit.id == commit.repository.find("HEAD") and not commit.repository.is_dirty
