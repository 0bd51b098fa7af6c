"""Each run in a report: a label that shows no private path, and its place."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from stepbench.core.results.environment import Environment
from stepbench.core.results.run import Commit, Outcome, Run
from stepbench.report.grouping import grouped

SHORT_COMMIT = 7
# pytest-benchmark's storage: a number, then a name, or a commit and the time.
_STORED = re.compile(r"(\d{4,5})_(?:(?:[0-9a-f]{7,64}|unversioned|unknown)_\d{8}_\d{6}.*|(.*))\.json")


@dataclass(eq=False)
class Source:
    run: Run
    """With its names hidden."""
    file: str
    """From the argument that led to it."""
    label: str
    number: int | None
    """In pytest-benchmark's storage."""
    folder: Path | None
    host: str | None
    """This and `folder` are private, and only ever compared."""
    machine: Environment
    carried: set[str]
    """The cases that stayed in the file from an earlier run, and so say nothing of this commit."""
    position: int = field(default=0, init=False)
    """Among all the runs, oldest first."""

    @classmethod
    def of(cls, private: Run, run: Run, file: str) -> Source:
        """`run` is `private` with its names hidden."""
        stored = _STORED.fullmatch(file.rpartition("/")[2])
        words = [stored[1], stored[2]] if stored else [file]
        host = private.machine.host
        return cls(
            run=run,
            file=file,
            label=" ".join(filter(None, [*words, short(run.commit) if run.commit else None])),
            number=int(stored[1]) if stored else None,
            folder=private.path and private.path.absolute().parent,
            host=host if host and not host.startswith("<") else None,  # every shared copy says <host1>
            machine=replace(run.machine, node=None, slurm_node=None, packages=None),
            carried=set(private.earlier),
        )

    @property
    def absent(self) -> list[Outcome]:
        """The cases that hold no result."""
        return [outcome for outcome in self.run.outcomes if outcome.status != "measured"]

    @property
    def imported(self) -> bool:
        return bool(self.machine.imported_from)

    @property
    def date(self) -> str:
        return f"{self.run.saved_at:%Y-%m-%d %H:%M}" if self.run.saved_at else ""

    @property
    def day(self) -> str:
        """Its commit's, as history follows the commits; or else its own."""
        time = (self.run.commit and self.run.commit.time) or self.run.saved_at
        return f"{time:%Y-%m-%d}" if time else ""


def short(commit: Commit) -> str:
    return commit.id[:SHORT_COMMIT] + "+" * commit.dirty


def arrange(sources: Sequence[Source]) -> None:
    """Gives each its position and a label of its own. Commits outrank a storage's numbers, and those clocks."""
    dated = sorted(sources, key=lambda source: source.run.saved_at.timestamp() if source.run.saved_at else 0)
    for position, source in enumerate(dated):
        source.position = position
    for before, after in itertools.pairwise(dated):
        if after.machine == before.machine:  # then `is` tells, for each of their cases, that nothing changed
            after.machine = before.machine
    for stored in grouped((run for run in dated if run.number), lambda run: run.folder).values():
        _reorder(stored, lambda run: run.number)
    _reorder(list(filter(_commit_times, dated)), _commit_times)
    for alike in grouped(sources, lambda source: source.label).values():
        folders = [source.file.rpartition("/")[0] for source in alike]
        for count, (source, folder) in enumerate(zip(alike, folders, strict=True), 1):
            if len(set(folders)) == len(alike) > 1:
                source.label = f"{folder}/{source.label}".lstrip("/")
            elif count > 1:
                source.label += f" #{count}"


def _reorder(runs: Sequence[Source], key: Callable[[Source], Any]) -> None:
    """Within the positions that these runs hold. Equals keep their order."""
    positions = sorted(run.position for run in runs)
    for position, run in zip(positions, sorted(runs, key=lambda run: (key(run), run.position)), strict=True):
        run.position = position


def _commit_times(source: Source) -> tuple[datetime, datetime] | None:
    """A rebase commits many in one second, and then the times when they were written decide."""
    commit = source.run.commit
    return (commit.time, commit.author_time or commit.time) if commit and commit.time else None


def span(sources: Sequence[Source]) -> str:
    """Names one or many runs."""
    first, last = (pick(sources, key=lambda source: source.position) for pick in (min, max))
    return first.label if first is last else f"{len(set(sources)):,} runs, {first.label} to {last.label}"


def path_labels(paths: Iterable[Path], named: Sequence[Path]) -> dict[Path, str]:
    """Each path from the argument that led to it, with more folders only where two would read alike."""
    roots = {_absolute(root) for root in named}
    full = {path: _absolute(path) for path in paths}
    lengths = {path: _length(path, roots) for path in set(full.values())}
    while True:
        alike = grouped(lengths, lambda path: path.parts[-lengths[path] :]).values()
        clashing = [p for group in alike if len(group) > 1 for p in group if lengths[p] < len(p.parts) - 1]
        if not clashing:
            return {path: "/".join(whole.parts[-lengths[whole] :]) for path, whole in full.items()}
        for path in clashing:
            lengths[path] += 1


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _length(path: Path, roots: set[Path]) -> int:
    depth = next((depth for depth, place in enumerate((path, *path.parents)) if place in roots), 0)
    return max(1, depth) if len(roots) == 1 else depth + 1
