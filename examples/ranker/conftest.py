"""The project's own option and fixtures. stepbench's option is `--stepbench-device`, so the two do not collide."""

import pytest
from ranker.model import Ranker


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the correctness tests run")


@pytest.fixture
def device(pytestconfig):
    return pytestconfig.getoption("device")


@pytest.fixture
def net():
    return Ranker()
