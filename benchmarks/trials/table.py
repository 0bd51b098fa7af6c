"""Prints the log's entries: a line for a trial, and a table of them all."""

from __future__ import annotations

import statistics
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from trials.rows import ROWS
from trials.trial import Row

Entry = dict[str, Any]
NOTES_WIDTH = 100
COLUMNS = (
    "Trial",
    "Runs",
    "Right",
    "Verdicts",
    "Exit 1",
    "Intervals that hold the planted ratio",
    "Median ratio",
    "Median step",
    "Median time",
    "Longest",
)


def line(entry: Entry) -> str:
    first, *others = entry["findings"]
    found = _verdicts(entry["findings"]) if others else _finding(first)
    setting = f"{len(entry['settings'])} cases" if others else entry["settings"][0]
    notes = "" if others else textwrap.shorten("; ".join(first["notes"]), NOTES_WIDTH)
    ending = "" if entry["right"] else f"NOT RIGHT, exit {entry['exit_code']}"
    parts = [
        f"{entry['row']} {entry['number']}",
        f"{setting} ({entry['form']})",
        found,
        f"{entry['seconds']:.1f} s",
        notes,
        ending,
    ]
    return " | ".join(filter(None, parts))


def table(entries: list[Entry]) -> Iterator[str]:
    yield f"| {' | '.join(COLUMNS)} |"
    yield "|---" * len(COLUMNS) + "|"
    for name, row in ROWS.items():
        if own := [entry for entry in entries if entry["row"] == name]:
            yield f"| {' | '.join(map(str, _cells(row, own)))} |"


def _cells(row: Row, entries: list[Entry]) -> list[object]:
    findings = [each for entry in entries for each in entry["findings"]]
    ratios, steps = ([each[key] for each in findings if each[key]] for key in ("ratio", "step"))
    seconds = [entry["seconds"] for entry in entries]
    return [
        row.title,
        len(entries),
        sum(entry["right"] for entry in entries),
        _verdicts(findings),
        sum(entry["exit_code"] == 1 for entry in entries),
        _held(row, findings),
        f"{statistics.median(ratios):.3f}" if ratios else "",
        f"{statistics.median(steps) * 1e3:.0f} ms" if steps else "",
        f"{statistics.median(seconds):.0f} s",
        f"{max(seconds):.0f} s",
    ]


def _held(row: Row, findings: list[Entry]) -> str:
    """Only more passes have an exact ratio. A case with no interval counts as a miss."""
    intervals = [(each["low"], each["high"]) for each in findings if _has_interval(each)]
    if row.fault != "work" or not intervals:
        return ""
    return f"{sum(low <= 1 + row.percent / 100 <= high for low, high in intervals)} of {len(findings)}"


def _has_interval(finding: Entry) -> bool:
    return finding["low"] is not None and finding["high"] is not None


def _finding(finding: Entry) -> str:
    text = str(finding["verdict"])
    text += f" {finding['ratio']:.3f}" if finding["ratio"] else ""
    text += f" ({finding['low']:.3f} to {finding['high']:.3f})" if _has_interval(finding) else ""
    return text + (f", step {finding['step'] * 1e3:.0f} ms" if finding["step"] else "")


def _verdicts(findings: list[Entry]) -> str:
    counts = Counter(each["verdict"] for each in findings)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
