"""Opens a saved run: ours, or plain pytest-benchmark JSON."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from stepbench.core.cases.protocol import PLAIN
from stepbench.core.errors import UsageError
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import FORMAT, Commit, Outcome, Run, Shard
from stepbench.store.files import read_json
from stepbench.store.format import extra_info, migrate, schema
from stepbench.store.format.benchmark_objects import full_name, short_name

SUMMARY_FIELDS = ("min", "max", "mean", "stddev", "median", "iqr", "q1", "q3", "rounds")
# pytest-benchmark writes `unversioned` or `unknown` where there is none.
_COMMIT_ID = re.compile("[0-9a-f]{7,64}")


def read_run(path: Path) -> Run:
    return parse_run(read_json(path), path)


def is_run(content: Any) -> bool:
    return isinstance(content, dict) and ("benchmarks" in content or "stepbench" in content)


def parse_run(content: Any, path: Path, baseline_samples: bool = True) -> Run:
    if not is_run(content):
        raise UsageError(f"{path}: not a saved run (it has no list of benchmarks)")
    version = own.get("format") if isinstance(own := content.get("stepbench"), dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(
            f"{path}: saved in format {version}, and this stepbench reads up to {FORMAT}; upgrade stepbench"
        )
    try:
        return _run(schema.checked(content, schema.Document), path, baseline_samples)
    except (schema.Mismatch, RecursionError) as error:
        raise UsageError(f"{path}: damaged: {error}") from None


def entry_names(content: Any) -> list[str]:
    """The name under which each of a sound run's `benchmarks` is read."""
    return [name for name, _ in _named(schema.checked(content, schema.Document))]


def _run(document: schema.Document, path: Path, baseline_samples: bool) -> Run:
    own = document.stepbench or schema.OwnPart(1, [])
    measured: dict[str, Outcome] = {}
    listed = {entry.name for entry in own.outcomes}
    for index, (name, entry) in enumerate(_named(document)):
        if name in measured:
            raise schema.Mismatch(f"{name} is there twice")
        info = entry.extra_info or {}
        if name not in listed:
            info = _plain(info) | ({"protocol": PLAIN.name} if document.stepbench else {})
        elif not baseline_samples and isinstance(info.get("comparison"), dict):
            info = info | {"comparison": info["comparison"] | {"baseline_samples": None}}
        place = f"benchmarks[{index}].extra_info"
        measurement = _measurement(name, entry.stats, migrate.extra_info(info), place)
        comparison = measurement.comparison if name in listed else None
        measured[name] = Outcome(
            name, "measured", "", measurement, comparison, seconds=own.durations.get(name)
        )
    outcomes = [
        _listed(entry, measured.pop(entry.name, None), index, own.durations.get(entry.name))
        for index, entry in enumerate(own.outcomes)
    ]
    earlier = ((part.names, _origin(part, part, path)) for part in own.earlier)
    whole = _origin(document, own, path)
    machines = ((m.names, replace(whole, environment=safe_environment(m.machine_info))) for m in own.machines)
    return replace(
        whole,
        outcomes=[*outcomes, *measured.values()],
        complete=own.complete,
        gate_failed=own.gate_failed,
        accepted=own.accepted,
        overall=_comparison(own.overall, "stepbench.overall"),
        earlier={name: origin for names, origin in earlier for name in names},
        machines={name: origin for names, origin in machines for name in names},
        shard=_shard(own.shard, measured) if own.shard else None,
    )


def _shard(saved: schema.Shard, unlisted: dict[str, Outcome]) -> Shard:
    plain = []
    for index, entry in enumerate(saved.plain):
        timed = unlisted.get(entry.name) or unlisted.get(short_name(entry.name))
        comparison = _comparison(entry.comparison, f"stepbench.shard.plain[{index}].comparison")
        result = timed.measurement if timed else None
        plain.append(Outcome(entry.name, entry.status, entry.reason or "", result, comparison))
    return Shard(
        saved.index, saved.count, saved.total, saved.places, saved.digests, plain, saved.failed_tests
    )


def _origin(origin: schema.Origin, own: schema.OwnPart | schema.Earlier, path: Path) -> Run:
    environment, commit = (
        safe_environment(origin.machine_info or {}),
        _commit(origin.commit_info, own.changes),
    )
    return Run([], environment, path, _time(origin.datetime), commit=commit, options=own.options or {})


def _named(document: schema.Document) -> Iterator[tuple[str, schema.Benchmark]]:
    """Tests of one name in two modules are told apart by their full names."""
    listed = {entry.name for entry in document.stepbench.outcomes} if document.stepbench else set()
    uses = Counter(entry.name for entry in document.benchmarks)
    for entry in document.benchmarks:
        of_suite = entry.name in listed and entry.fullname == full_name(entry.name)
        in_full = entry.fullname in listed or (uses[entry.name] > 1 and not of_suite)
        yield entry.fullname if entry.fullname and in_full else entry.name, entry


def _listed(entry: schema.Listed, measured: Outcome | None, index: int, seconds: float | None) -> Outcome:
    reason = entry.reason or ""
    if entry.status != "measured":
        comparison = _comparison(entry.comparison, f"stepbench.outcomes[{index}].comparison")
        comparison = comparison or (measured.comparison if measured else None)
        return Outcome(entry.name, entry.status, reason, None, comparison, seconds=seconds)
    if not measured:
        return Outcome(entry.name, "not-run", "listed as measured, but its samples are not in the file")
    return replace(measured, reason=reason) if reason else measured


def _plain(info: dict[str, Any]) -> dict[str, Any]:
    info, problems = schema.fitting(lambda part: extra_info.parse("", (), part), info, extra_info.KEYS)
    remarks = [f"not read, as {problem}" for problem in problems]
    return info | {"warnings": [*(info.get("warnings") or ()), *remarks]} if remarks else info


def _measurement(name: str, stats: schema.Stats, info: dict[str, Any], place: str) -> Measurement:
    if not stats.data and not stats.median:
        raise schema.Mismatch(f"{name} has neither samples nor a median")
    wanted = () if stats.data else SUMMARY_FIELDS
    summary = {key: value for key in wanted if (value := getattr(stats, key)) is not None}
    if "rounds" in summary:
        summary["rounds"] = int(summary["rounds"])
    return extra_info.parse(name, stats.data or [], info, stats.iterations or 1, summary, place)


def _comparison(saved: dict[str, Any] | None, place: str) -> Comparison | None:
    return (
        schema.checked(schema.known(migrate.comparison(saved), place), Comparison, place) if saved else None
    )


def safe_environment(machine_info: dict[str, Any]) -> dict[str, Any]:
    """Without what does not fit its field, or the values of variables that are not switches."""
    keys = {field.name for field in fields(Environment)}
    kept, _ = schema.fitting(
        lambda part: schema.checked(schema.known(part, ""), Environment), machine_info, keys
    )
    return migrate.machine_info(kept)


def _commit(info: Any, changes: str | None) -> Commit | None:
    if not (isinstance(info, dict) and isinstance(info.get("id"), str) and _COMMIT_ID.fullmatch(info["id"])):
        return None
    times = {}
    for key in ("time", "author_time"):
        with contextlib.suppress(schema.Mismatch):
            times[key] = _time(str(info.get(key)))
    return Commit(info["id"], bool(info.get("dirty") or changes), changes, **times)


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise schema.Mismatch(f"datetime is {text[:40]!r}, not a date") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
