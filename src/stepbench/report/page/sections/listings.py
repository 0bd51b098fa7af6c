"""The plain tables of a report: results, what was not measured, and the warnings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepbench.core.results.metrics import METRICS
from stepbench.core.results.run import FAILED_STATUSES
from stepbench.report import figures
from stepbench.report.grouping import first_and_more, grouped
from stepbench.report.page.results import phrases
from stepbench.report.page.results.rows import Row
from stepbench.report.page.results.sources import Source, span
from stepbench.report.page.sections import speeds
from stepbench.report.table import Table

HEADERS = [f">{figure.label[0].upper()}{figure.label[1:]}" for figure in METRICS]


def result_tables(rows: Sequence[Row], by_run: bool) -> Iterator[Table]:
    """One for each device, or for each in each run. The page makes its own, which holds them all."""
    for own in grouped(rows, lambda row: (by_run and row.source, row.label)).values():
        lines = [
            [
                phrases.described(row.work),
                *speeds.cells(row),
                *(figures.cell(each, row.figure(each), not row.peak_is_doubtful) for each in METRICS),
            ]
            for row in sorted(own, key=lambda row: phrases.order(row.work))
        ]
        title = ", in ".join(dict.fromkeys((own[0].device, span([row.source for row in own]))))
        note = figures.DOUBT_NOTE * any(row.peak_is_doubtful for row in own)
        yield Table(
            ("Case", *speeds.HEADERS, *HEADERS), lines, title, note, essential=len(speeds.HEADERS) + 2
        )


def failures_table(sources: Sequence[Source]) -> Table:
    """The newest come first."""
    newest = sorted(sources, key=lambda source: -source.position)
    found = [(source, each) for source in newest for each in source.absent if each.status in FAILED_STATUSES]
    alike = grouped(found, lambda pair: (pair[1].name, pair[1].status, pair[1].reason))
    lines = [[*cells, span([source for source, _ in own])] for cells, own in alike.items()]
    return Table(("Test", "Status", "Reason", "Run"), lines)


def skips_table(sources: Sequence[Source]) -> Table:
    """One line for each reason."""
    found = [
        (source, each) for source in sources for each in source.absent if each.status not in FAILED_STATUSES
    ]
    lines = [
        [first_and_more(list(dict.fromkeys(each.name for _, each in own))), *cells, span([s for s, _ in own])]
        for cells, own in grouped(found, lambda pair: (pair[1].status, pair[1].reason)).items()
    ]
    return Table(("Tests", "Status", "Reason", "Run"), lines)


def warnings_table(rows: Sequence[Row]) -> Table:
    pairs = [(row, warning) for row in rows for warning in row.warnings]
    alike = grouped(pairs, lambda pair: (pair[0].label, pair[1]))
    lines = [[first_and_more([row.name for row, _ in own]), *cells] for cells, own in alike.items()]
    tags = [{"device": own[0][0].device} for own in alike.values()]
    return Table(("Tests", "Device", "Warning"), lines, tags=tags)
