"""The plugin that pytest loads in every project. Until it meets a benchmark, it imports and changes nothing.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from stepbench.core.cases.decorator import MARK
from stepbench.plugin import options
from stepbench.plugin.state import COLLECTED, DEFERRED_BASELINE, EARLY_LAUNCHER, RUNNER, SHARED_DIR, is_marked


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser, options.PREFIX)


def add_suite_options(parser: pytest.Parser, manager: pytest.PytestPluginManager) -> None:
    """With only requirements.txt installed, no entry point has loaded this plugin."""
    options.add_options(parser)
    if not manager.is_registered(sys.modules[__name__]):
        manager.register(sys.modules[__name__], "stepbench-suite")


def pytest_configure(config: pytest.Config) -> None:
    """pytest-benchmark's turn comes last. It would read every saved run, and find ours from another machine."""
    config.addinivalue_line("markers", "stepbench: a test under @stepbench.benchmark")
    baseline = getattr(config.option, "benchmark_compare", None)
    if baseline and RUNNER not in config.stash and _is_ours(baseline, config.option.benchmark_storage):
        config.stash[DEFERRED_BASELINE], config.option.benchmark_compare = baseline, []


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    config, given = session.config, options.given(session.config)
    distributes = config.pluginmanager.has_plugin("dsession")
    if (given["gate"] or given["against"]) and not (
        RUNNER in config.stash or config.option.collectonly or distributes
    ):
        from stepbench.launch.workers.launcher import Launcher

        launcher = config.stash[EARLY_LAUNCHER] = Launcher()
        config.add_cleanup(launcher.close)
        launcher.start()


def _is_ours(baseline: str | bool, storage: str) -> bool:
    from stepbench.store.files import may_be_own_run

    named = isinstance(baseline, str) and Path(baseline).is_file()
    stored = Path(storage.removeprefix("file://")).glob("*/[0-9]*.json")
    path = Path(str(baseline)) if named else max(stored, key=lambda each: each.name, default=None)
    return bool(path and may_be_own_run(path))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if isinstance(getattr(metafunc.function, MARK, None), dict):
        from stepbench.plugin import functions

        functions.parametrize(metafunc)


def pytest_itemcollected(item: pytest.Item) -> None:
    fixtures: list[str] = getattr(item, "fixturenames", [])
    if is_marked(item):
        item.add_marker("stepbench")
        if "benchmark" not in fixtures:  # so that `--benchmark-only` and `--benchmark-skip` know it for one
            fixtures.append("benchmark")
    if "benchmark" in fixtures:
        item.config.stash.setdefault(COLLECTED, []).append(item)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if isinstance(getattr(getattr(item, "function", None), MARK, None), dict) and not is_marked(item):
        why = (
            "pytest cannot give cases to a method of a unittest.TestCase; move the benchmark to a plain class"
        )
        pytest.fail(why, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if RUNNER in config.stash or any(map(is_marked, session.items)):
        from stepbench.plugin import activation

        activation.collected(session)
    elif not hasattr(config, "workerinput") and not session.testsfailed:
        _without_benchmarks(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    config = node.config
    if SHARED_DIR not in config.stash:
        config.stash[SHARED_DIR] = Path(tempfile.gettempdir()) / f"stepbench-{os.urandom(16).hex()}"
        config.add_cleanup(lambda: shutil.rmtree(config.stash[SHARED_DIR], ignore_errors=True))
    node.workerinput["stepbench"] = str(config.stash[SHARED_DIR])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any, ids: Sequence[str]) -> None:
    if node.config.stash[SHARED_DIR].exists():
        from stepbench.plugin import activation

        activation.collected_by_worker(node.config, ids)
    elif RUNNER not in node.config.stash:
        _without_benchmarks(node.config)


def _without_benchmarks(config: pytest.Config) -> None:
    given = options.given(config)
    if (given["gate"] or given["against"]) and not config.option.collectonly:
        raise pytest.UsageError("a gate needs a benchmark, and this run has no @stepbench.benchmark test")
    if given["shard"] and not config.option.collectonly:
        raise pytest.UsageError("a shard needs a benchmark, and this run has no @stepbench.benchmark test")
    if DEFERRED_BASELINE in config.stash:
        from stepbench.plugin import benchmark_adapter

        benchmark_adapter.restore_compare(config, config.stash[DEFERRED_BASELINE])
