"""Reads results from files and folders, whichever tool wrote them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from stepbench.core.collector import collector_paused
from stepbench.core.errors import UsageError
from stepbench.core.results.run import Run
from stepbench.store.files import MAX_IMPORTED_BYTES, JsonFile, read_text
from stepbench.store.format.reader import NotARun, parse_run
from stepbench.store.importers import pytest_benchmark, rocm, timm, torchbench
from stepbench.store.importers.gpu_benchmark import folder as gpu_benchmark
from stepbench.store.importers.gpu_benchmark import setup
from stepbench.store.importers.gpu_benchmark.names import EXAMPLE, FileName, parse_name
from stepbench.store.importers.gpu_benchmark.timings import read_timings
from stepbench.store.importers.sheets.lines import read_lines
from stepbench.store.importers.sheets.rows import header_index
from stepbench.store.importers.walk import files_below

LOG_ENDINGS = (".log", ".txt", ".out")
SHEET_ENDINGS = (".csv", ".tsv")
T = TypeVar("T")


@dataclass(frozen=True)
class Sources:
    runs: list[Run] = field(default_factory=list)
    ignored: list[tuple[Path, str]] = field(default_factory=list)
    """What was found in a folder and not read, with the reason."""
    files: set[Path] = field(default_factory=set)
    """The files that were read, resolved."""


def read_sources(
    paths: Sequence[Path], batch_size: int | None = None, batch_sizes: Mapping[Path, int] | None = None
) -> Sources:
    """Runs come in the order of `paths`, and a file that is reached twice is read once.

    `batch_size` is per device, for imported results that do not record theirs. `batch_sizes` states it
    for the results at or below a path, and comes first.
    """
    reader = _Reader(batch_size, batch_sizes or {})
    found = {path: reader.find(path) for path in paths}
    with collector_paused():  # a history is millions of objects and no cycle
        reader.read([file for files in found.values() for file in files])
    for path, files in found.items():
        if not any(file.resolve() in reader.sources.files for file in files):
            raise UsageError(f"{path}: holds no result{_examples(path, reader.sources.ignored)}")
    return replace(reader.sources, runs=rocm.without_copies(reader.sources.runs))


def _examples(folder: Path, ignored: Sequence[tuple[Path, str]]) -> str:
    below = [(path, reason) for path, reason in ignored if folder in path.parents]
    below.sort(key=lambda entry: entry[0].suffix.lower() not in (".json", *SHEET_ENDINGS))
    shown = [f"{path.relative_to(folder)}: {reason}" for path, reason in below[:3]]
    more = [f"and {len(below) - 3} more"] if len(below) > 3 else []
    return f" ({'; '.join(shown + more)})" if below else ""


def _sheet_name(path: Path) -> FileName | None:
    return parse_name(path) if path.suffix.lower() in SHEET_ENDINGS else None


def _read_sheet(path: Path) -> list[Run]:
    lines = read_lines(path)
    for tool in (rocm, timm):
        if (start := header_index(lines, tool.is_column)) is not None:
            runs: list[Run] = tool.csv_runs(lines[start:], path)
            return runs
    raise UsageError(
        f"{path}: not a result: it has neither ROCm's or timm's columns nor a name like {EXAMPLE}"
    )


def _rocm_log(path: Path) -> str | None:
    try:
        text = read_text(path)
    except UsageError:  # it may still be a saved run, which has a higher limit
        return None
    return text if rocm.is_log(text) else None


class _Reader:
    def __init__(self, batch_size: int | None, batch_sizes: Mapping[Path, int]) -> None:
        self.sources = Sources()
        self._named: set[Path] = set()
        self._batch_size = batch_size
        self._batch_sizes = {path.resolve(): size for path, size in batch_sizes.items()}

    def find(self, path: Path) -> list[Path]:
        try:
            if not path.exists():
                raise UsageError(f"{path}: no such file or folder")
        except OSError as error:
            raise UsageError(f"{path}: cannot be read ({error.strerror})") from None
        if not path.is_dir():
            self._named.add(path.resolve())
            return [path]
        files, passed = files_below(path)
        self.sources.ignored.extend(passed)
        return files

    def read(self, files: Sequence[Path]) -> None:
        unique: dict[Path, Path] = {}
        for file in files:
            unique.setdefault(file.resolve(), file)
        sheets: dict[Path, list[tuple[Path, FileName]]] = {}
        for file in unique.values():
            if name := _sheet_name(file):
                sheets.setdefault(file.parent.resolve(), []).append((file, name))
        for file in unique.values():
            beside = sheets.get(file.parent.resolve())
            if beside and file == beside[0][0]:
                self._read_folder(file.parent, beside)
            elif not (
                beside and (_sheet_name(file) or file.name.lower() in (setup.CONFIG, setup.SYSTEM_INFO))
            ):
                self.sources.runs.extend(self._attempt(self._read_file, file) or ())

    def _attempt(self, read: Callable[[Path], T], path: Path) -> T | None:
        """A fault stops the command only if the user named that file."""
        try:
            content = read(path)
        except UsageError as error:
            if path.resolve() in self._named:
                raise
            self.sources.ignored.append((path, str(error).removeprefix(f"{path}: ")))
            return None
        self.sources.files.add(path.resolve())
        return content

    def _read_folder(self, path: Path, files: Sequence[tuple[Path, FileName]]) -> None:
        read = [(name, self._attempt(read_timings, file), self._stated_batch(file)) for file, name in files]
        sheets = [gpu_benchmark.Sheet(name, timings, batch) for name, timings, batch in read if timings]
        try:
            beside = {file.name.lower(): file for file in path.iterdir()}
        except OSError as error:
            raise UsageError(f"{path}: cannot be read ({error.strerror})") from None
        config, system = beside.get(setup.CONFIG), beside.get(setup.SYSTEM_INFO)
        if not sheets:
            self.sources.ignored.extend(
                (file, "no timings were read beside it") for file in (config, system) if file
            )
            return
        folder = gpu_benchmark.Folder(
            path,
            frozenset(name.device_name.casefold() for name in map(_sheet_name, beside.values()) if name),
            self._attempt(setup.read_config, config) if config else None,
            (self._attempt(setup.read_system_info, system) if system else None) or setup.SystemInfo(),
        )
        self.sources.runs.extend(gpu_benchmark.folder_runs(folder, sheets))

    def _read_file(self, path: Path) -> list[Run]:
        ending, named = path.suffix.lower(), path.resolve() in self._named
        if ending in SHEET_ENDINGS:
            return _read_sheet(path)
        if (ending in LOG_ENDINGS or (named and ending != ".json")) and (log := _rocm_log(path)):
            return rocm.log_runs(log, path)
        if ending != ".json" and not named:
            raise UsageError(f"{path}: not a result: not a JSON file, a CSV file or ROCm's log")
        return self._read_json(path)

    def _read_json(self, path: Path) -> list[Run]:
        file = JsonFile(path)
        try:
            run, is_ours = parse_run(file)
        except NotARun:
            if len(file.has(*torchbench.METRICS_KEYS)) == len(torchbench.METRICS_KEYS):
                return self._read_metrics(path)
            if rocm.is_json(file.data):
                return rocm.json_runs(JsonFile(path, MAX_IMPORTED_BYTES).decode(Any), path)
            raise
        if not run.outcomes:
            raise UsageError(f"{path}: holds no result")
        if is_ours:
            return [run]
        return pytest_benchmark.foreign_runs(run, self._stated_batch(path))

    def _read_metrics(self, path: Path) -> list[Run]:
        runs, others = torchbench.metrics_runs(JsonFile(path, MAX_IMPORTED_BYTES), self._stated_batch(path))
        if others:
            reason = f"{len(others)} of its metrics, such as {others[0]:.100}, are not latencies"
            self.sources.ignored.append((path, reason))
        return runs

    def _stated_batch(self, path: Path) -> int | None:
        path = path.resolve()
        stated = (self._batch_sizes[place] for place in (path, *path.parents) if place in self._batch_sizes)
        return next(stated, self._batch_size)
