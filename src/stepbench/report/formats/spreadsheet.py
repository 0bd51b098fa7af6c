"""A CSV with a line for each result, and for each case that was not measured. What is unknown is empty."""

from __future__ import annotations

import csv
import io
import itertools
import json
from typing import Any

from stepbench.core.cases.axes import AXES
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.metrics import METRICS
from stepbench.core.results.work import UNKNOWN
from stepbench.report import numbers
from stepbench.report.escape import csv_cell
from stepbench.report.page import phrases
from stepbench.report.page.content import Report
from stepbench.report.page.rows import Row
from stepbench.report.page.sources import Source
from stepbench.store.format import extra_info

# These keep their places, since a spreadsheet's formulas may count on them.
FIRST_COLUMNS = (
    *("source", "device_name", "model", "mode", "precision", "batch_size", "world_size"),
    *("median_ms", "throughput", "unit", "q1_ms", "q3_ms", "samples"),
    *("protocol", "device", "runtime", "backend", "seq_len", "new_tokens", "threads", "settings"),
    *("peak_memory_bytes", "share_of_peak", "time_to_first_token_ms", "decode_tokens_per_second"),
    *("name", "date", "status", "reason", "verdict", "ratio", "ratio_low", "ratio_high", "warnings"),
    *("commit", "step_ms", "device_hardware", "peak_memory_may_be_too_high"),
)
METRIC_COLUMNS = tuple(map(numbers.export_name, METRICS))
COLUMNS = tuple(dict.fromkeys([*FIRST_COLUMNS, *AXES, *METRIC_COLUMNS]))


def render(report: Report) -> bytes:
    absent = (
        _outcome(source, case.name, case.comparison) | {"status": case.status, "reason": case.reason}
        for source in report.sources
        for case in source.absent
    )
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    for record in itertools.chain(map(_measured, report.rows), absent):
        writer.writerow({key: _cell(value) for key, value in record.items() if value not in (None, {})})
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return csv_cell(json.dumps(value) if isinstance(value, dict) else str(value))


def _outcome(source: Source, name: str, compared: Comparison | None) -> dict[str, Any]:
    date = source.run.saved_at and source.run.saved_at.isoformat(timespec="seconds")
    record: dict[str, Any] = {"source": source.file, "name": name, "date": date}
    record["commit"] = source.run.commit and source.run.commit.id
    if compared:
        record.update(
            verdict=compared.verdict, ratio=compared.ratio, ratio_low=compared.low, ratio_high=compared.high
        )
    return record


def _measured(row: Row) -> dict[str, Any]:
    setup, (q1, q3) = row.measurement.setup, row.quartiles or (None, None)
    times = {"median": row.measurement.median, "step": row.seconds, "q1": q1, "q3": q3}
    bound = row.measurement.metrics.peak_memory_bound_bytes
    known = zip(METRIC_COLUMNS, METRICS, map(row.metric, METRICS), strict=True)
    return {
        **_outcome(row.source, row.name, row.comparison),
        **{
            key: value
            for key, value in extra_info.of_work(row.measurement.work).items()
            if key in AXES and value != UNKNOWN
        },
        **{f"{name}_ms": seconds and seconds * 1e3 for name, seconds in times.items()},
        **{name: numbers.export_value(metric, value) for name, metric, value in known if value is not None},
        "status": "measured",
        "model": row.work.case.model,
        "batch_size": row.work.case.batch_size or None,
        "device": setup.device,
        "runtime": setup.runtime,
        "device_name": row.hardware.name,
        "device_hardware": setup.device_hardware,
        "peak_memory_bytes": bound if row.peak_memory is None else row.peak_memory,
        "peak_memory_may_be_too_high": None if bound is None else True,
        "throughput": row.throughput,
        "unit": setup.unit,
        "samples": len(row.measurement.samples) or row.measurement.stats.get("rounds"),
        "settings": phrases.setting(row.work),
        "warnings": "; ".join(map(str, row.measurement.warnings)),
    }
