"""What a command is to measure: a model by its name, or a project's own test as FILE.py::TEST."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.registry import Describe
from stepbench.catalog.selection import Selection
from stepbench.core import values
from stepbench.core.cases.case import Case
from stepbench.core.cases.context import check_length
from stepbench.core.cases.node import case_id
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.core.phrases import some_of
from stepbench.launch.missing import Cases

HELP = "a name, an alias, a unique part of a name, or a test as FILE.py::TEST"
DEFAULTS = {"device": "cpu", "mode": "eval", "precision": "fp32"}
MOST_NAMED = 4
# These undo what a project's addopts may do to leave its benchmarks out of an ordinary run.
EVERY_BENCHMARK = ("-m", "", "-k", "", "--benchmark-only", "--benchmark-enable")


@dataclass(frozen=True)
class Target:
    selection: Selection
    tests: Cases = field(default_factory=dict)
    """For a test, one case of each of its variants, by its id. For a script, its one case."""

    def cases(self, describe: Describe | None = None) -> Cases:
        """A test's have the names that pytest saves them under."""
        selection = self.selection
        if any(spec.script for spec, _ in self.tests.values()):
            return self.tests
        if not self.tests:
            return {case.name: (spec, case) for spec, case in selection.cases(selection.catalog(describe))}
        cases = {
            name.replace(case_id(listed, spec.test), case_id(case, spec.test)): (spec, case)
            for name, (spec, listed) in self.tests.items()
            for case in selection.cases_of(spec)
        }
        if not cases:
            raise UsageError(
                f"--mode: {selection.axis('model')[0]} has no mode {', '.join(selection.axis('mode'))}"
            )
        for spec, case in cases.values():
            check_length(spec, case)
        return cases

    def single(self, describe: Describe | None = None) -> tuple[ModelSpec, Case]:
        if len(cases := self.cases(describe)) > 1:
            raise UsageError(f"expected one case, and these are {len(cases)}: {some_of(cases, MOST_NAMED)}")
        return next(iter(cases.values()))


def is_test(name: str) -> bool:
    return "::" in name or name.endswith(".py")


def is_script(name: str) -> bool:
    """To list a file's tests, pytest imports it, and that would run a script's whole training."""
    path = Path(name)
    if path.suffix != ".py" or not path.is_file() or re.search("^test|_test$", path.stem):
        return False
    return b"stepbench" not in path.read_bytes()


def resolve(
    name: str, asked: Selection, defaults: Mapping[str, Any] = DEFAULTS, free: Collection[str] = ()
) -> Target:
    """What was `asked` overrides a test's id, that its decorator, and that the `defaults`.

    The id and the decorator have no say in the `free` options.
    """
    usual = Selection.parse(defaults)
    if not is_test(name):
        model = asked.catalog().complete(values.text(name, "MODEL"))
        return Target(usual.changed({**asked.asked, "model": (model,)}))
    if is_script(name):
        raise UsageError(f"{name} has no benchmark; to time a training script, use `stepbench script {name}`")
    tests = _listed(name)
    pinned: dict[str, Any] = {}
    if "[" in name:
        tests, pinned = _with_id(name, tests, asked)
    spec, _ = next(iter(tests.values()))
    assert spec.test is not None
    own = options.overridden(spec.test.options, pinned)
    if spec.modes != ModelSpec.modes:
        own.setdefault("mode", spec.modes)
    if sizes := own.get("batch_size"):
        sized = {"batch_size": sizes[0], "cpu_batch_size": sizes[0]}
        tests = {key: (replace(each, **sized), case) for key, (each, case) in tests.items()}
    selection = usual.changed({key: value for key, value in own.items() if key not in free})
    return Target(selection.changed({**asked.asked, "model": (spec.name,)}), _variants(tests, asked))


def _listed(name: str) -> Cases:
    from stepbench.plugin import listing  # it imports pytest

    function = name.partition("[")[0]
    tests, errors = listing.cases(["--", function], Selection(), options=EVERY_BENCHMARK)
    if errors and not tests:
        raise UsageError(f"pytest could not collect {function}: {errors[-1]}")
    functions = dict.fromkeys(test.partition("[")[0] for test in tests)
    if not functions:
        raise UsageError(f"{function} is no @stepbench.benchmark test, or it is skipped")
    if len(functions) > 1:
        raise UsageError(f"name one test, or run them all with pytest: {some_of(functions, MOST_NAMED)}")
    return tests


def _with_id(name: str, tests: Cases, asked: Selection) -> tuple[Cases, dict[str, Any]]:
    """The case of this id, and the options that make it. It may be one that only the options given make."""
    spec, _ = next(iter(tests.values()))
    assert spec.test is not None
    chosen = Selection(spec.test.options).changed({**asked.asked, "model": (spec.name,)})
    known = {**Target(chosen, tests).cases(), **tests}
    for test, (spec, case) in known.items():
        if test.partition("[")[2] == name.partition("[")[2]:
            axes = {"mode", "device", "precision", *case.shown, *chosen.asked.keys() & vars(case).keys()}
            pinned: dict[str, Any] = {axis: (getattr(case, axis),) for axis in axes - {"compile_options"}}
            pinned["params"] = {key: (case.params[key],) for key in spec.params if key in case.params}
            return {test: (spec, case)}, {key: value for key, value in pinned.items() if value != (None,)}
    ids = [f"[{test.partition('[')[2]}" for test in known]
    raise UsageError(f"{name}: there is no such id; there are {some_of(ids, MOST_NAMED)}")


def _variants(tests: Cases, asked: Selection) -> Cases:
    """One case of each. --param sets one of the decorator's `params`, and chooses among those of `parametrize`."""
    distinct: dict[ModelSpec, tuple[str, Case]] = {}
    for name, (spec, case) in tests.items():
        distinct.setdefault(spec, (name, case))
    for key, wanted in asked.asked.get("params", {}).items():
        if any(key in spec.params for spec in distinct):
            continue
        have = {spec: str(case.params[key]) for spec, (_, case) in distinct.items() if key in case.params}
        if not have:
            known = ", ".join(next(iter(distinct.values()))[1].params) or "none"
            raise UsageError(f"--param: the test has no parameter {key!r}; it has {known}")
        for value in set(map(str, wanted)) - set(have.values()):
            known = ", ".join(dict.fromkeys(have.values()))
            raise UsageError(f"--param {key}={value}: the test is parametrised only with {known}")
        distinct = {spec: distinct[spec] for spec, value in have.items() if value in map(str, wanted)}
    return {name: (spec, case) for spec, (name, case) in distinct.items()}
