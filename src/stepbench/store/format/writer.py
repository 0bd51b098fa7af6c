"""Turns a run into the saved document."""

from __future__ import annotations

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import stepbench
from stepbench.core.cases.budget import Budget
from stepbench.core.results.run import FORMAT, Outcome, Run
from stepbench.store.files import write_json
from stepbench.store.format import benchmark_objects


def document(run: Run, budget: Budget, options: dict[str, Any]) -> dict[str, Any]:
    benchmarks = [
        benchmark_objects.metadata(outcome, budget) for outcome in run.outcomes if outcome.measurement
    ]
    return benchmark_objects.document(benchmarks, run.environment) | own_part(run, options)


def own_part(run: Run, options: dict[str, Any]) -> dict[str, Any]:
    return {
        "stepbench": {
            "format": FORMAT,
            "version": stepbench.__version__,
            "complete": run.complete,
            "gate_failed": run.gate_failed,
            "accepted": run.accepted,
            "overall": asdict(run.overall) if run.overall else None,
            "changes": run.commit.changes if run.commit else None,
            "options": options,
            "outcomes": [_entry(outcome) for outcome in run.outcomes],
        }
    }


def rescue(document: dict[str, Any]) -> list[str]:
    """After a failed save, try the temporary folder. Returns what to tell the user."""
    try:
        path = Path(tempfile.mkdtemp(prefix="stepbench-")) / "recovered.json"
        write_json(path, document)
    except OSError:
        return []
    return [f"the results are not lost: a copy is in {path}"]


def _entry(outcome: Outcome) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": outcome.name, "status": outcome.status, "reason": outcome.reason}
    if outcome.comparison and not outcome.measurement:  # otherwise it is in extra_info
        entry["comparison"] = asdict(outcome.comparison)
    return entry
