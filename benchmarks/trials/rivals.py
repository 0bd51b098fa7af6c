"""Trials of pytest-benchmark and asv on the same commits, each with its default sampling."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import sys
from pathlib import Path

from trials import commands, sizes
from trials.commands import Done
from trials.project import NETWORK, Project
from trials.trial import Finding, Outcome, Trial

PYTEST_FILE = """\
from _bare_step import warm_step

def test_step(benchmark):
    benchmark(warm_step{arguments})
"""
# asv calls setup before every sample, so the warm step is kept. Each process notes whose code it has.
ASV_FILE = """\
import functools, os, _network
from ._bare_step import warm_step

@functools.cache
def kept_step():
    with open({versions!r}, "a") as file:
        print(os.path.getsize(_network.__file__), file=file)
    return warm_step{arguments}

class Step:
    def setup(self):
        self.step = kept_step()

    def time_step(self):
        self.step()
"""
INSTALL = f"python -c \"import shutil, sysconfig; shutil.copy('{NETWORK}', sysconfig.get_path('purelib'))\""
ASV_RATIO = re.compile(r"\|\s*~?([\d.]+)\s*\|\s*bench\.Step\.time_step")


def pytest_benchmark(trial: Trial) -> Outcome:
    project = Project(trial)
    _write(project, "test_step.py", PYTEST_FILE)

    def run(log: str, *options: str) -> Done:
        words = ["-m", "pytest", "rival", "-p", "no:stepbench", *options]
        return commands.python(
            words, project.path, trial.folder / f"{log}.txt", {"PYTHONPATH": str(project.path / "models")}
        )

    project.take_baseline("pytest-benchmark", lambda: run("baseline", "--benchmark-autosave").check())
    (baseline,) = project.path.glob(".benchmarks/*/*.json")
    project.commit(trial.row.percent)
    saved, gate = trial.folder / "result.json", f"--benchmark-compare-fail=median:{trial.row.gate}%"
    done = run("printed", "--benchmark-compare", gate, f"--benchmark-json={saved}")
    regressed = "Performance has regressed" in done.printed
    if done.exit_code and not regressed:
        return _outcome(trial, done, Finding("error"))
    before, after = (
        json.loads(each.read_text())["benchmarks"][0]["stats"]["median"] for each in (baseline, saved)
    )
    return _outcome(trial, done, Finding("failed" if regressed else "passed", after / before, step=after))


def asv(trial: Trial) -> Outcome:
    """Its virtualenv is made once, untimed. It sees this torch, and a commit is installed by copying one file."""
    project, versions = Project(trial), trial.folder / "versions.txt"
    project.commit(trial.row.percent)
    rival = _write(project, "bench.py", ASV_FILE, versions=str(versions))
    (rival / "__init__.py").touch()
    configuration = {
        "version": 1,
        "project": "planted",
        "repo": str(project.path),
        "branches": ["main"],
        "benchmark_dir": str(rival),
        "environment_type": "virtualenv",
        "env_dir": str(trial.shared / "asv-env"),
        "build_command": [],
        "install_command": [INSTALL],
        "uninstall_command": [],
    }
    (trial.folder / "asv.conf.json").write_text(json.dumps(configuration, indent=2))

    def run(log: str, *words: str, **variables: str) -> Done:
        variables["PYTHONPATH"] = os.pathsep.join(
            str(Path(each).resolve()) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each
        )
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return commands.python(["-m", "asv", *words], trial.folder, trial.folder / f"{log}.txt", variables)

    # asv describes the machine in a file of the home folder.
    home = str(trial.shared)
    if not (trial.shared / ".asv-machine.json").exists():
        made = run("setup", "setup")  # it exits 1 when it succeeds too
        sites = list(trial.shared.glob("asv-env/*/lib/*/site-packages"))
        if not sites:
            made.check()
        for site in sites:
            (site / "torch.pth").write_text(str(importlib.metadata.distribution("torch").locate_file("")))
        run("machine", "machine", "--yes", HOME=home).check()
    options = [
        f"--factor={1 + trial.row.gate / 100}",
        "--interleave-rounds",
        "--no-only-changed",
        "--show-stderr",
    ]
    done = run(
        "printed",
        "continuous",
        *options,
        "HEAD~1",
        "HEAD",
        HOME=home,
    )
    ratio = ASV_RATIO.search(done.printed)
    if not ratio or len(set(versions.read_text().split())) != 2:
        return _outcome(trial, done, Finding("error", notes=["it did not time both commits"]))
    return _outcome(trial, done, Finding("failed" if done.exit_code else "passed", float(ratio[1])))


def require_asv() -> None:
    if not importlib.util.find_spec("asv"):
        sys.exit("asv is missing. Run `pip install --target DIR asv` and set PYTHONPATH=DIR, or use --only.")


def _write(project: Project, name: str, template: str, **more: str) -> Path:
    (setting,) = project.trial.settings
    arguments = (setting.kind, setting.mode, sizes.size(project.trial, setting), setting.threads)
    rival = project.path / "rival"
    rival.mkdir()
    shutil.copy(commands.PLANTED / "_bare_step.py", rival)
    (rival / name).write_text(template.format(arguments=arguments, **more))
    return rival


def _outcome(trial: Trial, done: Done, finding: Finding) -> Outcome:
    right = finding.verdict == ("failed" if trial.row.percent else "passed")
    return Outcome(right, done.exit_code, done.seconds, [finding])
