"""The parts that a section is made of. The page, the images and the text all render these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stepbench.report.table import Table

FILTERS = ("model", "mode", "precision", "device")
# The filter value that selects everything.
ALL = ""
# Okabe and Ito's colours, which stay apart in the common kinds of colour blindness.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#000000",
)
GREY = "#7A7A7A"

Tags = Mapping[str, str]
"""What something is about, by filter. A filter that is not named never hides it."""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    low: float | None = None
    high: float | None = None
    detail: str = ""
    colour: str = BLUE
    tags: Tags = field(default_factory=dict)
    place: int | None = None
    remark: str = ""
    """Such as how it compares with the first."""


@dataclass(frozen=True)
class Bars:
    title: str
    axis: str
    bars: list[Bar]
    note: str = ""
    reference: float | None = None
    """Where to draw a line, such as that of no change."""
    kind: str = "bars"
    """`bars` from zero, `intervals`: a point and its interval, or `fleet`: a dot for each of very many."""


@dataclass(frozen=True)
class Line:
    label: str
    points: list[tuple[float, Bar]]


@dataclass(frozen=True)
class Lines:
    """Along a logarithmic axis."""

    title: str
    x_axis: str
    axis: str
    lines: list[Line]
    note: str = ""
    kind: str = "lines"


@dataclass(frozen=True)
class Level:
    first: int
    last: int
    """Positions of runs."""
    value: float


@dataclass(frozen=True)
class Mark:
    position: float
    text: str
    colour: str


@dataclass(frozen=True)
class Timeline:
    """One case over runs. Its points stay in the report's one list of results, as there are very many."""

    title: str
    stretches: list[list[int]]
    """Indices into that list. A line joins the points of each."""
    levels: list[Level]
    marks: list[Mark]
    kind: str = "timeline"


@dataclass(frozen=True)
class Interactive:
    """Made by the page from the list of results: `pair` or `results`."""

    kind: str


Part = Bars | Lines | Table | Timeline | Interactive


@dataclass(frozen=True)
class Card:
    title: str
    parts: list[Part]
    tags: Tags = field(default_factory=dict)
    only: Tags = field(default_factory=dict)
    """For a card that is an average: the very values of the filters that it was made for."""
    wide: bool = False

    def shown(self, **filters: str) -> bool:
        exact = all(filters.get(name, ALL) == value for name, value in self.only.items())
        return exact and all(filters.get(name, ALL) in (ALL, value) for name, value in self.tags.items())


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    note: str
    cards: list[Card]
    ignores: Sequence[str] = ()
    """The filters that it does not follow."""


def table_cards(table: Table) -> list[Card]:
    return [Card("", [table], wide=True)] if table.rows else []
