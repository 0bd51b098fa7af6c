"""A commit's side runs that commit's code, and never the candidate's."""

import json
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from ab_fakes import commit, git, script_checkouts, scripted, task, through_options
from builds import BUILD, make, output
from fake_worker import FakeLauncher
from harness import ROOT
from stepbench.core.cases.node import Node
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.launch import provenance
from stepbench.launch.builds.commit import Checkout
from stepbench.launch.builds.installed import refuse_stale_copies
from stepbench.launch.builds.layered_venv import LayeredVenv

# Run by the interpreter under test, whose packages decide where the other side imports from.
WHICH_NET = """
import os, subprocess
from stepbench.launch.builds import names
built = names.parse("git:main").make(lambda text: None)
code = "import sys; del sys.path[0]; import net; print(net.SIDE)"
subprocess.run([built.python, "-c", code], env=os.environ | built.variables, cwd=built.cwd, check=True)
"""


@pytest.mark.parametrize(
    ("origin", "source"),
    [("folder", "src/net"), ("folder", "lib"), ("wheel", "net"), ("wheel", "python/net"), (None, "net")],
)
def test_an_installed_copy_that_differs_from_the_tree_is_refused(tree, tmp_path, monkeypatch, origin, source):
    refuse_stale_copies()
    name = "my.net" if origin == "wheel" else "another"
    files = {"__init__.py": "", "layers.py": "fast"}
    commit(tree, {f"{source}/{file}": text for file, text in files.items()})
    commit(tree, {"pyproject.toml": f"[project]\nname = '{name}'", "tests/__init__.py": "# other"})
    site = tmp_path / "site-packages"
    shutil.copytree(tree / source, site / "net")
    (info := site / "my_net-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-net\nVersion: 1\n")
    (info / "RECORD").write_text("".join(f"net/{file},,\n" for file in files))
    if origin == "folder":
        (info / "direct_url.json").write_text(json.dumps({"url": tree.as_uri(), "dir_info": {}}))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    refuse_stale_copies()
    (tree / source / "layers.py").write_text("slow")
    if source.endswith("net"):
        refuse_stale_copies([ModelSpec("a", "", import_paths=(str((tree / source).parent),))])
    with pytest.raises(UsageError, match=r"my-net .*layers.py.*pip install -e") if origin else nullcontext():
        refuse_stale_copies()


@pytest.mark.parametrize("origin", ["folder", "wheel"])
@pytest.mark.parametrize("source", ["src/net", "net", "python/deep/net", "renamed"])
def test_a_baseline_never_runs_an_installed_copy_of_the_candidate(
    tree, tmp_path, monkeypatch, origin, source
):
    commit(
        tree, {f"{source}/__init__.py": "SIDE = 'baseline'", "pyproject.toml": "[project]\nname = 'my-net'"}
    )
    commit(tree, {f"{source}/__init__.py": "SIDE = 'candidate'"})
    shutil.copytree(tree / source, (site := tmp_path / "target") / "net")
    (info := site / "my_net-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-net\nVersion: 1\n")
    (info / "RECORD").write_text("net/__init__.py,,\n")
    if origin == "folder":
        (info / "direct_url.json").write_text(json.dumps({"url": tree.as_uri(), "dir_info": {}}))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    if source == "renamed":
        with pytest.raises(UsageError, match=r"would load renamed/__init__.py from your installed copy"):
            make("git:HEAD~1")
        return
    path = make("git:HEAD~1").variables["PYTHONPATH"]
    assert (
        output(sys.executable, "import net; print(net.SIDE)", PYTHONPATH=path, PYTHONSAFEPATH="1")
        == "baseline"
    )
    own = make("git:HEAD~1").paths.checkout / source / "__init__.py"
    assert provenance.source_names([own]) == {str(own): f"{source}/__init__.py"}
    assert provenance.source_names([])[str(site / "net/__init__.py")] == f"{source}/__init__.py"


@pytest.mark.parametrize("install", ["PYTHONPATH", "pth", "hook", "copy", "moved to src"])
def test_the_baseline_imports_its_own_package(tree, tmp_path, install):
    commit(tree, {("" if install == "moved to src" else "src/") + "net/__init__.py": "SIDE = 'baseline'"})
    git(tree, "checkout", "-qb", "work")
    commit(tree, {"src/net/__init__.py": "SIDE = 'candidate'"})
    candidate = LayeredVenv(tmp_path / "env")
    candidate.create()
    path = str(ROOT / "src") + (f"{os.pathsep}src" if install in ("PYTHONPATH", "moved to src") else "")
    if install == "pth":
        (candidate.packages / "net.pth").write_text(str(tree / "src"))
    if install in ("hook", "copy"):
        (info := candidate.packages / "net-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: net\nVersion: 1\n")
        origin = {"url": tree.as_uri(), "dir_info": {"editable": install == "hook"}}
        (info / "direct_url.json").write_text(json.dumps(origin))
        (candidate.packages / "net.py").write_text("SIDE = 'candidate'")
    assert output(candidate.python, WHICH_NET, PYTHONPATH=path) == "baseline"


def test_a_commit_runs_its_own_benchmark_or_else_the_candidates(tree):
    commit(
        tree,
        {"models/old.py": BUILD, "models/old.toml": "revision = 7", "tests/test_a.py": "def test_old(): ..."},
    )
    commit(tree, {"models/added.py": BUILD, "tests/test_a.py": "def test_old(): ...\ndef test_added(): ..."})
    built = make("git:HEAD~1")
    checkout = built.paths.checkout
    own = built.benchmark(ModelSpec("old", str(tree / "models/old.py")), FakeLauncher())
    assert (own.spec.path, own.spec.revision, own.notes) == (str(checkout / "models/old.py"), 7, ())

    def function(name):
        node = Node((name,), str(tree), str(tree), str(tree / "pytest.ini"))
        launcher = FakeLauncher(has_benchmark=lambda spec: spec["name"] == "test_old")
        return built.benchmark(
            ModelSpec(name, str(tree / "tests/test_a.py"), test=node, import_paths=(str(tree),)), launcher
        )

    own = function("test_old").spec
    assert (own.path, own.import_paths) == (str(checkout / "tests/test_a.py"), (str(checkout),))
    for lent in (
        function("test_added"),
        built.benchmark(ModelSpec("added", str(tree / "models/added.py")), FakeLauncher()),
    ):
        assert Path(lent.spec.path).is_relative_to(checkout) and "has no benchmark" in lent.notes[0]
        assert lent.explain(CaseFailed("error", "ImportError")).status == "skipped"
    assert own.test == Node(("test_old",), str(checkout), str(checkout), ini=None)


@pytest.mark.slow
def test_a_worker_tells_whether_a_commit_has_a_benchmark(tree):
    decorated = (
        "import stepbench\nclass Base:\n    @stepbench.benchmark\n    def test_inherited(self, case): ..."
    )
    tests = (
        "from base import Base\nclass TestA(Base):\n    def test_plain(self, benchmark): ...  # test_absent"
    )
    commit(tree, {"base.py": decorated, "test_a.py": tests, "test_broken.py": "def"})
    built = make("git:main")
    with built.launcher({}, 60) as launcher:

        def is_own(file, name):
            spec = ModelSpec(name, str(tree / file), test=Node(("TestA", name), str(tree), str(tree)))
            return not built.benchmark(spec, launcher).borrowed

        assert is_own("test_a.py", "test_inherited") and is_own("test_broken.py", "test_any")
        assert not is_own("test_a.py", "test_plain") and not is_own("test_a.py", "test_absent")


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_commits_worker_reads_relative_paths_in_its_checkout(tree, monkeypatch, start):
    model = "import os\ndef describe(name):\n    return {'unit': open('unit').read(), 'domain': os.environ['PWD']}"
    commit(tree, {"bench/unit": "old", "bench/net.py": model})
    (tree / "bench/unit").write_text("new")
    monkeypatch.chdir(tree / "bench")
    built = make("git:main")
    with built.launcher({"STEPBENCH_START": start}, 60) as launcher:
        seen = launcher.describe(ModelSpec("net", str(tree / "bench/net.py")))
    assert seen == {"unit": "old", "domain": str(built.paths.checkout / "bench")}


@pytest.mark.parametrize(
    ("file", "imported", "verdict", "words"),
    [
        ("models/old.py", "baseline", "slower", "; the baseline <checkout>"),
        ("models/old.py", "candidate", "incomparable", "it loaded net.py from the working tree"),
        ("models/added.py", "baseline", "slower", "ran on the baseline's code"),
        ("fresh/added.py", "candidate", "incomparable", "it loaded net.py from the working tree"),
        ("fresh/added.py", "baseline", "slower", "ran on the baseline's code"),
        ("models/added.py", None, "new", "runs none of its code"),
    ],
)
def test_what_the_baseline_imported_decides_whether_it_is_a_baseline(
    tree, monkeypatch, file, imported, verdict, words
):
    commit(tree, {"net.py": "10", "models/old.py": BUILD})
    commit(tree, {"net.py": "20", file: BUILD})

    def launcher(self, *_):
        found = scripted(self.paths.checkout)
        found.imports[:] = {"baseline": found.imports, "candidate": [str(tree / "net.py")], None: []}[
            imported
        ]
        return found

    script_checkouts(monkeypatch)
    monkeypatch.setattr(Checkout, "launcher", launcher)
    candidate = task(scripted(tree), ModelSpec(Path(file).stem, str(tree / file)))
    found = through_options({"against": "git:HEAD~1"}, candidate).comparison
    assert (found.verdict, bool(found.failures)) == (verdict, verdict != "new")
    assert words in " ".join([*found.notes, *found.failures])
