"""Times two sides of one case against each other, in pairs of fresh processes."""

from __future__ import annotations

import contextlib
import math
import operator
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from stepbench.core import wire
from stepbench.core.cases.budget import DEFAULT_ROUNDS
from stepbench.core.errors import CaseFailed
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import merge
from stepbench.launch.task import Task
from stepbench.launch.workers.process import Worker
from stepbench.verdict import paired
from stepbench.verdict.paired import PairResult

CANDIDATE, BASELINE = SIDES = 0, 1
# A long pair times this many steps in a row on each side, so it meets any stall that comes as often. Where steps
# are slow it ends after that many seconds, and then only once it has the second row's steps or seconds.
LONG_STEPS = 128
LONG_PAIR = ((LONG_STEPS, 5.0), (48, 10.0))
# Where steps are slow, a pair's least rounds give way after this.
SLOW_SECONDS = 7.5
# A block has 1 to this many samples, so that no rhythm of the code's can keep in step with the blocks.
MOST_SAMPLES = 3
# CUDA's words for a GPU in exclusive-process mode that another process holds.
EXCLUSIVE = "busy or unavailable"
NO_ROOM = "both sides do not fit in memory at once"
CHANCE: random.Random = random.SystemRandom()


class BaselineFailed(Exception):
    def __init__(self, failure: CaseFailed) -> None:
        self.failure = failure


@contextlib.contextmanager
def blame(side: int) -> Iterator[None]:
    try:
        yield
    except CaseFailed as failure:
        if side == BASELINE:
            raise BaselineFailed(failure) from None
        raise


@dataclass
class ProcessSamples:
    """What one process timed."""

    samples: list[float] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0
    """Of all the steps, also those that lead a block in."""
    measurement: Measurement = field(init=False)

    @property
    def mean(self) -> float:
        return self.seconds / self.steps


class Pairs:
    """Takes pairs for one case. The last pair's workers stay, paused, for the checks that follow."""

    def __init__(self, candidate: Task, baseline: Task) -> None:
        self.tasks = (candidate, baseline)
        self.processes: tuple[list[ProcessSamples], list[ProcessSamples]] = ([], [])
        self.alternates: str | None = None
        """Why the sides cannot be alive at once."""
        if candidate.case.has_ranks or baseline.case.has_ranks:
            self.alternates = "each side has several ranks"
        self._workers: dict[int, Worker] = {}
        self._alive = contextlib.ExitStack()

    def __enter__(self) -> Pairs:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def alive(self) -> bool:
        return bool(self._workers)

    def release(self) -> None:
        self._workers.clear()
        self._alive.close()

    @contextlib.contextmanager
    def running(self, side: int) -> Iterator[Worker]:
        """The side that waits is stopped if it shares the CPU."""
        self._workers[side].pause(False)
        yield self._workers[side]
        self._workers[side].pause(self.tasks[side].case.device_type == "cpu")

    def take(self, long: bool) -> PairResult:
        start = time.monotonic()
        self.release()
        try:
            candidate, baseline = self._alternated(long) if self.alternates else self._interleaved(long)
        except (CaseFailed, BaselineFailed) as error:
            crowded = _crowding(error.failure if isinstance(error, BaselineFailed) else error)
            if self.alternates or not crowded:
                raise
            self.alternates = crowded
            return self.take(long)
        if not self.alternates and any(
            w.kind == "near-oom" for side in (candidate, baseline) for w in side.measurement.warnings
        ):
            self.alternates = NO_ROOM
            return self.take(long)
        self.processes[CANDIDATE].append(candidate)
        self.processes[BASELINE].append(baseline)
        rounds = list(zip(candidate.samples, baseline.samples, strict=True))
        sizes = math.log(operator.truediv(*items(candidate.measurement, baseline.measurement)))
        return PairResult(
            typical=paired.typical(rounds) - sizes,
            total=math.log(candidate.mean / baseline.mean) - sizes,
            long=long or min(candidate.steps, baseline.steps) >= LONG_STEPS,
            seconds=time.monotonic() - start,
        )

    def timed(self, side: int) -> Measurement:
        """So far, and without the counts."""
        return merge([process.measurement for process in self.processes[side]])

    def merged(self, side: int) -> Measurement:
        """Counting takes one more process, so the last pair's are let go."""
        self.release()
        return self.tasks[side].merged([process.measurement for process in self.processes[side]])

    def _task(self, side: int) -> Task:
        """A later process need not find the step time again, nor count."""
        task, earlier = self.tasks[side], [process.measurement.median for process in self.processes[side]]
        if not earlier:
            return task
        budget = replace(task.budget, settled_step=statistics.median_low(earlier), counts=False)
        return replace(task, budget=budget)

    def _interleaved(self, long: bool) -> tuple[ProcessSamples, ProcessSamples]:
        budget = self.tasks[CANDIDATE].budget
        seconds = budget.max_time / 2  # for each side
        ready = {}
        for side in _either_order():
            task = self._task(side)
            with blame(side):
                self._workers[side] = self._alive.enter_context(task.worker())
                with self.running(side) as worker:
                    ready[side] = replace(task, budget=replace(task.budget, max_time=seconds)).prepare(worker)
        sizes = self._sizes([ready[side].size for side in SIDES])
        sample = max(ready[side].step_seconds * sizes[side] for side in SIDES)
        step = max(ready[side].step_seconds for side in SIDES)
        least = budget.min_rounds or min(DEFAULT_ROUNDS, math.ceil(SLOW_SECONDS / sample))
        # Under --latency a sample is one step, however short, and each block has a cost of its own.
        wanted = max(least, math.ceil(seconds / max(sample, budget.min_time)))
        processes = ProcessSamples(), ProcessSamples()

        def is_short() -> bool:
            rounds = list(zip(processes[CANDIDATE].samples, processes[BASELINE].samples, strict=True))
            if len(rounds) < wanted or (
                len(rounds) < 2 * wanted and len(paired.without_outliers(rounds)) < wanted
            ):
                return True
            return long and min(process.steps for process in processes) < _long_steps(step)

        while is_short():
            count = CHANCE.randint(1, min(MOST_SAMPLES, wanted))
            for side in _either_order():
                self._block(side, processes[side], sizes[side], count)
        for side, process in enumerate(processes):
            with blame(side), self.running(side) as worker:
                process.measurement = wire.from_json(
                    Measurement, worker.call("finish", samples=process.samples)
                )
                self.tasks[side].imported.update(worker.call("imports"))
        return processes

    def _block(self, side: int, process: ProcessSamples, size: int, count: int) -> None:
        """The first step pays for the other side's use of the device, so it counts in the total alone."""
        case = self.tasks[side].case
        sizes = [case.accumulate if case.mode == "train" else 1, *[size] * count]
        with blame(side), self.running(side) as worker:
            times = worker.call("samples", sizes=sizes)
        process.samples += times[1:]
        process.steps += sum(sizes)
        process.seconds += sum(each * steps for each, steps in zip(times, sizes, strict=True))

    def _sizes(self, sizes: list[int]) -> list[int]:
        """Sides of similar speed take equally many steps, so that the wait after a sample weighs the same."""
        candidate, baseline = (task.case for task in self.tasks)
        alike = max(sizes) <= 2 * min(sizes) and candidate.accumulate == baseline.accumulate
        return [max(sizes)] * 2 if alike else sizes

    def _alternated(self, long: bool) -> tuple[ProcessSamples, ProcessSamples]:
        """One whole process after the other."""
        processes = {}
        for side in _either_order():
            task = self._task(side)
            if long and (step := task.budget.settled_step):
                seconds = max(task.budget.max_time, _long_steps(step) * step)
                task = replace(task, budget=replace(task.budget, max_time=seconds))
            with blame(side):
                found = task.measure_once()
            steps = len(found.samples) * found.steps_per_sample
            processes[side] = ProcessSamples([found.median], steps, found.mean * steps)
            processes[side].measurement = found
        return processes[CANDIDATE], processes[BASELINE]


def _long_steps(step_seconds: float) -> int:
    """Counted in typical steps, so that one stall cannot end the search for the next."""
    return max(min(steps, math.ceil(seconds / step_seconds)) for steps, seconds in LONG_PAIR)


def items(candidate: Measurement, baseline: Measurement) -> tuple[float, float]:
    """In each side's step. Unless both are known, steps are compared."""
    new, old = candidate.work.items_per_step, baseline.work.items_per_step
    return (new, old) if new and old else (1, 1)


def brief_result(task: Task) -> Measurement | None:
    """It shows that a case runs, and is no time to report."""
    budget = replace(task.budget, min_rounds=1, max_time=0, max_warmup_steps=0, counts=False)
    return replace(task, budget=budget).outcome().measurement


def alone(task: Task) -> Task:
    """In one process, whatever its ranks."""
    return replace(task, case=replace(task.case, parallel=None))


@contextlib.contextmanager
def briefly(task: Task) -> Iterator[Worker]:
    """A fresh worker that has built the case and hardly warmed it up."""
    brief = replace(alone(task), budget=replace(task.budget, max_time=0, max_warmup_steps=3, counts=False))
    with brief.worker() as worker:
        brief.prepare(worker)
        yield worker


def _either_order() -> list[int]:
    """A fixed order, even ABBA, has shown a bias of 1% to 3.5%."""
    return CHANCE.sample(SIDES, 2)


def _crowding(failure: CaseFailed) -> str | None:
    if failure.status == "oom":
        return NO_ROOM
    return "the device takes one process at a time" if EXCLUSIVE in failure.reason + failure.detail else None
