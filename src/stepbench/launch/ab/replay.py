"""Settles a comparison with a saved baseline, by an A/B run against the commit that it was saved from."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.launch.ab.against import BY_TOTALS, Against
from stepbench.launch.ab.options import seconds_of
from stepbench.launch.ab.side import Side
from stepbench.launch.builds.commit import Commit
from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.builds.packages import canonical
from stepbench.launch.builds.repository import Repository
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.verdict.gate import Gate

# A shared machine moves by less than this, so such a loss fails even when the commit is not its cause.
OUTSIDE_LIMIT = 2.0
# The saved comparison's notes on its own noise, which a replay makes untrue.
SETTLED = ("to settle it", "run-to-run noise", "some steps stall")


class Replay:
    def __init__(self, launcher: Launcher, given: Mapping[str, Any], progress: Progress) -> None:
        self._launcher, self._progress = launcher, progress
        self._off, self._command = bool(given.get("no_replay")), given.get("against_build")
        self._seconds = seconds_of(given)
        self._sides: dict[str, Side | UsageError] = {}

    def __enter__(self) -> Replay:
        return self

    def __exit__(self, *_: object) -> None:
        for side in self._sides.values():
            if isinstance(side, Side):
                side.close()

    def settle(self, task: Task, outcome: Outcome, baseline_run: Run, gate: Gate) -> Outcome:
        """`outcome` holds the comparison with the saved times. The result judges time alone."""
        saved, measured = outcome.comparison, outcome.measurement
        if self._off or not (saved and saved.ratio and measured):
            return outcome
        try:
            commit = self._commit(task, saved, baseline_run)
            theirs, benchmark = self._side(commit).task(task)
        except UsageError as reason:
            return _noted(outcome, f"the baseline was not replayed: {reason}")
        self._progress(f"{task.case.name}: {saved.verdict} by the saved times, so replaying {commit.label}")
        against = Against(commit.label, gate, self._seconds, time_only=True, benchmark=benchmark)
        live = against.run(task, theirs, instead=outcome)
        if not (live.measurement and live.comparison and live.comparison.ratio):
            why = [*live.comparison.failures, *live.comparison.notes] if live.comparison else [live.reason]
            return _noted(outcome, f"the replay of {commit.label} settled nothing: {'; '.join(why)}")
        # The plain measurement is kept, as later runs are compared with it, unless its median hides stalls.
        kept = live.measurement if BY_TOTALS in live.comparison.notes else measured
        comparison = _settled(saved, live.comparison, kept, gate)
        return replace(
            outcome,
            measurement=measured if comparison.method == saved.method else kept,
            comparison=comparison,
        )

    @cached_property
    def _repository(self) -> Repository:
        return Repository.here()

    def _commit(self, task: Task, saved: Comparison, run: Run) -> Commit:
        """Raises UsageError with the reason why a replay could not stand for the baseline."""
        if self._launcher.in_process:
            raise UsageError("--in-process starts no second side")
        if requirements := self._their_packages(run.machine):
            command = shlex.join(["--against", "pip:" + ",".join(requirements)])
            raise UsageError(f"it had other packages; to settle it, run with {command}")
        if saved.environment:
            raise UsageError(f"more than the commit differs ({'; '.join(saved.environment)})")
        if run.commit is None:
            raise UsageError("it was not saved from a git repository")
        if run.commit.dirty:
            raise UsageError("it was saved with uncommitted changes")
        repository = self._repository
        commit = Commit(repository, repository.resolve(run.commit.id), self._command)
        if commit.id == repository.find("HEAD") and not repository.is_dirty:
            raise UsageError("it is of this same commit, so any change is outside the repository, or noise")
        if task.imported and not any(self._mirror.holds(Path(each)) for each in task.imported):
            raise UsageError("the case runs none of the repository's code")
        return commit

    @property
    def _mirror(self) -> PathMap:
        return PathMap(self._repository.tree, self._repository.tree)

    @cached_property
    def _own_packages(self) -> set[str]:
        """Their versions may follow the commit."""
        try:
            return {canonical(each.name) for each, _, _ in self._mirror.installed()}
        except UsageError:
            return set()

    def _their_packages(self, old: Environment) -> list[str]:
        """Those that have changed or gone. One that was added since cannot have been part of the baseline."""
        new = self._launcher.machine
        known = bool(old.packages and new.packages)
        was, now = (_packages(each, known) for each in (old, new))
        changed = sorted(name for name in was if was[name] != now.get(name))
        return [f"{name}=={was[name]}" for name in changed if name not in {"stepbench", *self._own_packages}]

    def _side(self, commit: Commit) -> Side:
        if commit.id not in self._sides:
            try:
                self._sides[commit.id] = Side(commit.make(self._progress), {}, self._launcher)
            except UsageError as error:
                self._sides[commit.id] = error  # a failed build is not tried again for each case
        side = self._sides[commit.id]
        if isinstance(side, UsageError):
            raise side
        return side


def _packages(machine: Environment, listed: bool) -> dict[str, str]:
    """Older runs recorded only these two."""
    few = {"torch": machine.pytorch_version, "torchvision": machine.torchvision_version}
    found = (machine.packages or {}) if listed else few
    return {canonical(name): version for name, version in found.items() if version}


def _noted(outcome: Outcome, note: str) -> Outcome:
    assert outcome.comparison is not None
    comparison = replace(outcome.comparison, notes=[*outcome.comparison.notes, note])
    return replace(outcome, comparison=comparison)


def _settled(saved: Comparison, live: Comparison, kept: Measurement, gate: Gate) -> Comparison:
    assert saved.ratio and saved.baseline_median and live.ratio and live.high and live.baseline_median
    found = f"the replay of {live.baseline} gave {live.ratio - 1:+.1%}, {live.verdict}"
    if saved.verdict == "slower" and live.verdict == "unsure" and saved.ratio <= live.high:
        return replace(saved, notes=[*saved.notes, f"{found}, which does not overrule the saved times"])
    notes = [
        f"settled by replaying {live.baseline}; the saved times gave {saved.ratio - 1:+.1%}, {saved.verdict}"
    ]
    moved = live.baseline_median / saved.baseline_median
    if saved.verdict == "slower" and moved > 1 + gate.threshold:
        outside = (
            f"the baseline's own commit now takes {moved - 1:+.0%}: that cause is outside the repository"
        )
        if live.verdict != "slower" and min(saved.ratio, moved * live.ratio) >= OUTSIDE_LIMIT:
            why = f"slower by {saved.ratio - 1:+.0%}, which is twice the time or more, although {outside}"
            return replace(saved, notes=[found], failures=[why] if gate.limit is not None else [])
        notes.append(outside)
    return replace(
        live,
        baseline=saved.baseline,
        baseline_median=kept.median / live.ratio,
        notes=[*notes, *live.notes, *(note for note in saved.notes if not note.startswith(SETTLED))],
        counts=saved.counts,
    )
