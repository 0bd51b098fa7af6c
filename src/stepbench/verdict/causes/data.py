"""Whether a script became slower by waiting longer for its data."""

from __future__ import annotations

from stepbench.core.results.measurement import Measurement
from stepbench.verdict.causes.explanation import LEAST_EXPLAINED


def loading_grew(new: Measurement, old: Measurement, ratio: float) -> str | None:
    """`ratio` is of their step times."""
    now, before = new.metrics.data_wait, old.metrics.data_wait or 0
    if now is None or ratio <= 1 or now <= before or now * ratio - before < LEAST_EXPLAINED * (ratio - 1):
        return None
    return f"data loading grew from {before:.0%} to {now:.0%} of a step"
