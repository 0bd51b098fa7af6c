"""Numbers as text, with only the digits that a benchmark supports."""

from __future__ import annotations

import math
from collections.abc import Callable

from stepbench.core.results.metrics import MetricSpec, Unit

UNKNOWN = "-"


def figure(value: float | None, digits: int = 3) -> str:
    """A plain decimal with at least `digits` significant digits."""
    if value is None:
        return UNKNOWN
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds >= 1:
        return f"{figure(seconds)} s"
    return f"{figure(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{figure(seconds * 1e6)} us"


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B"


def size_at_most(count: float | None) -> str:
    return UNKNOWN if count is None else f"<={size(count)}"


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def change(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio - 1:+.1%}"


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.2f}x"


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def bandwidth(bytes_per_second: float | None) -> str:
    """In decimal units, as a GPU's data sheet gives it."""
    return UNKNOWN if bytes_per_second is None else f"{figure(bytes_per_second / 1e9)} GB/s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def export_name(metric: MetricSpec) -> str:
    """Such as `latency_p99_ms`. The names of generation's metrics need no prefix."""
    name = metric.name if metric.group in (None, "generation") else f"{metric.group}_{metric.name}"
    return f"{name.removesuffix('_seconds')}_ms" if metric.unit == "seconds" else name


def export_value(metric: MetricSpec, value: float) -> float:
    return value * 1e3 if metric.unit == "seconds" else value


BY_UNIT: dict[Unit, Callable[[float | None], str]] = {
    "seconds": duration,
    "bytes": size,
    "bytes at most": size_at_most,
    "count": count,
    "share": percent,
    "rate": figure,
    "bytes/s": bandwidth,
    "number": figure,
}
