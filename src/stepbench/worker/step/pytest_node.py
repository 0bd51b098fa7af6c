"""Has pytest run one test in this process, a phase at a time, so that its fixtures last while steps are timed.

It is the only part of the worker that imports pytest, and the only one that uses pytest's private names.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import types
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import pytest
from _pytest.config import ConftestImportFailure, _prepareconfig
from _pytest.warnings import catch_warnings_for_item

from stepbench.core.cases.case import Case
from stepbench.core.cases.decorator import MARK
from stepbench.core.cases.node import Node, variant
from stepbench.core.errors import CaseFailed, Skip
from stepbench.core.messages import failures
from stepbench.worker.counting.memory import Baseline

# Their options stay, for a conftest.py to read. They would measure, report, seed, or take over the process.
SWITCHED_OFF = (
    "stepbench.plugin.entry",
    "pytest_benchmark.plugin",
    "pytest_randomly",
    *(
        f"_pytest.{name}"
        for name in (
            "debugging",
            "faulthandler",
            "junitxml",
            "pastebin",
            "setuponly",
            "stepwise",
            "threadexception",
            "unraisableexception",
        )
    ),
)
# The supervisor has chosen the test, and it alone writes reports.
OVERRIDDEN: dict[str, Any] = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("pyargs", "doctestmodules", "lf", "failedfirst", "newfirst", "cacheclear"), False),
    **dict.fromkeys(("numprocesses", "htmlpath", "report_log", "allure_report_dir")),
    "dist": "no",
    "cov_source": [],
    "log_file": os.devnull,
}


class Test:
    """Also the plugin of its own pytest session."""

    def __init__(self, path: str, node: Node, case: Case) -> None:
        self._path, self._node, self._case = path, node, case
        self._case_id = f"{case.mode}-{case.device}-{case.precision}"
        self._items: list[pytest.Function] = []
        self._error: BaseException | None = None
        """Why the file could not be collected."""
        self._fixtures: list[pytest.FixtureDef[Any]] = []
        """Those that have been set up."""
        self._returned: Any = None
        self._begun = False
        """The test's own set-up has been called, and its teardown has not."""
        self._pid = os.getpid()
        self._ending = contextlib.ExitStack()
        """What this process has to undo."""

    def collect(self) -> bool:
        """Whether the file has the test."""
        node = self._node
        places = [f"--rootdir={node.rootdir}", f"--confcutdir={node.confcutdir}"]
        arguments = [*node.arguments, *places, *(["-c", node.ini] if node.ini else []), "-s", self._path]
        with warnings.catch_warnings(), _outcomes():
            try:
                self._config = config = _prepareconfig(arguments, [self])
            except ConftestImportFailure as error:
                raise error.cause from None
            self._ending.callback(config._ensure_unconfigure)
            self._configure()
            self._session = session = pytest.Session.from_config(config)
            config.hook.pytest_sessionstart(session=session)
            self._ending.callback(config.hook.pytest_sessionfinish, session=session, exitstatus=0)
            try:
                config.hook.pytest_collection(session=session)
            finally:
                if self._error:
                    raise self._error
        return bool(self._items)

    def set_up_shared(self) -> None:
        """The fixtures of wider scope than a function. After a build, which may have changed them, anew."""
        self._adopt()
        if self._begun:
            self._tear_down_fixtures()
        item, state = self._items[0], self._session._setupstate
        narrow = ("function",) if item.cls else ("function", "class")
        defined = item._fixtureinfo.name2fixturedefs
        shared = [
            name for name in item.fixturenames if defined.get(name) and defined[name][-1].scope not in narrow
        ]
        with self._filtering_warnings(), _outcomes(), patch.object(item, "fixturenames", shared):
            if skipping := self._config.pluginmanager.get_plugin("skipping"):
                skipping.pytest_runtest_setup(item)
            try:
                state.setup(item)
            except pytest.FixtureLookupError:
                pass  # the test's own set-up meets it again, and has pytest's report of it
            finally:
                state.teardown_exact(item.parent)  # type: ignore[arg-type]
                item._initrequest()

    def call(self, case: Case) -> Any:
        """Sets up the remaining fixtures, and returns what the test does."""
        self._adopt()
        if "benchmark" in self._items[0].fixturenames:
            raise CaseFailed(
                "error", "it returns a Model for stepbench to time, so drop its `benchmark` fixture"
            )
        self._items[0].callspec.params["case"] = case
        self._begun = True
        self._run("setup")
        self._run("call")
        returned, self._returned = self._returned, None
        return returned

    def close(self) -> None:
        self._adopt()
        with warnings.catch_warnings(), _outcomes(), self._ending:
            if self._items:
                self._tear_down_fixtures()

    @property
    def plugins(self) -> list[object]:
        """`sys.modules` keeps only one of several conftest.py files."""
        return list(self._config.pluginmanager.get_plugins()) if self._items else []

    def _configure(self) -> None:
        config, manager = self._config, self._config.pluginmanager
        vars(config.option).update(OVERRIDDEN)
        config.args = [self._path]
        for plugin in manager.get_plugins():
            if isinstance(plugin, types.ModuleType) and plugin.__name__ in SWITCHED_OFF:
                manager.unregister(plugin)
        for mark in ("benchmark", "stepbench"):
            config.addinivalue_line("markers", mark)
        vars(manager)["check_pending"] = lambda: (
            None
        )  # a conftest.py may have hooks of a plugin that is absent
        config._do_configure()
        for name in filter(manager.has_plugin, ("lfplugin", "nfplugin")):  # they write the cache
            manager.unregister(name=name)
        if terminal := manager.get_plugin("terminalreporter"):
            terminal._tw._file = io.StringIO()
        if logging := manager.get_plugin("logging-plugin"):
            logging.log_file_handler.close()  # an open file would make the process unsafe to fork
        self._choose_temporary_folder()

    def _choose_temporary_folder(self) -> None:
        """pytest would empty the user's --basetemp, or count each worker among the runs whose folders it keeps."""
        if factory := getattr(self._config, "_tmp_path_factory", None):
            folder = Path(tempfile.gettempdir(), f"stepbench-{os.urandom(8).hex()}")
            factory._given_basetemp, factory._basetemp = folder, None
            self._ending.callback(shutil.rmtree, folder, ignore_errors=True)

    def _adopt(self) -> None:
        """After a fork, what was set up is the parent's to tear down."""
        if self._pid == os.getpid() or not self._items:
            return
        self._pid = os.getpid()
        self._ending.pop_all()
        self._choose_temporary_folder()
        for fixture in self._fixtures:
            fixture._finalizers.clear()
        for collector, (finalizers, _) in self._session._setupstate.stack.items():
            if isinstance(collector, pytest.Package):  # its teardown_module is no fixture
                finalizers.clear()

    def _tear_down_fixtures(self) -> None:
        begun, self._begun = self._begun, False
        try:
            if begun:
                self._run("teardown", nextitem=None)
        finally:
            self._session._setupstate.teardown_exact(None)
            self._items[0]._initrequest()
            self._items[0].__dict__.pop("_instance", None)  # it holds what setup_method made
            self._items[0]._obj = None

    def _run(self, when: Literal["setup", "call", "teardown"], **arguments: Any) -> None:
        item = self._items[0]
        hook = getattr(item.ihook, f"pytest_runtest_{when}")
        with self._filtering_warnings():
            call = pytest.CallInfo.from_call(lambda: hook(item=item, **arguments), when, KeyboardInterrupt)
        report = item.ihook.pytest_runtest_makereport(item=item, call=call)
        if call.excinfo is None:
            return
        if hasattr(report, "wasxfail") and when != "teardown":
            raise Skip(f"{failures.XFAIL}{report.wasxfail}")
        if isinstance(error := call.excinfo.value, pytest.FixtureLookupError):
            raise CaseFailed("error", f"fixture {error.argname!r} not found", report.longreprtext)
        with _outcomes():
            raise error

    def _filtering_warnings(self) -> contextlib.AbstractContextManager[None]:
        """Only around the user's code: `error` would also fail what the harness asks of torch."""
        if not self._config.pluginmanager.has_plugin("warnings"):
            return contextlib.nullcontext()
        return catch_warnings_for_item(self._config, self._items[0].ihook, "runtest", self._items[0])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser
    ) -> Generator[None, None, None]:
        vars(early_config.known_args_namespace).update(OVERRIDDEN, file_or_dir=[self._path])
        # Another commit or interpreter may lack an option that this run was given.
        vars(parser)["parse"] = parser.parse_known_args
        Baseline.stop_excluding()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[pytest.Item] | None:
        return None if name in self._node.names else []

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if hasattr(metafunc.function, MARK):
            metafunc.fixturenames += ["case"] * ("case" not in metafunc.fixturenames)
            metafunc.parametrize("case", [self._case], ids=[self._case_id])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and hasattr(item, "callspec") and hasattr(item.function, MARK):
            item.add_marker("stepbench")
            classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
            own = variant(item.callspec.params, item.callspec._idlist, self._case_id)
            if ((*classes, item.originalname), own) == (self._node.names, self._node.variant):
                self._items.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self._error = Skip(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        assert call.excinfo is not None
        error = call.excinfo.value
        wraps = isinstance(error, pytest.Collector.CollectError | ConftestImportFailure)
        self._error = (wraps and error.__cause__) or error

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._fixtures.append(fixturedef)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        names = pyfuncitem._fixtureinfo.argnames
        self._returned = pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
        return True


@contextlib.contextmanager
def _outcomes() -> Iterator[None]:
    """pytest's are no `Exception`, and would end a rank, or the whole of an in-process run."""
    try:
        yield
    except (pytest.skip.Exception, pytest.fail.Exception, pytest.exit.Exception) as outcome:
        raise failures.classify(outcome, None) from None
