"""Starts the plugin: at once for the suite's own files, and in a project once a benchmark has been selected."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import pytest

from stepbench.plugin import benchmark_adapter, entry, functions, options, settings
from stepbench.plugin.entry import RUNNER, SHARED_DIR
from stepbench.plugin.recorder import Recorder
from stepbench.plugin.runner import Collected, Runner, usage_errors

RECORDER = pytest.StashKey[Recorder]()


def add_suite_options(parser: pytest.Parser, manager: pytest.PytestPluginManager) -> None:
    """With only requirements.txt installed, no entry point has loaded the plugin."""
    options.add_options(parser)
    if not manager.is_registered(entry):
        manager.register(entry, "stepbench-suite")


def activate_suite(config: pytest.Config, root: Path) -> None:
    if config.option.help or not hasattr(config.option, "benchmark_compare"):
        return
    _take_back_test_path(config)
    bench, sanity = (_includes(config, root / name) for name in ("test_bench.py", "test_sanity.py"))
    given = options.given(config)
    if not bench and (given["gate"] or given["against"]) and (sanity or config.args_source.name != "ARGS"):
        raise pytest.UsageError(
            "--gate and --against apply to test_bench.py, which this run does not include"
        )
    if not (bench or sanity):
        if given["model"] or given["suite"]:
            raise pytest.UsageError("name the tests too: pytest test_bench.py, or pytest test_sanity.py")
        return
    with usage_errors():
        settings.refuse_unsupported(config)
        _activate(config, measures=bench).add_catalog()


def collected(session: pytest.Session) -> None:
    config, late = session.config, RUNNER not in session.config.stash
    with usage_errors():
        runner = _activate_late(config) if late else config.stash[RUNNER]
        runner.sweep.cases |= functions.cases_of(session.items, runner.plan, whole=late)
        if late and RECORDER in config.stash:
            config.stash[RECORDER].begin(announce=True)
        found = runner.select(session.items)
    if RECORDER in config.stash:
        config.stash[RECORDER].select(found, [item.nodeid for item in session.items])
    else:
        runner.write_collection(found)


def collected_by_worker(config: pytest.Config, ids: Sequence[str]) -> None:
    """In xdist's controller, which collects nothing itself. No test starts before this returns."""
    folder = config.stash[SHARED_DIR]
    if (folder / Runner.FINISHED).exists() or not (folder / Runner.COLLECTED).exists():
        return
    with usage_errors():
        if RUNNER not in config.stash:
            _activate_late(config)
            config.stash[RECORDER].begin(announce=True)
        recorder = config.stash[RECORDER]
        recorder.select(Collected(**json.loads((folder / Runner.COLLECTED).read_text())), ids)
    finished = [outcome.to_json() for outcome in config.stash[RUNNER].finished.values()]
    (folder / Runner.FINISHED).write_text(json.dumps(finished))


def _activate_late(config: pytest.Config) -> Runner:
    if not hasattr(config.option, "benchmark_compare"):
        raise pytest.UsageError(
            "@stepbench.benchmark needs the pytest-benchmark plugin, which is switched off"
        )
    runner = _activate(config, measures=True)
    runner.pytest_sessionstart()
    return runner


def _activate(config: pytest.Config, measures: bool) -> Runner:
    runner = config.stash[RUNNER] = Runner(config, settings.read_plan(config))
    config.add_cleanup(runner.sweep.close)
    config.pluginmanager.register(runner, "stepbench-runner")
    if not hasattr(config, "workerinput"):
        config.stash[RECORDER] = Recorder(runner, measures)
        config.pluginmanager.register(config.stash[RECORDER], "stepbench-recorder")
    benchmark_adapter.disable_saving(config)
    return runner


def _includes(config: pytest.Config, file: Path) -> bool:
    return any(path == file or path in file.parents for path in settings.paths(config))


def _take_back_test_path(config: pytest.Config) -> None:
    """In `--benchmark-compare test_bench.py`, the optional value has swallowed the path."""
    value = config.option.benchmark_compare
    if isinstance(value, str) and value.partition("::")[0].endswith(".py"):
        typed = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
        config.args = list(dict.fromkeys([*typed, value]))
        config.option.benchmark_compare = True
