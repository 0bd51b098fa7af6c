"""Reads typed values. Case and spaces are forgiven; anything else is an error that names the option."""

from __future__ import annotations

import ast
import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError

DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")
SYNONYMS = {
    **dict.fromkeys(("half", "float16"), "fp16"),
    **dict.fromkeys(("float", "single", "float32"), "fp32"),
    **dict.fromkeys(("double", "float64"), "fp64"),
    "bfloat16": "bf16",
    "amp_fp16": "amp",
    "training": "train",
    "inference": "eval",
}
SECONDS = {
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "usec", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
# A lone G is decimal to Kubernetes and binary to Docker. The smaller keeps a bound true for both.
BYTES = {"b": 1.0} | {
    letter + ending: float(base**power)
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}

Reader = Callable[[Any, str], Any]


def suggestion(word: str, known: Iterable[str]) -> str:
    names = list(known)
    near = difflib.get_close_matches(word.lower(), names, n=3) or [n for n in names if word.lower() in n][:3]
    return f"; did you mean {', '.join(near)}?" if near else ""


def text(value: Any, option: str) -> str:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise UsageError(f"{option}: expected text, not {value!r}")
    return str(value).strip()


def word(value: Any, option: str) -> str:
    return text(value, option).lower()


def flag(value: Any, option: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{option}: expected true or false, not {value!r}")
    return value


def count(value: Any, option: str) -> int:
    if not re.fullmatch(r"\s*0*[1-9][0-9]{0,14}\s*", str(value)):
        raise UsageError(f"{option}: expected a whole number, 1 or more, not {value!r}")
    return int(value)


def seconds(value: Any, option: str) -> float:
    return _quantity(value, option, SECONDS | {"": 1.0, "m": 60.0}, "a time above 0, such as 90s or 10min")


def latency(value: Any, option: str) -> float:
    """A bare 50 is refused: read as seconds, it would be a bound that everything meets."""
    return _quantity(value, option, SECONDS, "a time above 0 with its unit, such as 50ms or 1.5s")


def size(value: Any, option: str) -> float:
    return _quantity(value, option, BYTES, "a size above 0 with its unit, such as 2GiB or 1.5GB")


def percentage(value: Any, option: str) -> float:
    """`3` and `3%` are both 0.03."""
    return _quantity(value, option, {"": 1.0, "%": 1.0}, "a percentage above 0, such as 5%") / 100


def _quantity(value: Any, option: str, units: Mapping[str, float], expected: str) -> float:
    number = r"\+?(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?"
    match = re.fullmatch(rf"({number})\s*([\w%]*)", str(value).strip().casefold())
    if not match or match[2] not in units or not float(match[1]):
        raise UsageError(f"{option}: expected {expected}, not {value!r}")
    return float(match[1]) * units[match[2]]


def listed(value: Any) -> list[Any]:
    """None, one value, a list, or a table as `KEY=VALUE` texts."""
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def choice(*known: str) -> Reader:
    def read(value: Any, option: str) -> str:
        name = word(value, option)
        name = name if name in known else name.replace("-", "_")
        if SYNONYMS.get(name, name) not in known:
            raise UsageError(f"{option}: unknown value {value!r}; choose from {', '.join(known)}")
        return SYNONYMS.get(name, name)

    return read


def or_none(read: Reader) -> Reader:
    return lambda value, option: None if (found := read(value, option)) == "none" else found


def device(value: Any, option: str) -> str:
    match = re.fullmatch(r"([a-z]+)(?:\s*:\s*([0-9]{1,2}))?", word(value, option))
    kind = match[1].replace("rocm", "hip") if match else None
    if not match or kind not in (*DEVICE_TYPES, "hip") or (match[2] and kind in ("cpu", "mps")):
        raise UsageError(f"{option}: unknown device {value!r}; choose from cpu, cuda, cuda:N, hip, mps, xpu")
    return f"{kind}:{int(match[2])}" if match[2] else str(kind)


def several(read: Reader, commas: bool = True) -> Reader:
    """One value, a list, or text with commas. Repeats are dropped."""

    def read_all(value: Any, option: str) -> tuple[Any, ...]:
        items: list[Any] = []
        for item in value if isinstance(value, list | tuple) else [value]:
            split = commas and isinstance(item, str)
            items += [part for part in item.split(",") if part.strip()] if split else [item]
        if not items:
            raise UsageError(f"{option}: no value was given")
        return tuple(dict.fromkeys(read(item, option) for item in items))

    return read_all


def params(value: Any, option: str) -> dict[str, tuple[Any, ...]]:
    """A model's own axes: a table of values or lists, or texts such as `head_dim=64,80`."""
    found: dict[str, tuple[Any, ...]] = {}
    if isinstance(value, dict):
        for name, given in value.items():
            found[name] = tuple(given) if isinstance(given, list | tuple | range) else (given,)
    for item in () if isinstance(value, dict) else several(text, commas=False)(value, option):
        name, equals, given = item.partition("=")
        if not equals:
            raise UsageError(f"{option}: expected NAME=VALUE, such as head_dim=64,80, not {item!r}")
        typed = map(_typed, several(text)(given, f"{option} {name}"))
        found[name.strip()] = tuple(dict.fromkeys((*found.get(name.strip(), ()), *typed)))
    for name, choices in found.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"{option}: {name!r} is not a name, such as head_dim")
        for each in choices:
            if not isinstance(each, str | int | float) or (
                isinstance(each, float) and not math.isfinite(each)
            ):
                raise UsageError(f"{option}: {name}: expected text, a number or a boolean, not {each!r:.80}")
    return found


def _typed(written: str) -> Any:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", written):
        return int(written)
    if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", written):
        return float(written)
    return {"true": True, "false": False}.get(written.lower(), written)


def settings(value: Any, option: str) -> dict[str, Any]:
    """A table, or a Python dict literal, which is parsed and never evaluated. 'True' and 'False' are booleans."""
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise UsageError(
                f"{option}: expected a literal such as {{'name': True}}, not {value!r:.80}"
            ) from None
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise UsageError(f"{option}: expected names with values, such as {{'name': True}}, not {value!r:.80}")
    return {key: _setting(item, f"{option}: {key}") for key, item in value.items()}


def _setting(value: Any, option: str) -> Any:
    if isinstance(value, dict):
        return settings(value, option)
    if isinstance(value, str):
        return {"true": True, "false": False, "none": None}.get(value.strip().lower(), value)
    if value is not None and not isinstance(value, int | float):
        raise UsageError(f"{option}: expected text, a number or a boolean, not {value!r:.80}")
    return value


def table(data: dict[str, Any], readers: dict[str, Reader], source: str) -> dict[str, Any]:
    """Read each key of a file with its reader."""
    result = {}
    for written, value in data.items():
        key = written.strip().lower().replace("-", "_")
        if key not in readers:
            hint = suggestion(key, readers) or f"; the keys are {', '.join(readers)}"
            raise UsageError(f"{source}: unknown key {written!r}{hint}")
        if key in result:
            raise UsageError(f"{source}: the key {key!r} is given twice")
        result[key] = readers[key](value, f"{source}: {written}")
    return result
