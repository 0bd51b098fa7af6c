"""Whether a script became slower by loading its data."""

from __future__ import annotations

from stepbench.core.results.measurement import Measurement
from stepbench.verdict.causes.explanation import LEAST_EXPLAINED

# The machine's speed alone can move the workers' CPU time by less.
LEAST_GROWTH = 1.25


def loading_grew(new: Measurement, old: Measurement, ratio: float) -> str | None:
    """`ratio` is of their step times."""
    now, before = new.metrics.data_wait, old.metrics.data_wait or 0
    if now is None or ratio <= 1 or now <= before or now * ratio - before < LEAST_EXPLAINED * (ratio - 1):
        return workers_grew(new, old, ratio)
    return f"data loading grew from {before:.0%} to {now:.0%} of a step"


def workers_grew(new: Measurement, old: Measurement, ratio: float) -> str | None:
    """A loader's workers can keep up, and still slow every line by taking the cores."""
    now, before = new.metrics.loader_cpu_seconds, old.metrics.loader_cpu_seconds
    if not (now and before) or ratio <= 1 or now < LEAST_GROWTH * before:
        return None
    if now - before < LEAST_EXPLAINED * new.mean * (1 - 1 / ratio):
        return None
    return f"data loading grew, as its workers use {now / before:.1f} times the CPU time"
