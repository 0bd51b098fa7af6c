"""The one sweep: measures cases, compares them with their baseline, journals them and saves the run.

A front end calls `begin`, `select`, then `measure` and `record` for each case, and `finish`. pytest does that from
its hooks, and `run` does it for the others.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run, Shard
from stepbench.launch import preflight, provenance, signals
from stepbench.launch.ab.sides import Sides
from stepbench.launch.baselines import LiveBaseline, SavedBaseline
from stepbench.launch.builds.cache import digest
from stepbench.launch.builds.installed import refuse_stale_copies
from stepbench.launch.missing import Cases, Scope
from stepbench.launch.plan import Plan
from stepbench.launch.shares import Share
from stepbench.launch.task import Task, attempt
from stepbench.launch.workers.launcher import Launcher
from stepbench.launch.workers.slots import Slot
from stepbench.store.files import strict
from stepbench.store.format import writer
from stepbench.store.runs.journal import digests
from stepbench.store.runs.saver import Saver
from stepbench.verdict.matching import function_name

Measure = Callable[[Task], Measurement]
Document = Callable[[Run], dict[str, Any]]


@dataclass(frozen=True)
class Result:
    run: Run
    plain: Sequence[Outcome] = ()
    """pytest-benchmark's own tests."""
    messages: Sequence[str] = field(default_factory=list)
    lost: bool = False
    """It could not be saved."""

    @property
    def is_empty(self) -> bool:
        """Every case was skipped, and no baseline had any. A shard cannot know that of its run."""
        return not self.run.shard and all(each.is_idle for each in (*self.run.outcomes, *self.plain))


class Sweep(contextlib.ExitStack):
    def __init__(
        self, plan: Plan, progress: Callable[[str], None] = lambda _: None, launcher: Launcher | None = None
    ) -> None:
        super().__init__()
        plan.check()
        self.plan, self._progress = plan, progress
        self.launcher = self.enter_context(
            launcher or Launcher(timeout=plan.timeout, in_process=plan.in_process)
        )
        self.status: Callable[[str], None] = lambda _: None
        """Is told each new estimate of a case."""
        self._sides = self.enter_context(Sides(self.launcher, progress, lambda line: self.status(line)))
        self.baseline: SavedBaseline | LiveBaseline | None = None
        self.finished: Mapping[str, Outcome] = {}
        """By the interrupted runs that this one resumes."""
        self.stale: Sequence[str] = ()
        """Cases that had finished, and whose files have been edited since."""
        self._cases: Cases = {}
        """Those of this shard, if it is one."""
        self._missing: list[Outcome] = []
        self._saver: Saver | None = None

    def catalog_cases(self) -> Cases:
        selection = self.plan.selection
        return {
            case.name: (spec, case)
            for spec, case in selection.cases(selection.catalog(self.launcher.describe))
        }

    def begin(self, context: Mapping[str, Any] | None = {}, starts_ranks: bool = True) -> None:
        """Refuses what this machine cannot do, and opens the journal.

        `context` is what else of the front end's must not change before a resumption. With None there is no
        journal, as in an xdist worker.
        """
        plan = self.plan
        self.launcher.start()
        if plan.has_baseline:
            self.baseline = (SavedBaseline if plan.compare else LiveBaseline)(plan, self._sides)
            self.baseline.check()
        preflight.check(plan.selection, self.launcher, starts_ranks)
        saves = bool(plan.outputs.save_as or plan.outputs.json_path)
        commit = provenance.commit_here(saves and context is not None) if saves or plan.compare else None
        node = {"slurm_node": name} if (name := os.environ.get("SLURMD_NODENAME")) else {}
        self._run = Run(
            [], self.launcher.environment | node, commit=commit, options=plan.identity | dict(context or {})
        )
        if context is not None:
            self._saver = Saver(plan.outputs, self._run.options, self._run.environment)
            self.finished, self.stale = dict(self._saver.journal.outcomes), self._saver.journal.stale

    def select(self, scope: Scope, models: Sequence[str] | None = None) -> None:
        """The cases share the chance of a false alarm. `models` are all that a gate may name, if that is known.

        A shard selects them all too, and then keeps its share.
        """
        plan, self._cases = self.plan, scope.cases
        on_cpu = [
            case.world_size
            for _, case in scope.cases.values()
            if case.has_ranks and case.device_type == "cpu"
        ]
        preflight.check_cores(1 if plan.in_process else max(on_cpu, default=1))
        if self.baseline:
            self.baseline.select(scope, self._run)
        if not (self._saver and scope.cases):
            return
        if plan.has_baseline or plan.outputs.save_as or plan.outputs.json_path:
            refuse_stale_copies(spec for spec, _ in scope.cases.values())
        if self.baseline and (plan.gate.on or plan.gate.accept):
            self._missing = list(self.baseline.missing(self._task(next(iter(scope.cases)))))
            own = [case.model for cases in (scope.cases, scope.deselected) for _, case in cases.values()]
            known = [*own, *map(function_name, scope.plain), *self.baseline.models, *(models or ())]
            (plan.asked_gate if models is None else plan.gate).check(known)
        if plan.share:
            self._keep_share(plan.share, scope, self._saver)
        else:
            self._saver.select(scope.cases)

    def measure(
        self,
        name: str,
        slot: Slot | None = None,
        budget: Mapping[str, Any] = {},
        measure: Measure | None = None,
    ) -> Outcome:
        """`budget` has changes to the plan's, and `measure` stands in for the plain measurement."""
        if name in self.finished:
            return self.finished[name]
        task = replace(self._task(name), slot=slot, budget=replace(self.plan.budget, **budget))
        before, start = _own_files(task.spec), time.monotonic()

        def plainly(task: Task) -> Outcome:
            outcome = (
                attempt(task.case, lambda: measure(task)) if measure else task.outcome(self.plan.replicates)
            )
            return provenance.named(outcome, name, task)

        if self.plan.untimed:
            outcome = self.check(task.spec, task.case, slot)
            if outcome.status == "measured":
                outcome = Outcome(name, "skipped", "ran once, and was not timed (--benchmark-disable)")
        else:
            outcome = self._preloaded(name, task, plainly, replaceable=measure is None)
        outcome = provenance.named(outcome, name, task)
        if self.plan.peaks and outcome.measurement:
            outcome = replace(outcome, measurement=self.plan.peaks.annotate(outcome.measurement))
        return replace(outcome, sources=digests(task.imported) | before, seconds=time.monotonic() - start)

    def check(self, spec: ModelSpec, case: Case, slot: Slot | None = None) -> Outcome:
        """One untimed step, with every check of its sanity."""
        return attempt(case, Task(self.launcher, spec, case, self.plan.budget, slot).sanity)

    def record(self, outcome: Outcome, measured: bool = True) -> None:
        """Without `measured`, the case ended outside the sweep, as by a skip mark or a fixture's error."""
        if self.baseline and not measured:
            outcome = self.baseline.compared(outcome, self._task(outcome.name))
        if self._saver and outcome.name not in self.finished:
            self._saver.record(outcome)

    def finish(
        self,
        plain: Sequence[Outcome] = (),
        document: Document | None = None,
        failed_tests: Sequence[str] = (),
    ) -> Result:
        """`document` makes pytest-benchmark's part of the saved file. `failed_tests` are no cases."""
        assert self._saver is not None
        journal, baseline = self._saver.journal, self.baseline
        outcomes = [
            journal.outcomes.get(name) or Outcome(name, "not-run", "the run ended first")
            for name in journal.selected
        ]
        complete = all(outcome.status != "not-run" for outcome in outcomes)
        plain = [baseline.compared(outcome) for outcome in plain] if baseline else plain
        if shard := self._run.shard:
            complete &= len(outcomes) + len(plain) == len(shard.places)
            shard = replace(shard, plain=plain, failed_tests=failed_tests)
        here = strict(self._run.environment)
        machines = {name: Run([], machine) for name, machine in journal.machines.items() if machine != here}
        run = replace(self._run, outcomes=[*outcomes, *self._missing], complete=complete)
        run = self.plan.gate.conclude(replace(run, machines=machines, shard=shard), plain)
        if (result := Result(run, plain)).is_empty and not self.plan.untimed:
            self.abandon()
            return result
        whole = (
            document(run) | writer.own_part(run, run.options)
            if document
            else writer.document(run, self.plan.budget, run.options)
        )
        files = baseline.results.named_files if isinstance(baseline, SavedBaseline) else ()
        saved = self._saver.finish(run, whole, files)
        messages = [text.replace(f" {Path.cwd()}{os.sep}", " ") for text in self._saver.messages]
        return replace(result, messages=messages, lost=not saved)

    def abandon(self) -> None:
        """In place of `finish`, where no case ran."""
        if self._saver:
            self._saver.abandon()

    def run(self, cases: Cases, measure: Measure | None = None, starts_ranks: bool = True) -> Result:
        """After Ctrl-C, the run is incomplete."""
        self.begin(starts_ranks=starts_ranks)
        try:
            self.select(Scope(cases), list(self.plan.selection.catalog().models))
        except BaseException:
            self.abandon()
            raise
        # A handler cannot run while this process waits in a collective, so there SIGTERM keeps its meaning.
        interruptible = contextlib.nullcontext() if self.plan.in_process else signals.interrupting()
        try:
            with interruptible, contextlib.suppress(KeyboardInterrupt):
                for place, name in enumerate(self._cases, 1):
                    self._progress(f"{place}/{len(self._cases)} {name}")
                    self.record(self.measure(name, measure=measure))
        finally:
            with signals.ignored():
                result = self.finish()
        return result

    def _keep_share(self, share: Share, scope: Scope, saver: Saver) -> None:
        names, dealt = [*scope.cases, *scope.plain], share.dealt(scope.cases, scope.plain)
        places = {name: place for place, name in enumerate(names) if dealt[name] == share.index}
        shard = Shard(share.index, share.count, len(names), places, self._digests(scope, dealt))
        self._run = replace(self._run, shard=shard)
        self._cases = {name: pair for name, pair in scope.cases.items() if name in places}
        self._missing = self._missing if share.index == 1 else []
        saver.select(self._cases, digest([self._run.commit, shard.digests]))
        self.finished = dict(saver.journal.outcomes)
        if self.finished:
            self._progress(f"resuming: {len(self.finished)} of this shard's cases are done already")

    def _digests(self, scope: Scope, dealt: Mapping[str, int]) -> dict[str, str]:
        """What shards must agree in, besides their options and their commit."""
        cases, against = sorted(scope.cases.items()), self.plan.against
        matches = self.baseline.comparator.matches if isinstance(self.baseline, SavedBaseline) else {}
        files = {spec.path: spec for _, (spec, _) in cases}.values()
        parts = {
            "selected cases": [[(name, case) for name, (_, case) in cases], sorted(scope.plain)],
            "models' or tests' files": [list(_own_files(spec).values()) for spec in files],
            "--shard-durations": dealt,
            # A node that has lost its GPU skips its cases, which must not pass for a result.
            "devices": [bool(preflight.absence(self._run.machine, case)) for _, (_, case) in cases],
            "baseline": [
                {name: (old.measurement.median, old.run.commit) for name, old in matches.items()},
                sorted(outcome.name for outcome in self._missing),
            ],
            "options for the baseline": [against.replay, against.check_outputs, against.build_command],
        }
        return {words: digest(part) for words, part in parts.items()}

    def _preloaded(
        self, name: str, task: Task, plainly: Callable[[Task], Outcome], replaceable: bool
    ) -> Outcome:
        outcome = None
        try:
            with task.preloaded(strict=True) if self.baseline or task.spec.test else contextlib.nullcontext():
                if isinstance(self.baseline, SavedBaseline):
                    outcome = self.baseline.measure(task, plainly, name if replaceable else None)
                else:
                    outcome = self.baseline.measure(task, plainly) if self.baseline else plainly(task)
        except CaseFailed as teardown:
            if outcome is None or not outcome.failed:
                return Outcome(task.case.name, teardown.status, teardown.reason, detail=teardown.detail)
        assert outcome is not None
        return outcome

    def _task(self, name: str) -> Task:
        spec, case = self._cases[name]
        return Task(self.launcher, spec, case, self.plan.budget, dist_backend=self.plan.dist_backend)


def _own_files(spec: ModelSpec) -> dict[str, str]:
    return digests([spec.path, str(Path(spec.path).with_suffix(".toml"))])
