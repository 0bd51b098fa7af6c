"""Each case against its own baseline."""

from __future__ import annotations

from collections.abc import Container, Sequence

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome
from stepbench.report import blocks, causes
from stepbench.report.console.results_table import HEADLINES
from stepbench.report.grouping import grouped
from stepbench.report.numbers import UNKNOWN, change, counted, duration
from stepbench.report.table import Table

OF_CONCERN = ("slower", "missing", "incomparable")
Compared = list[tuple[Outcome, Comparison]]


def comparison(
    outcomes: Sequence[Outcome],
    overall: Comparison | None = None,
    verbose: bool = False,
    markdown: bool = False,
    explained: Container[str] = (),
) -> list[str]:
    """Unless it is `verbose`, a case that passed has only its row, and an A/B run's figures stand without notes.

    The failures of the `explained` cases have been printed already.
    """
    compared = [(outcome, outcome.comparison) for outcome in outcomes if outcome.comparison]
    detailed = [
        (outcome, case)
        for outcome, case in compared
        if verbose or case.failures or case.verdict in OF_CONCERN
    ]
    unreplayed = [
        pair for pair in compared if pair[1].method == "saved" and pair[1].verdict not in ("same", "faster")
    ]
    noted = compared if verbose else unreplayed
    parts: list[blocks.Block] = [_baselines(compared), _table(compared), _notes(compared, noted)]
    for outcome, case in detailed:
        if case.counts:
            parts.append([f"counts that moved in {outcome.name}:", *(f"  {line}" for line in case.counts)])
        parts += causes.tables(case.causes, outcome.name)
        if case.operators and (verbose or not case.causes):
            parts.append(operators(outcome.name, case))
    failed = [
        *((outcome.name, case) for outcome, case in compared),
        *([("overall", overall)] if overall else []),
    ]
    parts.append(
        [f"FAILED {name}: {why}" for name, case in failed if name not in explained for why in case.failures]
    )
    return blocks.render(parts, markdown)


def interval(case: Comparison) -> str:
    return UNKNOWN if case.low is None or case.high is None else f"{change(case.low)} to {change(case.high)}"


def _baselines(compared: Compared) -> list[str]:
    lines = []
    for baseline, own in grouped(
        (case for _, case in compared if case.baseline), lambda c: c.baseline
    ).items():
        changes = dict.fromkeys(line for case in own for line in case.environment)
        lines += [f"baseline: {baseline}", *(f"  {line}" for line in changes)]
    return lines


def _table(compared: Compared) -> Table:
    several = len({case.baseline for _, case in compared if case.baseline}) > 1
    rows = [
        (
            outcome.name,
            duration(case.baseline_median),
            _now(outcome),
            f"{case.ratio:.3f}" if case.ratio else UNKNOWN,
            interval(case),
            case.verdict,
            "FAILED" if case.failures else "",
            (case.baseline or "").partition("_")[0] if several else "",
            *(cell(outcome.measurement) if outcome.measurement else UNKNOWN for cell in HEADLINES.values()),
        )
        for outcome, case in compared
    ]
    headers = ("case", ">baseline", ">now", ">ratio", ">interval", "verdict", "gate", "run")
    return Table((*headers, *HEADLINES), rows, essential=len(headers))


def _now(outcome: Outcome) -> str:
    """The time that the ratio is of, which is a mean where steps stall. That of a wrong answer is no result."""
    result, case = outcome.measurement, outcome.comparison
    if not result or outcome.status != "measured":
        return outcome.status
    compared = case and case.ratio and case.baseline_median and case.ratio * case.baseline_median
    return duration(compared or result.step_seconds)


def _notes(compared: Compared, detailed: Compared) -> list[str]:
    pairs = [(note, outcome.name) for outcome, case in detailed for note in case.notes]
    pairs += [
        (f"to settle it, {case.remedy}", o.name) for o, case in compared if case.remedy and not case.failures
    ]
    notes = grouped(pairs, lambda pair: pair[0])
    if len(compared) == 1:
        return [f"note: {note}" for note in notes]
    return [
        f"note: {own[0][1] if len(own) == 1 else counted(len(own), 'case')}: {note}"
        for note, own in notes.items()
    ]


def operators(name: str, case: Comparison) -> Table:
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
        for row in case.operators
    ]
    headers = ("operator", ">calls", ">before", ">after", ">change")
    return Table(headers, rows, title=f"the operators that grew in {name}, per step:")
