"""What happened to a case: lasting steps in its time or memory, changes of its work, and failures."""

from __future__ import annotations

import bisect
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stepbench.core.results.environment import differences
from stepbench.core.results.run import FAILED_STATUSES
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page.history.series import Series
from stepbench.report.page.results import phrases
from stepbench.report.page.results.rows import Row
from stepbench.report.page.results.sources import Source, short

if TYPE_CHECKING:
    from stepbench.verdict.change_points import ChangePoint

# The runs on each side of a change of work whose median stands for that side.
NEIGHBOURS = 5
# In the order that they are listed.
Urgency = Literal["bad", "break", "good"]


@dataclass(frozen=True)
class Quantity:
    name: str
    of: Callable[[Row], float | None]
    form: Callable[[float], str]
    more: str
    less: str


TIME = Quantity("time", lambda row: row.seconds, numbers.duration, "slower", "faster")
MEMORY = Quantity("memory", lambda row: row.trusted_peak, numbers.size, "more memory", "less memory")


@dataclass(frozen=True)
class Event:
    row: Row
    """A result of the case, from the run if it has one."""
    source: Source
    """The first run that shows it."""
    urgency: Urgency
    what: str
    detail: str
    between: tuple[Source, Source] | None = None
    """The last run that is surely from before it, and the first that is surely from after."""
    quantity: Quantity | None = None
    step: ChangePoint | None = None

    @property
    def commits(self) -> str:
        before, after = (source.commit for source in self.between) if self.between else (None, None)
        if not before or not after:
            return ""
        return f"{short(before)}..{short(after)}" if before != after else f"{short(after)} on both sides"


def events_of(series: Series, sharing: int) -> list[Event]:
    """`sharing` is how many series share the chance of a false step."""
    steps = [e for rows in series.stretches for q in (TIME, MEMORY) for e in _steps(rows, q, sharing)]
    return [*steps, *_work_changes(series), *_absences(series)]


def changed_environment(before: Row, after: Row) -> list[str]:
    """A host's name is not among these."""
    return differences(before.source.machine, after.source.machine, before.example, after.example)


def _steps(rows: Sequence[Row], quantity: Quantity, sharing: int) -> Iterator[Event]:
    from stepbench.verdict.change_points import (
        find_change_points,  # scipy is slow to import, and most reports have no history
    )

    known = [row for row in rows if quantity.of(row)]
    for step in find_change_points([quantity.of(row) or 0 for row in known], sharing):
        before, after = known[step.earliest - 1], known[step.latest]
        way = quantity.more if step.ratio > 1 else quantity.less
        facts = [f"{quantity.form(step.before)} -> {quantity.form(step.after)}"]
        facts += [] if step.lasting else ["too few runs since to be sure"]
        yield Event(
            known[step.index],
            known[step.index].source,
            "bad" if step.ratio > 1 else "good",
            f"{'' if step.lasting else 'maybe '}{way} {numbers.change(step.ratio)}",
            "; ".join([*facts, *changed_environment(before, after)]),
            (before.source, after.source),
            quantity,
            step,
        )


def _work_changes(series: Series) -> Iterator[Event]:
    for old, new in zip(series.stretches, series.stretches[1:], strict=False):
        was, now = (
            statistics.median(row.seconds for row in rows) for rows in (old[-NEIGHBOURS:], new[:NEIGHBOURS])
        )
        times = f"{numbers.duration(was)} -> {numbers.duration(now)} ({numbers.change(now / was)})"
        detail = f"{phrases.changes(old[-1].work, new[0].work)}; {times}"
        yield Event(new[0], new[0].source, "break", "work changed", detail, (old[-1].source, new[0].source))


def _absences(series: Series) -> Iterator[Event]:
    """One for each unbroken spell."""
    positions = [row.source.position for row in series.rows]
    spells = grouped(
        series.absences, lambda pair: (bisect.bisect(positions, pair[0].position), pair[1].status)
    )
    for (index, status), spell in spells.items():
        (first, _), (_, latest), over = spell[0], spell[-1], index < len(positions)
        end = f"measured again in {series.rows[index].source.label}" if over else "not measured since"
        before = series.rows[max(index - 1, 0)]
        yield Event(
            before,
            first,
            "bad" if status in FAILED_STATUSES or not over else "break",
            status,
            "; ".join(filter(None, (latest.reason, numbers.counted(len(spell), "run"), end))),
            (before.source, first) if index else None,
        )
