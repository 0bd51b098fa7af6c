"""Puts a report together from what was read. Past this point nothing private is shown, but a fleet's hosts."""

from __future__ import annotations

import fnmatch
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from stepbench.core.errors import UsageError
from stepbench.core.phrases import some_of
from stepbench.report.grouping import grouped
from stepbench.report.numbers import counted
from stepbench.report.page import phrases
from stepbench.report.page.cards import BLUE, FILTERS, ORANGE, Card, Interactive, Section, table_cards
from stepbench.report.page.devices import name_devices
from stepbench.report.page.history import History
from stepbench.report.page.rows import Row, rows_of
from stepbench.report.page.sections import listings, pair
from stepbench.report.page.sections.averages import gain_cards, score_cards
from stepbench.report.page.sections.fleet import fleet_section
from stepbench.report.page.sections.generation import generation_cards, has_phases
from stepbench.report.page.sections.ranking import (
    CaseRanking,
    case_rankings,
    overview_cards,
    ranking_cards,
)
from stepbench.report.page.sections.scaling import scaling_cards
from stepbench.report.page.sources import Source, arrange, path_labels
from stepbench.report.table import Table
from stepbench.store.anonymiser import Anonymiser
from stepbench.store.files import strict
from stepbench.store.sources import Sources
from stepbench.verdict.fleet import Fleet

Question = Literal["run", "pair", "history", "devices"]
# The sections that answer each question. The others follow in their usual order.
OPENINGS: dict[Question, tuple[str, ...]] = {
    "run": ("causes", "verdicts", "failed", "generation", "overview"),
    "pair": ("causes", "pair", "verdicts", "failed"),
    "history": ("history", "causes", "verdicts", "pair"),
    "devices": ("score", "pair", "ranking"),
}
# The model that most readers know the speed of.
FAMILIAR_MODELS = ("resnet50", "timm:resnet50")
WHISKERS = (
    "Throughput is over the whole time. Times are medians, or means under timm's protocol. "
    "Whiskers span the middle half of the samples."
)
NOTES = {
    "score": "1000 times the geometric mean of the reference's time over the device's, on the cases that all "
    "have. Over all that they share, two close devices may come out in the other order.",
    "pair": "Any two devices or runs, over the cases that those two share.",
    "ranking": "Only results with the same batch size, protocol and settings share a chart. Each speed is also "
    f"given as a share of the first's. {WHISKERS}",
    "overview": f"Models do different work, so these are not rankings. {WHISKERS}",
    "generation": "The first token comes once the whole prompt is read. Decode speed is that of the tokens "
    "after it, over the whole batch. Lengths are in tokens.",
    "gain": "The time in fp32 over the time in the reduced precision, on one device in one run.",
    "causes": "The lines of your code behind a slower case or a count past its gate, and the operators that grew.",
    "verdicts": "As saved with the run.",
}
NEWEST_ONLY = " A machine with several runs is shown by its newest result for each case."


@dataclass(frozen=True)
class Report:
    sources: list[Source]
    rows: list[Row]
    ignored: list[tuple[str, str]]
    fleet: Fleet | None = None
    fleet_section: Section | None = None

    @cached_property
    def current(self) -> list[Row]:
        return [row for row in self.rows if row.current]

    @cached_property
    def indices(self) -> dict[Row, int]:
        return {row: index for index, row in enumerate(self.rows)}

    @cached_property
    def rankings(self) -> list[CaseRanking]:
        return case_rankings(self.current)

    @cached_property
    def compared(self) -> bool:
        """Whether any two ranked results are alike."""
        return any(case.rankings for case in self.rankings)

    @cached_property
    def mixed(self) -> bool:
        return len({row.source.imported for row in self.current}) > 1

    @cached_property
    def history(self) -> History:
        return History(self.sources, self.rows)

    @cached_property
    def sides(self) -> list[pair.Side]:
        return pair.sides_of(self.rows)

    @cached_property
    def first_pair(self) -> tuple[pair.Side, pair.Side] | None:
        return pair.first_pair(self.sides, same_device=self.question in ("pair", "history"))

    @cached_property
    def question(self) -> Question:
        """What someone who gave these files wants to know."""
        if len(self.sources) <= 2:
            return "pair" if len(self.sources) == 2 and len({r.source for r in self.rows}) == 2 else "run"
        return (
            "history"
            if self.history.runs > max(2, len(self.sources) / 2) and not self._several_people
            else "devices"
        )

    @property
    def _several_people(self) -> bool:
        return len(self.current) == len(self.rows) and len({row.device for row in self.rows}) > 2

    @property
    def summary(self) -> str:
        models = len({row.work.case.model for row in self.current})
        counts = {"result": len(self.rows), "model": models, "run": len(self.sources)}
        return ", ".join(counted(count, noun) for noun, count in counts.items())

    @cached_property
    def lead_model(self) -> str:
        """The one to show first: that with the longest ranking."""
        longest = Counter[str]()
        for ranking in (case.rankings[0] for case in self.rankings if case.rankings):
            model = ranking[0].work.case.model
            longest[model] = max(longest[model], len(ranking))
        return max(longest, key=lambda model: (longest[model], model in FAMILIAR_MODELS), default="")

    def only_source(self, holder: str) -> Source:
        if len(self.sources) != 1:
            raise UsageError(f"{holder} holds one run, and {len(self.sources)} were read")
        return self.sources[0]

    def _last_runs(self) -> list[Source]:
        """Of each device as it is ranked, and those that measured nothing."""
        by_label = grouped(self.current, lambda row: row.label).values()
        last = {max((row.source for row in own), key=lambda source: source.position) for own in by_label}
        earlier = {row.source for row in self.rows} - last
        return [source for source in self.sources if source not in earlier]

    def _unranked(self) -> list[Row]:
        """Results that would otherwise be in no chart: all, or the user's own beside others' rankings."""
        if not self.compared or self.question == "run":
            return self.current
        ranked = {row.label for case in self.rankings for ranking in case.rankings for row in ranking}
        return [row for row in self.current if row.label not in ranked and not row.source.imported]

    @cached_property
    def sections(self) -> dict[str, Section]:
        """Those that have something to show, in reading order."""
        rows, several = self.current, len({row.label for row in self.current}) > 1
        newest = {row.source for row in rows}
        of_newest = [row for row in self.rows if row.source in newest]
        pairs = [Card("", [Interactive("pair")], wide=True)] if self.first_pair else []
        listed = [Card("", [Interactive("results")], wide=True)] if self.rows else []
        sections: list[tuple[str, str, list[Card], Sequence[str]]] = [
            ("score", "Overall score", score_cards(rows), ["model"]),
            ("pair", "Side by side", pairs, []),
            ("causes", "Causes", listings.cause_cards(self._last_runs()), FILTERS),
            ("verdicts", "Verdicts", listings.verdict_cards(self._last_runs()), FILTERS),
            ("overview", "By model", overview_cards(self._unranked()), []),
            (
                "ranking",
                "Ranking",
                ranking_cards(self.rankings, self.lead_model) if several else [],
                [],
            ),
            ("generation", "Generation", generation_cards(of_newest), []),
            ("gain", "Gain over fp32", gain_cards(of_newest, self.compared), ["precision"]),
            ("scaling", "Scaling", scaling_cards(of_newest), []),
            ("history", "History", self.history.cards(self.indices), []),
            ("failed", "Failed", table_cards(listings.failures_table(self.sources)), FILTERS),
            ("results", "All results", listed, []),
            ("skipped", "Skipped", table_cards(listings.skips_table(self.sources)), FILTERS),
            ("warnings", "Warnings", table_cards(listings.warnings_table(rows)), phrases.KIND),
            (
                "environment",
                "Environment",
                table_cards(listings.environment_table(self.sources, self.rows)),
                FILTERS,
            ),
            ("ignored", "Ignored files", table_cards(Table(("File", "Reason"), self.ignored)), FILTERS),
        ]
        opening = OPENINGS[self.question]
        if self.question in ("pair", "devices") and self.compared and all(map(has_phases, rows)):
            opening = ("causes", "generation", *opening)
        sections.sort(key=lambda entry: phrases.position(opening, entry[0]))
        first = {"fleet": self.fleet_section} if self.fleet_section else {}
        return first | {
            key: Section(key, title, self._note(key), cards, ignores)
            for key, title, cards, ignores in sections
            if cards
        }

    def _note(self, key: str) -> str:
        if key == "history":
            return self.history.summary
        newest_only = key in ("score", "ranking", "overview", "generation") and len(self.current) < len(
            self.rows
        )
        return (NOTES.get(key, "") + NEWEST_ONLY * newest_only).strip()


def build_report(
    read: Sources,
    named: Sequence[Path],
    filters: Mapping[str, Sequence[str]] | None = None,
    outliers: float | None = None,
) -> Report:
    """`filters` holds names or globs of models, modes or precisions. With a limit for `outliers`, hosts are named."""
    anonymiser = Anonymiser(read.runs)
    paths = [*(run.path for run in read.runs if run.path), *(path for path, _ in read.ignored)]
    files = {path: anonymiser.text(strict(label)) for path, label in path_labels(paths, named).items()}
    sources = [
        Source.of(run, anonymiser.run(run), files[run.path] if run.path else "run") for run in read.runs
    ]
    rows = list(rows_of(sources))
    arrange(sources)
    name_devices(rows)
    ignored = [(files[path], anonymiser.text(strict(reason))) for path, reason in read.ignored]
    report = Report(sources, _selected(rows, filters or {}), ignored)
    for row in report.rows if report.mixed else ():  # among imported results, stepbench's own stand out
        row.colour = BLUE if row.source.imported else ORANGE
    if outliers is None:
        return report
    kept = {row.name for row in report.rows}
    runs = [
        replace(
            run,
            path=Path(source.file),
            outcomes=[each for each in run.outcomes if not filters or anonymiser.name(each.name) in kept],
        )
        for run, source in zip(read.runs, sources, strict=True)
    ]
    fleet = Fleet.of(runs, outliers)
    return replace(report, fleet=fleet, fleet_section=fleet_section(fleet, anonymiser.name))


def _selected(rows: list[Row], filters: Mapping[str, Sequence[str]]) -> list[Row]:
    for name, patterns in filters.items():
        values = sorted({row.work.get(name) for row in rows})
        kept: set[str] = set()
        for pattern in patterns:
            matches = [value for value in values if value == pattern or fnmatch.fnmatchcase(value, pattern)]
            matches = matches or [value for value in values if value.endswith(f":{pattern}")]
            if not matches:
                have = some_of(values, 12)
                raise UsageError(f"--{name} {pattern}: no result matches; there are {have or 'none'}")
            kept.update(matches)
        rows = [row for row in rows if row.work.get(name) in kept]
    return rows
