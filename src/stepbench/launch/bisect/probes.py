"""Measures builds by their place in the line, and remembers each result so that a search can be resumed."""

from __future__ import annotations

import contextlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.launch.ab import causes
from stepbench.launch.ab.pair import BASELINE, CANDIDATE, BaselineFailed
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.ab.sides import MOST_ALIVE, Sides
from stepbench.launch.builds import cache
from stepbench.launch.builds.build import Build, BuildTarget
from stepbench.launch.task import Task
from stepbench.store.files import read_json, write_atomically
from stepbench.verdict.bisection import Broken, Suspect
from stepbench.verdict.causes.data import loading_grew
from stepbench.verdict.counts import moved
from stepbench.verdict.gate import Gate
from stepbench.verdict.limits import Limit
from stepbench.verdict.paired import PairResult


class Record:
    """A search is decided by its results alone, so given the same ones it takes the same path again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.results: dict[str, list[Any]] = defaultdict(list, read_json(path) if path.exists() else {})
        self._used: Counter[str] = Counter()

    def next(self, key: str, measure: Callable[[], Any]) -> Any:
        if self._used[key] == len(self.results[key]):
            self.add(key, measure())
        self._used[key] += 1
        return self.results[key][self._used[key] - 1]

    def add(self, key: str, result: Any) -> None:
        self.results[key].append(result)
        with cache.writing("the bisection's record"):
            write_atomically(self._path, json.dumps(self.results).encode())


class Probes:
    def __init__(
        self, builds: Sequence[Build], task: Task, limit: Limit, record: Record, sides: Sides
    ) -> None:
        self._builds, self._task, self._metric = builds, task, limit.spec
        self._any_rise = Gate((replace(limit, rise=0),))
        self._threshold = None if limit.spec else limit.rise
        self._whole = "the gate is on whole steps' figures" if limit.spec else None
        self._record, self._sides, self._progress = record, sides, sides.progress
        self._tasks: dict[int, tuple[Task, BuildTarget]] = {}
        self._pairs: dict[tuple[int, int], Pairs] = {}
        self._preloaded: dict[int, contextlib.ExitStack] = {}
        """The most recently used comes last."""

    def close(self, keep: int = 0) -> None:
        while len(self._preloaded) > keep:
            self._preloaded.pop(next(iter(self._preloaded))).close()

    @property
    def broken(self) -> dict[int, str]:
        """Why each build that was tried does not run."""
        return dict(self._record.results["broken"])

    def pair(self, base: int, probe: int) -> PairResult:
        return PairResult(**self._record.next(f"{base} {probe}", lambda: asdict(self._pair(base, probe))))

    def count(self, index: int) -> float:
        """A metric that is the same in every process."""
        value: float = self._record.next(str(index), lambda: self._count(index))
        return value

    def explain(self, suspect: Suspect) -> Outcome | None:
        """Its last build against the one before its first, with the lines behind it and the counts that moved."""
        if (step := suspect.step) is None:
            return None
        try:
            with Pairs(self._use(suspect.bad), self._use(suspect.good), None) as pairs:
                self._take(pairs, suspect.good, suspect.bad)
                if searched := self._pairs.get((suspect.good, suspect.bad)):
                    pairs.stalls, pairs.period = searched.stalls, searched.period
                seconds = pairs.timed(CANDIDATE).median
                found = causes.Findings() if self._metric else causes.of_time(pairs, seconds, step.ratio)
                new, old = pairs.merged(CANDIDATE), pairs.merged(BASELINE)
                if self._metric:
                    found = causes.of_counts(pairs.tasks, self._any_rise.counts_past(new, old))
        except Broken:
            return None
        comparison = Comparison(
            "slower",
            step.ratio,
            step.low,
            step.high,
            baseline=self._builds[suspect.good].label,
            baseline_median=new.median / step.ratio,
            method=pairs.method,
            notes=list(filter(None, [loading_grew(new, old, step.ratio)])),
            environment=new.work.differences(old.work),
            counts=moved(new.metrics, old.metrics),
        )
        return Outcome(new.name, "measured", measurement=new, comparison=found.added_to(comparison))

    def _pair(self, base: int, probe: int) -> PairResult:
        tasks = [replace(t, budget=replace(t.budget, counts=False)) for t in map(self._use, (probe, base))]
        with self._pairs.setdefault(
            (base, probe), Pairs(tasks[0], tasks[1], self._threshold, self._whole)
        ) as pairs:
            result = self._take(pairs, base, probe)
        if self._metric:
            new, old = (
                self._metric_of(task.merged([processes[-1].measurement]), index)
                for task, processes, index in zip(tasks, pairs.processes, (probe, base), strict=True)
            )
            result = PairResult(math.log(new / old), result.seconds)
        names = self._builds[probe].label, self._builds[base].label
        self._progress(f"  {names[0]} against {names[1]}: {math.expm1(result.log_ratio):+.1%}")
        return result

    def _take(self, pairs: Pairs, base: int, probe: int) -> PairResult:
        with self._blaming(probe):
            try:
                result = pairs.take()
            except BaselineFailed as stop:
                with self._blaming(base):
                    raise stop.failure from None
        for index in (base, probe):
            self._verify_imports(index)
        return result

    def _count(self, index: int) -> float:
        task = self._use(index)
        with self._blaming(index):
            value = self._metric_of(replace(task, budget=replace(task.budget, max_time=0)).measure(), index)
        self._verify_imports(index)
        self._progress(f"  {self._builds[index].label}: {value:,.0f}")
        return value

    def _metric_of(self, measurement: Measurement, index: int) -> float:
        assert self._metric is not None
        with self._blaming(index):
            if (value := self._metric.of(measurement.metrics)) is None:
                raise UsageError(f"this case has no value for {self._metric.label}")
        return value

    def _verify_imports(self, index: int) -> None:
        task, target = self._tasks[index]
        with self._blaming(index):
            target.verify_imports(task.imported)

    def _use(self, index: int) -> Task:
        if index in self.broken:
            raise Broken(index)
        with self._blaming(index):
            self._sides.get(self._builds[index])  # so that it counts as used
            if index not in self._tasks:
                self._tasks[index] = self._sides.task(self._task, self._builds[index])
        task = self._tasks[index][0]
        self._preloaded[index] = self._preloaded.pop(index, contextlib.ExitStack())
        self._preloaded[index].enter_context(task.preloaded())
        self.close(keep=MOST_ALIVE - 1)  # before their servers are let go
        return task

    @contextlib.contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except cache.CacheError:  # it is no fault of the build's
            raise
        except (CaseFailed, UsageError) as failure:
            self._record.add("broken", [index, str(failure)])
            self._progress(f"  {self._builds[index].label} does not run: {failure}")
            raise Broken(index) from None
