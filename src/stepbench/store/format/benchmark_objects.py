"""A measurement as pytest-benchmark's own objects.

These names of pytest-benchmark's are undocumented. Only this module and plugin/benchmark_adapter.py use any.
"""

from __future__ import annotations

from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from stepbench.core.cases.budget import DEFAULT_ROUNDS, Budget
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.store.format import extra_info

PARAMS = (
    "model",
    "mode",
    "device",
    "precision",
    "batch_size",
    "backend",
    "seq_len",
    "new_tokens",
    "world_size",
)


def full_name(name: str) -> str:
    """The same from a checkout, from a wheel and under any rootdir. A user's own test names its file."""
    return name if short_name(name) != name else f"test_bench.py::{name}"


def short_name(name: str) -> str:
    """Without its file and class. Its id in brackets may hold any text."""
    test, bracket, rest = name.partition("[")
    return test.rpartition("::")[2] + bracket + rest


def identity(name: str, info: dict[str, Any]) -> dict[str, Any]:
    """The keys by which pytest-benchmark tells its entries apart and groups them."""
    return {
        "name": short_name(name),
        "fullname": full_name(name),
        "param": name.partition("[")[2].removesuffix("]"),
        "params": {key: info.get(key) for key in PARAMS} | dict(info.get("params") or {}),
    }


def summary(measurement: Measurement) -> dict[str, Any]:
    from pytest_benchmark.stats import Stats

    if not measurement.samples:
        return dict(measurement.stats)
    stats = Stats()
    stats.data = list(measurement.samples)
    return dict(stats.as_dict())


def metadata(outcome: Outcome, budget: Budget) -> Any:
    """The worker's samples go in as they are. No timer of pytest-benchmark's is involved."""
    from pytest_benchmark.stats import Metadata

    measurement = outcome.measurement
    assert measurement is not None
    info = extra_info.of(measurement)
    comparison = {"comparison": asdict(outcome.comparison)} if outcome.comparison else {}
    fixture = SimpleNamespace(
        **identity(outcome.name, info),
        group=measurement.setup.group,
        extra_info=info | comparison,
        cprofile_stats=None,
        has_error=False,
    )
    options = {
        "timer": "synchronized_timer",
        "disable_gc": budget.disable_gc,
        "min_rounds": budget.min_rounds or min(DEFAULT_ROUNDS, len(measurement.samples)),
        "max_time": budget.max_time,
        "min_time": budget.min_time,
        "precision": budget.precision,
        "confidence": budget.confidence if budget.precision else None,
        "warmup": budget.max_warmup_steps or False,
    }
    result = Metadata(fixture, measurement.steps_per_sample, options)
    result.stats.data = list(measurement.samples)
    return result


def document(benchmarks: list[Any], environment: dict[str, Any]) -> dict[str, Any]:
    from pytest_benchmark.plugin import pytest_benchmark_generate_json
    from pytest_benchmark.utils import get_commit_info

    return dict(pytest_benchmark_generate_json(None, benchmarks, True, environment, get_commit_info()))


def machine_folder() -> str:
    from pytest_benchmark.utils import get_machine_id

    return str(get_machine_id())


def autosave_tag() -> str:
    from pytest_benchmark.utils import get_tag

    return str(get_tag())
