"""Adds to pytest's JUnit XML the failures of a gate that belong to no test."""

from __future__ import annotations

import pytest
from _pytest.junitxml import xml_key

NAME = "stepbench::gate"


def add_failure(config: pytest.Config, why: str) -> None:
    """Call it before pytest's own `pytest_sessionfinish`, which writes the file."""
    if xml := config.stash.get(xml_key, None):
        place = ("stepbench", None, NAME)
        xml.pytest_runtest_logreport(pytest.TestReport(NAME, place, {}, "failed", why, "call"))
        xml.pytest_runtest_logreport(pytest.TestReport(NAME, place, {}, "passed", None, "teardown"))
