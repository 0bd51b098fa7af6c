"""A PNG or SVG to paste in a forum: the score and the first rankings, or one device's models."""

from __future__ import annotations

import io
import textwrap
from dataclasses import dataclass, field

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stepbench.core.errors import UsageError
from stepbench.report.escape import one_line
from stepbench.report.page.cards import Bar, Bars, Card
from stepbench.report.page.content import WHISKERS, Report
from stepbench.report.table import Table

MOST_CASES = 2
# An image with more is too tall to post, and soon too tall to render.
MOST_BARS = 400
LONGEST_LABEL, LONGEST_REMARK = 56, 40
# In inches.
WIDTH, MARGIN, LINE, BAR, AXIS, GAP, LETTER = 10.0, 0.25, 0.19, 0.25, 0.5, 0.2, 0.08
NOTE_COLUMNS = 140
INK, SOFT = "#1c2024", "#555e68"
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "stepbench", "font.size": 9.5}


@dataclass
class _Sheet:
    """Things placed one below the other. Distances are in inches from the top."""

    depth: float = MARGIN
    texts: list[tuple[float, str, bool]] = field(default_factory=list)
    charts: list[tuple[float, Bars]] = field(default_factory=list)

    def write(self, text: str, heading: bool = False) -> None:
        for line in textwrap.wrap(one_line(text), 95 if heading else NOTE_COLUMNS, max_lines=8):
            self.texts.append((self.depth, line, heading))
            self.depth += LINE * (1.35 if heading else 1)

    def place(self, card: Card) -> None:
        self.write(card.title, heading=True)
        for part in card.parts:
            if isinstance(part, Bars):
                self.write(part.title)
                self.charts.append((self.depth, part))
                self.depth += BAR * len(part.bars) + AXIS
                self.write(part.note)
            elif isinstance(part, Table):
                self.write(f"{part.title}: " + ", ".join(f"{row[0]} ({row[-1]})" for row in part.rows) + ".")
        self.depth += GAP


def render(report: Report, form: str) -> bytes:
    sheet = _sheet(report)
    if sum(len(chart.bars) for _, chart in sheet.charts) > MOST_BARS:
        raise UsageError(f"an image holds up to {MOST_BARS} bars; name fewer runs or models, or write HTML")
    data = io.BytesIO()
    with matplotlib.style.context(["default", STYLE]):
        metadata = {"Title": "stepbench report", **({"Date": None} if form == "svg" else {})}
        _figure(sheet).savefig(data, format=form, dpi=130, metadata=metadata)
    return data.getvalue()


def _sheet(report: Report) -> _Sheet:
    if not report.rows:
        raise UsageError("there is no measurement to draw; the HTML page lists what failed or was skipped")
    cases = report.sections["ranking" if report.compared else "overview"].cards
    charted = [c for c in cases if c.shown(model=report.lead_model) and isinstance(c.parts[0], Bars)]
    # fp32 of each mode comes before the other precisions of the first mode.
    first = charted[0].tags["precision"]
    shown = sorted(charted, key=lambda card: card.tags["precision"] != first)[:MOST_CASES]
    scores = report.sections["score"].cards if "score" in report.sections and len(cases) > 1 else []
    sheet = _Sheet()
    for card in (*(card for card in scores if card.shown()), *shown):
        sheet.place(card)
    legend = " Orange: measured by stepbench. Blue: imported." * report.mixed
    sheet.write(f"stepbench report of {report.summary}. {WHISKERS}{legend}")
    if len(shown) < len(cases):
        sheet.write(f"{len(shown)} of {len(cases)} charts; --model, --mode and --precision choose others.")
    return sheet


def _figure(sheet: _Sheet) -> Figure:
    height = sheet.depth + MARGIN
    figure = Figure(figsize=(WIDTH, height))
    for depth, line, heading in sheet.texts:
        size, weight, colour = (12, "bold", INK) if heading else (8.5, "normal", SOFT)
        figure.text(
            MARGIN / WIDTH, 1 - depth / height, line, va="top", size=size, weight=weight, color=colour
        )
    longest = max(len(_short(bar)) for _, chart in sheet.charts for bar in chart.bars)
    left = MARGIN + 0.2 + LETTER * longest
    for depth, chart in sheet.charts:
        tall = BAR * len(chart.bars)
        right = MARGIN + LETTER * max(len(_figures(bar)) for bar in chart.bars)
        box = (left / WIDTH, 1 - (depth + tall) / height, 1 - (left + right) / WIDTH, tall / height)
        _draw(figure.add_axes(box), chart)
    return figure


def _short(bar: Bar) -> str:
    return _cut(f"{bar.place}. {bar.label}" if bar.place else bar.label, LONGEST_LABEL)


def _figures(bar: Bar) -> str:
    return bar.text + f" ({_cut(bar.remark, LONGEST_REMARK)})" * bool(bar.remark)


def _cut(text: str, longest: int) -> str:
    half = longest // 2
    return one_line(text if len(text) <= longest else f"{text[:half]}\u2026{text[1 - half :]}")


def _draw(axes: Axes, chart: Bars) -> None:
    places = range(len(chart.bars))
    axes.barh(places, [bar.value for bar in chart.bars], 0.72, color=[bar.colour for bar in chart.bars])
    ends = [max(bar.value, bar.high or 0) for bar in chart.bars]
    for place, bar, end in zip(places, chart.bars, ends, strict=True):
        if bar.low is not None and bar.high is not None:
            axes.plot([bar.low, bar.high], [place, place], "|-", color=INK, linewidth=1, markersize=5)
        axes.annotate(_figures(bar), (end, place), xytext=(5, 0), textcoords="offset points", va="center")
    axes.set_yticks(places, [_short(bar) for bar in chart.bars])
    axes.set(xlim=(0, 1.02 * max(ends)), ylim=(len(places) - 0.5, -0.5), axisbelow=True)
    axes.set_xlabel(one_line(chart.axis), size=8.5, color=SOFT, labelpad=2)
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e8ebee")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
