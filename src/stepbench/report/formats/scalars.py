"""TensorBoard scalars: a folder for each device, with its runs as steps in the order of their saving."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.metrics import METRICS
from stepbench.report import figures
from stepbench.report.grouping import grouped
from stepbench.report.page.content import Report
from stepbench.report.page.results import phrases
from stepbench.report.page.results.rows import Row
from stepbench.store.files import write_atomically

try:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter
except ImportError:
    raise UsageError("--tensorboard needs the tensorboard package: pip install tensorboard") from None

# A fixed name, so that writing a report again replaces its points and does not double them.
FILE_NAME = "events.out.tfevents.stepbench"


def write(report: Report, folder: Path) -> None:
    for name, rows in grouped(report.rows, _folder_name).items():
        data = io.BytesIO()
        writer = RecordWriter(data)
        for event in _events(rows):
            writer.write(event.SerializeToString())
        (folder / name).mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name / FILE_NAME, data.getvalue())


def _folder_name(row: Row) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", " ".join(filter(None, (row.hardware.one, row.hardware.details))))[
        :100
    ]


def _events(rows: list[Row]) -> Iterator[Event]:
    yield Event(file_version="brain.Event:2")
    runs = grouped(sorted(rows, key=lambda row: row.source.position), lambda row: row.source)
    for step, (source, own) in enumerate(runs.items()):
        values = [Summary.Value(tag=tag, simple_value=value) for row in own for tag, value in _scalars(row)]
        time = source.saved_at.timestamp() if source.saved_at else 0.0
        yield Event(wall_time=time, step=step, summary=Summary(value=values))


def _scalars(row: Row) -> Iterator[tuple[str, float]]:
    """The settings are part of the tag, since TensorBoard draws all that share a tag in one chart."""
    unknown = f"unknown work, {row.source.label}" if row.work.unknowns else ""
    setting = ", ".join(filter(None, (phrases.setting(row.work), unknown)))
    name = f"{row.name} ({setting})" if setting else row.name
    yield f"{name}/median_ms", row.median * 1e3
    if row.throughput:
        yield f"{name}/throughput", row.throughput
    for figure, value in zip(METRICS, row.figures, strict=True):
        if value is not None:
            doubt = "_may_be_too_high" * (figure is figures.PEAK and row.peak_is_doubtful)
            yield f"{name}/{figures.export_name(figure)}{doubt}", figures.export_value(figure, value)
