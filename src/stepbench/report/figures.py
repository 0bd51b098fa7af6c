"""The list of metrics as cells and as exported columns. A new metric needs nothing here."""

from __future__ import annotations

from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.report import numbers

PEAK = next(metric for metric in METRICS if (metric.group, metric.name) == (None, "peak_memory_bytes"))
DOUBT = "<="
DOUBT_NOTE = f"{DOUBT} marks a peak from an older stepbench or another tool, which may be far too high."


def cell(metric: MetricSpec, value: float | None, peak_is_trusted: bool) -> str:
    doubtful = metric is PEAK and value is not None and not peak_is_trusted
    return DOUBT * doubtful + numbers.BY_UNIT[metric.unit](value)


def export_name(metric: MetricSpec) -> str:
    """Such as `latency_p99_ms`. The names of generation's metrics need no prefix."""
    name = metric.name if metric.group in (None, "generation") else f"{metric.group}_{metric.name}"
    return f"{name.removesuffix('_seconds')}_ms" if metric.unit == "seconds" else name


def export_value(metric: MetricSpec, value: float) -> float:
    return value * 1e3 if metric.unit == "seconds" else value
