"""What a gate must also know of a project's tests: its plain benchmarks, and benchmarks that have gone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pytest

from stepbench.core.results.run import Outcome
from stepbench.launch.sweep import Sweep
from stepbench.plugin import benchmark_adapter, settings
from stepbench.store.runs.baselines import Baseline
from stepbench.verdict.gate import Gate
from stepbench.verdict.judge import Judge, accepted
from stepbench.verdict.matching import CaseKey


def judge_plain(config: pytest.Config, sweep: Sweep) -> tuple[list[Outcome], dict[str, Baseline]]:
    """pytest-benchmark's own tests answer to `--benchmark-compare-fail` alone, as they would without us."""
    outcomes = [
        Outcome(each.name, "measured", measurement=each) for each in benchmark_adapter.plain_results(config)
    ]
    if not (outcomes and sweep.baselines):
        return outcomes, {}
    gate = Gate(checks=sweep.plan.gate.checks)
    judge = Judge(sweep.baselines, gate, list(map(CaseKey.of, outcomes)), sweep.launcher.machine)
    judged = [judge.judged(each) for each in outcomes if each.name in judge.matches]
    if sweep.plan.accept:
        judged = [replace(each, comparison=each.comparison and accepted(each.comparison)) for each in judged]
    return [*judged, *(each for each in outcomes if each.name not in judge.matches)], judge.matches


def vanished(config: pytest.Config, sweep: Sweep, ids: Sequence[str]) -> list[Outcome]:
    """The baseline's functions that this run would have selected, if they were still there."""
    option, plan = config.option, sweep.plan
    narrowed = option.keyword or option.markexpr or option.deselect or option.ignore or option.ignore_glob
    narrowed = narrowed or getattr(option, "lf", False) or any("::" in each for each in config.args)
    if narrowed or not (sweep.baselines and plan.gate.on):
        return []
    present, folders = {nodeid.partition("[")[0] for nodeid in ids}, settings.paths(config)
    gone = {}
    for saved in reversed(sweep.baselines.saved):
        file, inside, _ = saved.name.partition("::")
        covered = any((config.rootpath / file).resolve().is_relative_to(folder) for folder in folders)
        if (
            inside
            and saved.mode
            and covered
            and saved.name.partition("[")[0] not in present
            and (found := saved.load())
        ):
            outcome = Outcome(saved.name, "skipped", "there is no longer such a benchmark")
            missing = plan.gate.for_model(saved.model).missing(outcome, found.label)
            gone[saved.name] = replace(outcome, comparison=accepted(missing) if plan.accept else missing)
    return list(gone.values())
