"""The folder that holds checkouts, environments, uncommitted changes and unfinished bisections."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.store.files import write_atomically

KINDS = ("git", "pip", "changes", "bisect")
# Written last, so it marks an entry as whole. Its time is that of the entry's last use.
LABEL = "label.txt"
# A tool that failed with less room than this is taken to have run out of it.
LEAST_ROOM_BYTES = 8 * 2**20


class CacheError(UsageError):
    """The cache failed, as when its disk is full. That says nothing of the build that was being made."""


@contextlib.contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(
            f"cannot prepare {label} in the cache, {root()}: {error}; make room with "
            "`stepbench cache clear`, or move it with STEPBENCH_CACHE"
        ) from None


def root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "stepbench"
    return Path(os.environ.get("STEPBENCH_CACHE") or usual).expanduser().resolve()


def in_checkout(path: Path) -> Path | None:
    """From the top of the checkout that holds it: past an entry and its tree."""
    return Path(*path.relative_to(root()).parts[2:]) if path.is_relative_to(root()) else None


def digest(key: Any) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Entry:
    folder: Path

    @classmethod
    def of(cls, kind: str, key: Any) -> Entry:
        return cls(root() / f"{kind}-{digest(key)}")

    @property
    def label(self) -> str | None:
        """None until it is whole."""
        path = self.folder / LABEL
        return os.fsdecode(path.read_bytes()) if path.exists() else None

    @property
    def last_used(self) -> datetime:
        return datetime.fromtimestamp((self.folder / LABEL if self.label else self.folder).stat().st_mtime)

    @property
    def size(self) -> int:
        return sum(path.lstat().st_size for path in self.folder.rglob("*"))

    def ensure(self, label: str, make: Callable[[Path], None]) -> Path:
        """In place, since environments and builds record their own path."""
        with writing(label), self._locked():
            if self.label is None:
                self._make(make)
            write_atomically(self.folder / LABEL, os.fsencode(label))
        return self.folder

    def remove(self) -> None:
        try:
            with self._locked():
                (self.folder / LABEL).unlink(missing_ok=True)
                shutil.rmtree(self.folder)
        except OSError as error:
            raise CacheError(f"cannot remove {self.folder}: {error}") from None

    def _make(self, make: Callable[[Path], None]) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)  # it holds the user's source
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(shutil.rmtree, self.folder, ignore_errors=True)
            try:
                make(self.folder)
            except UsageError:
                with tempfile.TemporaryFile(dir=self.folder.parent) as probe:
                    probe.write(os.urandom(LEAST_ROOM_BYTES))
                raise
            unfinished.pop_all()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock

        locks = self.folder.parent / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(locks / self.folder.name):
            yield


def entries() -> list[Entry]:
    """The least recently used first. Nothing else in the folder is ours to list or remove."""
    present = [
        Entry(path) for kind in KINDS for path in root().glob(f"{kind}-{'[0-9a-f]' * 12}") if path.is_dir()
    ]
    return sorted(present, key=lambda entry: entry.last_used)
