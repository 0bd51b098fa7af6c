"""The CSV of timm's benchmark.py: a row for each model and image size. Its name says how it was run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import TIMM
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Setup
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.work import UNKNOWN
from stepbench.store.importers import imported
from stepbench.store.importers.imported import Imported
from stepbench.store.importers.sheets import Line, Row, column_name, read_rows

MODES = {"infer": "eval", "train": "train"}
COLUMNS = ("step time", "samples per sec", "batch size", "img size")
EXAMPLE = "benchmark-infer-amp-nchw-pt291-cu128-4090.csv"
_NAME = re.compile(
    r"(?:^|-)(?P<precision>amp_bf16|amp|bf16|fp16|fp32)-(?P<layout>nchw|nhwc)(?:-pt(?P<torch>[0-9]{3,4}))?"
    r"-(?:cu(?P<cuda>[0-9]{3})|rocm(?P<rocm>[0-9]{2,3})|(?P<cpu>cpu))-(?P<device>.+?)(?P<dynamo>-dynamo)?"
    r"(?: ?\([0-9]+\)|(?: -)? copy)?$",
    re.IGNORECASE,
)
# Its throughput includes the time between steps, which was up to 3% in the published files.
MOST_DISAGREEMENT = 1.5


def is_column(name: str) -> bool:
    return name in [f"{prefix} step time" for prefix in MODES]


def csv_runs(lines: Sequence[Line], path: Path) -> list[Run]:
    """`lines` starts with the header."""
    names = [column_name(cell) for cell in lines[0].cells]
    if names.count("model") != 1:
        raise UsageError(f"{path}: line {lines[0].number} must name the column 'model' once")
    prefixes = [prefix for prefix in MODES if f"{prefix} step time" in names]
    rows = read_rows(path, lines, [f"{prefix} {column}" for prefix in prefixes for column in COLUMNS])
    shared, environment = _described(path)
    outcomes = (_outcome(row, prefix, shared, path) for row in rows for prefix in prefixes)
    return imported.runs(outcomes, TIMM, path, environment)


def _outcome(row: Row, prefix: str, shared: Imported, path: Path) -> Outcome:
    columns = [f"{prefix} {column}" for column in COLUMNS]
    milliseconds, rate, batch, size = (row.numbers.get(column, 0) for column in columns)
    if not all(0 <= count < 1e15 and not count % 1 for count in (batch, size)):
        raise UsageError(f"{path}: {row.place}: a batch of {batch:g} at {size:g} pixels is not possible")
    model, params = f"timm:{row.cells['model'].lower()}", {"image_size": int(size)} if size else {}
    case = replace(shared.case, model=model, mode=MODES[prefix], batch_size=int(batch), params=params)
    described = replace(shared, case=case)
    if not row.cells["model"]:
        return described.unmeasured("not-run", f"{row.place} names no model")
    if lack := row.lack(columns):
        error = row.cells.get("error") or row.cells.get(f"{prefix} error")
        return (
            described.unmeasured("error", f"{error:.300}") if error else described.unmeasured("not-run", lack)
        )
    if not (1e-9 < milliseconds < 1e12 and size and batch):
        return described.unmeasured("invalid", f"{row.place} has a time, batch or size that is not positive")
    if not 1 / MOST_DISAGREEMENT < rate * milliseconds / 1e3 / batch < MOST_DISAGREEMENT:
        raise UsageError(
            f"{path}: {row.place}: {batch:g} images in {milliseconds:g} ms are not {rate:g} a second;"
            " has a spreadsheet changed the decimal marks?"
        )
    return described.measured([milliseconds / 1e3])


def _described(path: Path) -> tuple[Imported, Environment]:
    """What a file's rows have in common."""
    case = Case("", UNKNOWN, "cuda", UNKNOWN, shown=("batch_size",), protocol=TIMM.name)
    recorded = ("params", "optimizer", "accumulate", "parallel")
    if not (name := _NAME.search(path.stem)):
        remark = f"the precision, layout and device are known only from a file's name, such as {EXAMPLE}"
        return Imported(case, recorded, remarks=(remark,)), Environment()
    environment = Environment(
        pytorch_version=name["torch"] and _torch_version(name["torch"]),
        cuda_version=name["cuda"] and f"{name['cuda'][:2]}.{name['cuda'][2]}",
        hip_version=name["rocm"] and ".".join(name["rocm"]),
    )
    case = replace(
        case,
        device="cpu" if name["cpu"] else "cuda",
        precision=name["precision"].lower(),
        channels_last=name["layout"].lower() == "nhwc",
        backend="inductor" if name["dynamo"] else "eager",
        shown=(*case.shown, "channels_last", *(["backend"] if name["dynamo"] else [])),
    )
    # The published names are `rtx3090`, `4090` and `i7_12700h`.
    device = re.sub(r"^(?:rtx)?([2-5]0[5-9]0)", r"RTX \1", name["device"], flags=re.IGNORECASE).replace(
        "_", " "
    )
    setup = Setup(device_name=device, runtime=imported.runtime(environment) or "cpu", unit="images/s")
    return Imported(case, (*recorded, "backend", "channels_last"), setup), environment


def _torch_version(digits: str) -> str:
    """112 is 1.12, 291 is 2.9.1, and 2100 is 2.10.0."""
    return f"1.{digits[1:]}" if digits[0] == "1" else f"{digits[0]}.{digits[1:-1]}.{digits[-1]}"
