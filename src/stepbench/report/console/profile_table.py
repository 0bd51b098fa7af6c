"""The tables of `--profile` and `--flops`."""

from __future__ import annotations

from typing import Any

from stepbench.report.numbers import duration, figure, percent
from stepbench.report.table import Table

TOP_OPERATORS = 15


def operators(table: dict[str, dict[str, float]]) -> list[str]:
    total = sum(row["seconds"] for row in table.values())
    top = sorted(table.items(), key=lambda item: -item[1]["seconds"])[:TOP_OPERATORS]
    rows = [
        (
            name,
            f"{row['calls']:g}" if row["calls"] else "",
            duration(row["seconds"]),
            percent(row["seconds"] / total),
        )
        for name, row in top
    ]
    if any(row.get("host_only") for row in table.values()):
        host = Table(("operator", ">calls a step", ">host time", ">share"), rows).text()
        return ["the profile has no device time, since torch could not trace this GPU", *host]
    return Table(("operator", ">calls a step", ">self time", ">share"), rows).text()


def phases(seconds: dict[str, float]) -> list[str]:
    total = sum(seconds.values())
    rows = [(name, duration(spent), percent(spent / total)) for name, spent in seconds.items()]
    return Table(("phase", ">time", ">share"), rows).text()


def modules(counted: list[dict[str, Any]]) -> list[str]:
    total = counted[0]["flops"] if counted else None
    rows = [
        (
            "  " * max(0, row["level"] - 1) + (row["name"] or "(whole model)"),
            f"{row['parameters']:,}",
            figure(None if row["flops"] is None else row["flops"] / 1e9),
            percent(row["flops"] / total if total and row["flops"] is not None else None),
        )
        for row in counted
    ]
    return Table(("module", ">parameters", ">forward GFLOPs a batch", ">share"), rows).text()
