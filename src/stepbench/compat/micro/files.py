"""The JSON, the CSV and the traces."""

from __future__ import annotations

import argparse
import csv
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepbench.compat.micro.summary import Result, decimal
from stepbench.core.errors import UsageError
from stepbench.report.escape import csv_cell
from stepbench.store.files import json_bytes, read_text, write_atomically
from stepbench.store.outputs import Kind, check_output, write_output

COLUMNS = (
    "Name",
    "GPUs",
    "Mini batch size [img]",
    "Mini batch size [img/gpu]",
    "Throughput [img/sec]",
    "Time per mini-batch",
)
DEFAULT_CSV = "benchmark_summary.csv"


@dataclass(frozen=True)
class Files:
    name: str
    """The result's, in the JSON and the CSV."""
    json: Path | None = None
    csv: Path | None = None
    trace: Path | None = None

    @classmethod
    def named(cls, args: argparse.Namespace, network: str) -> Files:
        folder, name = Path(args.output_dir or "."), args.output_file or network
        saves = args.output_file or args.output_dir
        name, suffix = (name[:-5], name[-5:]) if name.lower().endswith(".json") else (name, ".json")
        json = folder / (name + suffix) if saves else None
        table = Path(args.csv_file) if args.csv_file else folder / DEFAULT_CSV if saves else None
        trace = _trace(args.profiler_output, args.kineto, folder)
        paths = [path.resolve() for path in (json, table, trace) if path]
        if len(set(paths)) < len(paths):
            raise UsageError("--output-file, --csv-file and --profiler-output must name different files")
        return cls(name, json, table, trace)

    def prepare(self, leader: bool, ranks: Sequence[int]) -> None:
        """Before the run, so that no time is spent on one that cannot be saved. Every rank writes a trace."""
        for path in filter(None, (self.json, self.csv, self.trace) if leader else (self.trace,)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None
        for path in self.traces(ranks).values():
            check_output(path, Kind.TRACE)
        if leader and self.json:
            check_output(self.json, Kind.MICRO)
        if leader and self.csv:
            _check_table(self.csv)

    def traces(self, ranks: Sequence[int]) -> dict[int, Path]:
        if (path := self.trace) is None:
            return {}
        return {rank: path.with_stem(f"{path.stem}.rank{rank}") for rank in ranks} or {0: path}

    def save(self, result: Result) -> list[Path]:
        counts = (result.devices, result.batch, result.batch_per_device)
        rates = (decimal(result.throughput), decimal(result.seconds))
        if self.csv:
            _append(self.csv, (csv_cell(self.name), *map(str, counts), *rates))
        if self.json:
            row = dict(zip(COLUMNS, (self.name, *counts, *map(float, rates)), strict=True))
            write_output(self.json, Kind.MICRO, json_bytes(row))
        return [path for path in (self.csv, self.json) if path]


def _trace(typed: str | None, kineto: bool, folder: Path) -> Path | None:
    """A bare name is NAME.json, as it is to ROCm's script."""
    if not typed:
        return folder / "trace.json" if kineto else None
    if os.path.basename(typed) in ("", ".", ".."):  # noqa: PTH119 - a Path drops the last slash
        return Path(typed, "trace.json")
    return Path(typed if typed.lower().endswith(".json") else f"{typed}.json")


def _contents(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _check_table(path: Path) -> None:
    """A row under other columns would be read as wrong numbers."""
    if not path.is_file():
        check_output(path, Kind.CSV)
    elif not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: it is read-only")
    first = next(iter(_contents(path).strip().splitlines()), None)
    if first is not None and [cell.strip(' "') for cell in first.split(",")] != list(COLUMNS):
        raise UsageError(
            f"cannot append to {path}: it has other columns or separators; name a new --csv-file"
        )


def _append(path: Path, row: Iterable[str]) -> None:
    """One file cannot have two encodings, so one that a spreadsheet saved in another becomes UTF-8."""
    before, page = _contents(path), io.StringIO()
    if before and not before.endswith(("\n", "\r")):
        page.write("\r\n")
    csv.writer(page).writerows([row] if before.strip() else [COLUMNS, row])
    if path.is_file() and not (before and path.read_bytes().endswith(before.encode())):
        write_atomically(path, (before + page.getvalue()).encode("utf-8-sig" if before else "utf-8"))
        return
    with path.open("a", encoding="utf-8", newline="") as file:  # several invocations may share the file
        file.write(page.getvalue())
