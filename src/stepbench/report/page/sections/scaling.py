"""Speed against batch size, length or device count, where one device has results that differ in only that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from stepbench.core.results.work import UNKNOWN, Work
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.cards import PALETTE, Bar, Card, Line, Lines, Part
from stepbench.report.page.rows import Row
from stepbench.report.page.sections import speeds
from stepbench.report.page.sources import span

AXES = {
    "batch_size": "batch size per device",
    "seq_len": "sequence length",
    "new_tokens": "new tokens",
    "world_size": "number of devices",
}
PROMPT = "prompt length"
# These follow from an axis, so they may differ along it. A table of positions grows with the length.
FOLLOWING = {"seq_len": ("parameters",), "new_tokens": ("parameters",), "world_size": ("parallel",)}


def scaling_cards(rows: Sequence[Row]) -> list[Card]:
    usable = [row for row in rows if UNKNOWN not in phrases.kind(row.work)[1:]]
    usable.sort(key=lambda row: phrases.order(row.work))
    cards = []
    for own in grouped(usable, lambda row: phrases.kind(row.work)).values():
        for axis, name in AXES.items():
            # Generation has its own charts over the prompt's length.
            if _name(own[0].work, axis) != PROMPT and (parts := list[Part](charts(own, axis))):
                cards.append(
                    Card(f"{phrases.title(own[0].work)}, by {name}", parts, phrases.tags(own[0].work))
                )
    return cards


def _name(work: Work, axis: str) -> str:
    return PROMPT if (axis, work.case.mode) == ("seq_len", "generate") else AXES[axis]


def charts(rows: list[Row], axis: str, bars: Mapping[Row, Bar] | None = None) -> Iterator[Lines]:
    """Of one model, mode and precision. `bars` holds a figure to draw in place of the speed."""
    rows = [row for row in rows if row.work.get(axis)]
    if len({row.work.get(axis) for row in rows}) < 2:
        return
    following = (axis, "inputs", "items_per_step", *FOLLOWING.get(axis, ()))
    for work, alike in grouped(rows, lambda row: row.work.without(*following)).items():
        series = [own for own in _series(alike, axis) if any(row.current for row in own)]
        # Devices share a chart only when they are known to have done the same work.
        size = 1 if alike[0].work.unknowns else len(PALETTE)
        for start in range(0, len(series), size):
            yield _chart(work, series[start : start + size], axis, bars)


def _series(rows: list[Row], axis: str) -> Iterator[list[Row]]:
    """Runs of the same code on one machine are joined, unless two of them have the same point."""
    for joined in grouped(rows, _circumstances).values():
        for own in _ways_to_share(joined):
            for series in [own] if _is_line(own, axis) else grouped(own, lambda row: row.source).values():
                if _is_line(series, axis):
                    yield sorted(series, key=lambda row: row.work.get(axis))


def _ways_to_share(rows: list[Row]) -> list[list[Row]]:
    """A result on one device starts the line of each kind of parallelism that has none."""
    kinds = grouped(rows, lambda row: row.work.case.parallel)
    single = kinds.pop(None, [])
    return [own if any(r.hardware.count == 1 for r in own) else single + own for own in kinds.values()] or [
        single
    ]


def _is_line(rows: list[Row], axis: str) -> bool:
    return len({row.work.get(axis) for row in rows}) == len(rows) > 1


def _circumstances(row: Row) -> Hashable:
    source, hardware = row.source, replace(row.hardware, count=1)
    if row.work.unknowns or not source.host or (source.run.commit and source.run.commit.dirty):
        return source, hardware
    return source.host, source.machine.pytorch_version, source.run.commit, hardware


def _label(row: Row, axis: str) -> str:
    """A line over the number of devices is of no one number."""
    return row.label.replace(row.hardware.title, row.hardware.one, 1) if axis == "world_size" else row.label


def _chart(work: Work, series: list[list[Row]], axis: str, bars: Mapping[Row, Bar] | None) -> Lines:
    rows = [row for own in series for row in own]
    scale, namesakes = speeds.Scale.of(rows), Counter(_label(own[0], axis) for own in series)
    lines = []
    for own, colour in zip(series, PALETTE, strict=False):
        label = _label(own[0], axis)
        if namesakes[label] > 1:
            label += (
                f" ({', '.join(filter(None, (own[-1].work.case.parallel, span([r.source for r in own]))))})"
            )
        points = [(row.work.get(axis), bars[row] if bars else scale.bar(row, row.label)) for row in own]
        lines.append(Line(label, [(x, replace(bar, colour=colour)) for x, bar in points]))
    if rows[0].work.unknowns:
        note = "The batch size is unknown and may differ between the points, so this shows no throughput."
        return Lines(phrases.setting(work), _name(work, axis), "ms per step", lines, note)
    return Lines(phrases.setting(work), _name(work, axis), scale.axis, lines)
