"""Checkouts and their cache, with real git and without torch."""

import resource
from pathlib import Path

import pytest

from ab_fakes import commit, git
from builds import BUILD, make, snapshot
from fake_worker import FakeLauncher
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.launch.builds import cache, names
from stepbench.launch.builds.commit import Commit
from stepbench.launch.builds.repository import Repository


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
