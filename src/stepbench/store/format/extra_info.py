"""A measurement to and from its saved `extra_info`, whose keys docs/format.md lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields

from stepbench.core import wire
from stepbench.core.cases.axes import AXES
from stepbench.core.cases.protocol import OWN, PLAIN
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.results.work import CASE_FIELDS, FINGERPRINTS, UNKNOWN, WORK_FIELDS, Work

# Saved as null where they are unknown. Other metrics are then left out.
ALWAYS_SAVED = ("peak_memory_bytes", "flops_per_step")
_KEYS = {*WORK_FIELDS, *(each.name for each in (*fields(Setup), *fields(Metrics))), "warnings", "comparison"}


def parse(
    name: str,
    samples: Sequence[float],
    info: wire.Json,
    steps_per_sample: int = 1,
    stats: Mapping[str, float] = {},
) -> Measurement:
    comparison = info.get("comparison")
    return Measurement(
        name,
        samples,
        steps_per_sample,
        work=_work(name, info),
        setup=wire.from_json(Setup, info),
        metrics=wire.from_json(Metrics, info),
        warnings=[CaseWarning.parse(text) for text in info.get("warnings") or ()],
        comparison=wire.from_json(Comparison, comparison) if comparison else None,
        stats=stats,
        extra={key: value for key, value in info.items() if key not in _KEYS},
    )


def of(measurement: Measurement) -> wire.Json:
    """Without its comparison."""
    metrics = wire.to_json(measurement.metrics)
    return {
        **of_work(measurement.work),
        **wire.to_json(measurement.setup),
        **{key: value for key, value in metrics.items() if value is not None or key in ALWAYS_SAVED},
        "warnings": list(map(str, measurement.warnings)),
        **measurement.extra,
    }


def of_work(work: Work) -> wire.Json:
    axes = {key: value for key, value in work.case.work().items() if key != "device"}
    stated = axes | {key: work.get(key) for key in FINGERPRINTS if key != "test"}
    return {key: value for key, value in stated.items() if key not in work.unrecorded}


def _work(name: str, info: wire.Json) -> Work:
    protocol = info.get("protocol") or (OWN if info.get("model") else PLAIN).name
    blank = {"model": name, "mode": UNKNOWN, "precision": UNKNOWN, "batch_size": 0}
    stated = {key: info[key] for key in CASE_FIELDS if info.get(key) is not None}
    stated["latency"] = bool(info.get("latency"))  # it is saved as its percentiles
    prints = {key: info.get(key) for key in FINGERPRINTS}
    prints["test"] = name if protocol == PLAIN.name else None
    absent = [key for key in WORK_FIELDS if key not in info and not (key in AXES and AXES[key].late)]
    case = blank | stated | {"device": "", "protocol": protocol}
    return wire.from_json(Work, prints | {"case": case, "unrecorded": absent})
