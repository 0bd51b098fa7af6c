"""pytest-benchmark's storage folder: numbered runs, in a subfolder for each OS and Python."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.store.files import check_writable, write_json
from stepbench.store.format import benchmark_objects

NUMBERED = "[0-9][0-9][0-9][0-9]*_*.json"
LOCK_SECONDS = 60
DEFAULT_STORAGE = ".benchmarks"


def number_of(path: Path) -> int:
    digits = path.name.partition("_")[0]
    return int(digits) if digits.isdecimal() else 0


class Storage:
    def __init__(self, location: str) -> None:
        if "://" in location and not location.startswith("file://"):
            raise UsageError(
                "--benchmark-storage: only a folder is supported, as runs must be saved atomically"
            )
        self.root = Path(location.removeprefix("file://")).resolve()
        self.notes = self.root / ".journal"
        """For journals, and for what is known of the runs besides their files."""

    def prepare(self) -> None:
        folder = self.root / benchmark_objects.machine_folder()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write to the storage folder {self.root}: {error.strerror}") from None
        check_writable(self.root)
        check_writable(folder)

    def files(self, pattern: str = NUMBERED) -> list[Path]:
        """From every subfolder, so that a Python upgrade loses nothing."""
        paths = [path for prefix in ("", "*/") for path in self.root.glob(prefix + pattern) if path.is_file()]
        return sorted(paths, key=lambda path: (number_of(path), path.name))

    def last_number(self) -> int:
        return max(map(number_of, self.files()), default=0)

    def named(self, name: str) -> list[Path]:
        """A file, or the runs whose names start so, as `--benchmark-compare=0003` means."""
        if Path(name).is_file():
            return [Path(name)]
        if Path(name).is_absolute() or ".." in Path(name).parts:
            return []
        start = name.zfill(4) + "_" if name.isdigit() and len(name) < 4 else name
        return self.files(start.removesuffix(".json").rstrip("*") + "*.json")

    def save(self, document: Any, tag: str) -> Path:
        import filelock

        with filelock.FileLock(self.root / ".lock", timeout=LOCK_SECONDS):
            number = self.last_number() + 1
            path = self.root / benchmark_objects.machine_folder() / f"{number:04}_{tag}.json"
            path.parent.mkdir(exist_ok=True)
            write_json(path, document)
        return path
