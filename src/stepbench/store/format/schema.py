"""The types that msgspec holds a saved run to.

Those of `extra_info`, `machine_info` and a comparison follow from the core's dataclasses, so a new axis or
metric needs nothing here. Keys that are not named are let through, so that the format can grow.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from stepbench.core.cases.case import Case
from stepbench.core.errors import Status
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Setup
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.work import FINGERPRINTS, Work
from stepbench.store.files import placed

# The bounds keep ratios and products of these numbers finite.
Positive = Annotated[float, Meta(gt=1e-30, lt=1e30)]
Amount = Annotated[float, Meta(ge=0, lt=1e30)]
Signed = Annotated[float, Meta(gt=-1e30, lt=1e30)]
Count = Annotated[int, Meta(ge=1, lt=2**62)]
Whole = Annotated[int, Meta(ge=0, lt=2**62)]

_SPECIAL = {
    # A verdict divides by these two.
    ("Metrics", "process_samples"): list[Count],
    ("YardstickReadings", "seconds"): list[Positive],
    ("Metrics", "warmup"): Any,  # under torchrun, one process's has been saved without its list
    ("Setup", "group"): Any,  # whatever a test's marker gave
}


def _fields(kind: Any, whole: Any) -> dict[str, Any]:
    """`whole` is what an `int` may be."""
    hints = typing.get_type_hints(kind)
    fields = {name: _saved(hint, whole) for name, hint in hints.items()}
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if "number" in field.metadata.get("metric", ())[1:2]:  # such as a temperature
            fields[field.name] = Signed
    return {name: _SPECIAL.get((kind.__name__, name), hint) for name, hint in fields.items()}


def _saved(hint: Any, whole: Any) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, (_saved(part, whole) for part in parts))
    if origin is Literal:
        return hint
    if origin:
        item = _saved(parts[1] if issubclass(origin, Mapping) else parts[0], whole)
        item = item | None if item is Amount else item  # NaN is saved as null
        return dict[str, item] if issubclass(origin, Mapping) else list[item]  # type: ignore[valid-type]
    if typing.is_typeddict(hint):
        return _struct(hint.__name__, _fields(hint, whole), hint.__required_keys__)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        unset = dataclasses.MISSING
        required = [f.name for f in dataclasses.fields(hint) if f.default is f.default_factory is unset]
        return _struct(hint.__name__, _fields(hint, whole), required)
    return {int: whole, float: Amount}.get(hint, hint)


def _struct(name: str, fields: dict[str, Any], required: typing.Collection[str] = ()) -> Any:
    members: list[Any] = [
        (key, hint) if key in required else (key, hint if hint is Any else hint | None, None)
        for key, hint in fields.items()
    ]
    return msgspec.defstruct(name, members, kw_only=True, gc=False)


def _either(*groups: dict[str, Any]) -> dict[str, Any]:
    """A key may be in two groups: `latency` is a switch until its figures take its place."""
    fields: dict[str, Any] = {}
    for key, hint in (item for group in groups for item in group.items()):
        fields[key] = fields[key] | hint if key in fields else hint
    return fields


COMPARISON = _saved(Comparison, Whole)
MACHINE_INFO = _saved(Environment, Whole)
EXTRA_INFO = _struct(
    "ExtraInfo",
    _either(
        _fields(Case, Count),
        {key: hint for key, hint in _fields(Work, Whole).items() if key in FINGERPRINTS},
        _fields(Setup, Whole),
        _fields(Metrics, Amount),
        {"warnings": list[str], "comparison": COMPARISON},
    ),
)


class Stats(Struct):
    data: list[Positive] | None = None
    iterations: Count | None = None
    min: Amount | None = None
    max: Amount | None = None
    mean: Amount | None = None
    stddev: Amount | None = None
    median: Positive | None = None
    iqr: Amount | None = None
    q1: Amount | None = None
    q3: Amount | None = None
    rounds: Amount | None = None


class Benchmark(Struct):
    name: str
    stats: Stats
    fullname: str | None = None
    extra_info: dict[str, Any] | None = None


class Listed(Struct):
    name: str
    status: Status
    reason: str | None = None
    comparison: dict[str, Any] | None = None


class OwnPart(Struct):
    format: Literal[1]
    outcomes: list[Listed]
    complete: bool = True
    gate_failed: bool = False
    accepted: bool = False
    changes: Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,64}\Z")] | None = None
    overall: dict[str, Any] | None = None


class Document(Struct):
    benchmarks: list[Benchmark]
    stepbench: OwnPart | msgspec.UnsetType = msgspec.UNSET
    machine_info: dict[str, Any] | None = None
    commit_info: Any = None
    datetime: str | None = None


class Mismatch(ValueError):
    pass


def checked(value: Any, kind: Any, place: str = "", strict: bool = True) -> Any:
    """Unless it is `strict`, 12.0 and "12" are 12."""
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise Mismatch(placed(error, place)) from None


def misfit(value: Any, kind: Any, place: str = "") -> str | None:
    try:
        checked(value, kind, place)
    except Mismatch as error:
        return str(error)
    return None


def fitting(data: dict[str, Any], kind: Any, place: str) -> tuple[dict[str, Any], list[str]]:
    """Another project may use our keys for other things. Returns the rest, and what was wrong with those."""
    if not misfit(data, kind):
        return data, []
    problems = {key: problem for key in data if (problem := misfit({key: data[key]}, kind, place))}
    return {key: value for key, value in data.items() if key not in problems}, list(problems.values())
