"""Measures one case, in one process or several."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from stepbench.core import wire
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.context import check_length
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages import failures
from stepbench.core.messages.job import Job, RankResult, Ready
from stepbench.core.results import warnings as warn
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import merge
from stepbench.core.results.run import Outcome
from stepbench.launch import preflight, script
from stepbench.launch.workers.launcher import ForkedWorker, ForkServer, Launcher
from stepbench.launch.workers.process import Worker, raise_failure
from stepbench.launch.workers.slots import Slot

if TYPE_CHECKING:
    from stepbench.launch.profiling import Profile
    from stepbench.worker.ranks.distributed import Afterwards, Membership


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
    def placed(self) -> Case:
        return self.slot.place(self.case) if self.slot else self.case

    @property
    def job(self) -> dict[str, Any]:
        return wire.to_json(Job(self.spec, self.placed, self.budget))

    def worker(self) -> contextlib.AbstractContextManager[Worker]:
        if self.spec.script:
            return script.at_first_step(self.launcher, self._worker, self.job)
        return self._worker(self.launcher)

    @contextlib.contextmanager
    def _worker(self, launcher: Launcher) -> Iterator[Worker]:
        check_length(self.spec, self.case)
        if reason := preflight.absence(self.launcher.machine, self.case):
            raise CaseFailed("skipped", reason)
        template = launcher.templates.get((self.spec, self.placed))
        if isinstance(template, Exception):
            raise template
        cores = self.slot.cores if self.slot else ()
        with launcher.worker(self.case, cores, self.spec.requires, template) as worker:
            if self.slot and worker.pid:
                self.slot.occupy(worker.pid)
            with _torn_down(worker) if self.spec.test else contextlib.nullcontext():
                yield worker

    @contextlib.contextmanager
    def preloaded(self, strict: bool = False) -> Iterator[None]:
        """Meanwhile, its workers are forked from a template that has done their imports and shared fixtures.

        If that fails, each of them fails. A failure of its teardown is raised only if `strict`.
        """
        templates, key = self.launcher.templates, (self.spec, self.placed)
        if key in templates or self.case.has_ranks or not self.launcher.forks:
            yield
            return
        with contextlib.ExitStack() as alive:
            try:
                templates[key] = self._template(alive)
            except (CaseFailed, UsageError) as failure:
                templates[key] = failure
            alive.callback(templates.pop, key)
            yield
            with contextlib.suppress(*() if strict else (CaseFailed,)):
                alive.close()

    def _template(self, alive: contextlib.ExitStack) -> ForkServer | None:
        for fixtures in (True, False) if self.spec.test else (False,):
            with contextlib.ExitStack() as tried:
                worker = tried.enter_context(self._worker(self.launcher))
                if worker.call("load", job=self.job, fixtures=fixtures):
                    assert isinstance(worker, ForkedWorker)
                    alive.push(tried.pop_all())
                    return alive.enter_context(contextlib.closing(worker.as_template()))
        return None

    def prepare(self, worker: Worker) -> Ready:
        worker.send("prepare", job=self.job)
        return self.prepared(worker)

    def prepared(self, worker: Worker) -> Ready:
        ready = wire.from_json(Ready, worker.receive())
        self.imported.update(ready.imports)
        return ready

    def sanity(self) -> None:
        with self.worker() as worker:
            worker.call("sanity", job=self.alone().job)

    def measure(self, replicates: int = 1) -> Measurement:
        return self.merged([self.measure_once() for _ in range(replicates)])

    def measure_once(self, afterwards: Callable[[Worker], None] | None = None) -> Measurement:
        """One timed process. What needs no timing is added when it is `merged`."""
        with self.worker() as worker:
            if self.case.has_ranks:
                return self._from_ranks(self._call_ranks(worker, "measure_ranks")).measurement
            self.prepare(worker)
            measurement = wire.from_json(Measurement, worker.call("measure"))
            self.imported.update(worker.call("imports"))
            if afterwards:
                afterwards(worker)
            return measurement

    def measure_here(
        self, profile: Profile, members: Sequence[Membership] = (), device_ids: Sequence[int] = ()
    ) -> tuple[Measurement, list[str]]:
        """With torch in this process: alone, as the one member of a job, or as the parent of several.

        Also returns the lines of the first member's profile. `device_ids` are DataParallel's.
        """
        from stepbench.worker.counting.memory import release_device_memory

        try:
            result = self._time_here(partial(profile.take_here, self.case), members, device_ids)
        except Exception as error:
            raise_failure(failures.classify(error, self.case))
        release_device_memory()
        if not members:
            return self.merged([result.measurement]), result.profile
        diagnostics = self._of_local_ranks(members[0].local_size) if members[0].rank == 0 else Diagnostics()
        return self._merged([result.measurement], diagnostics), result.profile

    def merged(self, parts: Sequence[Measurement]) -> Measurement:
        """With the task's `diagnostics`. On a GPU those need room, so let the timed workers go first."""
        return self._merged(parts, self.diagnostics)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """From one more process, which is not timed. Whatever becomes of it, the case's time stands."""
        if not self.budget.counts:
            return Diagnostics()
        try:
            with self._apart() as task, task.worker() as worker:
                if self.case.has_ranks:
                    return wire.from_json(Diagnostics, task._call_ranks(worker, "diagnose_ranks"))
                return wire.from_json(Diagnostics, worker.call("diagnose", job=self.job))
        except Exception as error:
            return Diagnostics(warnings=[warn.uncounted(failures.classify(error, self.case).reason)])

    def brief_result(self) -> Measurement | None:
        """It shows that a case runs, and is no time to report."""
        budget = replace(self.budget, min_rounds=1, max_time=0, max_warmup_steps=0, counts=False)
        return replace(self, budget=budget).outcome().measurement

    def alone(self) -> Task:
        """In one process, whatever its ranks."""
        return replace(self, case=replace(self.case, parallel=None))

    def outcome(self, replicates: int = 1) -> Outcome:
        return attempt(self.case, lambda: self.measure(replicates))

    @contextlib.contextmanager
    def _apart(self) -> Iterator[Task]:
        """This task, with workers outside this process, unless there is no GPU that a profile here could slow."""
        launcher = self.launcher
        if not launcher.in_process or (len(launcher.machine.devices) == 1 and not self.case.has_ranks):
            yield self
            return
        from stepbench.worker.counting.memory import release_device_memory

        release_device_memory()
        with Launcher(timeout=launcher.timeout) as outside:
            yield replace(self, launcher=outside)

    def _of_local_ranks(self, count: int) -> Diagnostics:
        """No rank can be started on another machine. Fewer do the same FLOPs each, but not the same operators."""
        if count == self.case.world_size:
            return self.diagnostics
        fewer = replace(self, case=replace(self.case, world_size=count)).diagnostics
        return Diagnostics(replace(fewer.metrics, counts=None), fewer.warnings)

    def _time_here(
        self, afterwards: Afterwards, members: Sequence[Membership], device_ids: Sequence[int]
    ) -> RankResult:
        from stepbench.worker.ranks.distributed import run_rank, timed
        from stepbench.worker.timing.runner import BenchmarkRunner

        if not members:
            runner = BenchmarkRunner(self.spec, self.case, self.budget, device_ids=device_ids)
            return RankResult(runner.measure(), [], afterwards(runner))
        job, timeout = Job(self.spec, self.case, self.budget), self.launcher.timeout
        work = partial(timed, afterwards=afterwards)
        if len(members) == 1:
            return self._from_ranks([run_rank(work, job, members[0], timeout)])
        from stepbench.worker.ranks.elastic import run_ranks

        return self._from_ranks(run_ranks(work, job, timeout, members=members))

    def _call_ranks(self, worker: Worker, name: str) -> Any:
        return worker.call(name, job=self.job, timeout=self.launcher.timeout, backend=self.dist_backend)

    def _from_ranks(self, replies: Sequence[wire.Json]) -> RankResult:
        """The first rank's. Each may have imported files of its own."""
        results = [wire.from_json(RankResult, reply) for reply in replies]
        self.imported.update(path for result in results for path in result.imports)
        return results[0]

    def _merged(self, parts: Sequence[Measurement], diagnostics: Diagnostics) -> Measurement:
        """Under the name and device that were asked for, whichever GPU a slot gave. A script has chosen its own."""
        whole = merge(parts, diagnostics)
        device = whole.setup.device if self.spec.script else self.case.device
        return replace(whole, name=self.case.name, setup=replace(whole.setup, device=device))


@contextlib.contextmanager
def _torn_down(worker: Worker) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(CaseFailed, UsageError):  # the first failure is the one to report
            worker.tear_down()
        raise
    worker.tear_down()


def attempt(case: Case, measure: Callable[[], Measurement | None]) -> Outcome:
    try:
        return Outcome(case.name, "measured", measurement=measure())
    except CaseFailed as failure:
        return Outcome(case.name, failure.status, failure.reason, detail=failure.detail)
    except UsageError as error:
        return Outcome(case.name, "error", str(error))
