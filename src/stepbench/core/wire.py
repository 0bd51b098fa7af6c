"""Dataclasses to and from JSON, for the worker's pipe and the journal.

The worker may be another Python that has only torch, so no schema library can be used here. Files are
validated before this sees them; here a value that does not fit its field is unknown, and takes the default.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


def from_json(kind: type[T], data: Mapping[str, Any]) -> T:
    """Keys that the dataclass `kind` does not have are ignored."""
    fields, hints = {}, _hints(kind)  # type: ignore[arg-type]
    for name, value in data.items():
        if value is not None and name in hints:
            with contextlib.suppress(TypeError):
                fields[name] = _converted(hints[name], value)
    return kind(**fields)


def to_json(value: Any) -> Json:
    return dataclasses.asdict(value)


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _converted(hint: Any, value: Any) -> Any:
    if type(value) is hint or hint is Any or typing.is_typeddict(hint):
        return value
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        choices = tuple(part for part in parts if part is not type(None))
        if value is None:
            return None
        return _converted(choices[0], value) if len(choices) == 1 else _checked(choices, value)
    if origin is Literal:
        return _checked(str, value)
    if origin and issubclass(origin, Mapping):
        return {key: _converted(parts[1], item) for key, item in _checked(dict, value).items()}
    if origin:
        items = [_converted(parts[0], item) for item in _checked((list, tuple), value)]
        return tuple(items) if origin is tuple else items
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_json(hint, _checked(dict, value))
    return _checked((int, float) if hint is float else hint, value)


def _checked(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError
    return value
