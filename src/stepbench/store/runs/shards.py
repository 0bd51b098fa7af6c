"""Joins the shards of one run, and refuses files that are not all of them, each once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.core.phrases import some_of
from stepbench.core.results.run import Outcome, Run, Shard
from stepbench.store.files import MAX_BYTES, read_json
from stepbench.store.format import reader

MOST_NAMED = 8
# Paths and xdist's workers differ between machines. What the paths lead to is in a shard's digests.
LOCAL_OPTIONS = ("shard", "compare", "models_dir", "tests", "processes")
# What is being measured. Hardware, kernels and drivers may differ, as they do among a CI service's runners.
SOFTWARE = ("torch", "torchvision", "CUDA", "HIP")


@dataclass(frozen=True)
class Part:
    run: Run
    shard: Shard
    document: dict[str, Any]

    def __str__(self) -> str:
        return f"shard {self.shard} ({self.run.path})"

    @property
    def facts(self) -> dict[str, Any]:
        """What the shards of one run have in common."""
        run, commit = self.run, self.run.commit
        return {
            "shard count": self.shard.count,
            "commit": commit and commit.id[:12] + (f" with changes {commit.changes}" * commit.dirty),
            "stepbench": self.document["stepbench"].get("version"),
            **{label: run.machine.versions.get(label) for label in SOFTWARE},
            "torch commit": run.machine.pytorch_git_version,
            **{
                key.replace("_", "-"): value for key, value in run.options.items() if key not in LOCAL_OPTIONS
            },
            **self.shard.digests,
        }


@dataclass(frozen=True)
class Joined:
    run: Run
    """It has failed if a shard did. The verdict on the whole is still to come."""
    plain: list[Outcome]
    failed_tests: list[str]
    document: dict[str, Any]
    """pytest-benchmark's part of the saved file."""


def joined(paths: Sequence[Path]) -> Joined:
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_BYTES:
        raise UsageError(f"together, the shards are larger than the limit of {MAX_BYTES // 2**20} MiB")
    parts = sorted(map(_read, paths), key=lambda part: part.shard.index)
    if faults := list(_foreign(parts)) or list(_faults(parts)):
        raise UsageError(some_of(faults, MOST_NAMED, "; "))
    places = {name: place for part in parts for name, place in part.shard.places.items()}
    last, first = max(places.values(), default=0) + 1, parts[0].run
    # The outcomes that follow the listed ones are of plain tests.
    listed = [(part, part.run.outcomes[: len(part.document["stepbench"]["outcomes"])]) for part in parts]
    machines = {each.name: part.run.origin_of(each.name) for part, own in listed for each in own}
    environment = _common([run.environment for run in (*(part.run for part in parts), *machines.values())])
    run = Run(
        sorted((each for _, own in listed for each in own), key=lambda each: places.get(each.name, last)),
        environment,
        gate_failed=any(part.run.gate_failed for part in parts),
        commit=first.commit,
        options={key: value for key, value in first.options.items() if key != "shard"},
        machines={name: origin for name, origin in machines.items() if origin.environment != environment},
    )
    benchmarks = [entry for part in parts for entry in part.document["benchmarks"]]
    benchmarks.sort(key=lambda entry: places.get(entry.get("fullname"), places.get(entry["name"], last)))
    newest = max(parts, key=lambda part: part.run.saved_at.timestamp() if part.run.saved_at else 0)
    return Joined(
        run,
        sorted((each for part in parts for each in part.shard.plain), key=lambda o: places.get(o.name, last)),
        list(dict.fromkeys(test for part in parts for test in part.shard.failed_tests)),
        newest.document | {"machine_info": environment, "benchmarks": benchmarks},
    )


def _read(path: Path) -> Part:
    run = reader.parse_run(document := read_json(path), path)
    if not run.shard:
        raise UsageError(f"{path}: not a shard, as it was not saved with --shard")
    return Part(replace(run, shard=None), run.shard, document)


def _foreign(parts: Sequence[Part]) -> Iterator[str]:
    """Those that differ from most."""
    facts = [part.facts for part in parts]
    kinds = [repr(sorted(own.items())) for own in facts]
    usual = kinds.index(Counter(kinds).most_common(1)[0][0])
    for part, own in zip(parts, facts, strict=True):
        theirs = facts[usual]
        for key in [key for key in theirs | own if own.get(key) != theirs.get(key)][:1]:
            difference = f"its {key} is {own.get(key)!s:.300}, not {theirs.get(key)!s:.300}"
            difference = f"they differ in their {key}" if key in part.shard.digests else difference
            yield f"{part} is not of the same run as {parts[usual]}: {difference}"


def _faults(parts: Sequence[Part]) -> Iterator[str]:
    count, given = parts[0].shard.count, dict[int, Part]()
    for part in parts:
        shard = part.shard
        if (first := given.setdefault(shard.index, part)) is not part:
            yield f"shard {shard} is repeated: {first.run.path} and {part.run.path}"
        done = {each.name for each in (*part.run.outcomes, *shard.plain) if each.status != "not-run"}
        if (left := [name for name in shard.places if name not in done]) or not part.run.complete:
            without = f", without {some_of(left, 1)}" * bool(left)
            yield f"{part} is unfinished{without}: run its command again"
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in given]:
        several = len(absent) > 1
        yield f"shard{'s' * several} {some_of(absent, 10 * MOST_NAMED)} {'are' if several else 'is'} missing"
        return
    holders: dict[str, Part] = {}
    for part in given.values():
        if shared := [name for name in part.shard.places if holders.setdefault(name, part) is not part]:
            yield f"{part} repeats {shared[0]}, which {holders[shared[0]]} has"
    if len(holders) < parts[0].shard.total:
        yield f"the shards have {len(holders):,} of the {parts[0].shard.total:,} cases that were selected"


def _common(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What is true of every machine."""
    common = {}
    tables = list({id(table): table for table in tables}.values())
    for key, first in tables[0].items():
        values = [table.get(key) for table in tables]
        if all(value == first for value in values):
            common[key] = first
        elif all(isinstance(value, dict) for value in values):
            common[key] = _common(values)  # type: ignore[arg-type]
        elif key == "devices" and all(values):
            common[key] = list(map(_common, zip(*values, strict=False)))
    return common
