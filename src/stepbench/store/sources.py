"""Reads results from files and folders, whichever tool wrote them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from stepbench.core.collector import collector_paused
from stepbench.core.errors import UsageError
from stepbench.core.phrases import some_of
from stepbench.core.results.run import Run
from stepbench.store.files import read_json, read_text
from stepbench.store.format import reader, schema
from stepbench.store.importers import copies, gpu_benchmark, rocm, timm, torchbench
from stepbench.store.importers.gpu_benchmark import CONFIG, EXAMPLE, SYSTEM_INFO, FileName, SystemInfo
from stepbench.store.importers.sheets import header_index, read_lines

LOG_ENDINGS = (".log", ".txt", ".out")
SHEET_ENDINGS = (".csv", ".tsv")
RESULT_ENDINGS = (".json", *SHEET_ENDINGS)
# All that is published for pytorch-gpu-benchmark is a few hundred files, three folders deep.
MAX_FILES = 100_000
MAX_DEPTH = 32
# What a storage folder holds beside its runs.
BOOKKEEPING = (".journal", ".lock")
T = TypeVar("T")


class _OtherKind(UsageError):
    """The file is sound, and no result."""


@dataclass(frozen=True)
class Sources:
    runs: list[Run] = field(default_factory=list)
    ignored: list[tuple[Path, str]] = field(default_factory=list)
    """What was found in a folder and not read, with the reason."""
    may_hold_results: set[Path] = field(default_factory=set)
    """Those of `ignored` that could not be read, and so are not known to be of another kind."""
    files: set[Path] = field(default_factory=set)
    """The files that were read, resolved."""

    def require_all(self) -> None:
        for file, why in self.ignored:
            if file in self.may_hold_results:
                raise UsageError(f"{file}: {why}; a gate needs every result, so mend it or move it away")


def read_sources(
    paths: Sequence[Path],
    batch_size: int | None = None,
    batch_sizes: Mapping[Path, int] | None = None,
    unnamed: str | None = None,
) -> Sources:
    """Runs come in the order of `paths`, and a file that is reached twice, or a copy of a result, is read once.

    The baseline's samples of an A/B run are left out, as neither a report nor a new comparison uses them.

    `batch_size` is per device, for imported results that do not record theirs. `batch_sizes` states it
    for the results at or below a path, and comes first.
    `unnamed` is the model of a result that names none; by default, that is its file's name.
    """
    collector = _Collector(batch_size, batch_sizes or {}, unnamed)
    sources, files_of = collector.sources, {path: collector.find(path) for path in paths}
    with collector_paused():  # a history is millions of objects and no cycle
        collector.read([file for files in files_of.values() for file in files])
    for path, files in files_of.items():
        if not any(file.resolve() in sources.files for file in files):
            raise UsageError(f"{path}: holds no result{_examples(path, sources.ignored)}")
    runs, copied = copies.without_copies(rocm.without_copies(sources.runs))
    return replace(sources, runs=runs, ignored=[*sources.ignored, *copied])


def _examples(folder: Path, ignored: Sequence[tuple[Path, str]]) -> str:
    below = [(path, reason) for path, reason in ignored if folder in path.parents]
    below.sort(key=lambda entry: entry[0].suffix.lower() not in RESULT_ENDINGS)
    examples = [f"{path.relative_to(folder)}: {reason}" for path, reason in below]
    return f" ({some_of(examples, 3, '; ')})" if below else ""


def _sheet_name(path: Path) -> FileName | None:
    return gpu_benchmark.parse_name(path) if path.suffix.lower() in SHEET_ENDINGS else None


def _rocm_log(path: Path) -> str | None:
    try:
        text = read_text(path)
    except UsageError:  # it may still be a saved run, which has a higher limit
        return None
    return text if rocm.is_log(text) else None


class _Collector:
    def __init__(self, batch_size: int | None, batch_sizes: Mapping[Path, int], unnamed: str | None) -> None:
        self.sources = Sources()
        self._named: set[Path] = set()
        self._batch_size, self._unnamed = batch_size, unnamed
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
        return self._files_below(path)

    def _files_below(self, root: Path) -> list[Path]:
        def unreadable(error: OSError) -> None:
            self._ignore(Path(error.filename), f"cannot be read ({error.strerror})", may_hold_results=True)

        files, seen, count = [], {root.resolve()}, 0
        for folder, subfolders, names in os.walk(root, onerror=unreadable, followlinks=True):
            if (count := count + len(subfolders) + len(names)) > MAX_FILES:
                raise UsageError(f"{root}: holds more than the limit of {MAX_FILES:,} files")
            files += self._visible(folder, names)
            below, subfolders[:] = self._visible(folder, subfolders), []
            for path in below:
                if path.resolve() in seen:
                    self._ignore(path, "the same folder as one that was read")
                elif len(path.parts) - len(root.parts) > MAX_DEPTH:
                    reason = f"nested deeper than the limit of {MAX_DEPTH} folders"
                    self._ignore(path, reason, may_hold_results=True)
                else:
                    seen.add(path.resolve())
                    subfolders.append(path.name)
        return sorted(files)

    def _visible(self, folder: str, names: list[str]) -> list[Path]:
        hidden = {name for name in names if name.startswith(".") and name != ".benchmarks"}
        for name in sorted(hidden.difference(BOOKKEEPING)):
            self._ignore(Path(folder, name), "hidden")
        return [Path(folder, name) for name in sorted(names) if name not in hidden]

    def _ignore(self, path: Path, reason: str, may_hold_results: bool = False) -> None:
        self.sources.ignored.append((path, reason))
        if may_hold_results:
            self.sources.may_hold_results.add(path)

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
            elif not (beside and (_sheet_name(file) or file.name.lower() in (CONFIG, SYSTEM_INFO))):
                self.sources.runs.extend(self._attempt(self._read_file, file) or ())

    def _attempt(self, read: Callable[[Path], T], path: Path) -> T | None:
        """A fault stops the command only if the user named that file."""
        try:
            content = read(path)
        except UsageError as error:
            if path.resolve() in self._named:
                raise
            self._ignore(path, str(error).removeprefix(f"{path}: "), not isinstance(error, _OtherKind))
            return None
        self.sources.files.add(path.resolve())
        return content

    def _read_folder(self, path: Path, files: Sequence[tuple[Path, FileName]]) -> None:
        sheets = [
            gpu_benchmark.Sheet(name, timings, self._stated_batch(file))
            for file, name in files
            if (timings := self._attempt(gpu_benchmark.read_timings, file))
        ]
        try:
            beside = {file.name.lower(): file for file in path.iterdir()}
        except OSError as error:
            raise UsageError(f"{path}: cannot be read ({error.strerror})") from None
        if not sheets:
            for file in filter(None, map(beside.get, (CONFIG, SYSTEM_INFO))):
                self._ignore(file, "no timings were read beside it")
            return
        config = self._attempt(gpu_benchmark.read_config, beside[CONFIG]) if CONFIG in beside else None
        system = (
            self._attempt(gpu_benchmark.read_system_info, beside[SYSTEM_INFO])
            if SYSTEM_INFO in beside
            else None
        )
        devices = {name.device_name.casefold() for name in map(_sheet_name, beside.values()) if name}
        self.sources.runs.extend(
            gpu_benchmark.folder_runs(path, sheets, config, system or SystemInfo(), len(devices) == 1)
        )

    def _read_file(self, path: Path) -> list[Run]:
        ending, named = path.suffix.lower(), path.resolve() in self._named
        if ending in SHEET_ENDINGS:
            return self._read_sheet(path)
        if (ending in LOG_ENDINGS or (named and ending != ".json")) and (log := _rocm_log(path)):
            return rocm.log_runs(log, path)
        if ending != ".json" and not named:
            raise _OtherKind(f"{path}: not a result: not a JSON file, a CSV file or ROCm's log")
        try:
            return self._read_json(path)
        except schema.Mismatch as error:
            raise UsageError(f"{path}: damaged: {error}") from None

    def _read_sheet(self, path: Path) -> list[Run]:
        lines = read_lines(path)
        if (start := header_index(lines, rocm.is_column)) is not None:
            return rocm.csv_runs(lines[start:], path, self._unnamed)
        if (start := header_index(lines, timm.is_column)) is not None:
            return timm.csv_runs(lines[start:], path)
        raise _OtherKind(
            f"{path}: not a result: it has neither ROCm's or timm's columns nor a name like {EXAMPLE}"
        )

    def _read_json(self, path: Path) -> list[Run]:
        content = read_json(path)
        if reader.is_run(content):
            if not (run := reader.parse_run(content, path, baseline_samples=False)).outcomes:
                raise UsageError(f"{path}: holds no result")
            return [run] if "stepbench" in content else torchbench.foreign_runs(run, self._stated_batch(path))
        if torchbench.is_metrics(content):
            runs, others = torchbench.metrics_runs(content, path, self._stated_batch(path))
            if others:
                self._ignore(
                    path, f"{len(others)} of its metrics, such as {others[0]:.100}, are not latencies"
                )
            return runs
        if rocm.is_json(content):
            return rocm.json_runs(content, path, self._unnamed)
        raise _OtherKind(f"{path}: not a saved run (it has no list of benchmarks)")

    def _stated_batch(self, path: Path) -> int | None:
        path = path.resolve()
        stated = (self._batch_sizes[place] for place in (path, *path.parents) if place in self._batch_sizes)
        return next(stated, self._batch_size)
