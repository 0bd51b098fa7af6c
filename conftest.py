"""The suite's options and fixtures. The work is done in stepbench.plugin."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from stepbench import Case
from stepbench.plugin import benchmark_adapter
from stepbench.plugin.activation import activate_suite
from stepbench.plugin.entry import add_suite_options
from stepbench.plugin.runner import Runner
from stepbench.plugin.state import RUNNER


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_suite_options(parser, pluginmanager)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    activate_suite(config, Path(__file__).resolve().parent)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """One test for each selected model, device, precision and size, in the mode that the test is named for."""
    if "suite" in metafunc.fixturenames and RUNNER in metafunc.config.stash:
        cases = metafunc.config.stash[RUNNER].cases_of(metafunc.function.__name__)
        metafunc.parametrize("case", cases, ids=[case.id for case in cases], indirect=True)


@pytest.fixture
def suite(pytestconfig: pytest.Config) -> Runner:
    runner: Runner = pytestconfig.stash[RUNNER]
    return runner


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Case:
    chosen: Case = request.param
    return chosen


@pytest.fixture
def measure(request: pytest.FixtureRequest, suite: Runner, benchmark: Any) -> Callable[[Case], None]:
    """Times a case in a fresh process. The test then fails or is skipped, unless it has a measurement."""
    benchmark_adapter.mark_used(benchmark)
    return lambda case: suite.measure(request.node, case)


@pytest.fixture
def check(suite: Runner) -> Callable[[Case], None]:
    """Runs one untimed step of a case in a fresh process, and fails the test with whatever is wrong."""
    return suite.check
