"""A git repository whose model files say how their steps behave, so that any checkout of it runs without torch."""

import json
import os
import re
from pathlib import Path

from ab_fakes import commit, git, one_line
from fake_worker import FakeLauncher, FakeWorker
from stepbench.catalog.registry import Catalog
from stepbench.catalog.selection import Selection
from stepbench.core.errors import CaseFailed
from stepbench.launch.builds import import_roots
from stepbench.launch.builds.commit import Checkout
from stepbench.launch.plan import Plan
from stepbench.launch.sweep import Sweep

USUAL = {"ms": 100, "length": 8, "answer": 1, "operators": 10, "parameters": 5, "leak": 0, "skips": False}


def skip_the_catalogue(monkeypatch):
    """Reading its files is most of a sweep's time over a fake worker."""
    add = Catalog._add_folder
    monkeypatch.setattr(Catalog, "_add_folder", lambda self, path: path == self._built_in or add(self, path))


def script_of(job):
    return USUAL | json.loads(re.search("SCRIPT = '(.*)'", Path(job["spec"]["path"]).read_text())[1])


class ScriptedWorker(FakeWorker):
    """MACHINE scales every step. LIBRARY is a file outside the repository, which holds operators of its own."""

    def prepare(self, job):
        self.script, library = script_of(job), os.environ.get("LIBRARY")
        if self.script["skips"]:
            raise CaseFailed("skipped", "it skips itself")
        self.script["operators"] += int(Path(library).read_text().split()[0]) if library else 0
        self.files = [job["spec"]["path"], *filter(None, [library])]
        return super().prepare(job) | {"imports": self.files}

    def imports(self):
        return self.files

    def lines(self, **_):
        return one_line(self.files[0], self._seconds(1), self.script["operators"])

    def _seconds(self, steps):
        return steps * self.script["ms"] / 1000 * float(os.environ.get("MACHINE", 1))

    def finish(self, samples):
        script = self.script
        self.launcher.info = lambda case: {
            "inputs": f"2x{script['length']}",
            "parameters": script["parameters"],
            "leak_bytes_per_step": script["leak"],
            "counts": {"operators": script["operators"], "peak_tensor_bytes": 1000},
        }
        return super().finish(samples)

    def export_answer(self, job, path, precision):
        Path(path).write_text(str(script_of(job)["answer"]))

    def compare_answer(self, job, path, precision):
        agrees = Path(path).read_text() == str(script_of(job)["answer"])
        return {"error": 0.0, "problem": None if agrees else "output differs", "unchecked": None}


class ScriptedLauncher(FakeLauncher):
    def __init__(self, **environment):
        super().__init__()
        self.answers["environment"] |= environment
        for call in ("imports", "lines", "export_answer", "compare_answer"):
            del self.answers[call]

    def _new_worker(self, *_):
        return ScriptedWorker(self)


class Project:
    def __init__(self, folder, monkeypatch):
        self.tree, self.scripts, self.environment = (folder / "project").resolve(), {}, {}
        commit(self.tree, {".gitignore": ".benchmarks\n"})
        (self.tree / "models").mkdir()
        monkeypatch.chdir(self.tree)
        skip_the_catalogue(monkeypatch)
        monkeypatch.setenv("STEPBENCH_CACHE", str(folder / "cache"))
        monkeypatch.setattr(Checkout, "launcher", lambda *_: ScriptedLauncher(**self.environment))
        monkeypatch.setattr(import_roots.PathMap, "python_path", lambda *_: "")
        monkeypatch.setattr(import_roots.PathMap, "installed", lambda self: ())

    @staticmethod
    def _text(script):
        return f"SCRIPT = '{json.dumps(script)}'\ndef build(case): ...\n"

    def edit(self, model="net_a", **changes):
        self.scripts[model] = self.scripts.get(model, USUAL) | changes
        (self.tree / f"models/{model}.py").write_text(self._text(self.scripts[model]))
        git(self.tree, "add", "-A")
        return self

    def delete(self, model):
        del self.scripts[model]
        git(self.tree, "rm", "-qf", f"models/{model}.py")
        return self

    def commit(self):
        return commit(self.tree, {})

    def run(self, **given):
        cases = {
            "model": "net_*",
            "mode": "eval",
            "device": "cpu",
            "precision": "fp32",
            "models_dir": "models",
        }
        selection = Selection.parse(cases)
        self.launcher = ScriptedLauncher(**self.environment)
        with Sweep(Plan.from_options(selection, {"max_time": 0.1} | given), launcher=self.launcher) as sweep:
            return sweep.run(sweep.catalog_cases()).run

    def save(self, **given):
        return self.run(save_as="run", **given)

    def night(self, gate="5%", **given):
        return self.save(compare=True, gate=gate, **given)


def comparison(run, model="net_a"):
    (found,) = (outcome.comparison for outcome in run.outcomes if f"[{model}-" in outcome.name)
    return found
