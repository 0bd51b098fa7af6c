"""Takes a script's steps, on every rank at once, with a wait for the device around those that are timed."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import torch

from stepbench.core.errors import CaseFailed
from stepbench.core.timer import synchronized_timer
from stepbench.worker.counting.memory import HostAllocator, PeakMemory
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.script.program import Ended
from stepbench.worker.script.steps import EPOCH, EVENTS, SKIPPED, Step, Steps
from stepbench.worker.timing.sampling import MOST_SKIPPED_UPDATES

T = TypeVar("T")
Stepping: TypeAlias = Generator[None, Step | None, T]
"""It yields to let the script go on, and is sent what `Steps` tells."""

# The share of the timed steps' batches that may come from, or go to, those that workers had ready.
MOST_DRAWN = 0.01


class NewLead(Exception):
    """Another optimizer now ends the steps, so those so far were of another kind."""


class StepSampler:
    def __init__(self, steps: Steps) -> None:
        """Make it before the script starts."""
        self.steps, self.memory = steps, PeakMemory()
        self.has_ended = False
        self.history: list[Step] = []
        """All after the first, or since a `NewLead`."""
        self.timed: list[Step] = []
        """Those of the samples since `restart`, with those that were left out."""
        self.peak = 0
        self.rank_seconds: list[float] = []

    @property
    def device(self) -> torch.device:
        return self.steps.updates.device

    def begin(self, first: Step, ranks: Ranks) -> None:
        self._lead, self.ranks = first.lead, ranks
        self.restart()

    def restart(self) -> None:
        self.timed, self.peak, self.rank_seconds = [], 0, [0.0] * self.ranks.size
        self._ready = self.history[-1].ready if self.history else 0
        self.memory.reset(self.device)

    def drawn(self) -> int:
        """How many more batches the timed steps took than workers made meanwhile, where that changes their time."""
        if self.steps.keeps_all or any(step.left_out == EPOCH for step in self.timed):
            return 0  # an epoch begins and ends with none ready
        drawn = self._ready - self.timed[-1].ready
        return drawn if abs(drawn) > MOST_DRAWN * len(self.timed) else 0

    def seconds(self, size: int) -> Stepping[float]:
        """One sample: the mean of that many steps."""
        taken = yield from self.take(size)
        self.timed += taken
        return statistics.fmean(step.seconds for step in taken if not step.left_out)

    def note_sliced(self, taken: list[Step]) -> None:
        """Only to say how many were left out."""
        self.timed += [replace(step, seconds=0, waited=0) for step in taken if step.left_out]

    def take(self, count: int) -> Stepping[list[Step]]:
        """That many steps, and those among them that are left out."""
        taken: list[Step] = []
        while missing := count - sum(not step.left_out for step in taken):
            taken += yield from self._run(missing)
            if [step.left_out for step in taken[-MOST_SKIPPED_UPDATES:]] == [SKIPPED] * MOST_SKIPPED_UPDATES:
                raise CaseFailed(
                    "invalid", "the loss scaler skips every update, as the gradients are not finite"
                )
        return taken

    def within(self, context: contextlib.AbstractContextManager[Any], count: int) -> Stepping[bool]:
        """Runs untimed steps in it, and says whether none was left out. It ends early, as an evaluation may be long."""
        self._wait()
        with context:
            while count and (step := (yield)) and not step.left_out:
                count -= 1
            self._wait()
        while count and step is None:
            step = yield
        if count:  # a scope of the script's may still be open, and must end before another profile starts
            yield from self._run(1)
        return not count

    def note_peak(self) -> None:
        if not HostAllocator.holds:
            self.peak = max(self.peak, self.memory.read(self.device) or 0)

    def _run(self, count: int) -> Stepping[list[Step]]:
        """The host works ahead of a GPU, so what that still has to do is added to the step before."""
        taken: list[Step] = []
        step: Step | None = Step()
        self._wait()
        self.steps.restart_clock()
        try:
            while len(taken) < count:
                if (step := (yield)) is None:
                    self._settle(taken)
                    self.note_peak()
                    continue
                if step.lead != self._lead:
                    self._lead, self.history = step.lead, []
                    raise NewLead
                taken.append(step)
                if step.left_out:
                    self._settle(taken)
                    self.memory.reset(self.device)
                if step.left_out or self.device.type == "cpu":
                    self.steps.restart_clock()
        except Ended:
            if step:  # otherwise, its last deeds began with an evaluation or the like
                self._settle(taken)
                self.note_peak()
            self.has_ended = True
            self.history += taken if self.ranks.size == 1 else []
            raise
        self._settle(taken)
        self.history += self._of_all_ranks(taken) if self.ranks.size > 1 else taken
        return taken

    def _settle(self, taken: list[Step]) -> None:
        backlog = self._wait()
        if taken:
            taken[-1].seconds += backlog

    def _wait(self) -> float:
        if self.device.type == "cpu":
            return 0.0
        start = time.perf_counter()
        return synchronized_timer() - start

    def _of_all_ranks(self, taken: list[Step]) -> list[Step]:
        """A step that one rank leaves out keeps the others waiting. The times become the slowest rank's."""
        gather = self.ranks.gather
        reasons = gather([EVENTS.index(step.left_out) if step.left_out else len(EVENTS) for step in taken])
        ready = gather([step.ready for step in taken])
        for place, step in enumerate(taken):
            step.left_out = (*EVENTS, None)[int(min(own[place] for own in reasons))]
            step.ready = int(min(own[place] for own in ready))

        def total(times: list[float]) -> float:
            return sum(seconds for seconds, step in zip(times, taken, strict=True) if not step.left_out)

        times, waits = gather([step.seconds for step in taken]), gather([step.waited for step in taken])
        self.rank_seconds = [
            before + total(own) for before, own in zip(self.rank_seconds, times, strict=True)
        ]
        for step, seconds, waited in zip(taken, max(times, key=total), max(waits, key=total), strict=True):
            step.seconds, step.waited = seconds, waited
        return taken
