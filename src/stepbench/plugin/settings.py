"""Reads pytest's command line into a plan, before anything runs."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
from pathlib import Path
from typing import Any

import pytest

from stepbench.catalog.options import OPTIONS
from stepbench.catalog.selection import Selection
from stepbench.core import values
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT, MIN_SAMPLE_SECONDS, Budget
from stepbench.core.errors import UsageError
from stepbench.launch.plan import Plan, refuse
from stepbench.plugin import options
from stepbench.plugin.entry import DEFERRED_BASELINE
from stepbench.store.peaks import Peaks
from stepbench.store.runs.saver import Outputs
from stepbench.store.runs.storage import Storage
from stepbench.verdict.gate import Gate

TIMERS = ("time.perf_counter", "stepbench.library.synchronized_timer", "stepbench.synchronized_timer")


def read_plan(config: pytest.Config) -> Plan:
    option, given, typed = config.option, options.given(config), _as_typed(config)
    if option.benchmark_histogram and not all(map(importlib.util.find_spec, ("pygal", "pygaljs"))):
        raise UsageError("--benchmark-histogram needs: pip install 'pytest-benchmark[histogram]'")
    compare = config.stash.get(DEFERRED_BASELINE, option.benchmark_compare)
    skips = option.benchmark_skip and not option.benchmark_only
    untimed = bool(
        (option.benchmark_disable and not option.benchmark_enable)
        or skips
        or option.setuponly
        or option.setupplan
    )
    save_as = None if untimed else option.benchmark_save or option.benchmark_autosave
    plan = Plan(
        selection(config),
        _budget(option, typed),
        Outputs(
            Storage(option.benchmark_storage), save_as, _json_path(option.benchmark_json), given["resume"]
        ),
        replicates=values.count(_or(given["replicates"], 1), "--replicates"),
        timeout=values.seconds(_or(given["case_timeout"], DEFAULT_CASE_TIMEOUT), "--case-timeout"),
        in_process=given["in_process"],
        untimed=untimed,
        dist_backend=given["dist_backend"],
        peaks=Peaks.read(Path(given["peaks"])) if given["peaks"] else None,
        compare=compare or compare == "" or (given["accept"] and not _has_other_side(given)),
        against=given,
        asked_gate=Gate.parse(given["gate"] or (), typed.checks, given["fail_unsure"]),
        accept=given["accept"],
    )
    _refuse_under_xdist(config, plan)
    return plan


def selection(config: pytest.Config) -> Selection:
    given = options.given(config)
    chosen = {key: given[key] for key in OPTIONS if given[key] is not None}
    only = [device for device in options.ONLY_FLAGS if given[f"{device}_only"]]
    if len(only) + ("device" in chosen) > 1:
        raise UsageError("give one of --device, --cpu_only, --cuda_only and --mps_only")
    return Selection.parse(chosen | ({"device": only} if only else {}))


def processes(config: pytest.Config) -> int:
    """xdist's workers; 0 without -n."""
    if hasattr(config, "workerinput"):
        return int(config.workerinput["workercount"])
    return len(config.getoption("tx", None) or ()) if config.getoption("dist", "no") != "no" else 0


def paths(config: pytest.Config) -> list[Path]:
    return [(config.invocation_params.dir / each.partition("::")[0]).resolve() for each in config.args]


def context(config: pytest.Config) -> dict[str, Any]:
    """What else must not change between an interrupted run and its resumption."""
    option = config.option
    return {
        "tests": [Path(argument).name for argument in config.args],
        "keyword": option.keyword,
        "marks": option.markexpr,
        "deselect": option.deselect,
        "processes": processes(config),
    }


def refuse_unsupported(config: pytest.Config) -> None:
    """In the suite, where no test of pytest-benchmark's own could use these."""
    option = config.option
    refuse(
        {
            "--benchmark-timer: only a wall clock that waits for the device can time a step": (
                option.benchmark_timer not in TIMERS
            ),
            "--benchmark-cprofile: steps run in another process; use `stepbench run MODEL --profile`, "
            "or `python -m cProfile -m pytest --in-process`": option.benchmark_cprofile
            or option.benchmark_cprofile_dump,
            "--benchmark-calibration-precision: samples are sized by --benchmark-min-time instead": (
                option.benchmark_calibration_precision != 10
            ),
        }
    )


def _refuse_under_xdist(config: pytest.Config, plan: Plan) -> None:
    changed = set(plan.other_side.changed) if plan.other_side else set()
    refusals = {
        "-n gives each case one device, so --against-args cannot choose others": changed
        & {"device", "world_size"},
        "--in-process cannot be used with -n, which needs processes of its own": plan.in_process,
        "--world-size shares out the devices itself, so it cannot be used with -n": plan.selection.axis(
            "world_size"
        ),
        "--dist each would measure every case in every worker": config.getoption("dist", "no") == "each",
    }
    refuse(refusals if processes(config) else {})


def _has_other_side(given: dict[str, Any]) -> bool:
    return given["against"] is not None or bool(given["against_env"] or given["against_args"])


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _json_path(target: Any) -> Path | None:
    if hasattr(target, "write"):  # pytest-benchmark before 5.3 has opened it
        target.close()
        target = target.name
    return None if target is None else Path(target).absolute()


def _as_typed(config: pytest.Config) -> argparse.Namespace:
    """pytest-benchmark keeps only the last --benchmark-compare-fail, and hides whether a default was typed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument("--benchmark-compare-fail", dest="checks", action="extend", nargs="+", default=[])
    parser.add_argument("--benchmark-min-rounds", dest="min_rounds")
    parser.add_argument("--benchmark-warmup", dest="warmup", nargs="?")
    defaults = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    return parser.parse_known_args([*defaults, *map(str, config.invocation_params.args)])[0]


def _budget(option: argparse.Namespace, typed: argparse.Namespace) -> Budget:
    cold = (typed.warmup or "").strip().lower() in ("off", "false", "no")
    return Budget(
        min_rounds=option.benchmark_min_rounds if typed.min_rounds else None,
        max_time=float(option.benchmark_max_time),
        min_time=max(MIN_SAMPLE_SECONDS, float(option.benchmark_min_time)),
        max_warmup_steps=0 if cold else max(0, option.benchmark_warmup_iterations),
        precision=getattr(option, "benchmark_precision", None),
        confidence=getattr(option, "benchmark_confidence", 0.99),
        disable_gc=option.benchmark_disable_gc,
    )
