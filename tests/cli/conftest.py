"""Runs `stepbench tune` in this process, on a scripted launcher."""

import random
from pathlib import Path

import pytest

import harness
from stepbench.cli import main as cli
from stepbench.cli import tune as front
from stepbench.launch import sweep
from stepbench.launch.ab import pair
from stepbench.launch.tune.trials import Clock


@pytest.fixture
def tune(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.setattr(pair, "CHANCE", random.Random(0))

    def run(launcher, *arguments, model="resnet18"):
        Path("best.toml").unlink(missing_ok=True)
        for module in (front, sweep):
            monkeypatch.setattr(module, "Launcher", lambda **_: launcher)
        monkeypatch.setattr(front, "Clock", lambda seconds: Clock(seconds, lambda: len(launcher.jobs)))
        code = cli.main(["tune", model, "-o", "best.toml", *arguments])
        return harness.Result(code, *capsys.readouterr(), tmp_path)

    return run
