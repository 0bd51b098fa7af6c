"""The result folders of pytorch-gpu-benchmark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import GPU_BENCHMARK
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Setup
from stepbench.core.results.run import Outcome, Run
from stepbench.store.files import read_json, read_text
from stepbench.store.format import schema
from stepbench.store.importers import imported
from stepbench.store.importers.sheets import (
    MAX_TITLE_ROWS,
    Cell,
    Line,
    check_widths,
    is_number,
    read_lines,
    read_numbers,
)

# What the name of a pytorch-gpu-benchmark file says of its content.

PRECISIONS = {"half": "fp16", "float": "fp32", "single": "fp32", "double": "fp64"}
MODES = {"train": "train", "training": "train", "inference": "eval"}
EXAMPLE = "DEVICE_float_model_train_benchmark.csv"

# Matched against a name whose words are separated by single spaces.
_NAME = re.compile(
    rf"(?:(.*) )?({'|'.join(PRECISIONS)})([0-9]?) (?:model )?({'|'.join(MODES)})\b.*", re.IGNORECASE
)
_GPUS = re.compile(r"(?:^| )([1-9]\d{0,2}) ?gpus?(?= |$)", re.IGNORECASE)
# At most 16, so that the X of a Radeon R9 290X or an MI 60X is no count.
_TIMES = re.compile(r"(?:^| )([1-9]|1[0-6])x(?= |$)", re.IGNORECASE)


class FileName(NamedTuple):
    device_name: str
    gpus: int | None
    precision: str
    mode: str
    repeat: int = 0
    """`float2` is a second run in fp32."""


def parse_name(path: Path) -> FileName | None:
    match = _NAME.fullmatch(words(path.stem))
    if not match:
        return None
    device = match[1] or words(path.absolute().parent.name)
    count = _GPUS.search(device) or _TIMES.search(device)
    if count:
        device = words(device[: count.start()] + device[count.end() :])
    gpus = int(count[1]) if count else None
    return FileName(
        device or "GPU", gpus, PRECISIONS[match[2].lower()], MODES[match[4].lower()], int(match[3] or 0)
    )


def words(text: str) -> str:
    return " ".join(text.replace("_", " ").split())


# One CSV of pytorch-gpu-benchmark: a column for each model, a row for each step, in milliseconds.

# A spreadsheet that takes decimal points for thousands separators turns 31.44 ms into years.
SHORTEST_MS, LONGEST_MS = 1e-6, 3.6e6
_SUMMARY = re.compile(r"(mean|average|avg|median|total|sum|min|max|std)", re.IGNORECASE)
_INDEX_NAME = re.compile(r"|#|unnamed: ?\d+|index|idx|id|n|no\.?|nr\.?|row|step|iter(ation)?|run|sample")


def read_timings(path: Path) -> dict[str, list[float]]:
    """Seconds per step, by model. A column with no number in it, such as one of remarks, has no samples."""
    header, rows = _split_at_header(path, read_lines(path))
    check_widths(path, header, rows)
    columns = _model_columns(path, header, rows)
    timed = {model: index for model, index in columns.items() if any(is_number(r.cells[index]) for r in rows)}
    cells = [
        Cell(row.number, model, row.cells[index])
        for row in rows
        for model, index in timed.items()
        if row.cells[index]
    ]
    if not cells:
        raise UsageError(f"{path}: no timings under a model's name")
    timings: dict[str, list[float]] = {model: [] for model in columns}
    for cell, milliseconds in zip(cells, read_numbers(path, cells), strict=True):
        if not SHORTEST_MS <= milliseconds <= LONGEST_MS:
            raise cell.fault(path, "is not a step's time in milliseconds (above 0, and at most an hour)")
        timings[cell.column].append(milliseconds / 1e3)
    return timings


def _split_at_header(path: Path, lines: list[Line]) -> tuple[Line, list[Line]]:
    """The header is the last line without a number, before the first that is mostly numbers."""
    header = None
    for index, line in enumerate(lines[: MAX_TITLE_ROWS + 1]):
        if not any(map(is_number, line.cells)):
            header = index
        elif header is not None and _holds_numbers(line):
            return lines[header], lines[header + 1 :]
    raise UsageError(f"{path}: no row of model names with timings below it")


def _holds_numbers(line: Line) -> bool:
    filled = [cell for cell in line.cells if cell]
    return 2 * sum(map(is_number, filled)) > len(filled)


def _model_columns(path: Path, header: Line, rows: list[Line]) -> dict[str, int]:
    names = [cell.lower() for cell in header.cells]
    columns = []
    for index, name in enumerate(names):
        cells = [Cell(r.number, name or str(index + 1), r.cells[index]) for r in rows if index < len(r.cells)]
        if _INDEX_NAME.fullmatch(name):
            _check_index(path, cells)
        elif summary := next((cell for cell in cells if _SUMMARY.match(cell.text)), None):
            raise summary.fault(path, "marks a row that is not a step; remove that row")
        elif not _counts_up(cells):
            columns.append((name, index))
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise UsageError(f"{path}: line {header.number} names {name!r:.40} {count} times")
    return dict(columns)


def _counts_up(cells: list[Cell]) -> bool:
    texts = [cell.text for cell in cells]
    return len(texts) > 2 and any(
        all(text == str(number) for number, text in enumerate(texts, start)) for start in (0, 1)
    )


def _check_index(path: Path, cells: list[Cell]) -> None:
    """A label such as `mean` marks a row that is not a step, and a fraction a model that lost its name."""
    for cell in cells:
        if not re.fullmatch(r"([0-9]+([.,]0+)?)?", cell.text):
            raise cell.fault(path, "is not a row number; keep only steps, each column under its model's name")


# The two files beside pytorch-gpu-benchmark's timings: config.json and system_info.txt.

CONFIG, SYSTEM_INFO = "config.json", "system_info.txt"


class Config(Struct, rename="upper"):
    batch_size: schema.Count
    """Over all GPUs."""
    num_gpu: schema.Count | None = None
    gpu_count: schema.Count | None = None

    @property
    def gpus(self) -> int | None:
        return self.num_gpu or self.gpu_count


@dataclass(frozen=True)
class SystemInfo:
    environment: Environment = field(default_factory=Environment)
    started: datetime | None = None
    device_name: str | None = None
    batch_size: int | None = None


def read_config(path: Path) -> Config:
    try:
        document = schema.checked(read_json(path), dict[str, Any])
        return schema.checked({key.upper(): value for key, value in document.items()}, Config, strict=False)
    except schema.Mismatch as error:
        raise UsageError(f"{path}: damaged: {error}") from None


def read_system_info(path: Path) -> SystemInfo:
    """Its GPU count is the machine's, not the run's, and so is not read."""
    text = read_text(path)
    pairs = (line.partition(":") for line in text.splitlines())
    facts = {
        words(key).lower(): value.strip() for key, _, value in pairs if value.strip() not in ("", "None")
    }
    uname = dict(re.findall(r"\b(system|node|release|machine)='([^'\n]{0,200})'", text))
    cuda, convolutions = facts.get("cuda version"), facts.get("cudnn version")
    environment = Environment(
        node=uname.get("node"),
        system=uname.get("system"),
        release=uname.get("release"),
        machine=uname.get("machine"),
        pytorch_version=facts.get("torch version"),
        cuda_version=cuda,
        hip_version=facts.get("rocm version"),
        # torch reports MIOpen's version under cuDNN's name.
        cudnn_version=convolutions if cuda else None,
        miopen_version=None if cuda else convolutions,
    )
    batch = re.fullmatch("[1-9][0-9]{0,8}", facts.get("batch size", ""))
    return SystemInfo(environment, _started(text), facts.get("device name"), batch and int(batch[0]))


def _started(text: str) -> datetime | None:
    """The file names no time zone; UTC keeps the date and hour as they are written."""
    match = re.search(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d", text)
    try:
        return match and datetime.strptime(match[0], "%Y/%m/%d %H:%M:%S").replace(tzinfo=timezone.utc)
    except ValueError:
        return None


# A folder of pytorch-gpu-benchmark results: one run for each device that its files name.

NO_TIMINGS = "its column holds no timings"


class Sheet(NamedTuple):
    name: FileName
    timings: dict[str, list[float]]
    stated_batch: int | None


def folder_runs(
    folder: Path, sheets: Sequence[Sheet], config: Config | None, system: SystemInfo, one_device: bool
) -> list[Run]:
    """Each run overwrites the config and the system information, so they describe only the last device."""
    by_device: dict[str, list[Sheet]] = {}
    for sheet in sorted(sheets, key=lambda sheet: sheet.name.repeat):
        by_device.setdefault(sheet.name.device_name.casefold(), []).append(sheet)
    runs = []
    for device, own in by_device.items():
        is_last = one_device or imported.letters(device) == imported.letters(system.device_name or "")
        facts = system if is_last else SystemInfo()
        outcomes = (outcome for sheet in own for outcome in _outcomes(folder, sheet, config, facts, is_last))
        runs += imported.runs(outcomes, GPU_BENCHMARK, folder, facts.environment, facts.started)
    return runs


def _outcomes(
    folder: Path, sheet: Sheet, config: Config | None, system: SystemInfo, is_last: bool
) -> Iterator[Outcome]:
    name, in_folder_name = sheet.name, _TIMES.search(words(folder.absolute().name))
    configured = config.gpus if config and is_last else None
    gpus = name.gpus or configured or (int(in_folder_name[1]) if in_folder_name else 1)
    misfit = _misfit(config, gpus, is_last) if config else None
    batch = system.batch_size if gpus == 1 and not config else None
    if config and not misfit:
        batch = config.batch_size // gpus
    case = Case(
        "",
        name.mode,
        "cuda",
        name.precision,
        batch or 0,
        optimizer=GPU_BENCHMARK.optimizer or "none",
        world_size=gpus,
        parallel=GPU_BENCHMARK.parallel if gpus > 1 else None,
        protocol=GPU_BENCHMARK.name,
    )
    shared = imported.Imported(
        case,
        ("backend", "channels_last", "optimizer", "parallel"),
        Setup(device_name=name.device_name, runtime=imported.runtime(system.environment), unit="images/s"),
        (f"config.json is not used: {misfit}",) if misfit else (),
    ).with_stated_batch(sheet.stated_batch)
    for model, samples in sheet.timings.items():
        column = replace(shared, case=replace(shared.case, model=model))
        yield column.measured(samples) if samples else column.unmeasured("not-run", NO_TIMINGS)


def _misfit(config: Config, gpus: int, is_last: bool) -> str | None:
    """Why the folder's config does not give the batch."""
    if not is_last:
        return "its folder holds several devices' results"
    if config.gpus not in (None, gpus):
        return f"it is of a run on {config.gpus} GPU(s), not {gpus}"
    return f"{gpus} GPUs cannot share a batch of {config.batch_size}" if config.batch_size % gpus else None
