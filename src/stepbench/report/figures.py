"""The list of metrics as cells and as exported columns. A new metric needs nothing here."""

from __future__ import annotations

from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.report import numbers

PEAK = next(figure for figure in METRICS if (figure.group, figure.name) == (None, "peak_memory_bytes"))
DOUBT = "<="
DOUBT_NOTE = f"{DOUBT} marks a peak from an older stepbench or another tool, which may be far too high."


def cell(figure: MetricSpec, value: float | None, peak_is_trusted: bool) -> str:
    doubtful = figure is PEAK and value is not None and not peak_is_trusted
    return DOUBT * doubtful + numbers.BY_UNIT[figure.unit](value)


def export_name(figure: MetricSpec) -> str:
    """Such as `latency_p99_ms`. The names of generation's figures need no prefix."""
    name = figure.name if figure.group in (None, "generation") else f"{figure.group}_{figure.name}"
    return f"{name.removesuffix('_seconds')}_ms" if figure.unit == "seconds" else name


def export_value(figure: MetricSpec, value: float) -> float:
    return value * 1e3 if figure.unit == "seconds" else value
