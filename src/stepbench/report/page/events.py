"""Follows each case from run to run: lasting changes in its time or memory, changes of its work, failures."""

from __future__ import annotations

import bisect
import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from stepbench.core.results.environment import differences
from stepbench.core.results.run import FAILED_STATUSES, Outcome
from stepbench.core.results.work import Work
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.rows import Row
from stepbench.report.page.sources import Source, short

if TYPE_CHECKING:
    from stepbench.verdict.change_points import ChangePoint


@dataclass(eq=False)
class Series:
    rows: list[Row]
    """Oldest first."""
    absences: list[tuple[Source, Outcome]] = field(default_factory=list)
    """The runs in which it failed or was skipped, oldest first."""

    @cached_property
    def stretches(self) -> list[list[Row]]:
        """Split where the work changed."""
        stretches = [[self.rows[0]]]
        for before, after in itertools.pairwise(self.rows):
            if after.work is not before.work and after.work.differing(before.work):
                stretches.append([])
            stretches[-1].append(after)
        return stretches


def series_of(sources: Sequence[Source], rows: Sequence[Row]) -> list[Series]:
    """Those with more than one run."""
    dated = [row for row in rows if row.source.run.saved_at and not row.work.unknowns]
    dated = [row for row in dated if row.name not in row.source.carried]
    dated.sort(key=lambda row: row.source.position)
    named = grouped(dated, lambda row: (row.hardware, row.name)).values()
    kinds = grouped(named, lambda own: (own[0].hardware, phrases.kind(own[0].work)))
    all_series = [Series(own) for alike in kinds.values() for own in _renamed_joined(alike)]
    _add_absences(all_series, sources, dated)
    return [series for series in all_series if len(series.rows) + len(series.absences) > 1]


def _renamed_joined(alike: list[list[Row]]) -> list[list[Row]]:
    """A test's id holds its batch and other axes, so it may change. One that ends is continued by the next."""
    joined: list[list[Row]] = []
    starts = Counter(rows[0].source for rows in alike)
    by_last_work: dict[Work, list[list[Row]]] = {}
    for rows in alike:
        start = rows[0].source
        ended = _ended(by_last_work.get(rows[0].work, []), start)[:1]
        if not ended and starts[start] == 1:
            ended = _ended(joined, start)
            ended = ended if len(ended) == 1 < len(ended[0]) else []  # a sweep, run by run, is no history
        if ended:
            by_last_work[ended[0][-1].work].remove(own := ended[0])
        else:
            joined.append(own := [])
        own += rows
        by_last_work.setdefault(own[-1].work, []).append(own)
    return joined


def _ended(all_rows: list[list[Row]], run: Source) -> list[list[Row]]:
    """The first two that end before that run."""
    return list(itertools.islice((rows for rows in all_rows if rows[-1].source.position < run.position), 2))


def _add_absences(all_series: list[Series], sources: Sequence[Source], rows: Sequence[Row]) -> None:
    """A case with no result records no device, so it goes to those that its run saw."""
    by_name = grouped(
        ((name, s) for s in all_series for name in {row.name for row in s.rows}), lambda p: p[0]
    )
    measured_on = grouped(rows, lambda row: row.source)
    for source in sorted((source for source in sources if source.run.saved_at), key=lambda run: run.position):
        seen = {device.name for device in source.machine.devices}
        seen |= {row.hardware.name for row in measured_on.get(source, ())}
        for outcome in source.absent:
            candidates = [series for _, series in by_name.get(outcome.name, ())]
            own = [series for series in candidates if series.rows[0].hardware.name in seen]
            # The GPU itself may be what went missing.
            own = own or [
                series for series in candidates if source.host and series.rows[-1].source.host == source.host
            ]
            for series in own or (candidates if len(candidates) == 1 and not seen else ()):
                expected = outcome.status == "skipped" and source.position < series.rows[0].source.position
                if outcome.status != "not-run" and not expected:
                    series.absences.append((source, outcome))


# The runs on each side of a change of work whose median stands for that side.
NEIGHBOURS = 5
# In the order that they are listed.
Urgency = Literal["bad", "break", "mended", "good"]
OPEN, MENDED = "open", "mended"


@dataclass(frozen=True)
class Quantity:
    name: str
    of: Callable[[Row], float | None]
    form: Callable[[float], str]
    more: str
    less: str


TIME = Quantity("time", lambda row: row.seconds, numbers.duration, "slower", "faster")
MEMORY = Quantity("memory", lambda row: row.peak_memory, numbers.size, "more memory", "less memory")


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
    state: str = ""
    """What became of a rise or a failure."""

    @property
    def commits(self) -> str:
        before, after = (source.run.commit for source in self.between) if self.between else (None, None)
        if not before or not after:
            return ""
        return f"{short(before)}..{short(after)}" if before != after else f"{short(after)} on both sides"


def events_of(series: Series, sharing: int) -> list[Event]:
    """`sharing` is how many series share the chance of a false step."""
    steps = [
        event
        for rows in series.stretches
        for quantity in (TIME, MEMORY)
        for event in _steps(rows, quantity, sharing, newest=rows is series.stretches[-1])
    ]
    return [*steps, *_work_changes(series), *_absences(series)]


def changed_environment(before: Row, after: Row) -> list[str]:
    """A host's name is not among these."""
    return differences(before.source.machine, after.source.machine, before.measurement, after.measurement)


def _steps(rows: Sequence[Row], quantity: Quantity, sharing: int, newest: bool) -> Iterator[Event]:
    # scipy is slow to import, and most reports have no history.
    from stepbench.verdict.change_points import find_change_points

    known = [row for row in rows if quantity.of(row)]
    steps = find_change_points([quantity.of(row) or 0 for row in known], sharing)
    for step in steps:
        before, after = known[step.earliest - 1], known[step.latest]
        way = quantity.more if step.ratio > 1 else quantity.less
        facts = [f"{quantity.form(step.before)} -> {quantity.form(step.after)}"]
        facts += [] if step.lasting else ["too few runs since to be sure"]
        state, since = _fate(step, steps, known, quantity) if step.ratio > 1 else ("", "")
        if state not in ("", MENDED) and not newest:
            state, since = "unknown", "the work has changed since"
        yield Event(
            known[step.index],
            known[step.index].source,
            "mended" if state == MENDED else "bad" if state else "good",
            f"{'' if step.lasting else 'maybe '}{way} {numbers.change(step.ratio)}",
            "; ".join(filter(None, [*facts, *changed_environment(before, after), since])),
            (before.source, after.source),
            quantity,
            step,
            state,
        )


def _fate(
    rise: ChangePoint, steps: list[ChangePoint], rows: list[Row], quantity: Quantity
) -> tuple[str, str]:
    """Its state, and the evidence."""
    later = [step for step in steps if step.index > rise.index]
    if back := next((step for step in later if rise.is_undone_at(step.after)), None):
        source = rows[back.index].source
        return MENDED, f"back to {quantity.form(back.after)} in {source.label}, on {source.day}"
    *others, last = (quantity.of(row) or 0 for row in rows[rise.index :])
    # A level that is noisy comes down that far now and then, so only an unbroken return counts.
    still_high = itertools.dropwhile(rise.is_undone_at, reversed(others))
    if rise.is_undone_at(last) and not any(map(rise.is_undone_at, still_high)):
        return f"maybe {MENDED}", f"{quantity.form(last)} in the last run, too few runs to be sure"
    if later and later[-1].after < rise.after:
        return f"partly {MENDED}", f"now {quantity.form(later[-1].after)}"
    return OPEN, ""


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
        failed = status in FAILED_STATUSES
        yield Event(
            before,
            first,
            "bad" if not over else "mended" if failed else "break",
            status,
            "; ".join(filter(None, (latest.reason, numbers.counted(len(spell), "run"), end))),
            (before.source, first) if index else None,
            state=MENDED * failed if over else OPEN,
        )
