"""Which of a baseline's cases a run would have selected, if they were still there."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from stepbench.catalog.selection import Selection
from stepbench.core.cases.axes import AXES
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.launch.builds.commit import Checkout
from stepbench.launch.workers.launcher import Launcher

Cases = Mapping[str, tuple[ModelSpec, Case]]
"""By the name that each is saved under."""
# Options that set an axis of another name.
AXIS_OF = {"cpu_precision": "precision", "compile_mode": "compile_options", "fullgraph": "compile_options"}


@dataclass(frozen=True)
class Scope:
    """What a front end has chosen."""

    cases: Cases
    """Those that will run."""
    deselected: Cases = field(default_factory=dict)
    plain: Collection[str] = ()
    """pytest-benchmark's own tests that will run."""
    covers: Callable[[str, Case | None], bool] = lambda name, case: bool(case) and "::" not in name
    """Whether the front end's own filters, such as `-k`, would keep a test of this name."""
    tests_of: Callable[[Checkout, Launcher], tuple[Cases, list[str]]] = lambda *_: ({}, [])
    """A commit's decorated tests, and the errors that may hide some."""


@dataclass(frozen=True)
class Expectation:
    selection: Selection
    scope: Scope

    def may_expect(self, name: str, model: str) -> bool:
        """What its name alone shows, so that few saved runs are opened."""
        scope = self.scope
        return not (
            name in scope.cases or name in scope.deselected or name in scope.plain
        ) and self._asks_for(model)

    def expects(self, name: str, case: Case | None, options: Collection[str] = ()) -> bool:
        """`options` are those that the baseline's run was given. A value that one chose is not the benchmark's."""
        if case is None or not self.scope.covers(name, case):
            return self.scope.covers(name, case)
        if (name.partition("[")[0], case) in self._tests:  # its id has its parameters in another order
            return False
        if (modes := self.selection.axis("mode")) and case.mode not in modes:
            return False
        own = [present for present in self._present if present.model == case.model]
        return _fits(case, self._present, self.selection.asked) and (not own or _fits(case, own, options))

    @cached_property
    def _present(self) -> list[Case]:
        return [case for cases in (self.scope.cases, self.scope.deselected) for _, case in cases.values()]

    @cached_property
    def _tests(self) -> set[tuple[str, Case]]:
        both = {**self.scope.cases, **self.scope.deselected}
        return {(name.partition("[")[0], case) for name, (spec, case) in both.items() if spec.test}

    @cached_property
    def _models(self) -> set[str]:
        return {case.model for case in self._present}

    def _asks_for(self, model: str) -> bool:
        if not (patterns := self.selection.axis("model")):
            return ":" not in model  # a hub's model runs only by name
        names = model.lower(), model.lower().removeprefix("test_")
        return model in self._models or any(
            fnmatch.fnmatchcase(n, p.lower()) for n in names for p in patterns
        )


def _fits(case: Case, others: list[Case], options: Collection[str]) -> bool:
    """On each axis that these options set, it has a value that one of the others has."""
    axes = {AXIS_OF.get(key, key) for key in options} & AXES.keys() - {"model", "mode", "params"}
    for axis in axes:
        value = getattr(case, axis)
        applies = case.mode in AXES[axis].modes and (value is not None or axis == "quantize")
        if applies and not any(
            getattr(other, axis) in (value, None if axis == "threads" else value) for other in others
        ):
            return False
    return "params" not in options or all(
        value in known
        for name, value in case.params.items()
        if (known := [other.params[name] for other in others if name in other.params])
    )
