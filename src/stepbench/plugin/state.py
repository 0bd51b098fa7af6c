"""What the plugin's parts share. Every pytest run loads this, so it imports little."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from stepbench.core.cases.decorator import MARK

RUNNER = pytest.StashKey[Any]()
"""The `Runner`, once the run has met a benchmark."""
EARLY_LAUNCHER = pytest.StashKey[Any]()
"""In a project's gated run, it imports torch while pytest collects."""
SHARED_DIR = pytest.StashKey[Path]()
"""Where xdist's controller and workers leave files for each other. It exists only if there is a benchmark."""
DEFERRED_BASELINE = pytest.StashKey[Any]()
COLLECTED = pytest.StashKey[list[pytest.Item]]()
"""The benchmarks, ours and plain ones, before any is deselected."""
SELECTION = pytest.StashKey[Any]()
"""A `Selection` that stands in for the command line's."""


def is_marked(item: pytest.Item) -> bool:
    """One in a `unittest.TestCase` gets no cases, and is refused."""
    return hasattr(item, "callspec") and isinstance(getattr(item.function, MARK, None), dict)  # type: ignore[attr-defined]
