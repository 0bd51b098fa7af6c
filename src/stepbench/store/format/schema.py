"""Holds what is read to its type, with msgspec. Keys that are not named are let through, so the format can grow.

`extra_info`, `machine_info` and a comparison become the core's dataclasses, so a new metric needs nothing here.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from stepbench.core.cases.axes import MAX_CASES
from stepbench.core.errors import Status
from stepbench.core.results.metrics import METRICS

T = TypeVar("T")
# The bounds keep ratios and products of these numbers finite.
LARGEST = 1e30
Positive = Annotated[float, Meta(gt=1 / LARGEST, lt=LARGEST)]
Amount = Annotated[float, Meta(ge=0, lt=LARGEST)]
Count = Annotated[int, Meta(ge=1, lt=2**62)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,64}\Z")]
# The least that a number under each key may be, where that is not 0.
_LEAST = {
    **{metric.name: -LARGEST for metric in METRICS if metric.unit == "number"},  # such as a temperature
    **dict.fromkeys(("batch_size", "world_size", "accumulate", "process_samples"), 1),
}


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


class Origin(Struct, kw_only=True):
    """Where and when a run was measured."""

    machine_info: dict[str, Any] | None = None
    commit_info: Any = None
    datetime: str | None = None


class Earlier(Origin):
    """A run whose file this one replaced, and those of its cases that stayed."""

    names: list[str]
    changes: Digest | None = None
    options: dict[str, Any] | None = None


class Machine(Struct):
    names: list[str]
    machine_info: dict[str, Any]


class Shard(Struct):
    index: Count
    count: Annotated[int, Meta(ge=1, le=MAX_CASES)]
    total: Annotated[int, Meta(ge=0, le=MAX_CASES)]
    places: dict[str, Annotated[int, Meta(ge=0)]]
    digests: dict[str, Digest]
    plain: list[Listed]
    failed_tests: list[str]

    def __post_init__(self) -> None:
        if self.index > self.count:
            raise ValueError("its index is past its count")


class OwnPart(Struct):
    format: Literal[1]
    outcomes: Annotated[list[Listed], Meta(max_length=MAX_CASES)]
    complete: bool = True
    gate_failed: bool = False
    accepted: bool = False
    changes: Digest | None = None
    options: dict[str, Any] | None = None
    earlier: Annotated[list[Earlier], Meta(max_length=MAX_CASES)] = []
    overall: dict[str, Any] | None = None
    durations: dict[str, Amount] = {}
    machines: Annotated[list[Machine], Meta(max_length=MAX_CASES)] = []
    shard: Shard | None = None


class Document(Origin):
    benchmarks: Annotated[list[Benchmark], Meta(max_length=MAX_CASES)]
    stepbench: OwnPart | msgspec.UnsetType = msgspec.UNSET


class Mismatch(ValueError):
    """Its message starts with the place, as in `benchmarks[0].stats: expected object`."""


def checked(value: Any, kind: type[T], place: str = "", strict: bool = True) -> T:
    """Unless it is `strict`, 12.0 and "12" are 12."""
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, below = str(error).partition(" - at `$")
        place = (place + below.removesuffix("`")).lstrip(".")
        problem = problem.replace("`", "").replace(" | null", "").replace("float", "number")
        raise Mismatch(f"{place}: " * bool(place) + problem[:1].lower() + problem[1:200]) from None


def known(table: dict[str, Any], place: str, depth: int = 0) -> dict[str, Any]:
    """Without its nulls, which stand for what is unknown. A number that no measurement gives is refused."""
    values = {}
    for key, value in table.items():
        if type(value) in (int, float, list, dict):
            value = _bounded(value, _LEAST.get(key, 0), f"{place}.{key}", depth)
        if value is not None:
            values[key] = value
    return values


def _bounded(value: Any, least: float, place: str, depth: int) -> Any:
    if type(value) in (int, float) and not least <= value < LARGEST:
        raise Mismatch(f"{place:.200}: expected a number from {least:g} to {LARGEST:g}")
    if type(value) is dict and depth < 8:  # no field is deeper
        return known(value, place, depth + 1)
    if type(value) is list and depth < 8:
        return None if None in value else [_bounded(item, least, place, depth + 1) for item in value]
    return value


def misfit(read: Callable[[Any], object], value: Any) -> str | None:
    try:
        read(value)
    except Mismatch as error:
        return str(error)
    return None


def fitting(
    read: Callable[[Any], object], table: dict[str, Any], keys: Container[str]
) -> tuple[dict[str, Any], list[str]]:
    """Another project may use these keys for other things. Returns the rest, and what was wrong with those."""
    typed = {key: value for key, value in table.items() if key in keys}
    if not misfit(read, typed):
        return table, []
    problems = {key: problem for key in typed if (problem := misfit(read, {key: table[key]}))}
    return {key: value for key, value in table.items() if key not in problems}, list(problems.values())
