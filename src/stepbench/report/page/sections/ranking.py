"""Results as bars: devices in order where they did the same work, and otherwise each device's models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from stepbench.core.results.work import UNKNOWN
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.cards import Bars, Card, Part, Tags
from stepbench.report.page.rows import Row
from stepbench.report.page.sections import speeds
from stepbench.report.table import Table


@dataclass(frozen=True)
class CaseRanking:
    """One model, mode and precision."""

    rankings: list[list[Row]]
    """Each of two or more like results, fastest first. The longest ranking comes first."""
    apart: list[Row]

    @property
    def first(self) -> Row:
        return (self.rankings[0] if self.rankings else self.apart)[0]

    @cached_property
    def _known(self) -> list[Row]:
        return [row for row in self.apart if not row.work.unknowns]

    def reason(self, row: Row) -> str:
        """Empty for the first ranking."""
        if self.rankings:
            return phrases.why_apart(row.work, self.first.work)
        other = next((o.work for o in self._known if o is not row), None)
        return phrases.why_apart(row.work, other) or "the only result with these settings"

    def note(self, rows: list[Row]) -> str:
        reason = self.reason(rows[0])
        return reason and f"Ranked apart: {reason}."


def case_rankings(rows: Sequence[Row]) -> list[CaseRanking]:
    cases = grouped(sorted(rows, key=lambda row: phrases.order(row.work)), lambda row: phrases.kind(row.work))
    return [_ranked(case) for case in cases.values()]


def _ranked(rows: list[Row]) -> CaseRanking:
    alike = grouped((row for row in rows if not row.work.unknowns), lambda row: row.work)
    rankings = [sorted(group, key=speeds.Scale.of(group).cost) for group in alike.values() if len(group) > 1]
    apart = [row for row in rows if len(alike.get(row.work, ())) < 2]
    return CaseRanking(sorted(rankings, key=len, reverse=True), sorted(apart, key=lambda row: row.label))


def ranking_cards(cases: Sequence[CaseRanking], lead_model: str) -> list[Card]:
    cards = []
    for case in sorted(cases, key=lambda case: (case.first.work.case.model != lead_model, not case.rankings)):
        parts: list[Part] = [_ranking_chart(rows, case.note(rows)) for rows in case.rankings]
        if case.apart:
            parts.append(_apart(case, "Not ranked"))
        cards.append(Card(phrases.title(case.first.work), parts, phrases.tags(case.first.work)))
    return cards


def ranking_tables(case: CaseRanking) -> Iterator[Table]:
    title = phrases.title(case.first.work)
    for rows in case.rankings:
        lines = [
            [f"{n}. {row.label}", *speeds.cells(row), _share(row, rows)] for n, row in enumerate(rows, 1)
        ]
        heading = ": ".join(filter(None, (title, phrases.setting(rows[0].work))))
        yield Table(("Device", *speeds.HEADERS, ">Speed over the first's"), lines, heading, case.note(rows))
    yield _apart(case, f"{title}: not ranked")


def _share(row: Row, rows: list[Row]) -> str:
    scale = speeds.Scale.of([row, rows[0]])
    share = scale.cost(rows[0]) / scale.cost(row)
    return numbers.times(share) if share >= 0.1 else f"{numbers.figure(share, 2)}x"


def _ranking_chart(rows: list[Row], note: str) -> Bars:
    scale, bars = speeds.Scale.of(rows), []
    for place, row in enumerate(rows, 1):
        remark = f"{_share(row, rows)} of the {rows[0].label}" * (place > 1)
        bars.append(replace(scale.bar(row, row.label), place=place, remark=remark))
    return Bars(phrases.setting(rows[0].work), scale.axis, bars, note)


def _apart(case: CaseRanking, title: str) -> Table:
    names = {row: row.label for row in case.apart}
    for own in grouped(case.apart, lambda row: row.label).values():
        settings = phrases.telling_apart([row.work for row in own])
        names |= {row: f"{row.label}, {settings[row.work]}" for row in own if settings[row.work]}
    lines = [[names[row], *speeds.cells(row)[::2], case.reason(row)] for row in case.apart]
    tags = [{"device": row.device} for row in case.apart]
    return Table(("Device", *speeds.HEADERS[::2], "Reason"), lines, title, tags=tags)


def overview_cards(rows: Sequence[Row]) -> list[Card]:
    cards = []
    for title, tags, chosen in by_device(rows):
        by_unit = grouped(chosen, lambda row: row.throughput and row.unit)
        parts: list[Part] = [_model_chart(alike) for alike in by_unit.values()]
        cards.append(Card(title, parts, tags))
    return cards


def by_device(rows: Sequence[Row]) -> Iterator[tuple[str, Tags, list[Row]]]:
    """A title, the tags and the results for each device, mode and precision."""
    for label, own in grouped(rows, lambda row: row.label).items():
        kinds = grouped(sorted(own, key=_order), lambda row: phrases.kind(row.work)[1:])
        for (mode, precision), chosen in kinds.items():
            title = ", ".join(part for part in (label, mode, precision) if part != UNKNOWN)
            yield title, {"mode": mode, "precision": precision}, chosen


def _order(row: Row) -> tuple[object, ...]:
    case = row.work.case
    return phrases.order(row.work)[1:], case.model, case.batch_size, case.seq_len or 0


def _model_chart(rows: list[Row]) -> Bars:
    scale = speeds.Scale.of(rows)
    setting, labels = speeds.model_labels(rows)
    bars = [scale.bar(row, labels[row]) for row in rows]
    unknowns = phrases.unknowns(rows[0].work)
    return Bars(setting, scale.axis, bars, f"Unknown: {unknowns}." if unknowns else "")
