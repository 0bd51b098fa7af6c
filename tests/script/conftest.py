"""Runs scripts through a real worker, from one server, as importing torch takes longer than they do."""

import textwrap

import pytest

import harness
from stepbench.cli import script_target
from stepbench.core.cases.budget import Budget
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

# The script keeps the clock, so that its times are exact: `spend(ms)` moves it.
PRELUDE = """\
import os, sys, time
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
now = [0.0]
time.perf_counter = lambda: now[0]
def spend(ms): now[0] += ms / 1000
class Data(Dataset):
    def __init__(self, n, ms=0): self.n, self.ms = n, ms
    def __len__(self): return self.n
    def __getitem__(self, i):
        spend(self.ms)
        return torch.ones(4)
net, x = nn.Linear(4, 2), torch.ones(8, 4)
"""


@pytest.fixture(scope="package")
def server():
    with Launcher(variables=harness.environment()) as launcher:
        yield launcher


@pytest.fixture
def timed(server, tmp_path, monkeypatch):
    """Writes train.py in the current folder, and returns its outcome."""
    monkeypatch.chdir(tmp_path)

    def run(source, *arguments, prelude=PRELUDE, counts=False, timeout=200, writable=(), words=("train.py",)):
        (tmp_path / "train.py").write_text(prelude + textwrap.dedent(source))
        spec, case = script_target.resolve([*words, *arguments], writable).single()
        with Launcher(variables=server.variables, timeout=timeout, cwd=tmp_path) as launcher:
            launcher.start_beside(server)
            return Task(launcher, spec, case, Budget(max_time=0.05, counts=counts)).outcome()

    return run


@pytest.fixture
def measured(timed):
    def run(*arguments, **options):
        outcome = timed(*arguments, **options)
        assert outcome.status == "measured", outcome.reason + "\n" + outcome.detail
        return outcome.measurement

    return run
