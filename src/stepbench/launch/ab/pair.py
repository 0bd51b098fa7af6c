"""One fresh process for each side of a case, both alive, and the samples that they take in turn."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from stepbench.core import wire
from stepbench.core.cores import physical_cores
from stepbench.core.errors import CaseFailed
from stepbench.core.results.measurement import Measurement
from stepbench.launch.ab.slices import SlicedSample
from stepbench.launch.task import Task
from stepbench.launch.workers.process import ProcessWorker, Worker

CANDIDATE, BASELINE = SIDES = 0, 1
NAMES = "candidate", "baseline"
CHANCE: random.Random = random.SystemRandom()


class BaselineFailed(Exception):
    def __init__(self, failure: CaseFailed) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class Alone(Exception):
    """Why a side cannot take turns with the other."""


@contextlib.contextmanager
def blame(side: int) -> Iterator[None]:
    try:
        yield
    except CaseFailed as failure:
        if side == BASELINE:
            raise BaselineFailed(failure) from None
        raise


def either_order() -> list[int]:
    """A fixed order, even ABBA, has shown a bias of 1% to 3.5%."""
    return CHANCE.sample(SIDES, 2)


@dataclass
class Timed:
    """What one process timed, in seconds per step."""

    whole: list[float] = field(default_factory=list)
    """Undisturbed samples, which give the time that is shown."""
    rounds: list[float] = field(default_factory=list)
    """What it took beside the other side, sliced or whole, which gives the ratio."""
    steps: int = 0
    measurement: Measurement = field(init=False)


class Pair(contextlib.ExitStack):
    """A side that waits is stopped if it shares the CPU."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.tasks, self.timed = tasks, (Timed(), Timed())
        self._workers: dict[int, Worker] = {}
        self.is_crowded = False

    def start(self) -> None:
        began, ready, order = time.monotonic(), {}, either_order()
        for sides in [order] if all(map(_starts_beside_another, self.tasks)) else [order[:1], order[1:]]:
            for side in sides:
                task, self._workers[side] = self.tasks[side], self.enter_context(self._worker(side))
                halved = replace(task, budget=replace(task.budget, max_time=task.budget.max_time / 2))
                with blame(side):
                    self._workers[side].send("prepare", job=halved.job)
            for side in sides:
                with self.running(side) as worker:
                    ready[side] = self.tasks[side].prepared(worker)
                if reason := ready[side].alone:
                    raise Alone(reason)
        self.start_seconds = time.monotonic() - began
        self._sizes = [ready[side].size for side in SIDES]
        # Sides of similar speed take equally many steps, so that the wait after a sample weighs the same.
        if (
            max(self._sizes) <= 2 * min(self._sizes)
            and len({task.case.accumulate for task in self.tasks}) == 1
        ):
            self._sizes = [max(self._sizes)] * 2
        samples = [ready[side].step_seconds * self._sizes[side] for side in SIDES]
        # Under --latency a sample is one step, however short, and each turn has a cost of its own.
        least = max(*samples, self.tasks[CANDIDATE].budget.min_time)
        self._counts = [max(1, math.floor(least / sample)) for sample in samples]
        self.step_seconds = max(ready[side].step_seconds for side in SIDES)
        self.round_seconds = least
        """For one side."""
        self.round_steps = min(size * count for size, count in zip(self._sizes, self._counts, strict=True))

    @contextlib.contextmanager
    def running(self, side: int) -> Iterator[Worker]:
        self._workers[side].pause(False)
        with blame(side):
            yield self._workers[side]
        self._workers[side].pause(self.tasks[side].case.device_type == "cpu")

    def call(self, side: int, name: str, **arguments: Any) -> Any:
        with self.running(side) as worker:
            return worker.call(name, **arguments)

    def whole(self, side: int, rounds: int = 1) -> float:
        """Returns the mean."""
        size, timed = self._sizes[side], self.timed[side]
        samples: list[float] = self.call(side, "samples", size=size, count=rounds * self._counts[side])
        timed.whole += samples
        timed.steps += size * len(samples)
        return sum(samples) / len(samples)

    def whole_rounds(self, rounds: int) -> None:
        for _ in range(rounds):
            for side in either_order():
                self.timed[side].rounds.append(self.whole(side))

    def sliced_rounds(self, rounds: int) -> None:
        """In place of the rounds so far. Both sides get the same cores, as each core has noise of its own."""
        cores = max((self.call(side, "cores") for side in either_order()), key=len)
        for side in either_order():
            self.timed[side].rounds = []
            self.call(side, "pin_threads", cores=cores)
        for _ in range(rounds):
            self._sliced_round(len(cores))

    def yield_to_others(self) -> None:
        """Where other programs take turns with its threads, one that spun on another would time those programs."""
        self.is_crowded = any(self.call(side, "is_crowded") for side in SIDES)
        for side in SIDES if self.is_crowded else ():
            self.call(side, "stop_spinning")

    def obstacle(self, steps: int, sides: Sequence[int] = SIDES) -> str | None:
        """Why slices would not give the true time."""
        for side in sides:
            if found := self.call(side, "obstacle", steps=steps):
                return f"the {NAMES[side]}'s step {found}"
        return None

    def finish(self) -> None:
        for side, timed in enumerate(self.timed):
            timed.measurement = wire.from_json(Measurement, self.call(side, "finish", samples=timed.whole))
            self.tasks[side].imported.update(self.call(side, "imports"))

    def _sliced_round(self, threads: int) -> None:
        steps = [size * count for size, count in zip(self._sizes, self._counts, strict=True)]
        spins = self.tasks[CANDIDATE].budget.spins and not self.is_crowded
        going = {
            side: SlicedSample(cast(ProcessWorker, self._workers[side]), steps[side], threads, spins)
            for side in either_order()
        }
        while going:
            for side in list(going):
                with blame(side):
                    seconds = going[side].run_slice(CHANCE)
                if seconds is not None:
                    del going[side]
                    self.timed[side].rounds.append(seconds)
                    self.timed[side].steps += steps[side]

    @contextlib.contextmanager
    def _worker(self, side: int) -> Iterator[Worker]:
        """It is blamed for its start and its teardown, and not for what passes through meanwhile."""
        with contextlib.ExitStack() as alive:
            with blame(side):
                worker = alive.enter_context(self.tasks[side].worker())
            yield worker
            with blame(side):
                alive.close()


def _starts_beside_another(task: Task) -> bool:
    """If there are cores for two. The first pair is prepared a side at a time, as it may fill caches on disk."""
    case, cores = task.placed, len(task.slot.cores) if task.slot else len(physical_cores())
    threads = case.threads or task.launcher.machine.threads or cores
    return task.budget.is_repeat and task.budget.pinned and case.backend == "eager" and 2 * threads <= cores
