"""The lines behind a slower case, for the terminal, the page and a comment."""

from __future__ import annotations

from collections.abc import Sequence

from stepbench.core.results.comparison import Cause
from stepbench.report.grouping import grouped
from stepbench.report.numbers import BY_UNIT, UNKNOWN, duration
from stepbench.report.table import Table
from stepbench.verdict.limits import GATED_METRICS

TOUCHED = "changed"


def tables(causes: Sequence[Cause], case: str) -> list[Table]:
    """One for each metric."""
    return [
        Table(
            ("line", ">rise", "what", "diff"),
            [(place(cause), rise(cause), cause.what, TOUCHED * cause.touched) for cause in own],
            title=f"{_subject(metric)} in {case}, per step:",
            note=explained(own),
        )
        for metric, own in grouped(causes, lambda cause: cause.metric).items()
    ]


def place(cause: Cause) -> str:
    return f"{cause.file}:{cause.line}" if cause.file else UNKNOWN


def rise(cause: Cause) -> str:
    spec = GATED_METRICS.get(cause.metric)
    return UNKNOWN if cause.rise is None else "+" + (BY_UNIT[spec.unit] if spec else duration)(cause.rise)


def explained(causes: Sequence[Cause]) -> str:
    """They are of one metric."""
    share = sum(cause.share or 0 for cause in causes)
    return f"that explains {min(share, 1):.0%} of the rise" if share else "how much that explains is unknown"


def _subject(metric: str) -> str:
    return f"where {spec.label} rose" if (spec := GATED_METRICS.get(metric)) else "where the time went"
