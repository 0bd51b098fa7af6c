"""The history as a list of what happened, the newest bad news first, and a chart for each case."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from stepbench.catalog.options import flag_of
from stepbench.core.cases.axes import AXES
from stepbench.core.cases.protocol import OWN
from stepbench.report import numbers
from stepbench.report.blocks import Block, Command
from stepbench.report.page import phrases
from stepbench.report.page.cards import (
    BLUE,
    GREY,
    ORANGE,
    VERMILION,
    Card,
    Level,
    Mark,
    Timeline,
    table_cards,
)
from stepbench.report.page.events import (
    TIME,
    Event,
    Series,
    Urgency,
    changed_environment,
    events_of,
    series_of,
)
from stepbench.report.page.rows import Row
from stepbench.report.page.sources import Source
from stepbench.report.table import Table
from stepbench.verdict.gate import DEFAULT_THRESHOLD

COLOURS = {"bad": VERMILION, "break": ORANGE, "mended": VERMILION, "good": BLUE}
# Three at each level.
FEWEST_RUNS = 6
HEADERS = ("Case", "Change", "First seen in", "Date", "State", "Detail")
COMMAND = "Command that finds the commit"
COMMAND_NOTE = (
    "Run a command in the repository. It measures those commits again, and names the one that caused the rise, "
    "or shows that none did."
)


class History:
    def __init__(self, sources: Sequence[Source], rows: Sequence[Row]) -> None:
        all_series = series_of(sources, rows)
        sharing = sum(1 + any(row.peak_memory for row in series.rows) for series in all_series)
        self._events = {series: events_of(series, sharing) for series in all_series}
        self.events = sorted(itertools.chain.from_iterable(self._events.values()), key=_order)
        self.runs = len(
            {row.source for s in all_series for row in s.rows}
            | {r for s in all_series for r, _ in s.absences}
        )
        self._several_devices = len({series.rows[0].device for series in all_series}) > 1

    @property
    def summary(self) -> str:
        scope = f"{numbers.counted(len(self._events), 'case')} over {numbers.counted(self.runs, 'run')}"
        if self.events:
            return f"{scope}. Slowdowns and failures that are not mended come first, newest first."
        if self.runs < FEWEST_RUNS:
            return f"{scope}, which are too few to tell a lasting step from noise."
        return f"{scope}. No lasting step stands out from the noise, and no case failed or changed its work."

    def blocks(self) -> list[Block]:
        """For a terminal or Markdown."""
        table = Table(HEADERS, [self._cells(event) for event in self.events])
        commands = [
            Command(f"{self._name(event)}, {event.what}: to find the commit, run", words)
            for event in self.events
            if (words := bisect_command(event))
        ]
        return [[self.summary], table, *commands]

    def cards(self, indices: Mapping[Row, int]) -> list[Card]:
        lines = [[*self._cells(event), Command("", bisect_command(event)).line] for event in self.events]
        note, tags = COMMAND_NOTE * any(line[-1] for line in lines), [event.row.tags for event in self.events]
        cards = table_cards(Table((*HEADERS, COMMAND), lines, note=note, tags=tags))
        rank = {id(event): place for place, event in enumerate(self.events)}

        def order(series: Series) -> tuple[int, object]:
            first = min((rank[id(event)] for event in self._events[series]), default=len(rank))
            return first, phrases.order(series.rows[-1].work)

        for series in sorted(self._events, key=order):
            last = series.rows[-1]
            cards.append(
                Card(phrases.title(last.work), [_timeline(series, self._events[series], indices)], last.tags)
            )
        return cards

    def _name(self, event: Event) -> str:
        return event.row.name + f" on {event.row.device}" * self._several_devices

    def _cells(self, event: Event) -> list[str]:
        detail = "; ".join(filter(None, (event.detail, event.commits and f"commits {event.commits}")))
        return [self._name(event), event.what, event.source.label, event.source.day, event.state, detail]


def _order(event: Event) -> tuple[int, int, float]:
    size = -event.step.ratio if event.step else -float("inf")
    return get_args(Urgency).index(event.urgency), -event.source.position, size


def _timeline(series: Series, events: list[Event], indices: Mapping[Row, int]) -> Timeline:
    last = series.rows[-1]
    marks = [
        Mark(
            event.source.position - 0.5 * (event.row.source is event.source),
            _told(event),
            COLOURS[event.urgency],
        )
        for event in events
    ]
    marked = {mark.position for mark in marks if mark.colour != ORANGE}
    marks += [mark for mark in _software_marks(series.rows) if mark.position not in marked]
    absent = [source.position for source, _ in series.absences]
    lines = [
        [indices[row] for row in rows]
        for stretch in series.stretches
        for _, rows in itertools.groupby(stretch, lambda row: bisect.bisect(absent, row.source.position))
    ]
    title = ", ".join(filter(None, (last.device, phrases.setting(last.work))))
    return Timeline(
        title, lines, list(_levels(series, events)), sorted(marks, key=lambda mark: mark.position)
    )


def _told(event: Event) -> str:
    return f"{event.source.label}: {event.what} ({event.detail})"


def _levels(series: Series, events: list[Event]) -> Iterator[Level]:
    starts = [e.source.position for e in events if e.quantity is TIME and e.step and e.step.lasting]
    for stretch in series.stretches if starts else ():
        for _, own in itertools.groupby(stretch, lambda row: bisect.bisect(starts, row.source.position)):
            rows = list(own)
            middle = statistics.median(row.seconds for row in rows)
            yield Level(rows[0].source.position, rows[-1].source.position, middle)


def _software_marks(rows: list[Row]) -> Iterator[Mark]:
    for before, after in itertools.pairwise(rows):
        same = (
            before.measurement.setup is after.measurement.setup
            and before.source.machine is after.source.machine
        )
        if not same and (changes := changed_environment(before, after)):
            yield Mark(after.source.position - 0.5, f"{after.source.label}: {', '.join(changes)}", GREY)


# Enough to stay unambiguous in a large repository.
COMMIT_DIGITS = 12


def bisect_command(event: Event) -> list[str]:
    """Empty unless one of our own cases became slower or larger between two known commits, and still is."""
    if not (event.step and event.between and event.urgency == "bad" and event.row.work.case.rules is OWN):
        return []
    good, bad = (source.run.commit for source in event.between)
    if not good or not bad or good.id == bad.id:
        return []
    result = event.row.measurement
    words = ["stepbench", "bisect", good.id[:COMMIT_DIGITS], bad.id[:COMMIT_DIGITS]]
    values = {key: result.work.get(key) for key in result.work.stated} | {"device": result.setup.device}
    if "::" in result.name:  # a project's own benchmark test
        words += ["--test", result.name.partition("[")[0]]
        del values["model"]
    for name, axis in AXES.items():
        if axis.help and values.get(name):
            words += [flag_of(name)] if axis.is_switch else [flag_of(name), str(values[name])]
    for name, value in result.work.case.params.items():
        words += [flag_of("params"), f"{name}={value}"]
    with contextlib.suppress(ValueError, AttributeError):  # an edited file may hold any text there
        for name, value in json.loads(result.work.case.compile_options or "{}").items():
            flag = flag_of(name if name == "fullgraph" else f"compile_{name}")
            words += [flag] if value is True else [flag, str(value)]
    # A limit well below the step lets the search see it.
    half = (event.step.ratio - 1) / 2
    if event.quantity is not TIME:
        return [*words, "--gate", f"memory:{min(half, DEFAULT_THRESHOLD):.0%}"]
    return words if half > DEFAULT_THRESHOLD else [*words, "--gate", f"{half:.0%}"]
