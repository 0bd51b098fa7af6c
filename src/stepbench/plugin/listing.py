"""Lists the cases of `@stepbench.benchmark` tests, as a project's own pytest makes them, in another process.

That process loads this module as a plugin.
"""

from __future__ import annotations

import os
import pickle
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_skip_marks

from stepbench.catalog.selection import Selection
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.launch.workers.launcher import Launcher
from stepbench.plugin import functions
from stepbench.plugin.state import SELECTION, is_marked

Listing = tuple[dict[str, tuple[ModelSpec, Case]], list[str]]
"""The cases that are not skipped, by test id, and the errors that may hide others."""

FOLDER = "STEPBENCH_LISTING"
# The plugin by its module, so that it loads whether or not stepbench is installed.
PLUGINS = ("-p", "no:cacheprovider", "-p", "no:stepbench", "-p", "stepbench.plugin.entry", "-p", __name__)


def cases(
    arguments: Sequence[str],
    selection: Selection,
    launcher: Launcher | None = None,
    options: Sequence[str] = (),
) -> Listing:
    """By that launcher's interpreter, variables and folder."""
    launcher = launcher or Launcher()
    # Not on the command line, whose options are handed on to each test's workers.
    own = shlex.join(["--collect-only", "-q", "--assert=plain", *PLUGINS, *options])
    with tempfile.TemporaryDirectory(prefix="stepbench-") as name:
        Path(name, "selection").write_bytes(pickle.dumps(selection))
        variables = {"PYTEST_ADDOPTS": f"{launcher.variables.get('PYTEST_ADDOPTS', '')} {own}", FOLDER: name}
        try:
            output = launcher.run_module("pytest", arguments, variables)
        except CaseFailed as failure:
            return {}, [f"pytest did not collect them: {failure.reason}"]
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
