"""Starts the plugin: at once for the suite's own files, and in a project once a benchmark has been selected."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from pathlib import Path

import pytest

from stepbench.core.errors import UsageError
from stepbench.plugin import benchmark_adapter, options, settings
from stepbench.plugin.collection import Collection
from stepbench.plugin.recorder import Recorder
from stepbench.plugin.runner import Runner, usage_errors
from stepbench.plugin.state import EARLY_LAUNCHER, RUNNER, SHARED_DIR
from stepbench.store.files import write_atomically

RECORDER = pytest.StashKey[Recorder]()
# In the folder that xdist's controller and workers share.
COLLECTION, FINISHED = "collection", "finished"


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
    with usage_errors(config):
        settings.refuse_unsupported(config)
        _activate(config, measures=bench).add_catalog()


def collected(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        return _collected_in_worker(session)
    with usage_errors(config):
        collection = _begun(config).collect(session.items)
        config.stash[RECORDER].select(collection, [item.nodeid for item in session.items])
    return None


def _collected_in_worker(session: pytest.Session) -> None:
    config = session.config
    folder = Path(config.workerinput["stepbench"])  # type: ignore[attr-defined]
    try:
        runner = _begun(config)
        collection = runner.collect(session.items)
        runner.select(collection)
        runner.finished = functools.cache(lambda: pickle.loads((folder / FINISHED).read_bytes()))
    except UsageError as error:
        collection = Collection(refusal=str(error))
    folder.mkdir(mode=0o700, exist_ok=True)
    write_atomically(folder / COLLECTION, pickle.dumps(collection))


def collected_by_worker(config: pytest.Config, ids: Sequence[str]) -> None:
    """In xdist's controller, which collects nothing itself. No test starts before this returns."""
    folder = config.stash[SHARED_DIR]
    if (folder / FINISHED).exists() or not (folder / COLLECTION).exists():
        return
    collection: Collection = pickle.loads((folder / COLLECTION).read_bytes())
    with usage_errors(config):
        if collection.refusal:
            raise UsageError(collection.refusal)
        sweep = _begun(config).sweep
        config.stash[RECORDER].select(collection, ids)
    sweep.launcher.close()  # the workers have their own
    (folder / FINISHED).write_bytes(pickle.dumps(sweep.finished))


def _begun(config: pytest.Config) -> Runner:
    """The suite's run began with the session, unless this is an xdist worker."""
    late = RUNNER not in config.stash
    if late and not hasattr(config.option, "benchmark_compare"):
        raise UsageError("@stepbench.benchmark needs the pytest-benchmark plugin, which is switched off")
    runner: Runner = _activate(config, measures=True) if late else config.stash[RUNNER]
    if late:
        runner.pytest_sessionstart()
    if RECORDER not in config.stash:
        runner.sweep.begin(None)
    elif late:
        config.stash[RECORDER].begin(announce=True)
    return runner


def _activate(config: pytest.Config, measures: bool) -> Runner:
    runner = config.stash[RUNNER] = Runner(config, settings.read_plan(config))
    config.add_cleanup(runner.sweep.close)
    if (early := config.stash.get(EARLY_LAUNCHER, None)) and not runner.sweep.launcher.start_beside(early):
        early.close()  # collecting has set a variable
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
