"""A report in the formats of other tools: TorchBench, github-action-benchmark and TensorBoard."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.core.results.environment import LABELS
from stepbench.core.results.metrics import METRICS
from stepbench.core.results.work import UNKNOWN
from stepbench.report import numbers
from stepbench.report.grouping import grouped
from stepbench.report.page import phrases
from stepbench.report.page.content import Report
from stepbench.report.page.rows import Row
from stepbench.store.files import write_atomically


def torchbench(report: Report) -> bytes:
    """The metrics JSON of a TorchBench userbenchmark: one run's median times in milliseconds."""
    machine = report.only_source("TorchBench's metrics JSON").machine
    environ = {key: value for key in LABELS if key.endswith("_version") and (value := getattr(machine, key))}
    environ["pytorch_git_version"] = machine.pytorch_git_version or UNKNOWN
    metrics = {f"{_key(row)}_latency": row.measurement.median * 1e3 for row in report.rows}
    if len(metrics) < len(report.rows):
        raise UsageError("two results would share a name in the metrics JSON; write a CSV instead")
    document = {"name": "stepbench", "environ": environ, "metrics": metrics}
    return json.dumps(document, indent=1).encode() + b"\n"


def _key(row: Row) -> str:
    """TorchBench's id. A precision other than fp32, and any further axis, follow the backend."""
    case, name = row.work.case, row.name
    start = f"test_{case.mode}[{case.model}-{row.measurement.setup.device}"
    if not (name.startswith(start) and name.endswith("]")):
        return name
    rest = [part for part in name[len(start) : -1].split("-") if part not in ("", "fp32", case.backend)]
    return "-".join([start, case.backend, *rest]) + "]"


def github_benchmark(report: Report) -> bytes:
    """For github-action-benchmark's `customSmallerIsBetter` tool: one run's medians and peak memory."""
    report.only_source("github-action-benchmark's JSON")
    if not report.rows:
        raise UsageError("--github-benchmark: the run measured no case")
    entries = [entry for row in report.rows for entry in _entries(row)]
    return json.dumps(entries, indent=1).encode() + b"\n"


def _entries(row: Row) -> Iterator[dict[str, Any]]:
    """The action matches runs by name and ignores the unit, so neither may vary with the value."""
    extra = ", ".join(filter(None, (row.device, phrases.full_setting(row.work))))
    time = {"name": f"{row.name} median", "unit": "ms", "value": row.measurement.median * 1e3, "extra": extra}
    if row.quartiles:
        time["range"] = f"\u00b1 {numbers.figure((row.quartiles[1] - row.quartiles[0]) / 2 * 1e3)}"
    yield time
    if row.peak_memory is not None:
        yield {
            "name": f"{row.name} peak memory",
            "unit": "MiB",
            "value": row.peak_memory / 2**20,
            "extra": extra,
        }


# A fixed name, so that writing a report again replaces its points and does not double them.
EVENTS_FILE = "events.out.tfevents.stepbench"


def write_tensorboard(report: Report, folder: Path) -> None:
    """A folder for each device, with its runs as steps, oldest first."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter
    except ImportError:
        raise UsageError("--tensorboard needs the tensorboard package: pip install tensorboard") from None
    for name, rows in grouped(report.rows, _folder_name).items():
        writer = RecordWriter(data := io.BytesIO())
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        runs = grouped(sorted(rows, key=lambda row: row.source.position), lambda row: row.source)
        for step, (source, own) in enumerate(runs.items()):
            values = [
                Summary.Value(tag=tag, simple_value=value) for row in own for tag, value in _scalars(row)
            ]
            time = source.run.saved_at.timestamp() if source.run.saved_at else 0.0
            writer.write(Event(wall_time=time, step=step, summary=Summary(value=values)).SerializeToString())
        try:
            (folder / name).mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name / EVENTS_FILE, data.getvalue())
        except OSError as error:
            raise UsageError(f"cannot write {folder}: {error.strerror}") from None


def _folder_name(row: Row) -> str:
    name = " ".join(filter(None, (row.hardware.one, row.hardware.details)))
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:100]


def _scalars(row: Row) -> Iterator[tuple[str, float]]:
    """The settings are part of the tag, since TensorBoard draws all that share a tag in one chart."""
    unknown = f"unknown work, {row.source.label}" if row.work.unknowns else ""
    setting = ", ".join(filter(None, (phrases.setting(row.work), unknown)))
    name = f"{row.name} ({setting})" if setting else row.name
    yield f"{name}/median_ms", row.measurement.median * 1e3
    if row.throughput:
        yield f"{name}/throughput", row.throughput
    for metric in METRICS:
        if (value := row.metric(metric)) is not None:
            yield f"{name}/{numbers.export_name(metric)}", numbers.export_value(metric, value)
