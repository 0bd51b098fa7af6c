"""The one sweep: measures cases, judges them, journals them and saves the run.

`run` does all of that. pytest has its own loop, and calls the same steps one by one.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepbench.catalog.registry import Catalog
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.launch import preflight, signals
from stepbench.launch.ab.replay import Replay
from stepbench.launch.plan import Plan
from stepbench.launch.task import Task, attempt
from stepbench.launch.workers.launcher import Launcher
from stepbench.store.format import writer
from stepbench.store.runs.baselines import Baseline, Baselines
from stepbench.store.runs.journal import digests
from stepbench.store.runs.saver import Saver
from stepbench.verdict.gate import Gate
from stepbench.verdict.judge import Judge, Settle, accepted, concluded
from stepbench.verdict.matching import CaseKey

NO_BASELINE = (
    "--benchmark-compare: no baseline: there is no good saved run in {}; save one with --benchmark-autosave"
)
Measure = Callable[[Task], Measurement]


class Sweep(contextlib.ExitStack):
    def __init__(
        self, plan: Plan, progress: Callable[[str], None] = lambda _: None, launcher: Launcher | None = None
    ) -> None:
        super().__init__()
        self.plan, self._progress = plan, progress
        self.launcher = self.enter_context(
            launcher or Launcher(timeout=plan.timeout, in_process=plan.in_process)
        )
        other = plan.other_side
        self._comparer = self.enter_context(other.open(self.launcher, progress)) if other else None
        self.cases: dict[str, tuple[ModelSpec, Case]] = {}
        """By the name that each is saved under."""
        self.judge: Judge | None = None
        self.saver: Saver | None = None
        self.options: dict[str, Any] = {}
        self._gate = plan.gate

    @cached_property
    def baselines(self) -> Baselines | None:
        compare = self.plan.compare
        name = compare if isinstance(compare, str) else None
        return Baselines.load(self.plan.outputs.storage, name) if compare else None

    def add_catalog(self, with_vanished: bool = True) -> Catalog:
        """Adds the selected models' cases. Under a gate, those of a baseline's vanished models are among them."""
        catalog = self.plan.selection.catalog(self.launcher.describe)
        for saved in self.baselines.saved if with_vanished and self.plan.gate.on and self.baselines else ():
            if saved.model and saved.name.startswith(f"test_{saved.mode}["):
                catalog.expect(saved.model, saved.mode)
        self.cases |= {case.name: (spec, case) for spec, case in self.plan.selection.cases(catalog)}
        self.plan.gate.check_models([*catalog.models, *(case.model for _, case in self.cases.values())])
        return catalog

    def check(self, starts_ranks: bool = True) -> None:
        """Refuses what this machine cannot do, before anything runs."""
        if self.baselines and not self.baselines.saved and self.plan.gate.on and not self.plan.accept:
            raise UsageError(NO_BASELINE.format(self.plan.outputs.storage.root))
        self.launcher.start()
        if self._comparer:
            self._comparer.check()
        preflight.check(self.plan.selection, self.launcher, starts_ranks)

    def open_journal(self, **context: Any) -> Saver:
        """`context` is what else of the front end's must not change before a resumption."""
        self.options = self.plan.identity | context
        self.saver = Saver(self.plan.outputs, self.options, self.launcher.environment)
        return self.saver

    def select(self, names: Sequence[str], others: Iterable[CaseKey] = ()) -> None:
        """The cases that will run, which share the chance of a false alarm."""
        machine, cases = self.launcher.machine, {name: self.cases[name][1] for name in names}
        if self.baselines:
            wanted = [CaseKey.planned(name, case, machine) for name, case in cases.items()]
            self.judge = Judge(self.baselines, self.plan.gate, [*wanted, *others], machine)
        present = sum(not preflight.absence(machine, case) for case in cases.values())
        self._gate = replace(self.plan.gate, cases=max(1, present))

    def task(self, name: str) -> Task:
        spec, case = self.cases[name]
        return Task(self.launcher, spec, case, self.plan.budget, dist_backend=self.plan.dist_backend)

    def outcome(self, name: str, task: Task, measure: Measure | None = None) -> Outcome:
        """Measures and judges one case. `measure` stands in for the plain measurement."""
        spec = task.spec.path
        before = digests([spec, str(Path(spec).with_suffix(".toml"))] if spec else [])
        outcome = _named(self._measured(task, measure), name)
        if self.plan.peaks and outcome.measurement:
            outcome = replace(outcome, measurement=self.plan.peaks.annotate(outcome.measurement))
        outcome = _named(self.judged(outcome, functools.partial(self._settled, task)), name)
        return replace(outcome, sources=digests(task.imported) | before)

    def judged(self, outcome: Outcome, settle: Settle | None = None) -> Outcome:
        outcome = self.judge.judged(outcome, settle) if self.judge else outcome
        if outcome.comparison and self.plan.accept:
            return replace(outcome, comparison=accepted(outcome.comparison))
        return outcome

    def conclude(self, others: Iterable[Outcome] = ()) -> Run:
        """The run as the journal has it, with the cases of the runs that it resumes."""
        assert self.saver is not None
        journal = self.saver.journal
        outcomes = [
            journal.outcomes.get(name) or Outcome(name, "not-run", "the run ended first")
            for name in journal.selected
        ]
        complete = all(outcome.status != "not-run" for outcome in outcomes)
        run = Run(
            [*outcomes, *others], self.launcher.environment, complete=complete, accepted=self.plan.accept
        )
        return concluded(run, self.plan.gate)

    def save(self, run: Run, document: dict[str, Any] | None = None) -> bool:
        assert self.saver is not None
        whole = document or writer.document(run, self.plan.budget, self.options)
        return self.saver.finish(run, whole, self.baselines.named_files if self.baselines else ())

    def run(self, measure: Measure | None = None) -> tuple[Run, bool]:
        """Every case, then the run and whether it was saved. After Ctrl-C, the run is incomplete."""
        saver = self.open_journal()
        self.select(list(self.cases))
        saver.select(self.cases)
        # A handler cannot run while this process waits in a collective, so there SIGTERM keeps its meaning.
        interruptible = contextlib.nullcontext() if self.plan.in_process else signals.interrupting()
        try:
            with interruptible, contextlib.suppress(KeyboardInterrupt):
                for place, name in enumerate(self.cases, 1):
                    if name not in saver.journal.outcomes:
                        self._progress(f"{place}/{len(self.cases)} {name}")
                        saver.record(self.outcome(name, self.task(name), measure))
        finally:
            with signals.ignored():
                run = self.conclude()
                saved = self.save(run)
        return run, saved

    def _measured(self, task: Task, measure: Measure | None) -> Outcome:
        case = task.case
        if self.plan.untimed:
            outcome = attempt(case, task.sanity)
            ran = Outcome(case.name, "skipped", "ran once, and was not timed (--benchmark-disable)")
            return ran if outcome.status == "measured" else outcome
        if self._comparer:
            return self._comparer.run(task, self._gate.for_model(case.model), self.plan.replicates)
        return attempt(case, lambda: measure(task)) if measure else task.outcome(self.plan.replicates)

    def _settled(self, task: Task, outcome: Outcome, baseline: Baseline, gate: Gate) -> Outcome:
        if self.plan.accept or self.plan.in_process:
            return outcome
        return self._replay.settle(task, outcome, baseline.run, gate)

    @cached_property
    def _replay(self) -> Replay:
        return self.enter_context(Replay(self.launcher, self.plan.against, self._progress))


def _named(outcome: Outcome, name: str) -> Outcome:
    found = outcome.measurement
    return replace(outcome, name=name, measurement=replace(found, name=name) if found else None)
