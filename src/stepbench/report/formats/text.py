"""A report as tables of text: Markdown, or aligned columns for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from stepbench.report import blocks
from stepbench.report.escape import one_line
from stepbench.report.page.cards import Bars, Section
from stepbench.report.page.content import Report
from stepbench.report.page.sections.listings import result_tables
from stepbench.report.page.sections.pair import pair_table
from stepbench.report.page.sections.ranking import ranking_tables
from stepbench.report.table import Table

# A terminal shows the end of its output, so there the answers come last.
TERMINAL_ORDER = (
    "ranking",
    "results",
    "skipped",
    "warnings",
    "failed",
    "score",
    "verdicts",
    "causes",
    "history",
    "pair",
)
CHARTS_ONLY = ("overview", "generation", "gain", "scaling")


def markdown(report: Report) -> bytes:
    lines = ["# stepbench report", "", f"{report.summary}.", ""]
    for section in (section for key, section in report.sections.items() if key not in CHARTS_ONLY):
        if body := blocks.render(_blocks(report, section), markdown=True):
            lines += [f"## {section.title}", "", *body]
    return "\n".join(lines).encode()


def terminal(report: Report) -> str:
    lines = []
    for section in (report.sections[key] for key in TERMINAL_ORDER if key in report.sections):
        if body := blocks.render(_blocks(report, section)):
            lines += [f"== {section.title} ==", *body]
    return "\n".join([*lines, f"{report.summary}."])


def fleet(section: Section) -> str:
    """The outliers are paragraphs, as their table is too wide. The answer is one line, however long."""
    *outliers, kinds = (part for card in section.cards for part in card.parts if isinstance(part, Table))
    parts: list[blocks.Block] = [kinds]
    for table in outliers:
        for device, verdict, time, cases, odd in table.rows:
            heading = f"{device}: {verdict}" + f", {time}" * bool(time)
            parts.append([heading, f"  cases: {cases}", f"  what differs: {odd}" * bool(odd)])
        parts.append([table.note])
    return "\n".join([*blocks.render(parts), one_line(section.note)])


def _blocks(report: Report, section: Section) -> Iterator[blocks.Block]:
    """The rankings hold every result, so they stand in for the list of results."""
    ranked = "ranking" in report.sections and (report.compared or len(report.sources) > 1)
    if section.key == "ranking":
        yield from (table for case in report.rankings if ranked for table in ranking_tables(case))
    elif section.key == "results":
        both = report.question == "pair"
        yield from () if ranked else result_tables(report.rows if both else report.current, by_run=both)
    elif section.key == "history":
        yield from report.history.blocks() if report.history.events or report.question == "history" else ()
    elif section.key == "pair":
        if report.question == "pair" and report.first_pair:
            yield pair_table(*report.first_pair)
    else:
        for title, part in (
            (card.title, part) for card in section.cards if card.shown() for part in card.parts
        ):
            table = _scores(part) if isinstance(part, Bars) and part.kind == "bars" else part
            if isinstance(table, Table):
                titles = [text for text in (title, table.title) if text not in ("", section.title)]
                yield replace(table, title=": ".join(titles))
        yield from [[section.note]] if section.key == "fleet" else ()


def _scores(chart: Bars) -> Table:
    rows = [[f"{bar.place}. {bar.label}", bar.text] for bar in chart.bars]
    return Table(("Device", ">Score"), rows, chart.title, chart.note)
