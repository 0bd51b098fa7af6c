"""A pytest plugin that gives a real pytest run the fake worker. STEP_MS is its step, and FAILS names a model."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from fake_worker import FakeLauncher
from stepbench import CaseFailed
from stepbench.launch import sweep
from stepbench.launch.builds.build import BuildEnvironment


def step(case, n):
    if case.model == os.environ.get("FAILS"):
        raise CaseFailed(
            "error",
            "ValueError: \x1b[2Jplanted",
            "Traceback:\n  https://me:hunter2@host\nValueError: \x1b[2Jplanted",
        )
    if case.model == "giant":
        raise CaseFailed("skipped", "too large")
    return float(os.environ.get("STEP_MS", 1)) / 1000


def launcher(*_, **__):
    return FakeLauncher(step, lambda case: {"counts": {"operators": 1}})


sweep.Launcher = BuildEnvironment.launcher = launcher
