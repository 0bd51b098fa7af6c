"""Averages over cases: the overall score, and the gain over fp32. A group shares the very same cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from stepbench.core.results.work import Work
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.numbers import times
from stepbench.report.page import phrases
from stepbench.report.page.cards import ALL, Bars, Card, Part
from stepbench.report.page.rows import Row
from stepbench.report.page.sections import speeds
from stepbench.report.table import Table
from stepbench.verdict.score import REFERENCE_SCORE, score

# A short run may not cut the cases that several others share to less than this part of them.
SMALLEST_SHARE = 0.25
# With this many of them, it is scored beside those others in a group of its own.
ENOUGH_CASES = 8
NAMES_SHOWN = 8

Results = dict[Work, Row]


@dataclass
class DeviceGroup:
    members: list[Results]
    common: set[Work]

    @property
    def works(self) -> list[Work]:
        return [work for work in self.members[0] if work in self.common]

    @property
    def setting(self) -> str:
        return phrases.shared_setting(self.works)

    def left_out(self) -> str:
        """Names the cases that some members lack: whole models, modes and precisions first."""
        missing = {work for member in self.members for work in member if work not in self.common}
        count, names = len(missing), list[str]()
        for key in ("mode", "precision", "model"):
            absent = {work.get(key) for work in missing} - {work.get(key) for work in self.common}
            names += sorted(absent)
            missing = {work for work in missing if work.get(key) not in absent}
        names += sorted(set(map(phrases.described, missing)))
        some = f"{count:,} cases, such as those of " * (len(names) > NAMES_SHOWN)
        return f" Left out, as not all have them: {some}{'; '.join(names[:NAMES_SHOWN])}." if names else ""


def device_groups(rows: Sequence[Row]) -> tuple[list[DeviceGroup], list[tuple[Row, str]]]:
    """The groups of two or more, largest first, and a result of each other device with the reason."""
    by_label = grouped(rows, lambda row: row.label)
    formed: list[DeviceGroup] = []
    having: dict[Work, set[int]] = {}
    for member in sorted(filter(None, map(by_work, by_label.values())), key=len, reverse=True):
        related = sorted({index for work in member for index in having.get(work, ())})
        if new := _place(member, [formed[index] for index in related]):
            for work in new.common:
                having.setdefault(work, set()).add(len(formed))
            formed.append(new)
    order = {label: index for index, label in enumerate(by_label)}
    kept = sorted((group for group in formed if len(group.members) > 1), key=lambda g: -len(g.members))
    for group in kept:
        group.members.sort(key=lambda member: order[_label(member)])
    placed = {_label(member) for group in kept for member in group.members}
    return kept, [_why_not(own, kept) for label, own in by_label.items() if label not in placed]


def by_work(rows: Iterable[Row]) -> Results:
    """Without those that may have done any work."""
    return {row.work: row for row in rows if not row.work.unknowns}


def _label(member: Results) -> str:
    return next(iter(member.values())).label


def _place(member: Results, formed: list[DeviceGroup]) -> DeviceGroup | None:
    """Adds it to one of these groups, or returns a new one."""
    for group in formed:
        shared = group.common.intersection(member)
        if shared and (len(group.members) == 1 or len(shared) >= SMALLEST_SHARE * len(group.common)):
            group.members.append(member)
            group.common = shared
            return None
    for group in formed:
        if len(shared := group.common.intersection(member)) >= ENOUGH_CASES:
            return DeviceGroup([*group.members, member], shared)
    return DeviceGroup([member], set(member))


def _why_not(rows: list[Row], kept: Sequence[DeviceGroup]) -> tuple[Row, str]:
    for group in kept:
        if shared := sum(row.work in group.common for row in rows):
            return rows[0], f"has only {shared} of the {len(group.common)} cases that the others share"
    for parts, group in itertools.product((len(phrases.KIND), 1), kept):  # the model alone comes second
        kinds = {phrases.kind(work)[:parts]: work for work in group.works}
        for row in rows:
            if other := kinds.get(phrases.kind(row.work)[:parts]):
                return row, phrases.why_apart(row.work, other)
    return rows[0], phrases.why_apart(rows[0].work, None) or "shares no case and settings with a group"


def score_cards(rows: Sequence[Row]) -> list[Card]:
    """One for each choice of the mode and precision filters."""
    modes = [ALL, *dict.fromkeys(row.work.case.mode for row in rows)]
    precisions = [ALL, *dict.fromkeys(row.work.case.precision for row in rows)]
    cards = []
    for mode, precision in itertools.product(modes, precisions):
        groups, others = device_groups(
            [r for r in rows if mode in (ALL, r.work.case.mode) and precision in (ALL, r.work.case.precision)]
        )
        if groups:
            parts: list[Part] = [_score_chart(group, apart=group is not groups[0]) for group in groups]
            if others:
                lines, tags = [[r.label, why] for r, why in others], [{"device": r.device} for r, _ in others]
                parts.append(Table(("Device", "Reason"), lines, "Not scored", tags=tags))
            title = ", ".join(["Overall score", *filter(None, (mode, precision))])
            cards.append(Card(title, parts, only={"mode": mode, "precision": precision}, wide=True))
    return cards


def _score_chart(group: DeviceGroup, apart: bool) -> Bars:
    reference, works = group.members[0], group.works
    scores = {m[works[0]]: score((reference[w].seconds, m[w].seconds) for w in works) for m in group.members}
    bars = speeds.ranked_bars(scores, numbers.figure)
    note = f"{_label(reference)} is {REFERENCE_SCORE:,}. Cases that all of these have: {len(works):,}."
    note += group.left_out() + " Scored apart, over other cases." * apart
    return Bars(group.setting, "score (higher is better)", bars, note)


BASE = "fp32"
REDUCED = ("fp16", "bf16", "tf32", "amp", "amp_bf16")
GAIN_AXIS = f"times as fast as {BASE}"


def gains(rows: Sequence[Row]) -> dict[Row, float]:
    """The signature of the inputs may name their type, so it is no part of the match."""
    neutral = {work: work.without("inputs", "precision") for work in {row.work for row in rows}}
    base = {(r.source, r.hardware, neutral[r.work]): r for r in rows if r.work.case.precision == BASE}
    return {
        row: partner.seconds / row.seconds
        for row in rows
        if row.work.case.precision in REDUCED
        and (partner := base.get((row.source, row.hardware, neutral[row.work])))
    }


def gain_cards(rows: Sequence[Row], compared: bool) -> list[Card]:
    ratios = gains(rows)
    ordered = sorted(ratios, key=lambda row: phrases.order(row.work)[1:])
    cards = []
    for (mode, precision), chosen in grouped(ordered, lambda row: phrases.kind(row.work)[1:]).items():
        title, tags = f"{precision} over {BASE}, {mode}", {"mode": mode}
        if not compared:
            cards.append(Card(title, _by_model(chosen, ratios), tags))
            continue
        for model, own in {ALL: chosen, **grouped(chosen, lambda row: row.work.case.model)}.items():
            parts = _by_device(own, ratios)
            cards.append(Card(f"{model or 'All models'}, {title}", parts, tags, only={"model": model}))
    return cards


def _by_model(rows: list[Row], ratios: dict[Row, float]) -> list[Part]:
    charts: list[Part] = []
    for label, own in grouped(sorted(rows, key=lambda row: row.work.case.model), lambda r: r.label).items():
        setting, bars = speeds.model_bars({row: ratios[row] for row in own}, times)
        charts.append(Bars(", ".join(filter(None, (label, setting))), GAIN_AXIS, bars, reference=1))
    return charts


def _by_device(rows: list[Row], ratios: dict[Row, float]) -> list[Part]:
    groups, others = device_groups(rows)
    parts: list[Part] = [_gain_chart(group, ratios) for group in groups]
    by_label, lines = grouped(rows, lambda row: row.label), []
    for row, reason in others:
        own = by_label[row.label]
        lines.append([row.label, times(geometric_mean(ratios[r] for r in own)), str(len(own)), reason])
    tags = [{"device": row.device} for row, _ in others]
    apart = Table(("Device", ">Gain", ">Cases", "Reason"), lines, "Not ranked", tags=tags)
    return [*parts, apart] if lines else parts


def _gain_chart(group: DeviceGroup, ratios: dict[Row, float]) -> Bars:
    works = group.works
    means = {m[works[0]]: geometric_mean(ratios[m[work]] for work in works) for m in group.members}
    note = f"Geometric mean of {len(works)} cases." * (len(works) > 1) + group.left_out()
    return Bars(group.setting, GAIN_AXIS, speeds.ranked_bars(means, times), note.strip(), reference=1)
