"""Lists the cases of `@stepbench.benchmark` tests, as a project's own pytest makes them, in another process.

That process loads this module as a plugin.
"""

from __future__ import annotations

import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks

from stepbench.catalog.selection import Selection
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.launch.workers.child import Child
from stepbench.plugin import functions
from stepbench.plugin.state import SELECTION, is_marked

Listing = tuple[dict[str, tuple[ModelSpec, Case]], list[str]]
"""The cases that are not skipped, by test id, and the errors that may hide others."""

FOLDER = "STEPBENCH_LISTING"
# The plugin by its module, so that it loads whether or not stepbench is installed.
PLUGINS = ("-p", "no:cacheprovider", "-p", "no:stepbench", "-p", "stepbench.plugin.entry", "-p", __name__)
SECONDS = 1800


def cases(
    arguments: Sequence[str],
    selection: Selection,
    python: str = sys.executable,
    folder: Path | None = None,
    variables: Mapping[str, str] = {},
    options: Sequence[str] = (),
) -> Listing:
    command = [python, "-m", "pytest", *arguments]
    # Not on the command line, whose options are handed on to each test's workers.
    own = shlex.join(["--collect-only", "-q", *PLUGINS, *options])
    variables = {**os.environ, **variables}
    variables = {**variables, "PYTEST_ADDOPTS": f"{variables.get('PYTEST_ADDOPTS', '')} {own}"}
    with tempfile.TemporaryDirectory(prefix="stepbench-") as name:
        Path(name, "selection").write_bytes(pickle.dumps(selection))
        streams: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
            "errors": "replace",
        }
        with Child(command, cwd=folder, env={**variables, FOLDER: name}, **streams) as child:
            try:
                output = child.process.communicate(timeout=SECONDS)[0]
            except subprocess.TimeoutExpired:
                return {}, [f"pytest had not collected them after {SECONDS} s"]
        if not Path(name, "listing").exists():
            return {}, [_last_error(output)]
        listing: Listing = pickle.loads(Path(name, "listing").read_bytes())
    return listing


def _last_error(output: str) -> str:
    lines = output.strip().splitlines()
    return ([line for line in lines if line.startswith(("E  ", "ERROR:"))] or lines or ["pytest ended"])[
        -1
    ].strip()


class _Lister:
    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._root, self._folder = config.rootpath, folder
        self._errors: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._root / report.fspath
        if report.failed and (not path.is_file() or b"stepbench" in path.read_bytes()):
            self._errors.append(f"{report.nodeid}: {_last_error(report.longreprtext)}")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        marked = [item for item in items if is_marked(item) and not evaluate_skip_marks(item)]
        (self._folder / "listing").write_bytes(pickle.dumps((functions.cases_of(marked), self._errors)))
        items.clear()  # so that no run begins


def pytest_load_initial_conftests(parser: pytest.Parser) -> None:
    """A commit may lack an option that this run was given."""
    vars(parser)["parse"] = parser.parse_known_args


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    folder = Path(os.environ[FOLDER])
    config.stash[SELECTION] = pickle.loads((folder / "selection").read_bytes())
    config.pluginmanager.register(_Lister(config, folder))
