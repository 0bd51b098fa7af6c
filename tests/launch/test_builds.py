"""Checkouts, environments and their cache, with real git and pip and without torch."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from ab_fakes import commit, git, project, script_checkouts, scripted, task, through_options
from fake_worker import FakeLauncher
from harness import ROOT
from stepbench.cli.main import main
from stepbench.core.cases.node import Node
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.launch import provenance
from stepbench.launch.builds import cache, names
from stepbench.launch.builds.commit import Checkout, Commit
from stepbench.launch.builds.installed import refuse_stale_copies
from stepbench.launch.builds.layered_venv import LayeredVenv
from stepbench.launch.builds.packages import Packages
from stepbench.launch.builds.repository import Repository

BUILD = "def build(case): ...\n"
# Run by the interpreter under test, whose packages decide where the other side imports from.
WHICH_NET = """
import os, subprocess
from stepbench.launch.builds import names
built = names.parse("git:main").make(lambda text: None)
code = "import sys; del sys.path[0]; import net; print(net.SIDE)"
subprocess.run([built.python, "-c", code], env=os.environ | built.variables, cwd=built.cwd, check=True)
"""


@pytest.fixture
def tree(monkeypatch, tmp_path):
    return project(monkeypatch, tmp_path)


def make(text, command=None):
    return names.parse(text, command).make(print)


def output(python, code, **variables):
    done = subprocess.run([python, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def test_a_checkout_is_whole_and_leaves_the_users_repository_alone(tree, tmp_path, monkeypatch):
    commit(tmp_path / "library", {"part.py": "1"})
    commit(tree, {"net.py": "old", "bench/a b.py": "", ".gitattributes": "bench export-ignore"})
    git(tree, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(tmp_path / "library"))
    commit(tree, {})
    git(tree, "tag", "-am", "first", "v1")
    commit(tree, {"net.py": "new"})
    (tree / "net.py").write_text("uncommitted")
    monkeypatch.setenv("GIT_INDEX_FILE", str(tree / ".git/index"))  # as in a hook
    before = snapshot(tree)
    checkout = make("git:HEAD~1").paths.checkout
    assert snapshot(tree) == before
    assert (checkout / "net.py").read_text() == "old"
    assert (checkout / "bench/a b.py").exists() and (checkout / "library/part.py").exists()
    assert git(checkout, "describe") == "v1"
    said = []
    assert names.parse("git:v1").make(said.append).paths.checkout == checkout and not said


def contents(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def add_submodule(tree, tmp_path):
    commit(tmp_path / "library", {"part.py": "1", "other.py": "1"})
    git(tree, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "third/library")
    return commit(tree, {})


def test_uncommitted_changes_are_kept_privately_and_come_back_exactly(tree, tmp_path):
    commit(tree, dict.fromkeys(["edited.py", "staged.py", "gone.py", "moved.py", "data.bin", "a/b.py"], "1"))
    head, repository = add_submodule(tree, tmp_path), Repository(tree)
    (tree / "untracked.py").write_text("")
    assert repository.keep_changes() is None and not cache.entries()
    (tree / "untracked.py").unlink()
    for name in ("edited.py", "staged.py", "né w.py"):
        (tree / name).write_text("2\r\n")
    (tree / "data.bin").write_bytes(bytes(range(256)))
    (tree / "gone.py").unlink()
    (tree / "a").rename(tmp_path / "outside")
    (tree / "a").symlink_to(tmp_path / "outside")
    git(tree, "add", "staged.py", "né w.py", "a")
    git(tree, "mv", "moved.py", "there.py")
    commit(tree / "third/library", {"part.py": "2"})
    (tree / "third/library/other.py").write_text("2")
    digest = repository.changes()
    saved = Commit(repository, head, changes=digest)
    with pytest.raises(UsageError, match="changes are not in this machine's cache"):
        saved.make(print)

    before, expected = snapshot(tree), contents(tree)
    assert repository.keep_changes() == digest and snapshot(tree) == before
    (tree / "third/library/other.py").write_text("3")
    assert repository.changes() != digest
    assert contents(saved.make(print).paths.checkout) == expected and (tmp_path / "outside/b.py").exists()
    assert {entry.folder.stat().st_mode & 0o777 for entry in cache.entries()} == {0o700}
    assert digest in saved.label and saved.identity != Commit(repository, head).identity


def test_a_replay_never_runs_todays_file_for_a_benchmark_that_was_untracked(tree, tmp_path):
    head = commit(tree, {"net.py": "1"})
    built = Commit(Repository(tree), head, replay=True).make(print)
    for path in (tree / "mine.py", tmp_path / "mine.py"):
        path.write_text(BUILD)
        with pytest.raises(UsageError, match="did not track the benchmark mine"):
            built.benchmark(ModelSpec("mine", str(path)), FakeLauncher())


def test_a_checkout_gains_a_submodule_that_is_initialised_later(tree, tmp_path):
    commit(tree, {"net.py": ""})
    add_submodule(tree, tmp_path)
    git(tree, "submodule", "deinit", "-q", "--all")
    assert not (make("git:main").paths.checkout / "third/library/part.py").exists()
    git(tree, "-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init")
    assert (make("git:main").paths.checkout / "third/library/part.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", [None, "head -c 3000000 /dev/zero > out", "cp /dev/zero /dev/full"])
def test_a_full_disk_is_the_caches_fault_and_not_the_commits(tree, command):
    commit(tree, {"data": "" if command else "0" * 3_000_000})
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    if "/dev/full" not in str(command):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, usual[1]))
    try:
        with pytest.raises(cache.CacheError, match=r"in the cache.*STEPBENCH_CACHE"):
            names.parse("git:main", command).make(lambda text: None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not cache.entries()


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


def test_an_unknown_ref_and_a_shallow_clone_get_a_remedy(tree, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="need a git repository"):
        make("git:main")
    first = commit(tree, {"net.py": "1"})
    commit(tree, {"net.py": "2"})
    git(tree, "branch", "release")
    for ref in ("mian", "--help"):
        with pytest.raises(UsageError, match=r"is no commit.*git fetch"):
            make(f"git:{ref}")
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", tree.as_uri(), "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    with pytest.raises(UsageError, match=r"shallow.*fetch-depth: 0"):
        make(f"git:{first}")
    with pytest.raises(UsageError, match="use origin/release"):
        make("git:release")
    assert (make("git:origin/release").paths.checkout / "net.py").read_text() == "2"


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


@pytest.mark.slow
def test_a_build_command_runs_once_in_the_checkout_with_an_environment_of_its_own(tree):
    commit(tree, {"net.py": ""})
    command = "command -v pip >> built"
    built = [make("git:main", command) for _ in range(2)][-1]
    assert (built.paths.checkout / "built").read_text().split() == [str(Path(built.python).with_name("pip"))]
    assert Path(built.python).is_relative_to(cache.root()) and not (tree / "built").exists()
    with pytest.raises(UsageError, match="exited with code 3: no compiler"):
        make("git:main", "echo no compiler; exit 3")
    assert len(cache.entries()) == 1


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


def wheel(folder, name, version, needs=None):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        info = f"{name}-{version}.dist-info"
        file.writestr(f"{name}.py", f"VERSION = {version!r}")
        more = f"Requires-Dist: {needs}\n" if needs else ""
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{more}")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_pip_replaces_a_package_and_those_that_pin_it_and_leaves_the_candidates(
    tree, tmp_path, monkeypatch, capsys
):
    for version in "12":
        wheel(tree, "sbengine", version)
        wheel(tree, "sbvision", version, f"sbengine=={version}")
    candidate = LayeredVenv(tmp_path / "env")
    candidate.create()
    for path in tree.glob("*-2-*.whl"):
        zipfile.ZipFile(path).extractall(candidate.packages)
    before = snapshot(candidate.packages)
    versions = "import sbengine, sbvision, pytest; print(sbengine.VERSION, sbvision.VERSION)"
    script = f"""
import subprocess, sys
from stepbench.launch.builds import names
subprocess.run([names.parse("pip:sbengine>=1,<2").make(sys.stderr.write).python, "-B", "-c", {versions!r}])
"""
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tree), "PIP_TARGET": str(candidate.packages)}
    assert output(candidate.python, script, PYTHONPATH=str(ROOT / "src"), **settings) == "1 1"
    assert snapshot(candidate.packages) == before

    (stranger := cache.root() / "git-notes").mkdir()
    assert main(["cache"]) == 0 and "pip:sbengine>=1,<2" in capsys.readouterr().out
    assert main(["cache", "clear", "pipp"]) == 4
    assert main(["cache", "clear", "git"]) == 0 and len(cache.entries()) == 1
    assert main(["cache", "clear"]) == 0 and not cache.entries() and stranger.exists()


@pytest.mark.slow
def test_no_setting_sends_a_builds_installer_to_the_users_environment(tree, tmp_path, monkeypatch):
    commit(tree, {"net.py": ""})
    users = tmp_path / "users"
    places = [
        "UV_PROJECT_ENVIRONMENT",
        "UV_PYTHON",
        "UV_PROJECT",
        "PDM_PYTHON",
        "PDM_PROJECT",
        "CONDA_PREFIX",
    ]
    for name in (*places, "VIRTUAL_ENV", "PIP_TARGET", "PIP_PYTHON", "PYTHONUSERBASE"):
        monkeypatch.setenv(name, str(users))
    monkeypatch.setenv("UV_SYSTEM_PYTHON", "1")
    monkeypatch.setenv("PYO3_PYTHON", sys.executable)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    (tmp_path / "pip.conf").write_text(f"[global]\nprefix = {users}\n[install]\nonly-binary = a")
    (tmp_path / "uv.toml").write_text(f"[pip]\ntarget = '{users}'")
    built = make("git:main", "env > seen && ! conda env update 2> refused && ! uv pip install . 2>> refused")
    seen = (built.paths.checkout / "seen").read_text().splitlines()
    assert not [line for line in seen if line.endswith((str(users), sys.executable, "SYSTEM_PYTHON=1"))]
    assert {f"UV_PYTHON={built.python}", "PIP_ONLY_BINARY=a", f"PIP_CONFIG_FILE={os.devnull}"} <= set(seen)
    assert re.search("conda installs only.*\n`target` in", (built.paths.checkout / "refused").read_text())


def test_commas_part_requirements_but_not_their_bounds():
    found = Packages.parse("torch>=2.9, <2.12,numpy , hub[a,b]==1,")
    assert found.requirements == ("torch>=2.9, <2.12", "numpy", "hub[a,b]==1")
