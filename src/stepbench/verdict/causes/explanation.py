"""Names the lines behind a rise, or else the operators and their modules, and says what happened at each."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from stepbench.core.messages.profile import OUTSIDE, LineProfile, Site
from stepbench.core.results.comparison import Cause
from stepbench.verdict.causes import ranking
from stepbench.verdict.causes.diff import Diff, Statement
from stepbench.verdict.causes.places import Place, Places
from stepbench.verdict.causes.ranking import Profiles
from stepbench.verdict.limits import TIME

# Places that explain less of a rise would send the reader the wrong way.
LEAST_EXPLAINED = 0.25
# An operator that is called more often is named even if Python, which calls it, has most of the rise.
LEAST_OF_OPERATORS = 0.2
# A module, a statement or the backward pass is mentioned if it has this share of a place's rise.
MOSTLY = 0.6

K = TypeVar("K")
Rises = Mapping[tuple[Site, bool], float]
"""By site and side, with the baseline's amounts negative."""


class Explanation:
    def __init__(self, old: LineProfile, new: LineProfile, diff: Diff, same_code: bool) -> None:
        """The profiles are detailed. With the `same_code`, no line is to blame for what its operators do."""
        self._old, self._new = old, new
        self._ways = [
            Places(old, new, diff, by_operator) for by_operator in ((True,) if same_code else (False, True))
        ]

    def of_count(self, metric: str, rise: float) -> list[Cause]:
        return self._causes(Profiles(self._old), Profiles(self._new), metric, rise)

    def of_time(
        self, before: Sequence[LineProfile], after: Sequence[LineProfile], was: float, rise: float
    ) -> list[Cause]:
        """`was` is the baseline's step time."""
        return self._causes(Profiles(self._old, before, was), Profiles(self._new, after), TIME, rise)

    def _causes(self, old: Profiles, new: Profiles, metric: str, rise: float) -> list[Cause]:
        for places in self._ways:
            if metric == TIME:
                found = ranking.by_time(old, new, places, rise)
            else:
                found = ranking.by_count(old, new, places, metric, rise)
            named = (
                own for place, own in found.items() if isinstance(place, Statement) or places.by_operator
            )
            if sum(named) >= LEAST_EXPLAINED * rise:
                break
        else:
            return []
        causes = []
        for place, own in found.items():
            cause = Cause(metric, _Report(old, new, places, place).what(metric), own, min(1, own / rise))
            if isinstance(place, Statement):
                line = places.diff.line_of(place)
                cause = replace(cause, file=place.source.name, line=line, touched=place.is_touched)
            causes.append(cause)
        return causes


class _Report:
    """On one place."""

    def __init__(self, old: Profiles, new: Profiles, places: Places, place: Place) -> None:
        self._sides, self._places, self._place = (old, new), places, place

    def what(self, metric: str) -> str:
        rises = self._rises(metric, detailed=metric != TIME)
        by_operator = _summed(rises, lambda site, _: site.operator)
        calls = self._rises("operators", detailed=True)
        python, whole = by_operator.pop(OUTSIDE, 0), sum(rises.values())
        operator = max(by_operator, key=by_operator.__getitem__, default=OUTSIDE)
        before, after = (
            abs(
                sum(
                    count
                    for (site, side), count in calls.items()
                    if (site.operator, side) == (operator, is_new)
                )
            )
            for is_new in (False, True)
        )
        least = LEAST_OF_OPERATORS if after > before else 0.5
        if operator == OUTSIDE or whole - python < least * whole:
            parts = ["compiled code and Python" if self._sides[1].detailed.compiled else "plain Python"]
        elif round(before, 1) != round(after, 1):
            parts = [f"{operator} {_number(before)} -> {_number(after)} calls"]
        else:
            parts = [
                operator + _other_inputs({key: n for key, n in calls.items() if key[0].operator == operator})
            ]
        waits = sum(self._rises("waits", detailed=True).values())
        parts += [f"waits +{_number(waits)}"] * (waits > 0 and metric != "waits")
        return ", ".join([*parts, *self._whereabouts(rises)])

    def _whereabouts(self, rises: Rises) -> Iterator[str]:
        if _most(rises, lambda site, _: site.forward is not None):
            yield "in the backward pass"
        if isinstance(self._place, str) or not self._place.is_touched:
            module = _most(rises, lambda site, _: site.module)
            if module := module or _most(rises, lambda site, _: site.module.partition(" ")[0]):
                yield f"in {module}"
        elif (spent_at := _most(rises, self._innermost)) not in (None, self._place):
            assert spent_at
            yield f"at {spent_at.source.name}:{spent_at.span.start}"

    def _innermost(self, site: Site, is_new: bool) -> Statement | None:
        own = self._places.diff.at(site.stack[0], is_new)
        return own if is_new else own and own.match

    def _rises(self, metric: str, detailed: bool) -> Rises:
        rises: dict[tuple[Site, bool], float] = collections.defaultdict(float)
        for is_new, side in zip((False, True), self._sides, strict=True):
            for profile in (profiles := [side.detailed] if detailed else side.timed):
                for site, amount in ranking.by_site(profile, self._places, is_new, metric)[
                    self._place
                ].items():
                    rises[site, is_new] += (amount if is_new else -amount) / len(profiles)
        return rises


def _summed(rises: Rises, key: Callable[[Site, bool], K]) -> dict[K, float]:
    sums: dict[K, float] = collections.defaultdict(float)
    for (site, is_new), amount in rises.items():
        sums[key(site, is_new)] += amount
    return sums


def _most(rises: Rises, key: Callable[[Site, bool], K]) -> K | None:
    sums = _summed(rises, key)
    largest = max(sums, key=sums.__getitem__)
    return largest if sums[largest] >= MOSTLY * sum(own for own in sums.values() if own > 0) else None


def _other_inputs(calls: Rises) -> str:
    """The first input that differs, between the commonest calls that came and went."""
    moved = _summed(calls, lambda site, _: site.inputs)
    went, came = min(moved, key=moved.__getitem__, default=()), max(moved, key=moved.__getitem__, default=())
    pairs = zip(went, came, strict=False) if moved and moved[came] > 1e-6 else ()
    return next((f" on {now}, was {was}" for was, now in pairs if was != now), "")


def _number(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")
