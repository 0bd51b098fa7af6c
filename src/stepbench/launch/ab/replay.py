"""Strengthens a comparison with saved times: by an A/B run against their commit, or else by more processes."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment, differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.launch import provenance
from stepbench.launch.ab import causes, diagnostics
from stepbench.launch.ab.abtest import ABTest
from stepbench.launch.ab.sides import Sides
from stepbench.launch.builds.commit import Commit
from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.repository import Repository
from stepbench.launch.task import Task
from stepbench.verdict import counts
from stepbench.verdict.evidence import OTHER, Evidence, runs_repository
from stepbench.verdict.gate import Gate

# A shared machine moves by less than this, so such a loss fails even when nothing that is recorded explains it.
OUTSIDE_LIMIT = 2.0


@dataclass(frozen=True)
class Replay:
    """Its methods raise UsageError with the reason why there can be no replay."""

    old: Run
    new: Run
    test: ABTest
    build_command: str | None
    sides: Sides

    def early(self, task: Task, saved: Measurement) -> Evidence:
        """Before the candidate is measured, so that the pairs' measurement serves."""
        environment = differences(self.old.machine, self.new.machine, saved, saved)
        return self._run(task, self._commit(environment, saved))

    def settle(self, task: Task, saved: Evidence, live: Evidence | None = None) -> Evidence:
        """Unless it has run `early`, saved times that are `same` or not gated stand, and answers are compared."""
        assert saved.outcome.measurement
        commit = self._commit(saved.details.environment, saved.outcome.measurement)
        settled = self._timed(task, commit, saved, live)
        new, old = settled.outcome.measurement, settled.baseline
        if not (new and old and (rises := self.test.gate.counts_past(new, old))):
            return settled
        found = causes.of_counts((task, self.sides.task(task, commit)[0]), rises)
        return replace(settled, details=found.added_to(settled.details))

    def _timed(self, task: Task, commit: Commit, saved: Evidence, live: Evidence | None) -> Evidence:
        assert saved.interval
        gate = self.test.gate
        if not live and (gate.limit is None or saved.interval.verdict(gate.threshold) == "same"):
            baseline = self.sides.task(task, commit)[0]
            return _with_answer(saved, task, baseline) if self.test.check_outputs else saved
        live = live or self._run(task, commit, saved.outcome)
        if not live.outcome.measurement:  # it gave a wrong answer, or no longer runs
            details = replace(live.details, baseline=saved.details.baseline)
            return replace(live, baseline=saved.baseline, details=details)
        if not (live.interval and live.baseline):
            raise UsageError("; ".join(filter(None, [live.incomparable, *live.details.notes])))
        return _combined(saved, live, gate)

    def _run(self, task: Task, commit: Commit, earlier: Outcome | None = None) -> Evidence:
        baseline, target = self.sides.task(task, commit)
        self.sides.progress(f"replaying {commit.label}, as saved times cannot settle a small change")
        test = replace(self.test, label=commit.label, gate=self.test.gate.on_time(), target=target)
        live = test.run(task, baseline, earlier)
        return replace(
            live, baseline=live.baseline and provenance.with_code(live.baseline, baseline.imported)
        )

    def _commit(self, environment: Sequence[str], measurement: Measurement) -> Commit:
        old, new = self.old, self.new
        if requirements := _changed_packages(old.machine, new.machine):
            option = shlex.join(["--against", "pip:" + ",".join(requirements)])
            raise UsageError(f"it had other packages; to settle it, run with {option}")
        if environment:
            raise UsageError(f"more than the commit differs ({'; '.join(environment)})")
        if old.commit is None:
            raise UsageError("it was not saved from a git repository")
        if old.commit.dirty and not old.commit.changes:
            raise UsageError("it was saved with uncommitted changes, which were not kept")
        if old.commit == new.commit:
            raise UsageError("it is of this same code, so any change is outside the repository, or noise")
        if not runs_repository(measurement):
            raise UsageError("the case runs none of the repository's code")
        repository = Repository.here()
        resolved = repository.resolve(old.commit.id)
        return Commit(repository, resolved, self.build_command, changes=old.commit.changes, replay=True)


def _changed_packages(old: Environment, new: Environment) -> list[str]:
    """Those that have changed or gone. One that was added since cannot have been part of the baseline."""
    was, now = ({canonicalize_name(k): v for k, v in (side.packages or {}).items()} for side in (old, new))
    builds = {name: (version, version.partition("+")[0]) for name, version in now.items()}
    changed = {name for name in was if was[name] not in builds.get(name, ())} - {"stepbench"}
    with contextlib.suppress(UsageError):  # the versions of the repository's own may follow the commit
        if changed and (tree := Repository.here().tree):
            changed -= {canonicalize_name(own.name) for own, _, _ in PathMap(tree, tree).installed()}
    return [f"{name}=={was[name]}" for name in sorted(changed)]


def _with_answer(saved: Evidence, candidate: Task, baseline: Task) -> Evidence:
    answer = diagnostics.check_answer(candidate, baseline)
    if answer.wrong:
        outcome = Outcome(saved.outcome.name, "invalid", answer.text)
        return Evidence(outcome, saved.baseline, saved.details, incomparable=answer.text)
    return replace(saved, details=replace(saved.details, outputs_compared=answer.compared)).noted(answer.text)


def _combined(saved: Evidence, live: Evidence, gate: Gate) -> Evidence:
    """The times are the replay's. The other metrics are still held against the saved result."""
    assert saved.interval and saved.baseline and saved.outcome.measurement
    assert live.interval and live.baseline and live.outcome.measurement and live.details.baseline_median
    commit, ratio = live.details.baseline, live.interval.ratio
    before, after = (side.verdict(gate.threshold) for side in (saved.interval, live.interval))
    if before == "slower" and after == "unsure" and saved.interval.ratio <= live.interval.high:
        return saved.noted(
            f"the replay of {commit} gave {live.interval}, which does not overrule the saved times"
        )
    by_means = live.details.statistic == "mean"
    # A plain measurement is kept, as later runs are compared with it, unless it is too short for the stalls.
    kept = live.outcome.measurement if by_means else saved.outcome.measurement
    kept = replace(kept, setup=saved.outcome.measurement.setup)
    drift = live.details.baseline_median / (saved.baseline.mean if by_means else saved.baseline.step_seconds)
    if not by_means:  # the candidate's own samples must show it too
        drift = min(drift, saved.interval.ratio / ratio)
    details = replace(
        live.details,
        baseline=saved.details.baseline,
        baseline_median=(kept.mean if by_means else kept.step_seconds) / ratio,
        baseline_drift=drift,
        notes=[
            f"the saved times gave {saved.interval.ratio - 1:+.1%}, and {commit} was run again",
            *live.details.notes,
        ],
    )
    evidence = replace(
        saved, outcome=replace(saved.outcome, measurement=kept), details=details, interval=live.interval
    )
    if drift <= 1 + gate.threshold:
        return evidence
    slowed = f"the baseline's own commit now takes {drift - 1:+.0%}, so a cause is outside the repository"
    if changes := _outside_changes(live.baseline, saved.baseline):
        return replace(evidence, objections=(f"{slowed}: {'; '.join(changes)}",))
    crowded = any(warning.kind == "crowded" for warning in (*live.baseline.warnings, *kept.warnings))
    if min(saved.interval.ratio, drift * ratio) >= OUTSIDE_LIMIT and not crowded:
        return replace(evidence, objections=(f"{slowed}, and a step takes twice the time or more",))
    return evidence.noted(
        f"{slowed}; it may be the machine's noise, and this result does not become the baseline"
    )


def _outside_changes(replayed: Measurement, saved: Measurement) -> list[str]:
    """The same commit, today and when it was saved."""
    changes = differences(Environment(), Environment(), saved, replayed) + counts.moved(
        replayed.metrics, saved.metrics
    )
    now, before = replayed.setup.code, saved.setup.code
    if now and before and now.get(OTHER) != before.get(OTHER):
        changes.append("code that it imports from elsewhere has changed")
    return changes
