"""The saved results that a run can be compared with. Each run is opened only when one of its cases is needed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Run
from stepbench.store.format.reader import read_run
from stepbench.store.runs.index import BaselineIndex, Entry
from stepbench.store.runs.storage import Storage


@dataclass(frozen=True, eq=False)
class Baseline:
    measurement: Measurement
    run: Run
    anchor: Callable[[], Baseline | None] = lambda: None
    """The last accepted result of this case, unless this is that."""

    @property
    def label(self) -> str:
        return self.run.path.name if self.run.path else "the baseline"


@dataclass(frozen=True)
class Saved:
    name: str
    model: str
    mode: str
    load: Callable[[], Baseline | None]


@dataclass(frozen=True)
class Baselines:
    saved: Sequence[Saved]
    """Newest first."""
    implicit: bool = False
    """They are the latest good results in a storage, where each device has its own. Named runs serve any device."""
    named_files: frozenset[Path] = field(default_factory=frozenset)
    held: int = 0
    """How many cases failed a gate, and so keep their baselines whatever is saved without one."""

    @classmethod
    def of_runs(cls, runs: Sequence[Run]) -> Baselines:
        """Oldest first, and taken as they are."""
        for run in (run for run in runs if run.shard):
            raise UsageError(
                f"{run.path} is shard {run.shard} of a run, so it is no baseline; `stepbench merge` makes one"
            )
        found = [
            Baseline(each, run.origin_of(each.name)) for run in reversed(runs) for each in run.measurements
        ]
        paths = frozenset(run.path.resolve() for run in runs if run.path)
        return cls([_already_read(each) for each in found], named_files=paths)

    @classmethod
    def load(cls, storage: Storage, name: str | None) -> Baselines:
        if name:
            if not (paths := storage.named(name)):
                raise UsageError(f"--benchmark-compare: no file {name!r}, and no such run in {storage.root}")
            with _explained(""):
                return cls.of_runs([read_run(path) for path in paths])
        with _explained():
            index = BaselineIndex.of(storage)
        opened = functools.cache(_opened)
        saved = [
            Saved(each.name, each.model, each.mode, functools.cache(functools.partial(_load, each, opened)))
            for each in reversed(index.entries.values())
        ]
        return cls(saved, implicit=True, held=sum(map(len, index.holds.values())))


@contextlib.contextmanager
def _explained(remedy: str = "; it may be the baseline, so move it away or name another") -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"--benchmark-compare: {error}{remedy}") from None


def _already_read(baseline: Baseline) -> Saved:
    case = baseline.measurement.work.case
    return Saved(baseline.measurement.name, case.model, case.mode, lambda: baseline)


def _opened(file: str) -> tuple[Run, dict[str, Measurement]]:
    with _explained():
        run = read_run(Path(file))
    return run, {each.name: each for each in run.measurements}


def _load(entry: Entry, opened: Callable[[str], tuple[Run, dict[str, Measurement]]]) -> Baseline | None:
    def found_in(file: str, anchor: Callable[[], Baseline | None] = lambda: None) -> Baseline | None:
        run, by_name = opened(file)
        measurement = by_name.get(entry.name) or by_name.get(entry.name.rpartition("::")[2])
        return Baseline(measurement, run.origin_of(measurement.name), anchor) if measurement else None

    return found_in(entry.file, lambda: found_in(entry.anchor) if entry.anchor != entry.file else None)
