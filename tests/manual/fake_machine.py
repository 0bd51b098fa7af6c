"""Importing this gives every launcher the fake worker, on a machine with one GPU.

PYTEST_DONT_REWRITE
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from fake_worker import FakeLauncher, FakeWorker
from stepbench.launch.workers.launcher import Launcher


def diagnose(job):
    """An operator for each line of the benchmark's file, so that a commit can add one."""
    operators = len(Path(job["spec"]["path"]).read_text().splitlines())
    return {"metrics": {"counts": {"operators": operators, "peak_tensor_bytes": 1024, "waits": 0}}}


def info(case):
    """What tuning bounds."""
    return {"resident_bytes": 2**20, "latency_seconds": [0.01] * 459 if case.latency else None}


fake = FakeLauncher(info=info, diagnose=diagnose, describe=lambda spec: spec)
fake.answers["environment"]["devices"].append({"device": "cuda:0", "name": fake.card})
Launcher.forks = property(lambda self: False, lambda self, asked: None)
Launcher._new_worker = lambda self, *_: FakeWorker(fake)
