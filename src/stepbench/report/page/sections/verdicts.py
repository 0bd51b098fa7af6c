"""The verdicts that a run saved when it was compared with a baseline, with their intervals."""

from __future__ import annotations

from collections.abc import Sequence

from stepbench.core.results.comparison import VERDICTS, Comparison
from stepbench.report import numbers
from stepbench.report.console.comparison_table import interval
from stepbench.report.page.cards import BLUE, GREY, ORANGE, VERMILION, Bar, Bars, Card, Part
from stepbench.report.page.results.sources import Source
from stepbench.report.table import Table

COLOURS = {"slower": VERMILION, "faster": BLUE, "unsure": ORANGE}
AXIS = "change in time per step, % (left is faster)"
WHOLE_RUN = "the run as a whole"


def verdict_cards(sources: Sequence[Source]) -> list[Card]:
    cards = []
    for source in sorted((each for each in sources if each.judged), key=lambda each: -each.position):
        judged = sorted(source.judged, key=lambda pair: _order(pair[1]))
        baselines = ", ".join(dict.fromkeys(c.baseline for _, c in judged if c.baseline)) or "its baseline"
        judged[:0] = [(WHOLE_RUN, source.overall)] if source.overall else []
        points = [_point(name, c, c.ratio) for name, c in judged if c.ratio and c.verdict != "incomparable"]
        parts: list[Part] = [Bars("", AXIS, points, reference=0, kind="intervals")] if points else []
        cards.append(Card(f"{source.label} against {baselines}", [*parts, _table(judged)], wide=True))
    return cards


def _order(comparison: Comparison) -> tuple[bool, int, float]:
    return not comparison.failures, VERDICTS.index(comparison.verdict), -(comparison.ratio or 0)


def _verdict(comparison: Comparison) -> str:
    """A case can fail at the same speed, as with a wrong answer."""
    return comparison.verdict + ", FAILED" * bool(comparison.failures)


def _point(name: str, comparison: Comparison, ratio: float) -> Bar:
    low, high = (None if end is None else 100 * (end - 1) for end in (comparison.low, comparison.high))
    text = f"{_verdict(comparison)} {numbers.change(ratio)}"
    colour = VERMILION if comparison.failures else COLOURS.get(comparison.verdict, GREY)
    return Bar(name, 100 * (ratio - 1), text, low, high, interval(comparison), colour)


def _table(judged: list[tuple[str, Comparison]]) -> Table:
    rows = [
        [
            name,
            _verdict(c),
            numbers.change(c.ratio),
            interval(c),
            "; ".join([*c.failures, *c.counts, *c.notes, *c.environment]),
        ]
        for name, c in judged
    ]
    return Table(("Test", "Verdict", ">Time", ">Interval", "Notes"), rows, essential=4)
