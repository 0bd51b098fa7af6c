"""Turns a run into the saved document."""

from __future__ import annotations

import tempfile
from collections.abc import Set
from dataclasses import asdict
from pathlib import Path
from typing import Any

import stepbench
from stepbench.core.cases.budget import Budget
from stepbench.core.results.run import FORMAT, Outcome, Run
from stepbench.store.files import write_json
from stepbench.store.format import benchmark_objects, reader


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


def with_results_of(document: dict[str, Any], replaced: dict[str, Any], names: Set[str]) -> dict[str, Any]:
    """With those cases of the run that it replaces. Each keeps its own commit and environment."""
    entries = [
        entry
        | {"extra_info": {k: v for k, v in (entry.get("extra_info") or {}).items() if k != "comparison"}}
        for name, entry in zip(reader.entry_names(replaced), replaced["benchmarks"], strict=True)
        if name in names
    ]
    own, before = document["stepbench"], replaced.get("stepbench", {})
    last: dict[str, Any] = {key: replaced.get(key) for key in ("machine_info", "commit_info", "datetime")}
    last |= {key: before.get(key) for key in ("changes", "options")} | {"names": names}
    earlier, unplaced = [], set(names)
    for origin in (*before.get("earlier", ()), last):
        if its := unplaced.intersection(origin["names"]):
            earlier.append(origin | {"names": sorted(its)})
            unplaced -= its
    listed = [entry["name"] for entry in before.get("outcomes", ()) if entry["name"] in names]
    outcomes = [entry for entry in own["outcomes"] if entry["name"] not in names]
    outcomes += [_entry(Outcome(name, "measured")) for name in listed]
    return document | {
        "benchmarks": [*document["benchmarks"], *entries],
        "stepbench": own | {"outcomes": outcomes, "earlier": earlier},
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
