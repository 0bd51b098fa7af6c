"""Two devices or two runs, over the cases that those two share. The page lets the reader choose any two."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.devices import run_names
from stepbench.report.page.rows import Row
from stepbench.report.page.sections.averages import Results, by_work
from stepbench.report.table import Table
from stepbench.verdict.score import REFERENCE_SCORE, score


@dataclass(eq=False)
class Side:
    label: str
    rows: list[Row]

    @cached_property
    def results(self) -> Results:
        return by_work(self.rows)


def sides_of(rows: Sequence[Row]) -> list[Side]:
    """Each device as it is ranked, where that draws on several runs. Then each device in each run."""
    ranked = grouped((row for row in rows if row.current), lambda row: row.label)
    sides = [Side(label, own) for label, own in ranked.items() if len({row.source for row in own}) > 1]
    for device, own in grouped(rows, lambda row: row.device).items():
        runs = grouped(own, lambda row: row.source)
        names = run_names(runs)
        for run in sorted(runs, key=lambda run: -run.position):
            sides.append(Side(f"{device} ({names[run]})" if len(runs) > 1 else runs[run][0].label, runs[run]))
    return sides


def first_pair(sides: Sequence[Side], same_device: bool) -> tuple[Side, Side] | None:
    """The last two runs of a device; or else the user's GPU, or the first, beside the one most like it."""
    runs = [side for side in sides if side.rows[0].source is side.rows[-1].source]
    for own in grouped(runs, lambda side: side.rows[0].device).values() if same_device else ():
        for older in own[1:]:
            if older.results.keys() & own[0].results.keys():
                return older, own[0]
    ranked = [side for side in sides if all(row.current for row in side.rows)]
    having = grouped(((work, side) for side in ranked for work in side.results), lambda pair: pair[0])
    for first in sorted(ranked, key=lambda side: side.rows[0].source.imported):
        sharing = Counter(side for work in first.results for _, side in having[work])
        if others := {side for side in sharing if side.rows[0].label != first.rows[0].label}:
            return first, max((side for side in ranked if side in others), key=sharing.__getitem__)
    return next(itertools.combinations(runs, 2), None)


def pair_table(first: Side, second: Side) -> Table:
    """The widest gap comes first. Empty if they share no case."""
    pairs = [(row, second.results[work]) for work, row in first.results.items() if work in second.results]
    if not pairs:
        return Table((), [])
    pairs.sort(key=lambda pair: -_gap(pair[0].seconds / pair[1].seconds))
    settings = phrases.telling_apart([a.work for a, _ in pairs])
    rows = [
        (
            ", ".join(filter(None, (phrases.title(a.work), settings[a.work]))),
            numbers.duration(a.seconds),
            numbers.duration(b.seconds),
            "A" if a.seconds < b.seconds else "B" if b.seconds < a.seconds else "neither",
            numbers.times(_gap(a.seconds / b.seconds)),
        )
        for a, b in pairs
    ]
    ratio = score((a.seconds, b.seconds) for a, b in pairs) / REFERENCE_SCORE
    faster, slower = (second, first) if ratio > 1 else (first, second)
    note = (
        f"{faster.label} is {_gap(ratio):.2f} times as fast as {slower.label}, "
        f"over the {numbers.counted(len(pairs), 'case')} that both have."
    )
    return Table(
        ("Case", ">A", ">B", "Faster", ">By"), rows, f"A is {first.label}, and B is {second.label}", note
    )


def _gap(ratio: float) -> float:
    return max(ratio, 1 / ratio)
