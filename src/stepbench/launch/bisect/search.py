"""A whole bisection: from builds and a limit to the culprit and what it changed."""

from __future__ import annotations

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome
from stepbench.launch.bisect.probes import Probes, Record
from stepbench.launch.builds import cache
from stepbench.launch.builds.build import Build
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.task import Task
from stepbench.verdict import bisection
from stepbench.verdict.bisection import Broken, Suspect
from stepbench.verdict.counts import moved
from stepbench.verdict.gate import DEFAULT_THRESHOLD
from stepbench.verdict.intervals import Interval
from stepbench.verdict.limits import Limit


@dataclass(frozen=True)
class Result:
    ends: str
    """The last build against the first, in words."""
    suspects: list[Suspect] = field(default_factory=list)
    """Largest first. None, if the ends do not differ."""
    broken: dict[int, str] = field(default_factory=dict)
    changes: Outcome | None = None
    """The first suspect against the build before it. Its ratio is of the metric that was searched on."""


@dataclass(frozen=True)
class Bisection:
    builds: Sequence[Build]
    task: Task
    limit: Limit
    seconds: float
    progress: Progress

    def run(self, resume: bool = True) -> Result:
        """Its record stays in the cache if it is interrupted, and only then."""
        entry = self._entry()
        if entry.folder.exists() and not resume:
            entry.remove()
        label = f"an unfinished bisection of {self.task.case.name}"
        record = Record(entry.ensure(label, lambda folder: None) / "results.json")
        if done := sum(map(len, record.results.values())):
            self.progress(f"resuming, with {done} earlier results; --no-resume starts again")
        with Probes(self.builds, self.task, self.limit.spec, record, self.progress) as probes:
            try:
                metric = self.limit.spec
                result = (
                    self._exactly(probes) if metric and metric.unit != "seconds" else self._in_pairs(probes)
                )
            except Broken as end:
                entry.remove()
                raise UsageError(
                    f"{self.builds[end.index].label} must run, and does not: {probes.broken[end.index]}"
                ) from None
            result = replace(result, broken=probes.broken, changes=self._changes(probes, result.suspects))
        entry.remove()
        return result

    def _entry(self) -> cache.Entry:
        task = self.task
        source = cache.digest(Path(task.spec.path).read_bytes())
        builds = [build.identity for build in self.builds]
        return cache.Entry.of("bisect", [builds, task.job, source, self.limit, self.seconds, platform.node()])

    def _watch(self, good: int, bad: int) -> None:
        left, last = bad - good, self.builds[bad].label
        self.progress(
            f"confirming {last}"
            if left == 1
            else f"{left} left, from {self.builds[good + 1].label} to {last}"
        )

    def _in_pairs(self, probes: Probes) -> Result:
        threshold = self.limit.rise or DEFAULT_THRESHOLD
        ends, suspects = bisection.Search(probes.pair, threshold, self.seconds, self._watch).run(
            len(self.builds)
        )
        verdict = ends.verdict(threshold)
        remedy = "; to settle it, raise --against-time" if verdict == "unsure" else ""
        return Result(f"{ends}, {verdict} at a gate of {threshold * 100:g}%{remedy}", suspects)

    def _exactly(self, probes: Probes) -> Result:
        counts: dict[int, float] = {}

        def is_bad(index: int) -> bool:
            counts[index] = probes.count(index)
            return counts[index] > counts[0] * (1 + self.limit.rise)

        is_bad(0)
        over = is_bad(last := len(self.builds) - 1)
        ends = (
            f"{self.limit.metric} {counts[0]:,.0f} -> {counts[last]:,.0f}, "
            f"{'past' if over else 'within'} the gate of {self.limit.rise * 100:g}%"
        )
        if not over:
            return Result(ends)
        good, bad = bisection.exact(len(self.builds), is_bad, self._watch)
        ratio = counts[bad] / counts[good] if counts[good] else math.inf
        return Result(ends, [Suspect(good, bad, 1.0, Interval(ratio, ratio, ratio))])

    def _changes(self, probes: Probes, suspects: list[Suspect]) -> Outcome | None:
        if not suspects or (step := suspects[0].step) is None:
            return None
        try:
            new, old, operators, notes = probes.explain(suspects[0].good, suspects[0].bad)
        except Broken:
            return None
        comparison = Comparison(
            "slower",
            step.ratio,
            step.low,
            step.high,
            baseline=self.builds[suspects[0].good].label,
            baseline_median=new.median / step.ratio,
            method="interleaved",
            notes=notes,
            operators=operators,
            environment=new.work.differences(old.work),
            counts=moved(new.metrics, old.metrics),
        )
        return Outcome(new.name, "measured", measurement=new, comparison=comparison)


def size_of(step: Interval) -> str:
    """A count's step has no interval."""
    if math.isinf(step.ratio):
        return "up from none"
    return str(step) if step.low < step.high else f"{step.ratio - 1:+.1%}"
