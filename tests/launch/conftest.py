"""The folders that these tests work in."""

import random

import pytest

from ab_fakes import project
from scripted_project import skip_the_catalogue
from stepbench.launch.ab import pair


@pytest.fixture
def tree(monkeypatch, tmp_path):
    return project(monkeypatch, tmp_path)


@pytest.fixture
def shard_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    monkeypatch.setattr("pytest_benchmark.utils.get_commit_info", lambda *_: {"id": "unversioned"})
    monkeypatch.setattr("pytest_benchmark.utils.get_tag", lambda *_: "merged")
    skip_the_catalogue(monkeypatch)
    monkeypatch.setattr(pair, "CHANCE", random.Random(0))
