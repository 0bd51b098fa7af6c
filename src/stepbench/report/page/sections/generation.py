"""The time to the first token and the speed of decoding: by device for like work, and otherwise by model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepbench.core.results.metrics import METRICS
from stepbench.report import figures, numbers
from stepbench.report.grouping import grouped
from stepbench.report.page.cards import Bar, Bars, Card, Part
from stepbench.report.page.results import phrases
from stepbench.report.page.results.rows import Row
from stepbench.report.page.sections import speeds
from stepbench.report.page.sections.overview import by_device

AXES = {
    "time_to_first_token": "ms to the first token (lower is better)",
    "decode_tokens_per_second": "decode tokens/s (higher is better)",
}
CHARTED = [figure for figure in METRICS if figure.name in AXES]


def generation_cards(rows: Sequence[Row], mixed: bool) -> list[Card]:
    own = [row for row in rows if any(map(row.figure, CHARTED))]
    cards, alone = [], []
    for work, alike in grouped(
        sorted(own, key=lambda row: phrases.order(row.work)), lambda r: r.work
    ).items():
        if len(alike) > 1 and not work.unknowns:
            parts = _charts({row: row.label for row in alike}, phrases.setting(work), mixed, ranked=True)
            cards.append(Card(phrases.title(work), parts, speeds.case_tags(alike[0])))
        else:
            alone += alike
    for title, tags, chosen in by_device(alone):
        setting, labels = speeds.model_labels(chosen)
        cards.append(Card(title, _charts(labels, setting, mixed, ranked=False), tags))
    return cards


def _charts(labels: Mapping[Row, str], setting: str, mixed: bool, ranked: bool) -> list[Part]:
    charts: list[Part] = []
    for figure in CHARTED:
        found = [
            (row, figures.export_value(figure, value)) for row in labels if (value := row.figure(figure))
        ]
        if ranked:
            found.sort(key=lambda pair: pair[1], reverse=figure.unit != "seconds")
        bars = [
            Bar(
                labels[row],
                value,
                numbers.figure(value),
                detail=row.source.label,
                colour=speeds.colour_of(row, mixed),
                tags=speeds.bar_tags(row),
                place=place if ranked else None,
            )
            for place, (row, value) in enumerate(found, 1)
        ]
        if bars:
            charts.append(Bars("" if charts else setting, AXES[figure.name], bars))
    return charts
