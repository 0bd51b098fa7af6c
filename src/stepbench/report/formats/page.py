"""One HTML page that holds its data, its styles and plotly.js, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Hashable, Iterable
from importlib import resources
from string import Template
from typing import Any, TypeVar

from plotly.offline import get_plotlyjs

from stepbench.core.cases.axes import MODES, PRECISIONS
from stepbench.core.results.metrics import METRICS
from stepbench.core.results.work import FINGERPRINTS
from stepbench.report.page import phrases
from stepbench.report.page.content import Report
from stepbench.report.page.rows import Row
from stepbench.report.page.sections.listings import HEADERS

SCRIPTS = ("basics", "address", "place", "filters", "tables", "charts", "timeline", "results", "pair", "page")
# Numbers are written in these units, in which they are short.
SCALES = {"seconds": 1e-3, "bytes": 2**20, "bytes at most": 2**20, "bytes/s": 1e9}
# Enough that the page rounds as the terminal does. Past MANY_ROWS, metrics other than the time have fewer.
DIGITS, FEWER_DIGITS, MANY_ROWS = 8, 5, 20_000
NONE = -1

K = TypeVar("K", bound=Hashable)


def render(report: Report) -> bytes:
    library = get_plotlyjs()
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in SCRIPTS)])
    page = Template(_asset("page.html")).substitute(
        hashes=" ".join(map(_hash, (library, script))),
        style=_asset("page.css"),
        data=_embedded(_data(report)),
        library=library,
        script=script,
    )
    return page.encode()


def _data(report: Report) -> dict[str, Any]:
    cases = _numbered((row.work, row.unit) for row in report.rows)
    devices = _numbered(row.device for row in report.rows)
    kinds = {phrases.kind(work) for work, _ in cases}
    models, modes, precisions = (sorted({kind[part] for kind in kinds}) for part in range(3))
    works = _numbered(work for work, _ in cases if not work.unknowns)
    legend = " Orange bars were measured by stepbench, blue ones imported." if report.mixed else ""
    return {
        "summary": f"{report.summary}.{legend}",
        "choices": {
            "model": models,
            "mode": sorted(modes, key=lambda mode: phrases.position(MODES, mode)),
            "precision": sorted(precisions, key=lambda precision: phrases.position(PRECISIONS, precision)),
            "device": list(devices),
        },
        "sections": list(report.sections.values()),
        "runs": [(run.label, run.day) for run in sorted(report.sources, key=lambda run: run.position)],
        "cases": [
            {
                **phrases.tags(work),
                "title": phrases.title(work),
                "setting": phrases.full_setting(work),
                "unit": unit,
                "work": works.get(work, NONE),
                "unknown": phrases.unknowns(work),
                "stated": phrases.stated(work),
            }
            for work, unit in cases
        ],
        "defaults": phrases.defaults(),
        "fingerprints": FINGERPRINTS,
        "results": {
            "case": [cases[row.work, row.unit] for row in report.rows],
            "device": [devices[row.device] for row in report.rows],
            **_columns(report.rows),
        },
        "sides": [(side.label, [report.indices[row] for row in side.rows]) for side in report.sides],
        "pair": [side.label for side in report.first_pair or ()],
    }


def _numbered(keys: Iterable[K]) -> dict[K, int]:
    return {key: number for number, key in enumerate(dict.fromkeys(keys))}


def _columns(rows: list[Row]) -> dict[str, Any]:
    digits = DIGITS if len(rows) <= MANY_ROWS else FEWER_DIGITS
    known = [
        {"header": header, "name": metric.name}
        | _column(
            (row.metric(metric) for row in rows), metric.unit, DIGITS if metric.unit == "count" else digits
        )
        for metric, header in zip(METRICS, HEADERS, strict=True)
        if any(row.metric(metric) is not None for row in rows)
    ]
    return {
        "run": [row.source.position for row in rows],
        "seconds": _column((row.seconds for row in rows), "seconds", DIGITS),
        "spread": _column((row.spread for row in rows), "share", digits),
        "throughput": _column((row.throughput for row in rows), "rate", digits),
        "metrics": known,
    }


def _column(values: Iterable[float | None], unit: str, digits: int) -> dict[str, Any]:
    scale = SCALES.get(unit, 1)
    rounded = (NONE if value is None else float(f"{value / scale:.{digits}g}") for value in values)
    return {
        "unit": unit,
        "scale": scale,
        "values": [int(value) if value % 1 == 0 else value for value in rounded],
    }


def _embedded(data: dict[str, Any]) -> str:
    """JSON with no character that could end the script element around it."""
    text = json.dumps(data, default=_fields, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


def _fields(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__dataclass_fields__}


def _asset(name: str) -> str:
    return (resources.files("stepbench.report.formats") / "assets" / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
