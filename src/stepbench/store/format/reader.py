"""Opens a saved run: ours, or plain pytest-benchmark JSON."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import msgspec

from stepbench.core import wire
from stepbench.core.cases.protocol import PLAIN
from stepbench.core.errors import UsageError
from stepbench.core.results import variables
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import FORMAT, Commit, Outcome, Run
from stepbench.store.files import JsonFile
from stepbench.store.format import extra_info, schema
from stepbench.store.format.benchmark_objects import full_name

SUMMARY_FIELDS = ("min", "max", "mean", "stddev", "median", "iqr", "q1", "q3", "rounds")
# A file this large is skimmed for its kind before anything is built from it.
LARGE_BYTES = 2 * 2**20
# pytest-benchmark writes `unversioned` or `unknown` where there is none.
_COMMIT_ID = re.compile("[0-9a-f]{7,64}")


class NotARun(UsageError):
    """It is sound JSON of another kind."""


class _Version(msgspec.Struct):
    format: int


class _Versioned(msgspec.Struct):
    stepbench: _Version


def read_run(path: Path) -> Run:
    return parse_run(JsonFile(path))[0]


def parse_run(file: JsonFile) -> tuple[Run, bool]:
    """Also says whether stepbench wrote it."""
    if len(file.data) > LARGE_BYTES:
        _refuse_other_kinds(file)
    try:
        document: schema.Document = file.decode(schema.Document)
    except UsageError:
        _refuse_other_kinds(file)
        raise
    try:
        return _run(document, file.path), bool(document.stepbench)
    except schema.Mismatch as error:
        raise UsageError(f"{file.path}: damaged: {error}") from None


def _refuse_other_kinds(file: JsonFile) -> None:
    if not file.has("benchmarks", "stepbench"):
        raise NotARun(f"{file.path}: not a saved run (it has no list of benchmarks)") from None
    version = FORMAT
    with contextlib.suppress(UsageError):
        version = file.decode(_Versioned).stepbench.format
    if version > FORMAT:
        raise UsageError(
            f"{file.path}: saved in format {version}, and this stepbench reads up to {FORMAT}; upgrade stepbench"
        ) from None


def _run(document: schema.Document, path: Path) -> Run:
    own = document.stepbench or schema.OwnPart(1, [])
    found: dict[str, Outcome] = {}
    listed = {entry.name for entry in own.outcomes}
    for index, (name, entry) in enumerate(_named(document.benchmarks, listed)):
        if name in found:
            raise schema.Mismatch(f"{name} is there twice")
        info = entry.extra_info or {}
        if name in listed:
            schema.checked(info, schema.EXTRA_INFO, f"benchmarks[{index}].extra_info")
            comparison = _comparison(info.get("comparison"))
        else:
            info, comparison = _plain(info) | ({"protocol": PLAIN.name} if document.stepbench else {}), None
        found[name] = Outcome(name, "measured", "", _measurement(name, entry.stats, info), comparison)
    outcomes = [
        _listed(entry, found.pop(entry.name, None), index) for index, entry in enumerate(own.outcomes)
    ]
    return Run(
        outcomes=[*outcomes, *found.values()],
        environment=safe_environment(document.machine_info or {}),
        path=path,
        saved_at=_time(document.datetime),
        complete=own.complete,
        gate_failed=own.gate_failed,
        accepted=own.accepted,
        commit=_commit(document.commit_info, own.changes),
        overall=_comparison(own.overall, "stepbench.overall"),
    )


def _named(entries: list[schema.Benchmark], listed: set[str]) -> Iterator[tuple[str, schema.Benchmark]]:
    """Tests of one name in two modules are told apart by their full names."""
    uses = Counter(entry.name for entry in entries)
    for entry in entries:
        ours = entry.name in listed and entry.fullname == full_name(entry.name)
        in_full = entry.fullname in listed or (uses[entry.name] > 1 and not ours)
        yield entry.fullname if entry.fullname and in_full else entry.name, entry


def _listed(entry: schema.Listed, found: Outcome | None, index: int) -> Outcome:
    reason = entry.reason or ""
    if entry.status != "measured":
        comparison = _comparison(entry.comparison, f"stepbench.outcomes[{index}].comparison")
        return Outcome(
            entry.name, entry.status, reason, None, comparison or (found.comparison if found else None)
        )
    if not found:
        return Outcome(entry.name, "not-run", "listed as measured, but its samples are not in the file")
    return replace(found, reason=reason) if reason else found


def _plain(info: dict[str, Any]) -> dict[str, Any]:
    info, problems = schema.fitting(info, schema.EXTRA_INFO, "extra_info")
    remarks = [f"not read, as {problem}" for problem in problems]
    return info | {"warnings": [*(info.get("warnings") or ()), *remarks]} if remarks else info


def _measurement(name: str, stats: schema.Stats, info: dict[str, Any]) -> Measurement:
    if not stats.data and not stats.median:
        raise schema.Mismatch(f"{name} has neither samples nor a median")
    summary = {key: value for key in SUMMARY_FIELDS if (value := getattr(stats, key)) is not None}
    if "rounds" in summary:
        summary["rounds"] = int(summary["rounds"])
    return extra_info.parse(name, stats.data or [], info, stats.iterations or 1, summary)


def _comparison(data: dict[str, Any] | None, place: str | None = None) -> Comparison | None:
    """Without a place, it has been checked."""
    if not data:
        return None
    if place:
        schema.checked(data, schema.COMPARISON, place)
    if data.get("environment"):  # in place, since `extra_info` holds it too
        data["environment"] = [variables.safe_change(line) for line in data["environment"]]
    return wire.from_json(Comparison, data)


def safe_environment(machine_info: dict[str, Any]) -> dict[str, Any]:
    """Without what does not fit its field, or the values of variables that are not switches."""
    kept, _ = schema.fitting(machine_info, schema.MACHINE_INFO, "machine_info")
    return kept | {"variables": variables.safe(kept["variables"])} if kept.get("variables") else kept


def _commit(info: Any, changes: str | None) -> Commit | None:
    if isinstance(info, dict) and isinstance(info.get("id"), str) and _COMMIT_ID.fullmatch(info["id"]):
        return Commit(info["id"], bool(info.get("dirty") or changes), changes)
    return None


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise schema.Mismatch(f"datetime is {text[:40]!r}, not a date") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
