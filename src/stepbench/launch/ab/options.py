"""What the user asked of an A/B run or a replay: another build, other variables or other options, and how long."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NoReturn

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core import values
from stepbench.core.cases.axes import AXES
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.launch.builds import cache, names
from stepbench.launch.builds.build import Build
from stepbench.launch.builds.commit import Commit
from stepbench.launch.task import Task

# These choose the tests, so the two sides share them.
SHARED = ("model", "mode", "suite")


@dataclass(frozen=True)
class AgainstOptions:
    build: Build | None = None
    """None is this interpreter."""
    variables: Mapping[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    changed: Mapping[str, Any] = field(default_factory=dict)
    """The arguments, as typed values."""
    build_command: str | None = None
    asked_seconds: float | None = None
    check_outputs: bool = True
    replay: bool = True

    @classmethod
    def read(cls, given: Mapping[str, Any], selection: Selection) -> AgainstOptions:
        name, command, seconds = (given.get(key) for key in ("against", "against_build", "against_time"))
        arguments, changed = _arguments(values.listed(given.get("against_args")))
        selection.changed(changed)  # it refuses options that do not go together
        asked = cls(
            build=None if name is None else _build(str(name), command),
            variables=dict(map(_variable, values.listed(given.get("against_env")))),
            arguments=tuple(arguments),
            changed=changed,
            build_command=command,
            asked_seconds=None if seconds is None else values.seconds(seconds, "--against-time"),
            check_outputs=not given.get("no_check_outputs"),
            replay=not given.get("no_replay"),
        )
        if command and asked.is_ab and not isinstance(asked.build, Commit):
            raise UsageError("--against-build builds a commit's checkout, so it needs --against git:REF")
        return asked

    @property
    def is_ab(self) -> bool:
        return bool(self.build or self.variables or self.arguments)

    @property
    def names_other_code(self) -> bool:
        """Other files of the user's are all that sets the baseline apart."""
        return not self.build and {*self.variables, *self.changed} <= {"PYTHONPATH", "models_dir"}

    @property
    def label(self) -> str:
        """Variables are named without their values, which may be secret."""
        parts = [self.build.label if self.build else "this interpreter"]
        parts += [f"with {', '.join(self.variables)} set"] if self.variables else []
        return " ".join([*parts, *(["with", shlex.join(self.arguments)] if self.arguments else [])])

    @property
    def identity(self) -> dict[str, Any]:
        """What must not change between an interrupted run and its resumption."""
        hidden = cache.digest([self.variables, self.build.identity if self.build else None])
        return {"side": self.label, "digest": hidden, "check_outputs": self.check_outputs}

    def counterpart(self, task: Task, selection: Selection) -> Task:
        """With the changed options. Raises UsageError if they select no such case."""
        if not self.changed:
            return task
        spec = (
            _spec_in(selection.changed(self.changed), task.spec)
            if "models_dir" in self.changed
            else task.spec
        )
        usual, changed = (selection.counterpart(spec, task.case, changes) for changes in ({}, self.changed))
        # Only what the changes bear on moves, as a benchmark may have set axes that the options do not name.
        axes = {
            axis.name for axis in fields(Case) if getattr(usual, axis.name) != getattr(changed, axis.name)
        }
        axes |= self.changed.keys() & vars(task.case).keys()
        if "backend" in self.changed and changed.backend != task.case.backend:
            axes.add("compile_options")
        return replace(
            task, spec=spec, case=replace(task.case, **{axis: getattr(changed, axis) for axis in axes})
        )


def _spec_in(selection: Selection, spec: ModelSpec) -> ModelSpec:
    catalog, (hub, colon, _) = selection.catalog(), spec.name.partition(":")
    if colon and hub in catalog.hubs:
        return replace(spec, path=catalog.hubs[hub].path)
    if spec.name.lower() not in catalog.models:
        raise UsageError(f"its --models-dir has no model called {spec.name}")
    return catalog.models[spec.name.lower()]


def _build(text: str, command: str | None) -> Build:
    try:
        return names.parse(text, command)
    except UsageError as error:
        raise UsageError(f"--against: {error}") from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise UsageError(f"--against-env: expected KEY=VALUE, not {name!r}")
    return name.strip(), value


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"--against-args: {message}")


def _arguments(texts: list[str]) -> tuple[list[str], dict[str, Any]]:
    """As words, and as typed values."""
    parser = Parser(add_help=False, allow_abbrev=False)
    options.declare(parser.add_argument, only=[key for key in options.OPTIONS if key not in SHARED])
    for switch in (name for name, axis in AXES.items() if axis.is_switch):
        parser.add_argument(
            "--no-" + switch.replace("_", "-"), dest=switch, action="store_const", const=False
        )
    try:
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError as error:
        parser.error(str(error))
    changes = options.read(options.given(parser.parse_args(words)))
    for key in changes.keys() & AXES.keys():
        chosen = changes[key].values() if key == "params" else [changes[key]] if AXES[key].read else []
        if any(len(each) > 1 for each in chosen):
            parser.error(f"the baseline takes one value for {options.flag_of(key)}")
    return words, changes
