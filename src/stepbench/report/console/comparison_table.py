"""Each case against its own baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from stepbench.core.results.comparison import VERDICTS, Comparison
from stepbench.core.results.run import Outcome
from stepbench.report import blocks
from stepbench.report.grouping import grouped
from stepbench.report.numbers import UNKNOWN, change, counted, duration
from stepbench.report.table import Table

Compared = list[tuple[Outcome, Comparison]]


def comparison(outcomes: Sequence[Outcome], markdown: bool = False, footer: Sequence[str] = ()) -> list[str]:
    compared = [(outcome, outcome.comparison) for outcome in outcomes if outcome.comparison]
    parts: list[blocks.Block] = [_baselines(compared), _table(compared), _notes(compared)]
    for outcome, each in compared:
        if each.counts:
            parts.append([f"counts that moved in {outcome.name}:", *(f"  {line}" for line in each.counts)])
        if each.operators:
            parts.append(_operators(outcome.name, each))
    parts.append([f"FAILED {outcome.name}: {why}" for outcome, each in compared for why in each.failures])
    counts = Counter(each.verdict for _, each in compared)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    parts.append([*([f"verdicts: {verdicts}"] if verdicts else []), *footer])
    return blocks.render(parts, markdown)


def interval(each: Comparison) -> str:
    return UNKNOWN if each.low is None or each.high is None else f"{change(each.low)} to {change(each.high)}"


def _baselines(compared: Compared) -> list[str]:
    lines = []
    for baseline, own in grouped(
        (each for _, each in compared if each.baseline), lambda c: c.baseline
    ).items():
        changes = dict.fromkeys(line for each in own for line in each.environment)
        lines += [f"baseline: {baseline}", *(f"  {line}" for line in changes)]
    return lines


def _table(compared: Compared) -> Table:
    several = len({each.baseline for _, each in compared if each.baseline}) > 1
    rows = [
        (
            outcome.name,
            duration(each.baseline_median),
            _now(outcome),
            f"{each.ratio:.3f}" if each.ratio else UNKNOWN,
            interval(each),
            each.verdict,
            "FAILED" if each.failures else "",
            (each.baseline or "").partition("_")[0] if several else "",
        )
        for outcome, each in compared
    ]
    return Table(("case", ">baseline", ">now", ">ratio", ">interval", "verdict", "gate", "run"), rows)


def _now(outcome: Outcome) -> str:
    """The time that the ratio is of, which is a mean where steps stall. That of a wrong answer is no result."""
    found, each = outcome.measurement, outcome.comparison
    if not found or outcome.status != "measured":
        return outcome.status
    judged = each and each.ratio and each.baseline_median and each.ratio * each.baseline_median
    return duration(judged or found.step_seconds)


def _notes(compared: Compared) -> list[str]:
    notes = grouped(
        ((note, outcome.name) for outcome, each in compared for note in each.notes), lambda p: p[0]
    )
    if len(compared) == 1:
        return [f"note: {note}" for note in notes]
    return [
        f"note: {own[0][1] if len(own) == 1 else counted(len(own), 'case')}: {note}"
        for note, own in notes.items()
    ]


def _operators(name: str, each: Comparison) -> Table:
    rows = [
        (
            row["name"],
            f"{row['calls_before']:g} -> {row['calls_after']:g}"
            if row["calls_before"] or row["calls_after"]
            else "",
            duration(row["seconds_before"]),
            duration(row["seconds_after"]),
            "+" + duration(row["seconds_after"] - row["seconds_before"]),
        )
        for row in each.operators
    ]
    headers = ("operator", ">calls", ">before", ">after", ">change")
    return Table(headers, rows, title=f"where the time went in {name}, per step:")
