"""Profiles both sides of a case that got worse, once nothing more is to be timed."""

from __future__ import annotations

import contextlib
import linecache
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stepbench.core import wire
from stepbench.core.cases.budget import LONG_STEPS
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages.profile import LineProfile
from stepbench.core.results.comparison import Cause, Comparison, OperatorChange
from stepbench.launch import provenance
from stepbench.launch.ab.pair import BASELINE, CANDIDATE, SIDES, BaselineFailed, either_order
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.task import Task
from stepbench.launch.workers.process import Worker
from stepbench.store.runs.journal import digests
from stepbench.verdict.causes import operators
from stepbench.verdict.causes.data import workers_grew
from stepbench.verdict.causes.diff import Diff, Source
from stepbench.verdict.causes.explanation import Explanation

PROFILE_SECONDS, STALL_PROFILE_SECONDS = 0.05, 2.0
MOST_PROFILE_STEPS = 20
# The numbers of turns after which the profiles are looked at. They end once this share is explained, or time is up.
LOOKS, ENOUGH, MOST_SECONDS = (3, 5, 8, 12, 18, 27), 0.6, 8.0
NO_CAUSE = "no line or operator stands out in the profiles"
UNTRACED = "the GPU could not be traced, so no line is given a time, and the operators' times are the host's"
COMPILED = "the lines within compiled code cannot be seen"

Call = Callable[..., Any]
"""As `Pair.call`."""


@dataclass(frozen=True)
class Findings:
    causes: list[Cause] = field(default_factory=list)
    operators: list[OperatorChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def added_to(self, comparison: Comparison) -> Comparison:
        known = {cause.metric for cause in comparison.causes}
        return replace(
            comparison,
            causes=[*comparison.causes, *(cause for cause in self.causes if cause.metric not in known)],
            operators=comparison.operators or self.operators,
            notes=list(dict.fromkeys([*comparison.notes, *self.notes])),
        )


def of_time(pairs: Pairs, step_seconds: float, ratio: float) -> Findings:
    """Short profiles, in turn if both sides are alive, so that one noisy moment cannot blame the largest line."""
    steps = max(1, min(MOST_PROFILE_STEPS, round(PROFILE_SECONDS / step_seconds)))
    if pairs.stalls:  # each profile must meet one
        steps = pairs.period or max(steps, min(LONG_STEPS, int(STALL_PROFILE_SECONDS / step_seconds)))
    was = step_seconds / ratio
    found = _found(
        pairs.tasks,
        pairs.last.call if pairs.last else None,
        lambda each: each.of_time(steps, was, step_seconds - was),
    )
    if workers_grew(pairs.timed(CANDIDATE), pairs.timed(BASELINE), ratio):
        return Findings([cause for cause in found.causes if cause.touched])
    return found


def of_counts(tasks: Sequence[Task], rises: Mapping[str, float]) -> Findings:
    """`rises` are by metric, as they were counted: for one update."""
    return _found(tasks, None, lambda each: each.of_counts(rises)) if rises else Findings()


def _found(tasks: Sequence[Task], call: Call | None, find: Callable[[_Profiler], Findings]) -> Findings:
    """Whatever becomes of it, the verdict stands."""
    try:
        with contextlib.nullcontext(call) if call else _one_at_a_time(tasks) as calling:
            return find(_Profiler(tasks, calling, in_turn=bool(call)))
    except (CaseFailed, BaselineFailed, UsageError) as error:
        return Findings(notes=[f"the profile failed: {error}"])


@contextlib.contextmanager
def _one_at_a_time(tasks: Sequence[Task]) -> Iterator[Call]:
    with contextlib.ExitStack() as alive:
        workers: dict[int, Worker] = {}

        def call(side: int, name: str, **arguments: Any) -> Any:
            if side not in workers:
                alive.close()
                workers.clear()
                task = tasks[side].alone()
                task = replace(
                    task, budget=replace(task.budget, max_time=0, max_warmup_steps=3, counts=False)
                )
                workers[side] = alive.enter_context(task.worker())
                task.prepare(workers[side])
            return workers[side].call(name, **arguments)

        yield call


class _Profiler:
    def __init__(self, tasks: Sequence[Task], call: Call, in_turn: bool) -> None:
        self._tasks, self._call, self._in_turn = tasks, call, in_turn
        self._files: dict[int, dict[str, str]] = {}
        self._detailed: dict[int, LineProfile] = {}
        self._timed: tuple[list[LineProfile], ...] = ([], [])

    def of_counts(self, rises: Mapping[str, float]) -> Findings:
        for side in SIDES:
            self._take(side, 1, 0)
        explanation, steps = self._explanation(), self._tasks[CANDIDATE].case.accumulate
        causes = [
            cause
            for metric, rise in rises.items()
            for cause in explanation.of_count(metric, rise if metric == "memory" else rise / steps)
        ]
        return Findings(causes, notes=self._notes(causes))

    def of_time(self, steps: int, was: float, rise: float) -> Findings:
        deadline, before, after = (
            time.monotonic() + MOST_SECONDS,
            self._timed[BASELINE],
            self._timed[CANDIDATE],
        )
        explanation = None
        for turns in LOOKS if self._in_turn else LOOKS[1:2]:
            while len(after) < turns and (len(after) < LOOKS[0] or time.monotonic() < deadline):
                for side in either_order():
                    self._take(side, steps, 1 if self._in_turn else turns)
            explanation = explanation or self._explanation()
            untraced = any(profile.host_only for profile in (*before, *after))
            causes = [] if untraced else explanation.of_time(before, after, was, rise)
            if untraced or len(after) < turns or sum(cause.share or 0 for cause in causes) >= ENOUGH:
                break
        assert explanation
        # A wait leaves a GPU idle at other lines, so it is found by its count.
        if self._detailed[CANDIDATE].on_gpu:
            for metric in ("waits", "operators") if untraced else ("waits",):
                new, old = (self._detailed[side].total(metric) for side in SIDES)
                causes += explanation.of_count(metric, new - old) if new > old else []
        rows, notes = operators.grown(before, after, rise)
        return Findings(causes, rows, [*notes, *([UNTRACED] if untraced else self._notes(causes))])

    def _take(self, side: int, steps: int, timed: int) -> None:
        """The side's first profile is detailed, and also takes the cost of being the first."""
        task = self._tasks[side]
        steps += -steps % task.case.accumulate

        def profile(detailed: bool) -> LineProfile:
            asked = {"steps": steps, "files": list(self._files[side]), "detailed": detailed}
            return wire.from_json(LineProfile, self._call(side, "lines", **asked))

        if side not in self._detailed:
            task.imported.update(self._call(side, "imports"))
            self._files[side] = provenance.source_names(task.imported)
            self._detailed[side] = profile(detailed=True)
        self._timed[side].extend(profile(detailed=False) for _ in range(timed))

    def _explanation(self) -> Explanation:
        sources = [self._sources(side) for side in (BASELINE, CANDIDATE)]
        new, old = (sorted(digests(task.imported).values()) for task in self._tasks)
        return Explanation(self._detailed[BASELINE], self._detailed[CANDIDATE], Diff(*sources), new == old)

    def _sources(self, side: int) -> dict[str, Source]:
        """Of the files that ran on either side, so that a branch that is newly taken is not taken for a new one."""
        ran = {
            self._files[each][line.rpartition(":")[0]]
            for each in SIDES
            for row in self._detailed[each].rows
            for line in row.site.stack
        }
        files = self._files[side].items()
        return {path: Source(name, linecache.updatecache(path)) for path, name in files if name in ran}

    def _notes(self, causes: Sequence[Cause]) -> list[str]:
        return [NO_CAUSE] * (not causes) + [COMPILED] * self._detailed[CANDIDATE].compiled
