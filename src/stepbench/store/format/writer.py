"""Turns a run into the saved document."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import stepbench
from stepbench.core.cases.budget import Budget
from stepbench.core.results.run import FORMAT, Outcome, Run, Shard
from stepbench.store.files import read_json, strict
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
            "durations": {each.name: round(each.seconds, 3) for each in run.outcomes if each.seconds},
            **({"machines": _machines(run)} if run.machines else {}),
            **({"shard": _shard(run.shard)} if run.shard else {}),
        }
    }


def _machines(run: Run) -> list[dict[str, Any]]:
    entries: dict[int, dict[str, Any]] = {}
    for name, origin in run.machines.items():
        entry = entries.setdefault(id(origin.environment), {"names": [], "machine_info": origin.environment})
        entry["names"].append(name)
    return list(entries.values())


def _shard(shard: Shard) -> dict[str, Any]:
    return vars(shard) | {"plain": [_entry(replace(each, measurement=None)) for each in shard.plain]}


def with_other_cases(document: dict[str, Any], run: Run, baseline: Path) -> dict[str, Any]:
    """The baseline keeps the cases that this run did not measure, unless their absence was accepted.

    Each keeps its own commit and environment.
    """
    replaced, document = read_json(baseline), dict(strict(document))
    names = {measurement.name for measurement in reader.parse_run(replaced, baseline).measurements}
    names -= {outcome.name for outcome in run.outcomes if outcome.measurement or run.accepted}
    # A plain test is known by its full name, as its short one depends on the others in the file.
    renewed = {entry.get("fullname") or entry["name"] for entry in document["benchmarks"]}
    kept = {
        name: entry
        for name, entry in zip(reader.entry_names(replaced), replaced["benchmarks"], strict=True)
        if name in names and (entry.get("fullname") or entry["name"]) not in renewed
    }
    if not kept:
        return document
    for entry in kept.values():
        (entry.get("extra_info") or {}).pop("comparison", None)
    own, before = document["stepbench"], replaced.get("stepbench", {})
    last: dict[str, Any] = {key: replaced.get(key) for key in ("machine_info", "commit_info", "datetime")}
    last |= {key: before.get(key) for key in ("changes", "options")} | {"names": kept}
    earlier, unplaced = [], set(kept)
    for origin in (*before.get("earlier", ()), *(last | each for each in before.get("machines", ())), last):
        if its := unplaced.intersection(origin["names"]):
            earlier.append(origin | {"names": sorted(its)})
            unplaced -= its
    listed = [entry["name"] for entry in before.get("outcomes", ()) if entry["name"] in kept]
    outcomes = [entry for entry in own["outcomes"] if entry["name"] not in kept]
    outcomes += [_entry(Outcome(name, "measured")) for name in listed]
    return document | {
        "benchmarks": [*document["benchmarks"], *kept.values()],
        "stepbench": own | {"outcomes": outcomes, "earlier": earlier},
    }


def _entry(outcome: Outcome) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": outcome.name, "status": outcome.status, "reason": outcome.reason}
    if outcome.comparison and not outcome.measurement:  # otherwise it is in extra_info
        entry["comparison"] = asdict(outcome.comparison)
    return entry
