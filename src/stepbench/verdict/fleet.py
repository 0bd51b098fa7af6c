"""Holds each device of a fleet against the others of its kind, on the cases that they share."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.variables import VISIBILITY
from stepbench.core.results.work import Work
from stepbench.verdict.intervals import ALPHA, MAD_TO_DEVIATION
from stepbench.verdict.matching import DEVICE_INDEX

# Of two that differ, either may be the odd one.
LEAST_PEERS = 3
# The chance that noise makes any one case of any device stand out. It is small, as real noise has long tails.
CASE_ALPHA = 0.001
# A device that is fine overall is named if this share of its cases stand out, and two at least.
LEAST_SHARE = 0.1

Key = tuple[str, Work]


@dataclass(eq=False)
class Member:
    """A host's CPU, one of its GPUs, or several that worked together."""

    name: str
    results: dict[Key, tuple[Measurement, Run]] = field(default_factory=dict)
    """The newest of each case."""
    logs: dict[Key, float] = field(default_factory=dict)
    """Of its time over the typical one, for the cases that enough others have."""
    standing_out: list[Key] = field(default_factory=list)
    """The cases that are past the limit, and past the noise."""
    verdict: str = ""
    """Empty unless it is named."""

    @property
    def ratio(self) -> float:
        return math.exp(statistics.fmean(self.logs.values()))


@dataclass(frozen=True)
class Fleet:
    limit: float
    kinds: dict[str, list[Member]]
    lacking: dict[str, list[Outcome]]
    """By host, the cases that gave no result there, and did on most others."""

    @classmethod
    def of(cls, runs: Sequence[Run], limit: float) -> Fleet:
        members: dict[str, dict[str, Member]] = defaultdict(dict)
        dated = sorted(runs, key=lambda run: run.saved_at.timestamp() if run.saved_at else 0)
        cases = [(outcome, run.origin_of(outcome.name)) for run in dated for outcome in run.outcomes]
        for outcome, run in cases:
            if result := outcome.measurement:
                kind, name = _identity(result, run)
                member = members[kind].get(name) or members[kind].setdefault(name, Member(name))
                member.results[DEVICE_INDEX.sub("", result.name), result.work] = result, run
        kinds = {kind: list(own.values()) for kind, own in sorted(members.items())}
        for own in kinds.values():
            _judge(own, limit)
        lacking = defaultdict(list)
        for host, outcome in _lacking(cases):
            lacking[host].append(outcome)
        return cls(limit, kinds, dict(lacking))

    @property
    def judged(self) -> list[Member]:
        return [member for own in self.kinds.values() for member in own if member.logs]

    @property
    def named(self) -> list[Member]:
        """The slowest first."""
        return sorted((member for member in self.judged if member.verdict), key=lambda member: -member.ratio)


def _judge(members: Sequence[Member], limit: float) -> None:
    having: dict[Key, list[tuple[Member, float]]] = defaultdict(list)
    for member in members:
        for key, (result, _) in member.results.items():
            having[key].append((member, math.log(result.step_seconds)))
    gaps: dict[Key, list[float]] = {}
    for key, times in having.items():
        if len(times) >= LEAST_PEERS:
            # The lower of the middle two, so that up to half may be slow.
            typical = statistics.median_low(time for _, time in times)
            for member, time in times:
                member.logs[key] = time - typical
            gaps[key] = sorted(abs(time - typical) for _, time in times)[1:]
    if not (judged := [member for member in members if member.logs]):
        return
    past, pooled = math.log1p(limit), statistics.median(gap for own in gaps.values() for gap in own)
    reach = _deviations(CASE_ALPHA / sum(len(member.logs) for member in judged))
    bars = {key: max(past, reach * max(pooled, statistics.median(own))) for key, own in gaps.items()}
    scores = {member: math.log(member.ratio) for member in judged}
    noise = _deviations(ALPHA / len(judged)) * statistics.median(map(abs, scores.values()))
    usual = statistics.median(len(member.logs) for member in judged)
    for member, score in scores.items():
        count = len(member.logs)
        member.standing_out = [key for key, log in member.logs.items() if log > bars[key]]
        if score > past:
            several = sum(log > past for log in member.logs.values()) >= min(2, count)
            clear = score > noise * math.sqrt(max(1, usual / count))
            member.verdict = "slower" if several and clear else "unsure"
        elif len(member.standing_out) >= max(2, LEAST_SHARE * count):
            member.verdict = "slower in some cases"


def _deviations(chance: float) -> float:
    """How many median deviations noise passes with that chance."""
    return -statistics.NormalDist().inv_cdf(chance) * MAD_TO_DEVIATION


def _identity(result: Measurement, run: Run) -> tuple[str, str]:
    """Its kind, and its name."""
    setup, ranks, machine = result.setup, result.work.case.world_size, run.machine
    model = setup.device_name or machine.cpu.brand_raw or "an unknown device"
    kind = model + f" ({setup.device_hardware})" * bool(setup.device_hardware)
    if setup.device_type in ("", "cpu"):
        return kind, _host(run)
    device = _gpu(machine, setup.device_type, setup.device_index or 0)
    if ranks > 1:
        return f"{ranks} x {kind}", f"{_host(run)}, {ranks} GPUs from {device}"
    return kind, f"{_host(run)} {device}"


def _host(run: Run) -> str:
    host = run.machine.host
    return host if host and not host.startswith("<") else str(run.path)  # every shared copy says <host1>


def _gpu(machine: Environment, kind: str, index: int) -> str:
    """As its host numbers it. Where a job is confined to its GPU, each is the first, and only the UUID tells."""
    uuid = next((seen.uuid for seen in machine.devices if seen.device == f"{kind}:{index}"), None)
    variables, number = machine.variables or {}, str(index)
    cuda, hip, rocr = (variables.get(name) for name in VISIBILITY)
    for chosen in (hip or cuda, rocr) if machine.hip_version else (cuda,):
        if chosen and number.isdecimal() and int(number) < len(listed := chosen.split(",")):
            number = listed[int(number)].strip()
    return f"{kind}:{number}" + (f" (UUID {uuid[:8]})" if uuid else "")


def _lacking(cases: Sequence[tuple[Outcome, Run]]) -> Iterator[tuple[str, Outcome]]:
    """A host with unusual devices is held against all, as it may have lost one."""
    newest, seen = {}, {}
    for outcome, run in cases:
        if id(run) not in seen:
            gpus = [each for each in run.machine.devices if each.device != "cpu"]
            cards = tuple(_gpu(run.machine, "cuda", index) for index in range(len(gpus)))
            seen[id(run)] = _host(run), cards, tuple((each.name, each.hardware) for each in gpus)
        newest[(*seen[id(run)], outcome.name)] = outcome
    tried, measured = Counter[object](), Counter[object]()
    for (_, _, devices, name), outcome in newest.items():
        peers = [(own, DEVICE_INDEX.sub("", name)) for own in (devices, None)]
        tried.update(peers)
        measured.update(peers if outcome.measurement else ())
    for (host, cards, devices, name), outcome in newest.items():
        case = DEVICE_INDEX.sub("", name)
        among = (devices if tried[devices, case] >= LEAST_PEERS else None), case
        if not outcome.measurement and tried[among] >= LEAST_PEERS and 2 * measured[among] >= tried[among]:
            yield (f"{host} {cards[0]}" if len(cards) == 1 else host), outcome
