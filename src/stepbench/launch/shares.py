"""`--shard I/N`: which of the selected cases are this machine's. Every machine works that out alike."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepbench.core.cases.axes import MAX_CASES
from stepbench.core.errors import UsageError
from stepbench.core.results.run import Outcome
from stepbench.launch.missing import Cases
from stepbench.store.format.reader import read_run

# About what starting a case's processes takes, for a run that saved only its samples.
START_SECONDS = 1.0


@dataclass(frozen=True)
class Share:
    index: int
    """From 1."""
    count: int
    durations: Mapping[str, float] = field(default_factory=dict)
    """Seconds, by case."""

    @classmethod
    def parse(cls, text: object, durations: str | Path | None = None) -> Share:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_CASES:
            raise UsageError(
                f"--shard: expected I/N, such as 2/8, with I from 1 to N and N up to {MAX_CASES:,}, "
                f"not {text!r:.40}"
            )
        return cls(int(match[1]), int(match[2]), _durations(Path(durations)) if durations else {})

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def dealt(self, cases: Cases, plain: Collection[str] = ()) -> dict[str, int]:
        """The shard of each, whatever their order. The longest go first, each to the shard with least to do."""
        # Dealt by name alone, one of four shards would get every fp16 case of the CPU.
        kinds = {name: (case.device, case.precision, case.mode) for name, (_, case) in cases.items()}
        names = sorted([*cases, *plain], key=lambda name: (kinds.get(name, ()), name))
        known = sorted((name for name in names if name in self.durations), key=lambda n: -self.durations[n])
        if self.durations and names and not known:
            raise UsageError("--shard-durations: that run has none of the selected cases")
        loads, shards = [(0.0, index) for index in range(1, self.count + 1)], {}
        for name in known:
            load, shards[name] = loads[0]
            heapq.heapreplace(loads, (load + self.durations[name], shards[name]))
        turns = itertools.cycle(index for _, index in sorted(loads))
        return shards | {name: next(turns) for name in names if name not in shards}

    def others(self, cases: Cases, plain: Collection[str] = ()) -> set[str]:
        """Those that other shards run."""
        return {name for name, index in self.dealt(cases, plain).items() if index != self.index}


def _durations(path: Path) -> dict[str, float]:
    """A case that was skipped there may take any time here."""
    try:
        outcomes = read_run(path).outcomes
    except UsageError as error:
        raise UsageError(f"--shard-durations: {error}") from None
    known = {each.name: took for each in outcomes if each.status != "skipped" and (took := _seconds(each))}
    if not known:
        raise UsageError(f"--shard-durations: {path}: no case ran in it")
    return known


def _seconds(outcome: Outcome) -> float | None:
    if outcome.seconds or not (result := outcome.measurement):
        return outcome.seconds
    steps = (len(result.samples) or result.stats.get("rounds", 1)) * result.steps_per_sample
    compiling = (result.metrics.compile and result.metrics.compile.seconds) or 0
    warming = sum(warmup.seconds for warmup in result.metrics.warmup or ())
    return START_SECONDS + compiling + warming + steps * result.mean
