"""Strengthens a comparison with saved times: by an A/B run against their commit, or else by more processes."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import replace

from packaging.utils import canonicalize_name

from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment, differences
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.launch import provenance
from stepbench.launch.ab import diagnostics
from stepbench.launch.ab.abtest import ABTest
from stepbench.launch.ab.options import AgainstOptions
from stepbench.launch.ab.pairs import Pairs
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


def replay(
    task: Task, saved: Evidence, runs: tuple[Run, Run], gate: Gate, options: AgainstOptions, sides: Sides
) -> Evidence:
    """`runs` are the baseline's and this one. Raises UsageError with the reason why there can be no replay.

    Saved times that are `same`, or not gated, stand, and only the answers are compared.
    """
    assert saved.interval is not None
    commit = _commit(saved, *runs, options.build_command)
    baseline, target = sides.task(task, commit)
    verdict = saved.interval.verdict(gate.threshold)
    if gate.limit is None or verdict == "same":
        return _with_answer(saved, Pairs(task, baseline)) if options.check_outputs else saved
    sides.progress(f"{saved.outcome.name}: {verdict} by the saved times, so replaying {commit.label}")
    test = ABTest(
        commit.label, gate.on_time(), options.seconds, check_outputs=options.check_outputs, target=target
    )
    live = test.run(task, baseline, earlier=saved.outcome)
    if not live.outcome.measurement:  # it gave a wrong answer, or no longer runs
        details = replace(live.details, baseline=saved.details.baseline)
        return replace(live, baseline=saved.baseline, details=details)
    if not (live.interval and live.baseline):
        raise UsageError("; ".join(filter(None, [live.incomparable, *live.details.notes])))
    return _combined(
        saved, replace(live, baseline=provenance.with_code(live.baseline, baseline.imported)), gate
    )


def _commit(saved: Evidence, old: Run, new: Run, command: str | None) -> Commit:
    if requirements := _changed_packages(old.machine, new.machine):
        option = shlex.join(["--against", "pip:" + ",".join(requirements)])
        raise UsageError(f"it had other packages; to settle it, run with {option}")
    if saved.details.environment:
        raise UsageError(f"more than the commit differs ({'; '.join(saved.details.environment)})")
    if old.commit is None:
        raise UsageError("it was not saved from a git repository")
    if old.commit.dirty and not old.commit.changes:
        raise UsageError("it was saved with uncommitted changes, which were not kept")
    if old.commit == new.commit:
        raise UsageError("it is of this same code, so any change is outside the repository, or noise")
    if not runs_repository(saved.outcome.measurement):
        raise UsageError("the case runs none of the repository's code")
    repository = Repository.here()
    return Commit(
        repository, repository.resolve(old.commit.id), command, changes=old.commit.changes, replay=True
    )


def _changed_packages(old: Environment, new: Environment) -> list[str]:
    """Those that have changed or gone. One that was added since cannot have been part of the baseline."""
    was, now = ({canonicalize_name(k): v for k, v in (side.packages or {}).items()} for side in (old, new))
    builds = {name: (version, version.partition("+")[0]) for name, version in now.items()}
    changed = {name for name in was if was[name] not in builds.get(name, ())} - {"stepbench"}
    with contextlib.suppress(UsageError):  # the versions of the repository's own may follow the commit
        if changed and (tree := Repository.here().tree):
            changed -= {canonicalize_name(own.name) for own, _, _ in PathMap(tree, tree).installed()}
    return [f"{name}=={was[name]}" for name in sorted(changed)]


def _with_answer(saved: Evidence, pairs: Pairs) -> Evidence:
    answer = diagnostics.check_answer(pairs)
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
    # The plain measurement is kept, as later runs are compared with it, unless its median hides stalls.
    kept = live.outcome.measurement if by_means else saved.outcome.measurement
    kept = replace(kept, setup=saved.outcome.measurement.setup)
    drift = live.details.baseline_median / (saved.baseline.mean if by_means else saved.baseline.median)
    if not by_means:  # the candidate's own samples must show it too
        drift = min(drift, saved.interval.ratio / ratio)
    details = replace(
        live.details,
        baseline=saved.details.baseline,
        baseline_median=kept.median / ratio,
        baseline_drift=drift,
        notes=[
            f"the saved times gave {saved.interval.ratio - 1:+.1%}, so {commit} was run again",
            *live.details.notes,
        ],
    )
    evidence = replace(
        saved, outcome=replace(saved.outcome, measurement=kept), details=details, interval=live.interval
    )
    if drift <= 1 + gate.threshold:
        return evidence
    slowed = f"the baseline's own commit now takes {drift - 1:+.0%}, so a cause is outside the repository"
    if causes := _outside_changes(live.baseline, saved.baseline):
        return replace(evidence, objections=(f"{slowed}: {'; '.join(causes)}",))
    if min(saved.interval.ratio, drift * ratio) >= OUTSIDE_LIMIT:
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
