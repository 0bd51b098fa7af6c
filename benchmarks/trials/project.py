"""A trial's git repository. Commits are made alike each time, so every tool gets the same ones."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from trials import sizes
from trials.commands import PLANTED
from trials.trial import STEP_SECONDS, Trial

NETWORK = "models/_network.py"
IMPORTS = "import stepbench\nfrom _network import loss, make\n"
TEST = "@stepbench.benchmark({options})\ndef test_{name}(case):"
BODY = "    return stepbench.Model(*make({kind!r}, {size}), loss, items=1)\n"
GIT_VARIABLES = {"GIT_CONFIG_GLOBAL": os.devnull} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "trial", "EMAIL": "trial@example.org", "DATE": "2026-01-01T00:00:00Z"}.items()
}


def git(folder: Path, *words: str) -> str:
    return subprocess.check_output(
        ["git", *words], cwd=folder, env=os.environ | GIT_VARIABLES, text=True
    ).strip()


class Project:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.path = trial, trial.folder / "project"
        self.device = "cuda" if trial.row.fake_gpu else "cpu"
        self._commits = 0
        (self.path / "models").mkdir(parents=True)
        (self.path / ".gitignore").write_text(".benchmarks\n.pytest_cache\n__pycache__\nrival\n")
        (self.path / "pytest.ini").write_text("[pytest]\n")
        self._write_benchmarks()
        git(self.path, "init", "-q", "-b", "main")
        self.first = self.commit(0)

    def commit(self, percent: int) -> str:
        """Each also edits a comment, so one with the same percent changes the file and not its work."""
        self._commits += 1
        constants = {
            "PASSES": self.trial.row.passes,
            "FAULT": self.trial.row.fault,
            "PERCENT": percent,
            "SECONDS_PER_PERCENT": STEP_SECONDS / 100,
            "KEYS": sizes.keys(self.trial),
        }
        text = (PLANTED / "_network.py").read_text()
        for name, value in constants.items():
            text = re.sub(f"^{name} = .*", f"{name} = {value!r}", text, flags=re.MULTILINE)
        (self.path / NETWORK).write_text(text + "# An edit.\n" * self._commits)
        git(self.path, "add", ".")
        git(self.path, "commit", "-qm", f"Edit {self._commits}")
        return git(self.path, "rev-parse", "HEAD")

    def take_baseline(self, tool: str, save: Callable[[], object]) -> None:
        """Of the first commit. `save` makes it, unless another trial has left one."""
        here, kept = self.path / ".benchmarks", self.trial.shared / "baselines" / f"{tool}-{self.first[:10]}"
        if kept.exists():
            shutil.copytree(kept, here)
            return
        save()
        kept.parent.mkdir(exist_ok=True)
        Path(shutil.copytree(here, self.trial.folder / "baseline")).rename(kept)

    def _write_benchmarks(self) -> None:
        parts = [f'"""{", ".join(each.name for each in self.trial.settings)}"""', IMPORTS]
        for each in self.trial.settings:
            options = f"mode={each.mode!r}, device={self.device!r}" + ", threads=1" * bool(each.threads)
            head = TEST.format(options=options, name=each.name) if self.trial.is_test else "def build(case):"
            parts.append(head + "\n" + BODY.format(kind=each.kind, size=sizes.size(self.trial, each)))
        (self.path / "models" / ("test_speed.py" if self.trial.is_test else "planted.py")).write_text(
            "\n\n".join(parts)
        )
