"""Finds the places that account for a rise. One is named only if the profiles show it beyond their noise."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepbench.core.messages.profile import HITS, LineProfile, Site
from stepbench.verdict.causes.places import HIT_NOISE, Place, Places
from stepbench.verdict.limits import TIME

MOST_PLACES = 5
# The least share of the rise, and the least Mann-Whitney z. Three profiles a side can reach the first z, and five the
# second. A place that does the same work as before needs more, as one process differs from the next by a few percent.
OF_NEW_WORK, OF_SAME_WORK = (0.08, 1.95), (0.25, 2.6)
# It must also have grown this many times as much as the rest, for its size.
STANDS_OUT = 2
# With a smaller share of the step, the places that do the same work say too little of the machine's speed.
LEAST_STEADY = 0.25
# The most that the profiler is taken to add to a call. Beyond that, the machine was slow.
MOST_OVERHEAD = 8e-6

Totals = dict[Place, float]


@dataclass(frozen=True)
class Profiles:
    """One side's."""

    detailed: LineProfile
    timed: Sequence[LineProfile] = ()
    step_seconds: float = math.inf
    """As the pairs measured it."""


def by_site(
    profile: LineProfile, places: Places, is_new: bool, metric: str
) -> dict[Place, dict[Site, float]]:
    found: dict[Place, dict[Site, float]] = collections.defaultdict(dict)
    for row in profile.rows:
        for place, share in places.of(row.site, is_new).items() if row.amounts.get(metric) else ():
            found[place][row.site] = share * row.amounts[metric]
    return found


def by_count(old: Profiles, new: Profiles, places: Places, metric: str, rise: float) -> Totals:
    before, after = (_totals(side.detailed, places, side is new, metric) for side in (old, new))
    rises = {place: after[place] - before.get(place, 0) for place in after}
    return _largest({place: own for place, own in rises.items() if own >= OF_NEW_WORK[0] * rise}, math.inf)


def by_time(old: Profiles, new: Profiles, places: Places, rise: float) -> Totals:
    """`rise` was measured by the pairs. An operator, unlike a line, may have grown no more than the others."""
    overhead = _overhead(old)
    before, after = (
        [_times(each, places, side is new, overhead) for each in side.timed] for side in (old, new)
    )
    everywhere = {place for totals in (*before, *after) for place in totals}
    changed = _with_new_work(old, new, places)
    steady = everywhere - changed
    usual = statistics.median(_sum(totals, steady) for totals in before)
    whole = statistics.median(_sum(totals, everywhere) for totals in before)
    is_steady = usual > LEAST_STEADY * whole
    # Each profile as if the machine had run at one speed: by the same work, or else by the measured rise.
    gauge, sizes = (steady, (usual, usual)) if is_steady else (everywhere, (whole, whole + rise))
    was, now = (
        [_scaled(totals, size / (_sum(totals, gauge) or math.inf)) for totals in side]
        for side, size in zip((before, after), sizes, strict=True)
    )
    rises = {place: _median(now, place) - _median(was, place) for place in everywhere}
    # If the new work leaves much unexplained, that is in the rest, and the scaling took it for a slower machine.
    rest = rise - _sum(rises, changed)
    factor = 1 + rest / sum(_median(now, place) for place in everywhere) if is_steady and rest > 0 else 1
    rest -= (factor - 1) * sum(_median(now, place) for place in changed)
    named = {}
    for place in everywhere:
        size = _median(was, place)
        own, z = factor * _median(now, place) - size, _z(was, now, place)
        unscaled = _z(before, after, place)
        if own > size:  # no process is twice as slow by chance
            (share, least), z = OF_NEW_WORK, max(z, unscaled)
        elif place in changed:
            share, least = OF_NEW_WORK
        else:
            stands_out = rest > 0 and own * (usual - size) > STANDS_OUT * size * (rest - own)
            is_alone = places.by_operator and isinstance(place, str)
            (share, least), z = OF_SAME_WORK, max(z * stands_out, unscaled * is_alone)
        if own >= share * rise and z >= least:
            named[place] = own
    return _largest(named, rise)


def _overhead(side: Profiles) -> float:
    """The profiler's seconds for each call. They can double the time of a line of small operators."""
    seconds, calls = (
        statistics.median(each.total(metric) for each in side.timed) for metric in (TIME, "operators")
    )
    return min(max(0, seconds - side.step_seconds) / max(1, calls), MOST_OVERHEAD)


def _times(profile: LineProfile, places: Places, is_new: bool, overhead: float) -> Totals:
    """The overhead falls around a call, so on its line and not on its operator."""
    times, calls = (_totals(profile, places, is_new, metric) for metric in (TIME, "operators"))
    return {
        place: seconds if isinstance(place, str) else max(0, seconds - overhead * calls.get(place, 0))
        for place, seconds in times.items()
    }


def _with_new_work(old: Profiles, new: Profiles, places: Places) -> set[Place]:
    """Those that run more or less often, or call other operators or give them other inputs."""
    calls: dict[tuple[Place, str, tuple[str, ...]], float] = collections.defaultdict(float)
    for side, sign in ((old, -1), (new, 1)):
        for place, sites in by_site(side.detailed, places, side is new, "operators").items():
            for site, count in sites.items():
                calls[place, site.operator, site.inputs] += sign * count
    changed = {place for (place, _, _), difference in calls.items() if abs(difference) > 1e-6}
    before, after = (_totals(side.detailed, places, side is new, HITS) for side in (old, new))
    for place in before.keys() | after.keys():
        fewer, more = sorted((before.get(place, 0), after.get(place, 0)))
        if not isinstance(place, str) and more > HIT_NOISE * fewer:
            changed.add(place)
    return changed


def _largest(rises: Totals, most: float) -> Totals:
    """A profile is less exact than the pairs, so the places are never given more than those measured."""
    first = dict(sorted(rises.items(), key=lambda pair: -pair[1])[:MOST_PLACES])
    return _scaled(first, min(1, most / sum(first.values()))) if first else {}


def _totals(profile: LineProfile, places: Places, is_new: bool, metric: str) -> Totals:
    return {place: sum(sites.values()) for place, sites in by_site(profile, places, is_new, metric).items()}


def _sum(totals: Totals, places: set[Place]) -> float:
    return sum(amount for place, amount in totals.items() if place in places)


def _scaled(totals: Mapping[Place, float], factor: float) -> Totals:
    return {place: amount * factor for place, amount in totals.items()}


def _median(profiles: Sequence[Totals], place: Place) -> float:
    return statistics.median(totals.get(place, 0) for totals in profiles)


def _z(before: Sequence[Totals], after: Sequence[Totals], place: Place) -> float:
    larger = sum(new.get(place, 0) > old.get(place, 0) for old in before for new in after)
    pairs = len(before) * len(after)
    return (larger - pairs / 2) / math.sqrt(pairs * (len(before) + len(after) + 1) / 12)
