"""Times two sides of one case against each other, in pairs of fresh processes. The first shows how to take the rest."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stepbench.core.cases.budget import DEFAULT_ROUNDS, long_steps
from stepbench.core.cases.script import CANNOT_TAKE_TURNS
from stepbench.core.errors import CaseFailed
from stepbench.core.results.comparison import Method
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import merge
from stepbench.launch.ab.pair import (
    BASELINE,
    CANDIDATE,
    SIDES,
    Alone,
    BaselineFailed,
    Pair,
    Timed,
    blame,
    either_order,
)
from stepbench.launch.task import Task
from stepbench.verdict import stalls
from stepbench.verdict.paired import PairResult

# Whole rounds that show whether the steps wait.
PROBE_ROUNDS = 3
# Where steps are slow, a pair's least rounds give way after this.
SLOW_SECONDS = 7.5
# A pair that is costly to start is worth more rounds, up to this long on each side.
MOST_SHORT_SECONDS = 2.0
# CUDA's words for a GPU in exclusive-process mode that another process holds.
EXCLUSIVE = "busy or unavailable"
NO_ROOM = "both sides do not fit in memory at once"


class Unsliceable(Exception):
    """The pair is void, as its threads were pinned and it may have taken slices."""


class Pairs:
    """The last pair's workers stay, paused, for a profile."""

    def __init__(
        self, candidate: Task, baseline: Task, threshold: float | None, whole: str | None = None
    ) -> None:
        """Stalls are sought that matter at `threshold`, if there is one.

        `whole` is a reason for whole steps, and equally many on each side.
        """
        self.tasks, self._threshold, self._equally_many = (candidate, baseline), threshold, bool(whole)
        self.processes: tuple[list[Timed], list[Timed]] = ([], [])
        self.method: Method = "sliced"
        self.why: str | None = None
        """It is not sliced."""
        self.stalls = False
        """Only long pairs give the total time."""
        self.period: int | None = None
        """Of the stalls, in steps, if they have one. A pair of that length is long enough."""
        self.last: Pair | None = None
        self._taken: list[PairResult] = []
        self._is_planned = self._crowded = False
        if candidate.case.has_ranks or baseline.case.has_ranks:
            self.method, self.why = "alternated", "each side has several ranks"
        elif whole or {candidate.case.device_type, baseline.case.device_type} != {"cpu"}:
            self.method, self.why = "interleaved", whole

    def __enter__(self) -> Pairs:
        return self

    def __exit__(self, *error: Any) -> None:
        last, self.last = self.last, None
        if last:
            last.__exit__(*error)

    def release(self) -> None:
        self.__exit__(None, None, None)

    def take(self) -> PairResult:
        while not self._taken:
            try:
                self._taken = [self._pair(long=self.stalls)[0]] if self._is_planned else self._plan()
            except (CaseFailed, BaselineFailed) as error:
                self.__exit__(type(error), error, None)
                why = _why_alone(error.failure if isinstance(error, BaselineFailed) else error)
                if self.method == "alternated" or not why:
                    raise
                self.method, self.why = "alternated", why
            except Alone as reason:
                self.method, self.why = "alternated", str(reason)
            except Unsliceable as found:
                self._crowded = bool(self.last and self.last.is_crowded)
                self.method, self.why = "interleaved", str(found)
        return self._taken.pop(0)

    def timed(self, side: int) -> Measurement:
        """So far, and without the counts."""
        return merge([process.measurement for process in self.processes[side]])

    def merged(self, side: int) -> Measurement:
        """Counting takes one more process, so the last pair's are let go."""
        self.release()
        return self.tasks[side].merged([process.measurement for process in self.processes[side]])

    def _plan(self) -> list[PairResult]:
        """The code's stalls come again in another process, and the machine's seldom do."""
        first, uneven = self._pair(long=True, first=True)
        results = [first]
        if uneven:
            second, self.stalls = self._pair(long=True)
            results.append(second)
        if self.stalls and (pair := self.last):
            rounds = stalls.period(*(timed.rounds for timed in pair.timed))
            self.period = rounds and rounds * pair.round_steps
            if self.method == "sliced" and (
                found := pair.obstacle(self.period or long_steps(pair.step_seconds))
            ):
                raise Unsliceable(found)
            results = [replace(second, seconds=first.seconds + second.seconds)]  # the first had few rounds
        self._is_planned = True
        return results

    def _pair(self, long: bool, first: bool = False) -> tuple[PairResult, bool]:
        """Also whether it met stalls that matter."""
        start = time.monotonic()
        self.release()
        tasks, long = [self._task(side) for side in SIDES], long and self._threshold is not None
        if self.method == "alternated":
            candidate, baseline = _alternated(tasks, long)
            alone = [candidate.whole, baseline.whole]
        else:
            self.last = Pair(tasks)
            candidate, baseline = self._together(self.last, long, first)
            alone = [candidate.whole] * first
            self._crowded = self.last.is_crowded
        self.processes[CANDIDATE].append(candidate)
        self.processes[BASELINE].append(baseline)
        new, old = items(candidate.measurement, baseline.measurement)
        ratio = (statistics.fmean(candidate.rounds) / new) / (statistics.fmean(baseline.rounds) / old)
        uneven = self._threshold is not None and (
            stalls.are_uneven(candidate.rounds, baseline.rounds, self._threshold)
            or any(stalls.matters(stalls.share_alone(samples), self._threshold) for samples in alone)
        )
        return PairResult(math.log(ratio), time.monotonic() - start), uneven

    def _together(self, pair: Pair, long: bool, first: bool) -> tuple[Timed, Timed]:
        pair.start()
        budget, sliced = self.tasks[CANDIDATE].budget, self.method == "sliced"
        affordable = math.ceil(SLOW_SECONDS / pair.round_seconds)
        pair.whole_rounds(1)
        pair.yield_to_others()
        if sliced and first:
            pair.whole_rounds(min(PROBE_ROUNDS, affordable) - 1)
            if found := pair.obstacle(steps=1):
                raise Unsliceable(found)
        shown = max(
            budget.min_rounds or min(DEFAULT_ROUNDS, affordable),
            math.ceil(budget.max_time / 2 / pair.round_seconds),
        )
        in_a_row = math.ceil(long_steps(pair.step_seconds) / pair.round_steps) if long else 0
        rounds = self._short_rounds(pair, first)
        if self._equally_many:
            rounds = max(rounds, shown, in_a_row)
        elif first and self._threshold:
            rounds = max(rounds, min(stalls.longest_unseen(self._threshold), in_a_row))
        elif long and self.period:
            whole_periods = math.lcm(self.period, pair.round_steps) // pair.round_steps
            rounds = min(in_a_row, whole_periods * math.ceil(rounds / whole_periods))
        else:
            rounds = max(rounds, in_a_row)
        probed = len(pair.timed[CANDIDATE].rounds) if sliced else 0
        # Only the candidate's time is shown, and only its stalls can fail it, so it takes the rest alone.
        rest = max(shown - (probed or rounds), in_a_row - probed - rounds) if first else 0
        # A script's slices steady its allocator, after which its steps no longer take their own time.
        is_early = sliced and self.tasks[CANDIDATE].case.is_script
        self._alone(pair, rest if is_early else 0)
        pair.sliced_rounds(rounds) if sliced else pair.whole_rounds(rounds - 1)
        self._alone(pair, 0 if is_early else rest)
        pair.finish()
        if any(warning.kind == "near-oom" for timed in pair.timed for warning in timed.measurement.warnings):
            raise CaseFailed("oom", NO_ROOM)
        return pair.timed

    def _alone(self, pair: Pair, rounds: int) -> None:
        if rounds > 0:
            pair.whole(CANDIDATE, rounds)
            if self.method == "sliced" and (found := pair.obstacle(steps=0, sides=[CANDIDATE])):
                raise Unsliceable(found)

    def _short_rounds(self, pair: Pair, first: bool) -> int:
        """An even number, as steps may be of two kinds in turn. Noise that slices do not cancel needs more."""
        noisy = self._crowded or (self.method != "sliced" and self.tasks[CANDIDATE].case.device_type == "cpu")
        seconds = self.tasks[CANDIDATE].budget.max_time / (2 if noisy else 4)
        if not first:
            seconds = max(seconds, min(pair.start_seconds / 2, MOST_SHORT_SECONDS))
        return 2 * max(1, round(seconds / 2 / pair.round_seconds))

    def _task(self, side: int) -> Task:
        """A later process need not find the step time again, nor count or check."""
        task, earlier = self.tasks[side], [process.measurement.median for process in self.processes[side]]
        budget = replace(task.budget, pinned=self.method == "sliced", spins=not self._crowded)
        if side == BASELINE and not self._equally_many:  # its peak and latencies are not shown
            budget = replace(budget, counts=False)
        if earlier:
            budget = replace(budget, settled_step=statistics.median_low(earlier), counts=False)
        return replace(task, budget=budget)


def _alternated(tasks: Sequence[Task], long: bool) -> tuple[Timed, Timed]:
    """One whole process after the other."""
    processes = {}
    for side in either_order():
        budget = replace(tasks[side].budget, long=long)
        with blame(side):
            found = replace(tasks[side], budget=budget).measure_once()
        processes[side] = Timed(
            list(found.samples), [found.mean], len(found.samples) * found.steps_per_sample
        )
        processes[side].measurement = found
    return processes[CANDIDATE], processes[BASELINE]


def items(candidate: Measurement, baseline: Measurement) -> tuple[float, float]:
    """In each side's step. Unless both are known, steps are compared."""
    new, old = candidate.work.items_per_step, baseline.work.items_per_step
    return (new, old) if new and old else (1, 1)


def _why_alone(failure: CaseFailed) -> str | None:
    if failure.status == "oom":
        return NO_ROOM
    if CANNOT_TAKE_TURNS in failure.reason:
        return failure.reason.partition(",")[0]
    return "the device takes one process at a time" if EXCLUSIVE in failure.reason + failure.detail else None
