"""Measures one case, in one process or several."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from stepbench.catalog.selection import check_length
from stepbench.core import wire
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages import failures
from stepbench.core.messages.job import Job, Ready
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import merge
from stepbench.core.results.run import Outcome
from stepbench.launch import preflight
from stepbench.launch.workers.launcher import Launcher
from stepbench.launch.workers.process import Worker, raise_failure
from stepbench.launch.workers.slots import Slot

if TYPE_CHECKING:
    from stepbench.launch.profiling import Profile
    from stepbench.worker.ranks.distributed import Membership


@dataclass(frozen=True)
class Task:
    """A case, and where and how to run it."""

    launcher: Launcher
    spec: ModelSpec
    case: Case
    budget: Budget
    slot: Slot | None = None
    dist_backend: str | None = None
    imported: set[str] = field(default_factory=set, compare=False)
    """The user's files that its workers have loaded so far. Copies of a task share it."""

    @property
    def job(self) -> dict[str, Any]:
        return wire.to_json(
            Job(self.spec, self.slot.place(self.case) if self.slot else self.case, self.budget)
        )

    @contextlib.contextmanager
    def worker(self) -> Iterator[Worker]:
        check_length(self.spec, self.case)
        if reason := preflight.absence(self.launcher.machine, self.case):
            raise CaseFailed("skipped", reason)
        with self.launcher.worker(
            self.case, self.slot.cores if self.slot else (), self.spec.requires
        ) as worker:
            if self.slot and worker.pid:
                self.slot.occupy(worker.pid)
            yield worker

    def prepare(self, worker: Worker) -> Ready:
        ready = wire.from_json(Ready, worker.call("prepare", job=self.job))
        self.imported.update(ready.imports)
        return ready

    def sanity(self) -> None:
        with self.worker() as worker:
            alone = replace(self, case=replace(self.case, parallel=None))
            worker.call("sanity", job=alone.job)

    def measure(self, replicates: int = 1) -> Measurement:
        return self.merged([self.measure_once() for _ in range(replicates)])

    def measure_once(self, afterwards: Callable[[Worker], None] | None = None) -> Measurement:
        with self.worker() as worker:
            if self.case.has_ranks:
                timeout = self.launcher.timeout
                return wire.from_json(
                    Measurement,
                    worker.call("measure_ranks", job=self.job, timeout=timeout, backend=self.dist_backend),
                )
            self.prepare(worker)
            measurement = wire.from_json(Measurement, worker.call("measure"))
            if afterwards:
                afterwards(worker)
            return measurement

    def measure_here(
        self, profile: Profile, members: Sequence[Membership] = (), device_ids: Sequence[int] = ()
    ) -> tuple[Measurement, list[str]]:
        """With torch in this process: alone, as the one member of a job, or as the parent of several.

        Also returns the lines of the first member's profile. `device_ids` are DataParallel's.
        """
        from stepbench.worker.ranks.distributed import run_rank
        from stepbench.worker.timing.runner import BenchmarkRunner

        job, timeout = Job(self.spec, self.case, self.budget), self.launcher.timeout
        afterwards = partial(profile.take_here, self.case)
        try:
            if len(members) > 1:
                from stepbench.worker.ranks.elastic import run_ranks

                found, lines = run_ranks(job, timeout, members=members, afterwards=afterwards)
            elif members:
                found, lines = run_rank(job, members[0], timeout, afterwards=afterwards)
            else:
                bench = BenchmarkRunner(self.spec, self.case, self.budget, device_ids=device_ids)
                found, lines = bench.measure(), afterwards(bench)
        except Exception as error:
            raise_failure(failures.classify(error, self.case))
        return self.merged([found]), lines

    def merged(self, parts: Sequence[Measurement]) -> Measurement:
        """Under the name and device that were asked for, whichever GPU a slot gave."""
        whole = merge(parts)
        return replace(whole, name=self.case.name, setup=replace(whole.setup, device=self.case.device))

    def outcome(self, replicates: int = 1) -> Outcome:
        return attempt(self.case, lambda: self.measure(replicates))


def attempt(case: Case, measure: Callable[[], Measurement | None]) -> Outcome:
    try:
        return Outcome(case.name, "measured", measurement=measure())
    except CaseFailed as failure:
        return Outcome(case.name, failure.status, failure.reason, detail=failure.detail)
    except UsageError as error:
        return Outcome(case.name, "error", str(error))
