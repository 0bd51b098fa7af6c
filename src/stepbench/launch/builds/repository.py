"""Reads the user's git repository, and never writes to it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.core.messages import lifetime
from stepbench.launch.builds import cache
from stepbench.launch.workers.child import Child

# Git sets these for its hooks. They would point a command in the cache at the user's own index.
REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
# These go through the whole tree, and run the user's filters. The others end within moments.
LASTING = ("checkout", "status", "ls-files")
SUBMODULE_MODE = "160000"

Changes = dict[str, tuple[str, str]]
"""By path: "file" and a digest, "submodule" and its commit, or "deleted"."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in REDIRECTS}


def git(folder: Path, *arguments: str) -> str:
    quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", "GIT_TERMINAL_PROMPT": "0"}
    settings = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor="]
    command = ["git", "-C", str(folder), *settings, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    options: dict[str, Any] = {"env": environment() | quiet, **pipes}
    try:
        with contextlib.ExitStack() as running:
            if arguments[0] in LASTING:
                process = running.enter_context(Child(command, **options)).process
            else:
                process = running.enter_context(subprocess.Popen(command, **options))
            output, errors = map(os.fsdecode, process.communicate())
    except FileNotFoundError:
        raise UsageError("git is not installed") from None
    if process.returncode:
        reason = errors.strip().partition("\n")[0] or f"it {lifetime.describe_exit(process.returncode)}"
        raise UsageError(f"git {arguments[0]} failed: {reason}")
    return output.removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    tree: Path

    @classmethod
    def here(cls) -> Repository:
        try:
            return cls(Path(git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve())
        except UsageError as error:
            raise UsageError(f"commits need a git repository in the current folder ({error})") from None

    def find(self, ref: str) -> str | None:
        try:
            return git(self.tree, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        except UsageError:
            return None

    def resolve(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        if self.find(f"origin/{ref}"):
            raise UsageError(f"there is no local branch {ref!r}; use origin/{ref}")
        if self.is_shallow:
            raise UsageError(
                f"this clone is shallow, and lacks {ref!r}; run `git fetch --unshallow`, "
                "or in GitHub Actions check out with `fetch-depth: 0`"
            )
        raise UsageError(f"{ref!r} is no commit of {self.tree}; check the name, or run `git fetch`")

    @property
    def is_shallow(self) -> bool:
        return git(self.tree, "rev-parse", "--is-shallow-repository") == "true"

    @property
    def is_dirty(self) -> bool:
        return any(self._changed_paths())

    def changes(self) -> str | None:
        """A digest of the uncommitted changes to tracked files, staged or not. None for a clean tree."""
        changes = self._changes()
        return cache.digest(changes) if changes else None

    def keep_changes(self) -> str | None:
        """Copies them to the cache, from where `apply_changes` takes them by the digest that is returned."""
        changes = self._changes()

        def keep(folder: Path) -> None:
            for name, (kind, _) in changes.items():
                if kind == "file":
                    _copy(self.tree / name, folder / "files" / name)
            (folder / "changes.json").write_text(json.dumps(changes))

        if not changes:
            return None
        digest = cache.digest(changes)
        cache.Entry.of("changes", digest).ensure(f"uncommitted changes {digest} of {self.tree}", keep)
        return digest

    def apply_changes(self, digest: str, checkout: Path) -> None:
        kept = cache.Entry.of("changes", digest)
        if kept.label is None:
            raise UsageError(f"its uncommitted changes are not in this machine's cache, {cache.root()}")
        changes: Changes = json.loads((kept.folder / "changes.json").read_text())
        # Parents first, and before anything is added, so that no link leads out of the checkout.
        for path in sorted(checkout / name for name in changes):
            if path.is_symlink() or path.is_file():
                path.unlink()
            elif path.is_dir():
                shutil.rmtree(path)
        for name, (kind, content) in changes.items():
            if kind == "file":
                _copy(kept.folder / "files" / name, checkout / name)
            elif kind == "submodule":
                Repository(self.tree / name).check_out(content, checkout / name)

    def _changes(self) -> Changes:
        try:
            return {path.relative_to(self.tree).as_posix(): _state(path) for path in self._changed_paths()}
        except OSError as error:
            raise UsageError(f"cannot read the changed file {error.filename}: {error.strerror}") from None

    def _changed_paths(self) -> Iterator[Path]:
        """A submodule comes before the paths in it."""
        scope = ("--untracked-files=no", "--ignore-submodules=untracked", "--no-renames")
        for row in filter(None, git(self.tree, "status", "--porcelain", "-z", *scope).split("\0")):
            yield (path := self.tree / row[3:])
            if _is_checked_out(path):
                yield from Repository(path)._changed_paths()

    def files(self, folder: Path) -> list[Path]:
        """Those below it that git does not ignore."""
        names = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
        return [folder / name for name in names if name]

    def subject(self, commit: str) -> str:
        return git(self.tree, "log", "-1", "--no-show-signature", "--format=%s", commit)

    def parents(self, commit: str) -> list[str]:
        return git(self.tree, "rev-parse", f"{commit}^@").split()

    def line(self, good: str, bad: str) -> list[str]:
        """From one to the other by first parents, so that a merged branch is one step."""
        if good == bad or git(self.tree, "rev-list", "-1", f"{bad}..{good}"):
            remedy = "run `git fetch --unshallow`" if self.is_shallow else "give the older commit first"
            raise UsageError(f"{good[:10]} is not an ancestor of {bad[:10]}; {remedy}")
        return [good, *git(self.tree, "rev-list", "--first-parent", "--reverse", f"{good}..{bad}").split()]

    def submodules(self, commit: str) -> dict[str, str]:
        """The commit of each, at any depth, by path. One that the user has not checked out is left out."""
        commits = {}
        for row in git(self.tree, "ls-tree", "-r", "-d", "-z", commit).split("\0"):
            entry, _, name = row.partition("\t")
            if entry.startswith(SUBMODULE_MODE) and _is_checked_out(self.tree / name):
                submodule = Repository(self.tree / name)
                commits[name] = submodule.resolve(entry.split()[2])
                commits |= {f"{name}/{path}": id for path, id in submodule.submodules(commits[name]).items()}
        return commits

    def check_out(self, commit: str, folder: Path) -> None:
        for name, id in {".": commit, **self.submodules(commit)}.items():
            Repository(self.tree / name)._check_out_alone(id, folder / name)

    def _check_out_alone(self, commit: str, folder: Path) -> None:
        """As a repository of its own that borrows our objects. `git worktree` would write in our .git."""
        common = self.tree / git(self.tree, "rev-parse", "--git-common-dir")
        object_format = git(self.tree, "rev-parse", "--show-object-format")
        # A build may take its version from the tags.
        tags = git(self.tree, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            git(folder, "init", "--quiet", f"--object-format={object_format}")
            (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
            if self.is_shallow:
                shutil.copy(common / "shallow", folder / ".git")
            (folder / ".git/packed-refs").write_bytes(os.fsencode(tags + "\n" if tags else ""))
            objects = git(folder, "rev-list", "--objects", "--missing=print", "--no-walk", commit)
            if "\n?" not in objects:
                git(folder, "checkout", "--quiet", "--detach", commit)
                if git(folder, "ls-files", "--deleted"):
                    raise OSError("git could not write every file")
                return
        except UsageError as error:  # git had all that it needed to read, so it could not write
            raise OSError(str(error)) from None
        raise UsageError(f"this clone lacks files of {commit[:10]}; clone it without --filter")


def _is_checked_out(submodule: Path) -> bool:
    return not submodule.is_symlink() and (submodule / ".git").exists()


def _state(path: Path) -> tuple[str, str]:
    if path.parent.resolve() != path.parent:  # a link has taken its folder's place
        return "deleted", ""
    if path.is_symlink():
        return "file", f"link to {path.readlink()}"
    if path.is_file():
        return "file", f"{hashlib.sha256(path.read_bytes()).hexdigest()} {os.access(path, os.X_OK)}"
    if _is_checked_out(path):
        return "submodule", Repository(path).resolve("HEAD")
    return "deleted", ""


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target, follow_symlinks=False)
