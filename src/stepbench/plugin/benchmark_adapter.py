"""Takes loading, saving and the gate over from pytest-benchmark, and leaves it its table and histogram.

These names of pytest-benchmark's are undocumented. Only this module and benchmark_objects.py use any.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from stepbench.core.cases.budget import Budget
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Run
from stepbench.store.format import benchmark_objects, extra_info
from stepbench.store.runs.baselines import Baseline

ONLY = pytest.StashKey[bool]()
CASES = pytest.StashKey[list[Any]]()


def _session(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("pytest-benchmark")


def disable_saving(config: pytest.Config) -> None:
    """Best before its own pytest_configure, which loads a baseline, and refuses --benchmark-only with -n."""
    option = config.option
    if session := _session(config):
        session.save = session.autosave = session.json = session.compare_fail = None
        session.compared_mapping = {}
        config.stash[ONLY] = session.only
        return
    option.benchmark_compare, option.benchmark_compare_fail = [], None
    option.benchmark_save = option.benchmark_autosave = option.benchmark_json = None
    if option.benchmark_only:
        option.benchmark_only = option.benchmark_skip = False
        config.stash[ONLY] = True


def restore_compare(config: pytest.Config, baseline: str | bool) -> None:
    """The run has no benchmark of ours after all, so pytest-benchmark loads its baseline itself."""
    session = _session(config)
    if not session.compare:
        session.compare = config.option.benchmark_compare = baseline
        session.handle_loading()


def configure(config: pytest.Config, per_case: bool) -> None:
    session = _session(config)
    session.xdist_warning = session.xdist_benchmark_found = False
    session.only = config.stash.get(ONLY, False)
    if per_case and session.group_by == "group":
        session.group_by = "name"  # its ratios are to a group's fastest row, which must not be another model


def mark_used(fixture: Any) -> None:
    fixture._mode = "stepbench"


def plain_results(config: pytest.Config) -> list[Measurement]:
    """What pytest-benchmark has measured itself. Call it before `document`."""
    found = [each for each in _session(config).benchmarks if each and not each.has_error]
    return [extra_info.parse(each.fullname, list(each.stats.data), {}, each.iterations) for each in found]


def show(config: pytest.Config, baselines: Mapping[str, Baseline], ours: bool) -> None:
    """Its table always has its own tests, and has our cases only with `ours`."""
    session = _session(config)
    session.benchmarks += config.stash.get(CASES, []) if ours else []
    grouped = re.findall(r"param:([^,]+)", session.group_by)
    for case in config.stash.get(CASES, []):  # it would raise KeyError for a case without that parameter
        case.params = dict.fromkeys(grouped) | case.params
    for name, baseline in baselines.items():
        old = baseline.measurement
        summary = benchmark_objects.summary(old)
        if old.samples or "ops" in (summary := _completed(summary)):
            rows = session.compared_mapping.setdefault(Path(baseline.label), {})
            rows[benchmark_objects.full_name(name)] = {
                "stats": summary | {"iterations": old.steps_per_sample}
            }


def _completed(summary: dict[str, Any]) -> dict[str, Any]:
    """A file of pytest-benchmark's own may hold no samples, and its table needs every statistic."""
    whole = summary.keys() >= {"min", "max", "mean", "stddev", "iqr", "rounds"} and summary["mean"]
    return summary | {"ops": 1 / summary["mean"], "outliers": "?"} if whole else summary


def document(config: pytest.Config, budget: Budget, run: Run) -> dict[str, Any]:
    """Through its documented hooks, so that users' own implementations of them still apply."""
    hook = config.hook
    ours = [benchmark_objects.metadata(outcome, budget) for outcome in run.outcomes if outcome.measurement]
    config.stash[CASES] = ours
    benchmarks = [*filter(None, _session(config).benchmarks), *ours]
    machine_info = dict(run.environment)
    hook.pytest_benchmark_update_machine_info(config=config, machine_info=machine_info)
    commit_info = hook.pytest_benchmark_generate_commit_info(config=config)
    hook.pytest_benchmark_update_commit_info(config=config, commit_info=commit_info)
    output = hook.pytest_benchmark_generate_json(
        config=config,
        benchmarks=benchmarks,
        include_data=True,
        machine_info=machine_info,
        commit_info=commit_info,
    )
    hook.pytest_benchmark_update_json(config=config, benchmarks=benchmarks, output_json=output)
    return dict(output)
