"""Reads pytest's command line into a plan, before anything runs."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import shlex
from pathlib import Path
from typing import Any, cast

import pytest

from stepbench.catalog.options import OPTIONS
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import MIN_SAMPLE_SECONDS, Budget
from stepbench.core.errors import UsageError
from stepbench.launch.plan import Plan, refuse
from stepbench.plugin import options
from stepbench.plugin.state import DEFERRED_BASELINE, SELECTION

TIMERS = ("time.perf_counter", "stepbench.synchronized_timer")
DISPLAY_OPTIONS = ("columns", "sort", "group-by", "name", "time-unit", "histogram", "verbose")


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
    given |= {
        "compare": compare or compare == "",
        "checks": typed.checks,
        "storage": option.benchmark_storage,
        "save_as": None if untimed else option.benchmark_save or option.benchmark_autosave,
        "output": option.benchmark_json,
        "untimed": untimed,
    }
    plan = Plan.from_options(selection(config), given, _budget(option, typed))
    _refuse_under_xdist(config, plan)
    return plan


def selection(config: pytest.Config) -> Selection:
    if SELECTION in config.stash:
        return cast(Selection, config.stash[SELECTION])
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


def typed_options(config: pytest.Config) -> tuple[str, ...]:
    """The command line without its tests. One of their paths may also be an option's value."""
    typed, tests = list(map(str, config.invocation_params.args)), config.option.file_or_dir
    return tuple(
        word
        for before, word in itertools.pairwise(["", *typed])
        if word != "--" and typed.count(word) > tests.count(word)
        if word not in tests or before.startswith("-")
    )


def project_options(config: pytest.Config) -> list[str]:
    """Those typed that a conftest.py declares. They may choose or parametrise its tests."""
    declared = {name for option in config._parser._anonymous.options for name in option.names()}
    typed = typed_options(config)
    return [
        word if value.startswith("-") or "=" in word else f"{word}={value}"  # or it could pass for a test
        for word, value in itertools.pairwise([*typed, "-"])
        if word.partition("=")[0] in declared
    ]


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


def refuse_unsupported(config: pytest.Config, with_plain: bool = False) -> None:
    """Beside tests of pytest-benchmark's own, its timing options are theirs."""
    option = config.option
    refuse(
        {
            "--benchmark-timer: only a wall clock that waits for the device can time a step": (
                option.benchmark_timer not in TIMERS and not with_plain
            ),
            "--benchmark-cprofile: steps run in another process; use `stepbench run MODEL_OR_TEST --profile`, "
            "or `python -m cProfile -m pytest --in-process`": option.benchmark_cprofile
            or option.benchmark_cprofile_dump,
            "--benchmark-calibration-precision: samples are sized by --benchmark-min-time instead": (
                option.benchmark_calibration_precision != 10 and not with_plain
            ),
        }
    )


def _refuse_under_xdist(config: pytest.Config, plan: Plan) -> None:
    changed = set(plan.against.changed)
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


def asks_for_table(config: pytest.Config) -> bool:
    """For pytest-benchmark's own, by giving one of its display options."""
    return bool(_as_typed(config).display)


def _as_typed(config: pytest.Config) -> argparse.Namespace:
    """pytest-benchmark keeps only the last --benchmark-compare-fail, and hides whether a default was typed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument("--benchmark-compare-fail", dest="checks", action="extend", nargs="+", default=[])
    parser.add_argument("--benchmark-min-rounds", dest="min_rounds")
    parser.add_argument("--benchmark-warmup", dest="warmup", nargs="?")
    parser.add_argument(
        *(f"--benchmark-{name}" for name in DISPLAY_OPTIONS), dest="display", nargs="?", const=True
    )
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
