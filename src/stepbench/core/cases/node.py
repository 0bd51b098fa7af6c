"""A test under `@stepbench.benchmark`, as another process's pytest needs to know it."""

from __future__ import annotations

import ast
import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stepbench.core.cases.case import Case

LONGEST_LABEL = 60


@dataclass(frozen=True)
class Node:
    """It holds the user's paths and command line, so it is never saved."""

    names: tuple[str, ...]
    """Its classes, and then its function."""
    rootdir: str
    confcutdir: str
    ini: str | None = None
    arguments: tuple[str, ...] = ()
    """The options that were typed."""
    variant: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What pytest's own parametrisation gave it, by argument. It is part of each case's `params`."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The decorator's, as a `Selection` holds them."""


def case_id(case: Case, test: Node | None = None) -> str:
    """Our part of a test's id. pytest adds that of its variant."""
    params = {name: value for name, value in case.params.items() if not (test and name in test.variant)}
    return f"{case.mode}-{replace(case, params=params).id.removeprefix(f'{case.model}-')}"


def variant(params: Mapping[str, Any], ids: Sequence[str], ours: str) -> dict[str, Any]:
    """Tells a test's variants apart, whatever their order. `ids` has one for each `parametrize`, and `ours`.

    An argument has its value, unless the user gave it an id: the value may then be private, or this machine's.
    """
    params = {name: value for name, value in params.items() if name != "case"}
    ids = [each for each in ids if each != ours]
    labels: dict[str, Any] = {}
    parts = []
    for name, value in params.items():
        text = str(getattr(value, "__name__", value)) if _is_named(value) else None
        if text is not None and _part(re.escape(text), ids):
            plain = type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
            labels[name] = value if plain else text
            parts.append(text)
        elif numbered := _part(rf"{re.escape(name)}\d+", ids):
            labels[name] = _described(value) or numbered
            parts.append(numbered)
    known = "|".join(map(re.escape, parts))
    if given := "-".join(sorted(each for each in ids if not re.fullmatch(f"({known})(-({known}))*", each))):
        labels |= dict.fromkeys([name for name in params if name not in labels] or ["id"], given)
    return dict(sorted(labels.items()))


def _is_named(value: Any) -> bool:
    return isinstance(value, str | int | float | None) or isinstance(getattr(value, "__name__", None), str)


def _part(pattern: str, ids: Sequence[str]) -> str | None:
    return next((found[1] for each in ids if (found := re.search(f"(?:^|-)({pattern})(?:-|$)", each))), None)


def _described(value: Any) -> str | None:
    """pytest numbers such values, and a number would mean another one once their list is edited."""
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device", "memory_format"):
        return str(value)
    with contextlib.suppress(ValueError, SyntaxError):
        if isinstance(value, tuple | list | dict) and len(text := repr(value)) <= LONGEST_LABEL:
            return repr(ast.literal_eval(text)).replace(" ", "")
    return None
