"""The files and the log of ROCm's pytorch-micro-benchmarking. None of them records the device or the mode."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import ROCM
from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.work import UNKNOWN, Work
from stepbench.store.importers import imported
from stepbench.store.importers.imported import Imported
from stepbench.store.importers.sheets import Line, Row, column_name, read_rows

# One result of ROCm's script, wherever it was written.

# Throughput times time gives the batch. Further apart than this, a spreadsheet has rounded one of them.
ROUNDING = 0.01


def described(model: str, gpus: int = 1, batch_size: int = 0, precision: str = UNKNOWN) -> Imported:
    """The batch is always in the name, so that a row keeps its name when others are added."""
    case = Case(model, UNKNOWN, "cuda", precision, batch_size, world_size=gpus, protocol=ROCM.name)
    return Imported(replace(case, shown=("batch_size",)))


def _measured(place: str, model: str, numbers: Sequence[float], precision: str = UNKNOWN) -> Outcome:
    """`numbers` are in the order of COUNTS and RATES."""
    gpus, total, batch_size, throughput, seconds = numbers
    for count in (gpus, total, batch_size):
        if not 1 <= count < 1e15 or count % 1:  # the script divides with `/`, so a count may read 32.0
            raise UsageError(f"{place}: a count of {count:g} GPUs or images is not a whole number, 1 or more")
    for name, rate in (("throughput", throughput), ("time", seconds)):
        if not 1e-30 < rate < 1e30:
            raise UsageError(f"{place}: its {name} is {rate:g}, not a positive number")
    if gpus * batch_size != total:
        raise UsageError(
            f"{place}: {gpus:g} GPU(s) with a batch of {batch_size:g} each do not make {total:g}"
        )
    case = described(model, int(gpus), int(batch_size), precision)
    if not math.isclose(total / seconds, throughput, rel_tol=ROUNDING):
        remark = f"the file's throughput of {throughput:g} does not match its time, which is used"
        case = replace(case, remarks=(remark,))
    return case.measured([seconds])


# The script's JSON and CSV, which do not record the precision.

NAME = "name"
COUNTS = ("gpus", "mini batch size [img]", "mini batch size [img/gpu]")
RATES = ("throughput [img/sec]", "time per mini batch")


def is_column(name: str) -> bool:
    return name in RATES


def is_json(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and any(is_column(column_name(key)) for key in first)


def json_runs(document: Any, path: Path, unnamed: str | None = None) -> list[Run]:
    """`unnamed` is the model of a result whose name is empty; by default, the file's name."""
    entries = enumerate(document if isinstance(document, list) else [document], 1)
    rows = (_json_row(entry, f"result {number}", path) for number, entry in entries)
    return imported.runs((_row_outcome(row, path, unnamed) for row in rows), ROCM, path)


def csv_runs(lines: Sequence[Line], path: Path, unnamed: str | None = None) -> list[Run]:
    """`lines` starts with the header."""
    rows = read_rows(path, lines, COUNTS, RATES)
    return imported.runs((_row_outcome(row, path, unnamed) for row in rows), ROCM, path)


def _json_row(entry: Any, place: str, path: Path) -> Row:
    if not isinstance(entry, dict):
        raise UsageError(f"{path}: damaged: {place} is not an object")
    cells = {column_name(key): "" if value is None else str(value).strip() for key, value in entry.items()}
    row = Row(place, dict.fromkeys((*COUNTS, *RATES), "") | cells)
    for key in (*COUNTS, *RATES):
        with contextlib.suppress(ValueError):
            row.numbers[key] = float(row.cells[key])
    return row


def _row_outcome(row: Row, path: Path, unnamed: str | None) -> Outcome:
    model = row.cells.get(NAME) or unnamed or path.stem
    if lack := row.lack((*reversed(RATES), *COUNTS)):
        gpus, _, batch_size = (int(n) if 1 <= (n := row.numbers.get(key, 0)) < 1e15 else 0 for key in COUNTS)
        return described(model, gpus or 1, batch_size).unmeasured("not-run", lack)
    return _measured(f"{path}: {row.place}", model, [row.numbers[key] for key in (*COUNTS, *RATES)])


def without_copies(runs: Sequence[Run]) -> list[Run]:
    """`--output-dir` writes each result twice: as a JSON file, and as a row of the CSV beside it."""
    own = [(run, run.path) for run in runs if run.path and run.machine.imported_from == ROCM.name]
    times: dict[tuple[Path, Work], list[float]] = {}
    for run, path in own:
        for row in run.measurements if path.suffix.lower() in (".csv", ".tsv") else ():
            unnamed = row.work.case.model == path.stem  # a row with no name took its file's
            work = row.work.without("model") if unnamed else row.work
            times.setdefault((path.parent.resolve(), work), []).append(row.median)

    def is_copy(result: Measurement, folder: Path) -> bool:
        beside = (times.get((folder, work), ()) for work in (result.work, result.work.without("model")))
        return any(math.isclose(result.median, time, rel_tol=1e-6) for row in beside for time in row)

    copies = {
        id(run)
        for run, path in own
        if times and path.suffix.lower() == ".json"
        if all(is_copy(result, path.parent.resolve()) for result in run.measurements)
    }
    return [run for run in runs if id(run) not in copies]


# What the script prints. People share this far more often than its files, with other text around it.

NETWORK, GPUS, DTYPE = "microbenchmark for network", "num devices", "dtype"
BATCH, TIME, THROUGHPUT = "mini batch size [img]", "time per mini-batch", "throughput [img/sec]"
RANK, OVERALL = "this process", "overall (all ranks)"
_KEYS = "|".join(map(re.escape, (NETWORK, GPUS, DTYPE, BATCH, TIME, THROUGHPUT, RANK, OVERALL)))
# A time or a rank may come before the key, and a colour after the value.
_LINE = re.compile(rf"({_KEYS})\s*:?\s*([^\x1b]*)", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]*)?(e[+-]?[0-9]+)?", re.IGNORECASE)
PRECISIONS = {"fp32": "fp32", "fp16": "fp16", "amp: pytorch native automatic mixed precision": "amp"}


def is_log(text: str) -> bool:
    return NETWORK in _plain(text).lower()


def log_runs(text: str, path: Path) -> list[Run]:
    return imported.runs((_log_outcome(*block, path) for block in _blocks(text)), ROCM, path)


def _plain(text: str) -> str:
    """A log that was copied from a web page has no-break spaces."""
    return unicodedata.normalize("NFKC", text)


def _blocks(text: str) -> list[tuple[int, dict[str, str]]]:
    """The line and the fields of each summary. With several ranks, the job's is the overall one."""
    blocks: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(_plain(text).splitlines(), 1):
        if not (match := _LINE.search(line)):
            continue
        key, value = match[1].lower(), match[2].strip()
        fields = blocks[-1][1] if blocks else {}
        if key == NETWORK:
            blocks.append((number, {NETWORK: value}))
        elif key == OVERALL:
            blocks.append((number, {NETWORK: fields.get(NETWORK, ""), OVERALL: value}))
        else:  # a field that comes twice is another rank's, and either could be the wrong one
            fields[key] = "" if key in fields else value
    # A job whose overall summary is missing is listed through that of its rank 0.
    finished = sum(OVERALL in fields for _, fields in blocks)
    leaders = [number for number, fields in blocks if re.match(r"rank 0\b", fields.get(RANK, ""))]
    unfinished = set(leaders[finished:])
    return [
        (number, fields) for number, fields in blocks if RANK not in fields or number in unfinished
    ] or blocks


def _log_outcome(line: int, fields: dict[str, str], path: Path) -> Outcome:
    model, precision = fields[NETWORK] or path.stem, PRECISIONS.get(fields.get(DTYPE, "").lower(), UNKNOWN)
    texts = [fields.get(GPUS, "1"), *(fields.get(key, "") for key in (BATCH, THROUGHPUT, TIME))]
    if RANK in fields or not all(map(_NUMBER.fullmatch, texts)):
        problem = (
            "is of one rank, and the overall one is missing" if RANK in fields else "is cut short or mixed up"
        )
        return described(model, precision=precision).unmeasured(
            "not-run", f"the summary on line {line} {problem}"
        )
    gpus, total, throughput, seconds = map(float, texts)
    numbers = (gpus, total, total / (gpus or 1), throughput, seconds)
    return _measured(f"{path}: line {line}", model, numbers, precision)
