"""The operators that grew, wherever they were called."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Sequence

from stepbench.core.messages.profile import LineProfile
from stepbench.core.results.comparison import OperatorChange
from stepbench.verdict.limits import TIME

MOST_ROWS = 5
# Smaller than this share of the largest change, a row is noise.
LEAST_SHARE = 0.05


def grown(
    before: Sequence[LineProfile], after: Sequence[LineProfile], rise: float
) -> tuple[list[OperatorChange], list[str]]:
    """Rows, largest increase first, and a note if the operators themselves differ. `rise` is in seconds."""
    old, new = ([_table(profile) for profile in side] for side in (before, after))
    rows = [
        OperatorChange(
            name=name,
            calls_before=statistics.median(table[name, "operators"] for table in old),
            calls_after=statistics.median(table[name, "operators"] for table in new),
            seconds_before=max(0, min(table[name, TIME] for table in old)),  # noise only adds time
            seconds_after=max(0, min(table[name, TIME] for table in new)),
        )
        for name in sorted({name for table in (*old, *new) for name, _ in table})
    ]
    rows.sort(key=_increase, reverse=True)
    least = LEAST_SHARE * max(rise, *map(_increase, rows), 0.0)
    return [row for row in rows if _increase(row) > least][:MOST_ROWS], _differences(rows)


def _table(profile: LineProfile) -> dict[tuple[str, str], float]:
    table: dict[tuple[str, str], float] = collections.defaultdict(float)
    for row in profile.rows:
        for metric, amount in row.amounts.items():
            table[row.site.operator, metric] += amount
    return table


def _increase(row: OperatorChange) -> float:
    return row["seconds_after"] - row["seconds_before"]


def _differences(rows: list[OperatorChange]) -> list[str]:
    groups = {
        "new": [row["name"] for row in rows if row["calls_after"] and not row["calls_before"]],
        "gone": [row["name"] for row in reversed(rows) if row["calls_before"] and not row["calls_after"]],
    }
    parts = [
        f"{label}: {', '.join(names[:MOST_ROWS])}{', ...' if len(names) > MOST_ROWS else ''}"
        for label, names in groups.items()
        if names
    ]
    return [f"the operators themselves differ ({'; '.join(parts)})"] if parts else []
