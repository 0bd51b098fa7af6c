"""Generation as its two phases: the time to the first token, and the speed of decoding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.cards import Bars, Card, Part
from stepbench.report.page.rows import Row
from stepbench.report.page.sections import scaling, speeds
from stepbench.report.page.sections.ranking import by_device

AXES = {
    "time_to_first_token": "ms to the first token (lower is better)",
    "decode_tokens_per_second": "decode tokens/s (higher is better)",
}
CHARTED = [metric for metric in METRICS if metric.name in AXES]


def has_phases(row: Row) -> bool:
    return any(map(row.metric, CHARTED))


def generation_cards(rows: Sequence[Row]) -> list[Card]:
    """Lines over the prompt's length, where it varies, and then bars."""
    own = sorted(filter(has_phases, rows), key=lambda r: (phrases.order(r.work), r.work.case.seq_len or 0))
    cards, alone = [], []
    for alike in grouped(own, lambda row: phrases.kind(row.work)).values():
        if parts := [part for metric in CHARTED for part in _lines(alike, metric)]:
            work = alike[0].work
            cards.append(Card(f"{phrases.title(work)}, by {scaling.PROMPT}", parts, phrases.tags(work)))
    for work, alike in grouped((row for row in own if row.current), lambda row: row.work).items():
        if len(alike) > 1 and not work.unknowns:
            cards.append(Card(phrases.title(work), _bars(alike, ranked=True), phrases.tags(work)))
        else:
            alone += alike
    return cards + [Card(title, _bars(own, ranked=False), tags) for title, tags, own in by_device(alone)]


def _values(rows: list[Row], metric: MetricSpec) -> dict[Row, float]:
    return {row: numbers.export_value(metric, value) for row in rows if (value := row.metric(metric))}


def _lines(rows: list[Row], metric: MetricSpec) -> list[Part]:
    values = _values(rows, metric)
    bars = {row: speeds.plain_bar(row, row.label, value, numbers.figure) for row, value in values.items()}
    charts = scaling.charts(list(bars), "seq_len", bars)
    return [replace(chart, axis=AXES[metric.name].partition(" (")[0]) for chart in charts]


def _bars(rows: list[Row], ranked: bool) -> list[Part]:
    charts: list[Part] = []
    for metric in CHARTED:
        if values := _values(rows, metric):
            setting, bars = speeds.model_bars(values, numbers.figure)
            if ranked:
                bars = speeds.ranked_bars(values, numbers.figure, highest_first=metric.unit != "seconds")
            charts.append(Bars("" if charts else setting, AXES[metric.name], bars))
    return charts
