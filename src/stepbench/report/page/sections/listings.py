"""What the runs recorded, as it is: results, failures, warnings, environments and verdicts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepbench.core.phrases import some_of
from stepbench.core.results.comparison import VERDICTS, Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.metrics import METRICS
from stepbench.core.results.run import FAILED_STATUSES
from stepbench.report import causes, numbers
from stepbench.report.console.comparison_table import interval, operators
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.cards import BLUE, GREY, ORANGE, VERMILION, Bar, Bars, Card, Part
from stepbench.report.page.rows import Row
from stepbench.report.page.sections import speeds
from stepbench.report.page.sources import Source, span
from stepbench.report.table import Table

HEADERS = [f">{metric.label[0].upper()}{metric.label[1:]}" for metric in METRICS]


def result_tables(rows: Sequence[Row], by_run: bool) -> Iterator[Table]:
    """One for each device, or for each in each run. The page makes its own, which holds them all."""
    for own in grouped(rows, lambda row: (by_run and row.source, row.label)).values():
        lines = [
            [
                phrases.described(row.work),
                *speeds.cells(row),
                *(numbers.BY_UNIT[metric.unit](row.metric(metric)) for metric in METRICS),
            ]
            for row in sorted(own, key=lambda row: phrases.order(row.work))
        ]
        title = ", in ".join(dict.fromkeys((own[0].device, span([row.source for row in own]))))
        yield Table(("Case", *speeds.HEADERS, *HEADERS), lines, title, essential=len(speeds.HEADERS) + 3)


def failures_table(sources: Sequence[Source]) -> Table:
    """The newest come first."""
    newest = sorted(sources, key=lambda source: -source.position)
    failed = [(run, case) for run in newest for case in run.absent if case.status in FAILED_STATUSES]
    alike = grouped(failed, lambda pair: (pair[1].name, pair[1].status, pair[1].reason))
    lines = [[*cells, span([run for run, _ in own])] for cells, own in alike.items()]
    return Table(("Test", "Status", "Reason", "Run"), lines)


def skips_table(sources: Sequence[Source]) -> Table:
    """One line for each reason."""
    skipped = [(run, case) for run in sources for case in run.absent if case.status not in FAILED_STATUSES]
    lines = [
        [some_of(dict.fromkeys(case.name for _, case in own), 1), *cells, span([run for run, _ in own])]
        for cells, own in grouped(skipped, lambda pair: (pair[1].status, pair[1].reason)).items()
    ]
    return Table(("Tests", "Status", "Reason", "Run"), lines)


def warnings_table(rows: Sequence[Row]) -> Table:
    pairs = [(row, str(warning)) for row in rows for warning in row.measurement.warnings]
    alike = grouped(pairs, lambda pair: (pair[0].label, pair[1]))
    lines = [[some_of((row.name for row, _ in own), 1), *cells] for cells, own in alike.items()]
    tags = [{"device": own[0][0].device} for own in alike.values()]
    return Table(("Tests", "Device", "Warning"), lines, tags=tags)


SYSTEM = ("system", "kernel")


def environment_table(sources: Sequence[Source], rows: Sequence[Row]) -> Table:
    """A machine's runs share a line while nothing changes. Only the fields named here reach a report."""
    by_source = grouped(rows, lambda row: row.source)
    alike = grouped(
        sources, lambda s: (_facts(s, by_source.get(s, [])), s.run.complete, s if s.imported else None)
    )
    lines = []
    for (facts, complete, _), own in alike.items():
        dates = sorted(source.date for source in own if source.date)
        period = " to ".join(dict.fromkeys(dates[:1] + dates[-1:]))
        lines.append([span(own) + " (interrupted)" * (not complete), period, *facts])
    headers = ("Run", "Date", "Written by", "Hardware", "Software", "System")
    return Table(headers, [[cell or numbers.UNKNOWN for cell in line] for line in lines])


def _facts(source: Source, rows: list[Row]) -> tuple[str, ...]:
    machine = source.machine
    versions: dict[str, str | None] = {k: v for k, v in machine.versions.items() if k not in SYSTEM}
    for row in rows:
        versions.update(row.measurement.setup.libraries)
    software = [f"{name} {version}" for name, version in versions.items() if version]
    software += [f"{name}={value}" for name, value in (machine.variables or {}).items()]
    return (
        machine.imported_from or "stepbench",
        ", ".join(_hardware(machine, rows)),
        ", ".join(software),
        " ".join(filter(None, (machine.system, machine.release, machine.machine))),
    )


def _hardware(machine: Environment, rows: list[Row]) -> list[str]:
    names = {row.hardware.name: "" for row in rows}
    for device in machine.devices:
        if facts := device.hardware or (device.memory_bytes and numbers.size(device.memory_bytes)):
            names[device.name] = f" ({facts})"
    names.setdefault(machine.cpu.brand_raw or "", "")
    return [name + facts for name, facts in names.items() if name]


COLOURS = {"slower": VERMILION, "faster": BLUE, "unsure": ORANGE}
AXIS = "change in time per step, % (left is faster)"
WHOLE_RUN, THIS_CASE = "the run as a whole", "this case"


def verdict_cards(sources: Sequence[Source]) -> list[Card]:
    cards = []
    for source in sorted(sources, key=lambda source: -source.position):
        if not (compared := _compared(source)):
            continue
        baselines = ", ".join(dict.fromkeys(c.baseline for _, c in compared if c.baseline)) or "its baseline"
        compared[:0] = [(WHOLE_RUN, source.run.overall)] if source.run.overall else []
        points = [_point(name, c, c.ratio) for name, c in compared if c.ratio and c.verdict != "incomparable"]
        parts: list[Part] = [Bars("", AXIS, points, reference=0, kind="intervals")] if points else []
        cards.append(
            Card(f"{source.label} against {baselines}", [*parts, _verdict_table(compared)], wide=True)
        )
    return cards


def cause_cards(sources: Sequence[Source]) -> list[Card]:
    """For each case that has any: its lines, and then its operators."""
    cards = []
    for source in sorted(sources, key=lambda source: -source.position):
        for name, case in _compared(source):
            tables = [*causes.tables(case.causes, THIS_CASE), operators(THIS_CASE, case)]
            parts: list[Part] = [table for table in tables if table.rows]
            title = name + f" in {source.label}" * (len(sources) > 1) + f": {_verdict(case)}"
            title += f", time {numbers.change(case.ratio)}" * (case.verdict == "slower" and bool(case.ratio))
            cards += [Card(title, parts, wide=True)] if parts else []
    return cards


def _compared(source: Source) -> list[tuple[str, Comparison]]:
    compared = [(case.name, case.comparison) for case in source.run.outcomes if case.comparison]
    return sorted(compared, key=lambda pair: _order(pair[1]))


def _order(comparison: Comparison) -> tuple[bool, int, float]:
    return not comparison.failures, VERDICTS.index(comparison.verdict), -(comparison.ratio or 0)


def _verdict(comparison: Comparison) -> str:
    """A case can fail at the same speed, as with a wrong answer."""
    return comparison.verdict + ", FAILED" * bool(comparison.failures)


def _point(name: str, comparison: Comparison, ratio: float) -> Bar:
    low, high = (None if end is None else 100 * (end - 1) for end in (comparison.low, comparison.high))
    text = f"{_verdict(comparison)} {numbers.change(ratio)}"
    colour = VERMILION if comparison.failures else COLOURS.get(comparison.verdict, GREY)
    return Bar(name, 100 * (ratio - 1), text, low, high, interval(comparison), colour)


def _verdict_table(compared: list[tuple[str, Comparison]]) -> Table:
    rows = [
        [
            name,
            _verdict(c),
            numbers.change(c.ratio),
            interval(c),
            "; ".join([*c.failures, *c.counts, *c.notes, *c.environment]),
        ]
        for name, c in compared
    ]
    return Table(("Test", "Verdict", ">Time", ">Interval", "Notes"), rows)
