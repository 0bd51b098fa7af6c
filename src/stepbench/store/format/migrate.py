"""Brings what an earlier release saved up to date. Nothing else knows that files can be older.

Each function takes a part of a file before its types are checked, and leaves a current one as it is.
"""

from __future__ import annotations

import re

from stepbench.core.results import variables
from stepbench.core.wire import Json

# A run that was saved before one of these existed had its default.
_LATER_AXES = {"quantize": None, "latency": False, "params": None}
_CHANGE = re.compile(r"(\S+) (.{0,9999}) -> (.*)", re.DOTALL)


def extra_info(info: Json) -> Json:
    info = _LATER_AXES | info
    if isinstance(info.get("warmup"), dict):  # under torchrun, 0.1 saved it without its list
        info["warmup"] = [info["warmup"]]
    if isinstance(info.get("comparison"), dict):
        info["comparison"] = comparison(info["comparison"])
    if info.get("peak_memory_bytes") is not None and not _has_exact_peak(info):
        info["peak_memory_bound_bytes"] = info.pop("peak_memory_bytes")
    return info


def _has_exact_peak(info: Json) -> bool:
    """0.1 kept outputs alive and named no method. Under method 2, a CPU's peak held its allocator's slack."""
    method = info.get("memory_method")
    return isinstance(method, int) and method >= (2 if info.get("resident_bytes") is None else 3)


def comparison(saved: Json) -> Json:
    """0.1 kept every variable's value in a difference, such as `TORCH_INDEX_URL unset -> https://...`."""
    changes = saved.get("environment")
    if not (changes and isinstance(changes, list)):
        return saved
    return saved | {"environment": [_scrubbed(line) if isinstance(line, str) else line for line in changes]}


def machine_info(info: Json) -> Json:
    """0.1 kept every variable's value, and the versions of only two packages. `info` has been checked."""
    if info.get("variables"):
        stated = {name: value for name, value in info["variables"].items() if isinstance(value, str)}
        info = info | {"variables": variables.safe(stated)}
    if info.get("devices") and not info.get("packages"):  # only our own runs list their devices
        versions = {"torch": info.get("pytorch_version"), "torchvision": info.get("torchvision_version")}
        # Unlike `torch.__version__`, a package's version need not name its build, as in `+cu130`.
        info = info | {"packages": {name: full.partition("+")[0] for name, full in versions.items() if full}}
    return info


def _scrubbed(line: str) -> str:
    match = _CHANGE.fullmatch(line)
    if not match or not variables.is_recorded(match[1]):
        return line
    was, now = (
        value if value == "unset" else variables.shown(match[1], value) for value in match.group(2, 3)
    )
    return f"{match[1]} {was} -> {now}"
