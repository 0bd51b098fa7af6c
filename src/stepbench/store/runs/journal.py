"""Each finished case, on disk at once, so that an interrupted run can be resumed.

A journal is JSON lines: a header, the selected cases, then outcomes. It is locked while its run lives, and
deleted once the run is complete and saved.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from stepbench.core import wire
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment, differences
from stepbench.core.results.run import Outcome
from stepbench.store.files import strict


@dataclass(frozen=True)
class Header:
    options: dict[str, Any]
    environment: dict[str, Any]
    save_as: str | None = None
    json_path: str = ""

    def changes(self, now: Header) -> list[str]:
        """What makes `now` another experiment."""
        was, options = self.options, strict(now.options)
        keys = [key for key in was | options if was.get(key) != options.get(key)]
        changes = [f"{key.replace('_', '-')} {was.get(key)} -> {options.get(key)}" for key in keys]
        old, new = (wire.from_json(Environment, strict(side.environment)) for side in (self, now))
        changes += differences(old, new)
        parts = [key for key, part in _parts(old).items() if part != _parts(new)[key]]
        return changes + [f"the machine's {key}" for key in parts]


def _parts(machine: Environment) -> dict[str, object]:
    """Not its memory, in which like nodes differ a little."""
    devices = [replace(seen, memory_bytes=None) for seen in machine.devices]
    return {"devices": devices, "threads": machine.threads, "packages": machine.packages}


def digests(paths: Iterable[str]) -> dict[str, str]:
    """Empty for a file that is not there."""
    by_path = dict.fromkeys(paths, "")
    for path in by_path:
        with contextlib.suppress(OSError):
            by_path[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    return by_path


class Journal:
    def __init__(self, path: Path, header: Header) -> None:
        """Raises `filelock.Timeout` if its run is still going."""
        self.path, self.header = path, header
        self._lock = filelock.FileLock(path.with_suffix(".lock"), timeout=0)
        self._lock.acquire()
        self.selected: dict[str, None] = {}
        """By this run and those that it resumes, in order."""
        self.outcomes: dict[str, Outcome] = {}
        self.machines: dict[str, dict[str, Any]] = {}
        """The environment of each outcome that an interrupted run left."""
        self._basis: str | None = None
        self.stale: list[str] = []
        """Cases that had finished, and whose files have been edited since."""
        self.partial_file: Path | None = None
        """Where the interrupted run was saved, for the resumed one to replace."""

    @classmethod
    def create(cls, folder: Path, header: Header) -> Journal:
        folder.mkdir(parents=True, exist_ok=True)
        journal = cls(folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl", header)
        journal._append({"header": wire.to_json(header)})
        return journal

    @classmethod
    def resume(cls, folder: Path, header: Header, same_output: bool = False) -> Journal:
        refusals = []
        for journal in _abandoned(folder):
            changes = journal.header.changes(header)
            changes += ["the output"] * (same_output and journal.header.json_path != header.json_path)
            if not changes:
                for name, outcome in list(journal.outcomes.items()):
                    if digests(outcome.sources) != outcome.sources:
                        journal.stale.append(name)
                        del journal.outcomes[name]
                    # A scheduler signals every process of a job, and a worker may be the first to go.
                    elif "SIGTERM" in repr(outcome):
                        del journal.outcomes[name]
                return journal
            journal.release()
            refusals.append(f"--resume: changed since the interrupted run: {', '.join(changes)}")
        raise UsageError(
            refusals[0] if refusals else f"--resume: there is no interrupted run in {folder.parent}"
        )

    def select(self, names: Collection[str], machine: dict[str, Any], basis: str | None = None) -> None:
        """`basis` stands for what else a shard's outcomes rest on. With another, they are void."""
        self._select(names, basis)
        self.machines = {name: self.machines[name] for name in self.outcomes}
        self._append({"selected": list(names), "machine": machine, "basis": basis})

    def _select(self, names: Collection[str], basis: str | None) -> None:
        if basis != self._basis:
            self.selected, self.outcomes, self._basis = {}, {}, basis
        self.selected |= dict.fromkeys(names)

    def record(self, outcome: Outcome) -> None:
        self.outcomes[outcome.name] = outcome
        self._append({"outcome": outcome.to_json()})

    def note_partial_file(self, path: Path) -> None:
        self._append({"partial_file": str(path)})

    def release(self) -> None:
        self._lock.release()

    def complete(self) -> None:
        """Delete it, and the earlier interrupted runs whose every case it has measured again."""
        for other in _abandoned(self.path.parent):
            covered = other.selected.keys() <= self.selected.keys() and other.path.name < self.path.name
            if covered and not other.header.changes(self.header):
                other.delete()
            other.release()
        self.delete()

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self.release()
        with contextlib.suppress(OSError):
            self.path.with_suffix(".lock").unlink()

    def _append(self, entry: dict[str, Any]) -> None:
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(strict(entry)))  # the newline comes first, to end any torn line
            file.flush()
            os.fsync(file.fileno())

    def _load(self) -> None:
        machine = None
        for line in self.path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, KeyError):  # a torn line's case simply runs again
                entry = json.loads(line)
                if "header" in entry:
                    self.header = wire.from_json(Header, entry["header"])
                elif "selected" in entry:
                    self._select(entry["selected"], entry.get("basis"))
                    machine = entry.get("machine")
                elif "partial_file" in entry:
                    self.partial_file = Path(entry["partial_file"])
                else:
                    outcome = Outcome.from_json(entry["outcome"])
                    self.outcomes[outcome.name] = outcome
                    self.machines[outcome.name] = machine or self.header.environment


def _abandoned(folder: Path) -> Iterator[Journal]:
    """Newest first, each locked."""
    unread = Header({}, {})
    for path in sorted(folder.glob("*.jsonl"), reverse=True):
        try:
            journal = Journal(path, unread)
            journal._load()
        except OSError:  # still running, or just completed
            continue
        if journal.header is unread:
            journal.release()
        else:
            yield journal
