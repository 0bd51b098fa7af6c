"""A measurement to and from its saved `extra_info`, whose keys docs/format.md lists."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import fields

import msgspec

from stepbench.core import wire
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import OWN, PLAIN
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.results.work import FINGERPRINTS, UNKNOWN, WORK_FIELDS, Work
from stepbench.store.format.schema import Mismatch, checked, known

# Saved as null where they are unknown. Other metrics are then left out.
ALWAYS_SAVED = ("peak_memory_bytes", "flops_per_step")
_Params = dict[str, str | int | float | bool | None]
_DESCRIBING = (*WORK_FIELDS, *(field.name for field in fields(Setup)))
_MEASURED = {*(field.name for field in fields(Metrics)), "comparison"}
KEYS = {*_DESCRIBING, *_MEASURED, "warnings"}


def parse(
    name: str,
    samples: Sequence[float],
    info: wire.Json,
    steps_per_sample: int = 1,
    stats: Mapping[str, float] = {},
    place: str = "extra_info",
) -> Measurement:
    """Raises `Mismatch`, which names the key at `place`."""
    description = {key: info[key] for key in _DESCRIBING if key in info}
    if "latency" in info:
        description["latency"] = bool(info["latency"])
    try:
        work, setup = _described(name, msgspec.json.encode(description))
    except Mismatch as error:
        raise Mismatch(f"{place}.{str(error).lstrip('.')}") from None
    stated = known({key: value for key, value in info.items() if key in _MEASURED}, place)
    if isinstance(stated.get("latency"), bool):  # a switch, until its percentiles take its place
        del stated["latency"]
    comparison, warnings = stated.get("comparison"), info.get("warnings")
    return Measurement(
        name,
        samples,
        steps_per_sample,
        work=work,
        setup=setup,
        metrics=checked(stated, Metrics, place),
        warnings=list(map(CaseWarning.parse, checked(warnings or [], list[str], f"{place}.warnings"))),
        comparison=checked(comparison, Comparison, f"{place}.comparison") if comparison else None,
        stats=stats,
        extra={key: value for key, value in info.items() if key not in KEYS},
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


@functools.lru_cache(4096)
def _described(name: str, description: bytes) -> tuple[Work, Setup]:
    """A history repeats these in every run, so its results share them."""
    info = msgspec.json.decode(description)
    absent = [key for key in WORK_FIELDS if key not in info]
    params = checked(info.pop("params", None) or {}, _Params, "params")
    stated = known(info, "")
    protocol = stated.get("protocol") or (OWN if stated.get("model") else PLAIN).name
    blank = {"model": name, "mode": UNKNOWN, "precision": UNKNOWN, "batch_size": 0}
    case = checked(blank | stated | {"device": "", "protocol": protocol, "params": params}, Case)
    test = name if protocol == PLAIN.name else None
    return checked(stated | {"case": case, "test": test, "unrecorded": absent}, Work), checked(stated, Setup)
