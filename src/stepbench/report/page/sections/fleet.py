"""`--outliers`: the slow devices, what sets each apart, and a chart of each kind. Only this names hosts."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from stepbench.core.phrases import some_of
from stepbench.core.results.environment import differences
from stepbench.core.results.metrics import Telemetry
from stepbench.report.numbers import change, counted
from stepbench.report.page.cards import (
    BLUE,
    FILTERS,
    ORANGE,
    VERMILION,
    Bar,
    Bars,
    Card,
    Section,
    table_cards,
)
from stepbench.report.page.sources import short
from stepbench.report.table import Table
from stepbench.verdict.fleet import LEAST_PEERS, Fleet, Key, Member

MOST_CASES, MOST_DIFFERENCES, MOST_NAMES = 3, 6, 10
# What is usual is taken from this many of the others.
SAMPLE = 25
# Each reading's name and unit, and by what share of the others' it must differ to be shown.
READINGS = {
    "clock_mhz": ("clock", "MHz", 0.03),
    "temperature_celsius": ("temperature", "deg C", 0.1),
    "power_watts": ("power", "W", 0.1),
}
COLOURS = {"": BLUE, "unsure": ORANGE}
AXIS = "time over the typical, %"

Hide = Callable[[str], str]


def fleet_section(fleet: Fleet, hide: Hide) -> Section:
    """`hide` takes the folders out of a case's name."""
    kinds = Table(
        ("Kind", ">Devices", ">Cases", "Notes"),
        [
            (
                kind,
                f"{len(own):,}",
                f"{len({key for each in own for key in each.logs}):,}",
                _notes(own, fleet),
            )
            for kind, own in fleet.kinds.items()
        ],
    )
    charts = [
        Card(kind, [_chart(own, fleet.limit)], wide=True)
        for kind, own in sorted(fleet.kinds.items(), key=lambda pair: -len(pair[1]))
        if any(member.logs for member in own)
    ]
    cards = [*table_cards(_outliers(fleet, hide)), *charts, *table_cards(kinds)]
    return Section("fleet", "Fleet", _answer(fleet), cards, FILTERS)


def _answer(fleet: Fleet) -> str:
    judged, named, limit = fleet.judged, fleet.named, f"{fleet.limit * 100:g}%"
    left = sum(map(len, fleet.kinds.values())) - len(judged)
    names = some_of((member.name for member in named), MOST_NAMES)
    parts = {
        f"{len(named):,} of {counted(len(judged), 'device')} over {limit} slower than their kind: {names}": named,
        f"none of {counted(len(judged), 'device')} is {limit} slower than its kind": judged and not named,
        f"results are lacking from {some_of(fleet.lacking, MOST_NAMES)}": fleet.lacking,
        f"{counted(left, 'device')} not judged, with too few of a kind: it takes {LEAST_PEERS}": left,
    }
    result = "FAILED" if named or fleet.lacking else "PASSED" if judged else "NO VERDICT"
    return f"{result}: " + ("; ".join(text for text, applies in parts.items() if applies) or "no result")


def _outliers(fleet: Fleet, hide: Hide) -> Table:
    rows, peers = [], dict[Member, list[Member]]()
    for own in fleet.kinds.values():
        healthy = [member for member in own if member.logs and not member.verdict]
        peers |= dict.fromkeys(own, healthy[:: 1 + len(healthy) // SAMPLE])
    for member in fleet.named:
        slow = [key for key, log in member.logs.items() if log > math.log1p(fleet.limit)]
        slow.sort(key=lambda key: -member.logs[key])
        worst = some_of((f"{hide(key[0])} {change(math.exp(member.logs[key]))}" for key in slow), MOST_CASES)
        odd = [*_readings(member, peers[member], slow), *map(hide, _settings(member, peers[member], slow))]
        cause = some_of(odd, MOST_DIFFERENCES, "; ") or "nothing that is recorded"
        cases = f"{len(slow)} of {len(member.logs)} are slow: {worst}"
        rows.append((member.name, member.verdict, change(member.ratio), cases, cause))
    for host, outcomes in fleet.lacking.items():
        cases = some_of((f"{hide(each.name)} {each.status}" for each in outcomes), MOST_CASES)
        rows.append((host, "no result", "", cases, ""))
    unsure = any(member.verdict == "unsure" for member in fleet.named)
    note = "An unsure device is past the limit, but noise or one case could explain that: run it again."
    return Table(("Device", "Verdict", ">Time", "Cases", "What differs"), rows, note=note * unsure)


def _readings(member: Member, peers: Sequence[Member], cases: Sequence[Key]) -> Iterator[str]:
    """The sensors' during its slow cases, against the others' during the same."""

    def telemetry(members: Sequence[Member]) -> list[Telemetry]:
        results = (each.results[key][0] for each in members for key in cases if key in each.results)
        return [result.metrics.telemetry for result in results if result.metrics.telemetry]

    sides = telemetry([member]), telemetry(peers)
    for key, (name, unit, least) in READINGS.items():
        values = [[value for each in side if (value := getattr(each, key))] for side in sides]
        own, usual = map(statistics.median, values) if all(values) else (0, 0)
        if abs(own - usual) > least * usual:
            yield f"{name} {usual:,.0f} -> {own:,.0f} {unit}"
    its, others = (Counter(why for each in side for why in each.throttling or ()) for side in sides)
    yield from (f"throttled: {why}" for why in its if 2 * others[why] <= len(sides[1]))


def _settings(member: Member, peers: Sequence[Member], cases: Sequence[Key]) -> list[str]:
    """What differs from most of the others, in its slowest case."""
    found, compared = Counter[str](), 0
    for key in cases[:1]:
        result, run = member.results[key]
        for theirs, other in (peer.results[key] for peer in peers if key in peer.results):
            compared += 1
            found.update(differences(other.machine, run.machine, theirs, result))
            if run.commit and other.commit and run.commit != other.commit:
                found[f"commit {short(other.commit)} -> {short(run.commit)}"] += 1
            was, now = other.machine.packages or {}, run.machine.packages or {}
            changed = (name for name in was if name != "torch" and now.get(name, was[name]) != was[name])
            found.update(f"{name} {was[name]} -> {now[name]}" for name in changed)
            warned = {each.kind for each in result.warnings} - {each.kind for each in theirs.warnings}
            found.update(f"warned: {kind}" for kind in sorted(warned - {"", "throttled"}))
    return [line for line, count in found.items() if 2 * count > compared]


def _notes(members: Sequence[Member], fleet: Fleet) -> str:
    unjudged = [member.name for member in members if not member.logs]
    once = [member.name for member in members if member.standing_out and not member.verdict]
    fast = [member for member in members if member.logs and member.ratio * (1 + fleet.limit) < 1]
    notes = {
        f"too few ran the same cases to judge {some_of(unjudged, MOST_NAMES)}": unjudged,
        f"a stray case was slow on {some_of(once, MOST_NAMES)}": once,
        f"{len(fast):,} faster than the typical one by the limit, so the rest may be slow": fast,
    }
    return "; ".join(text for text, applies in notes.items() if applies)


def _chart(members: Sequence[Member], limit: float) -> Bars:
    points = [
        Bar(
            member.name,
            round(100 * (member.ratio - 1), 2),
            change(member.ratio),
            detail=f"over {counted(len(member.logs), 'case')}",
            colour=COLOURS.get(member.verdict, VERMILION),
            remark=member.verdict,
        )
        for member in members
        if member.logs
    ]
    note = "A dot is a device, and the dashed line the limit."
    return Bars("", AXIS, sorted(points, key=lambda point: point.value), note, 100 * limit, "fleet")
