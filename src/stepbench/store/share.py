"""What others see of a run. A shared copy has only the fields that are listed here, and no free text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from typing import Any

from stepbench.core import wire
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import LABELS
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.run import FORMAT, Outcome, Run
from stepbench.core.results.work import WORK_FIELDS
from stepbench.store.anonymiser import Anonymiser
from stepbench.store.format import benchmark_objects, extra_info

# Not its host, nor its packages, which name the user's private ones.
MACHINE_INFO = (
    *LABELS,
    *("machine", "python_implementation", "pytorch_git_version", "cpu", "threads", "devices"),
    *("variables", "variables_method", "imported_from"),
)
COMMIT_INFO = ("id", "dirty", "time", "author_time")
EXTRA_INFO = (
    *WORK_FIELDS,
    *(field.name for field in fields(Metrics)),  # numbers, and names that torch gives
    *("device", "device_index", "device_name", "device_hardware", "runtime"),
    *("domain", "libraries", "switches", "unit"),
)
COMPARISON = (
    *("verdict", "method", "statistic", "threshold", "gated", "time_gated", "ratio", "low", "high", "margin"),
    *("baseline_median", "baseline_samples", "baseline_drift", "since_accepted"),
    *("steps_in_a_row", "outputs_compared", "operators"),
)
# In place of a reason, or of the text of a warning or a failure.
LEFT_OUT = "the details are not in a shared copy"


def shareable_copy(private: Run) -> wire.Json:
    """A saved run with the same numbers, which opens as any other."""
    run = Anonymiser([private]).run(private)
    machine = replace(run.machine, devices=[replace(seen, uuid=None) for seen in run.machine.devices])
    return {
        "machine_info": {"node": "<host1>"} | _only(wire.to_json(machine), MACHINE_INFO),
        "commit_info": _only(asdict(run.commit), COMMIT_INFO) if run.commit else {},
        "datetime": run.saved_at and run.saved_at.isoformat(),
        "benchmarks": [_benchmark(outcome) for outcome in run.outcomes if outcome.measurement],
        "stepbench": {
            "format": FORMAT,
            "complete": run.complete and not run.shard,
            "gate_failed": run.gate_failed,
            "accepted": run.accepted,
            "overall": _comparison(run.overall),
            "outcomes": [_listed(outcome) for outcome in run.outcomes],
        },
    }


def _benchmark(outcome: Outcome) -> wire.Json:
    measurement = outcome.measurement
    assert measurement is not None
    info = _only(extra_info.of(measurement), EXTRA_INFO)
    warnings = [f"{warning.kind}: {LEFT_OUT}" for warning in measurement.warnings if warning.kind]
    samples = {"data": list(measurement.samples), "iterations": measurement.steps_per_sample}
    return {
        **benchmark_objects.identity(outcome.name, info),
        "group": None,
        "extra_info": info | {"warnings": warnings, "comparison": _comparison(outcome.comparison)},
        "stats": benchmark_objects.summary(measurement) | samples,
    }


def _listed(outcome: Outcome) -> wire.Json:
    comparison = None if outcome.measurement else _comparison(outcome.comparison)
    reason = outcome.reason and LEFT_OUT
    return {"name": outcome.name, "status": outcome.status, "reason": reason, "comparison": comparison}


def _comparison(comparison: Comparison | None) -> wire.Json | None:
    if comparison is None:
        return None
    return _only(asdict(comparison), COMPARISON) | {"failures": [LEFT_OUT] if comparison.failures else []}


def _only(table: dict[str, Any], allowed: Iterable[str]) -> wire.Json:
    return {key: table[key] for key in allowed if key in table}
