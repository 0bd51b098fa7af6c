"""What the tests of A/B runs, replays and bisections share: scripted sides, and small git repositories."""

import os
import subprocess

from fake_worker import FakeLauncher
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.launch.ab.sides import Sides
from stepbench.launch.baselines import LiveBaseline
from stepbench.launch.builds import import_roots
from stepbench.launch.builds.commit import Checkout
from stepbench.launch.plan import Plan
from stepbench.launch.task import Task
from stepbench.verdict.gate import Gate

SPEC = ModelSpec("probe", "/nowhere/probe.py")
GATE = Gate.parse(["5%"])


def task(launcher, spec=SPEC, **axes):
    return Task(launcher, spec, Case(spec.name, **axes), Budget(max_time=0.1))


def through_options(given, candidate):
    """An A/B run of that task, as the sweep makes it."""
    with Sides(candidate.launcher, print) as sides:
        return LiveBaseline(Plan.from_options(Selection(), given), sides).measure(candidate, Task.outcome)


def steady(seconds):
    return lambda case, n: seconds


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(["git", *who, *arguments], cwd=folder, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files, message="a change"):
    """Starts the repository if need be. None deletes a file."""
    folder.mkdir(exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def project(monkeypatch, tmp_path):
    """An empty folder to work in, with a cache of its own."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("STEPBENCH_CACHE", str(tmp_path / "cache"))
    return (tmp_path / "project").resolve()


def one_line(path, seconds, operators):
    site = {"operator": "aten::mm", "stack": [f"{path}:1"]}
    return {"rows": [{"site": site, "amounts": {"time": seconds, "operators": operators}}]}


def scripted(tree, **answers):
    """Workers that do as the tree's net.py says: it holds a step's milliseconds, then its operators."""

    def read():
        words = (tree / "net.py").read_text().split()
        if not words[0].isdecimal():
            raise CaseFailed("error", f"SyntaxError: {words[0]}")
        return int(words[0]) / 1000 * float(os.environ.get("MACHINE", 1)), int(words[-1])

    return FakeLauncher(
        lambda case, n: read()[0],
        lambda case: {"counts": {"operators": read()[1]}},
        imports=[str(tree / "net.py")],
        lines=lambda **_: one_line(tree / "net.py", *read()),
        **answers,
    )


def script_checkouts(monkeypatch):
    monkeypatch.setattr(Checkout, "launcher", lambda self, *_: scripted(self.paths.checkout))
    monkeypatch.setattr(import_roots, "_workers_path", list)
    monkeypatch.setattr(import_roots.PathMap, "installed", lambda self: ())
