"""Makes the other side's task for each of ours, and compares the two."""

from __future__ import annotations

import contextlib
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.run import Outcome
from stepbench.launch import preflight
from stepbench.launch.ab import sameness
from stepbench.launch.ab.against import Against
from stepbench.launch.ab.side import Side
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.builds.packages import Packages
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.verdict.gate import Gate

if TYPE_CHECKING:
    from stepbench.launch.ab.other_side import OtherSide


class Comparer:
    def __init__(
        self, asked: OtherSide, ours: Launcher, progress: Progress, resources: contextlib.ExitStack
    ) -> None:
        self._asked, self._ours, self._progress, self._resources = asked, ours, progress, resources

    @cached_property
    def _side(self) -> Side:
        build = self._asked.build
        side = Side(build.make(self._progress) if build else None, self._asked.variables, self._ours)
        self._resources.callback(side.close)
        return side

    def check(self) -> None:
        """Builds the other side if need be, and refuses one that cannot run the selection."""
        try:
            if "models_dir" in self._asked.changed:
                self._asked.selection.catalog()
            preflight.check(self._asked.selection, self._side.launcher)
        except UsageError as error:
            raise UsageError(f"--against: {error}") from None

    def run(self, task: Task, gate: Gate, least_pairs: int = 1) -> Outcome:
        asked = self._asked
        against = Against(asked.label, gate, asked.seconds, least_pairs, asked.check_outputs)
        try:
            spec = self._their_spec(task.spec)
            case = self._their_case(spec, task.case)
        except UsageError as error:
            return against.without_baseline(task, CaseFailed("skipped", str(error)))
        theirs, benchmark = self._side.task(replace(task, case=case), spec)
        outcome = replace(against, benchmark=benchmark).run(task, theirs)
        return self._with_notes(outcome, task, theirs)

    def _their_spec(self, spec: ModelSpec) -> ModelSpec:
        if "models_dir" not in self._asked.changed:
            return spec
        catalog, (hub, colon, _) = self._asked.selection.catalog(), spec.name.partition(":")
        if colon and hub in catalog.hubs:
            return replace(spec, path=catalog.hubs[hub].path)
        if spec.name.lower() not in catalog.models:
            raise UsageError(f"its --models-dir has no model called {spec.name}")
        return catalog.models[spec.name.lower()]

    def _their_case(self, spec: ModelSpec, case: Case) -> Case:
        """Only what the changes bear on moves, as a benchmark may have set axes that the options do not name."""
        ours, changes = self._asked.ours, self._asked.changed
        if not changes:
            return case
        usual, changed = ours.counterpart(spec, case, {}), ours.counterpart(spec, case, changes)
        names = {
            each.name for each in fields(Case) if getattr(usual, each.name) != getattr(changed, each.name)
        }
        names |= changes.keys() & vars(case).keys()
        if "backend" in changes and changed.backend != case.backend:
            names.add("compile_options")
        return replace(case, **{name: getattr(changed, name) for name in names})

    def _with_notes(self, outcome: Outcome, ours: Task, theirs: Task) -> Outcome:
        comparison, asked = outcome.comparison, self._asked
        if not (comparison and comparison.ratio and outcome.measurement):
            return outcome
        idle = sameness.idle_variables(asked.variables, theirs.case, outcome.measurement)
        other_code = bool(asked.build and not isinstance(asked.build, Packages))
        other_code |= "PYTHONPATH" in asked.variables or "models_dir" in asked.changed
        notes = [
            *comparison.notes,
            *self._side.built.notes,
            *sameness.imports(ours, theirs, other_code),
            *(f"warning: {name} has no effect on the other side: {reason}" for name, reason in idle.items()),
        ]
        shown = [line for line in comparison.environment if line.partition(" ")[0] not in idle]
        return replace(outcome, comparison=replace(comparison, notes=notes, environment=shown))
