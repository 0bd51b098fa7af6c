"""A whole bisection: from builds and a limit to the culprit and what it changed."""

from __future__ import annotations

import contextlib
import math
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.run import Outcome
from stepbench.launch.ab.sides import Sides
from stepbench.launch.bisect.probes import Probes, Record
from stepbench.launch.builds import cache, names
from stepbench.launch.builds.build import Build
from stepbench.launch.builds.commit import Commit
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.builds.repository import Repository
from stepbench.launch.task import Task
from stepbench.verdict import bisection
from stepbench.verdict.bisection import Broken, Suspect
from stepbench.verdict.gate import DEFAULT_THRESHOLD
from stepbench.verdict.intervals import Interval
from stepbench.verdict.limits import Limit


@dataclass(frozen=True)
class Result:
    ends: str
    """The last build against the first, in words."""
    suspects: list[Suspect]
    """Largest first. None, if the ends do not differ."""
    broken: dict[int, str]
    changes: Outcome | None
    """The first suspect against the build before it. Its ratio is of the metric that was searched on."""


@dataclass(frozen=True)
class Bisection:
    builds: Sequence[Build]
    task: Task
    limit: Limit
    seconds: float | None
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
        metric = self.limit.spec
        with (
            Sides(self.task.launcher, self.progress) as sides,
            contextlib.closing(Probes(self.builds, self.task, self.limit, record, sides)) as probes,
        ):
            search = self._exactly if metric and metric.unit != "seconds" else self._in_pairs
            try:
                ends, suspects = search(probes)
            except Broken as end:
                entry.remove()
                raise UsageError(
                    f"{self.builds[end.index].label} must run, and does not: {probes.broken[end.index]}"
                ) from None
            result = Result(ends, suspects, probes.broken, probes.explain(suspects[0]) if suspects else None)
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

    def _in_pairs(self, probes: Probes) -> tuple[str, list[Suspect]]:
        threshold = self.limit.rise or DEFAULT_THRESHOLD
        ends, suspects = bisection.Search(probes.pair, threshold, self.seconds, self._watch).run(
            len(self.builds)
        )
        verdict = ends.verdict(threshold)
        remedy = "; to settle it, raise --against-time" if verdict == "unsure" else ""
        return f"{ends}, {verdict} at a gate of {threshold * 100:g}%{remedy}", suspects

    def _exactly(self, probes: Probes) -> tuple[str, list[Suspect]]:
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
            return ends, []
        good, bad = bisection.exact(len(self.builds), is_bad, self._watch)
        ratio = counts[bad] / counts[good] if counts[good] else math.inf
        return ends, [Suspect(good, bad, 1.0, Interval(ratio, ratio, ratio))]


def line_of(texts: Sequence[str], command: str | None) -> list[Build]:
    """The builds to search, in order: the commits from one to another, or those that the user lists."""
    if len(texts) < 2:
        raise UsageError("give a good build and a bad one, as in `stepbench bisect v1.0 HEAD`")
    builds = [names.parse(f"git:{text}" if _is_ref(text) else text, command) for text in texts]
    if command and not any(isinstance(build, Commit) for build in builds):
        raise UsageError("--build builds a commit's checkout, and none of these is a commit")
    match builds:
        case [Commit() as good, Commit() as bad]:
            return [Commit(good.repository, id, command) for id in good.repository.line(good.id, bad.id)]
    return builds


def _is_ref(text: str) -> bool:
    """A name that is nothing else is taken for a ref too, so that the error is about git."""
    if text.strip().lower().startswith(("git:", "pip:")):
        return False
    path = Path(text).expanduser()
    if not (path.exists() or shutil.which(text)):
        return not (path.is_absolute() or text.startswith("."))
    try:
        return Repository.here().find(text) is not None
    except UsageError:
        return False
