"""One side of a comparison, as a user names it: a file, a folder, a number in the storage, or results in hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.store.runs.storage import DEFAULT_STORAGE, Storage
from stepbench.store.sources import read_sources


def one_run(
    named: str | Path | Run | Sequence[Measurement],
    batch_size: int | None = None,
    strict: bool = False,
    storage: str = DEFAULT_STORAGE,
) -> tuple[Run, list[str]]:
    """The run, and what was passed over. `strict` is for a gate, which must know of every case.

    Several runs count as one if they share no case, as a folder of CSV files for 1 and 2 GPUs does.
    """
    if isinstance(named, Run):
        return named, []
    if not isinstance(named, str | Path):
        return Run([Outcome(result.name, "measured", measurement=result) for result in named]), []
    path = _located(Path(named), storage)
    # The two sides' files have different names, so those cannot stand for a model.
    sources = read_sources([path], batch_size, unnamed=None if path.is_dir() else "unnamed")
    outcomes = [outcome for run in sources.runs for outcome in run.outcomes]
    if len({outcome.name for outcome in outcomes}) < len(outcomes):
        raise UsageError(
            f"{path} holds several results for the same case; name one run, or use `stepbench report`"
        )
    if strict:
        sources.require_all()
    complete = all(run.complete for run in sources.runs)
    shard = next((run.shard for run in sources.runs if run.shard), None)
    run = replace(sources.runs[0], outcomes=outcomes, path=path, complete=complete, shard=shard)
    return run, [f"ignored {file}: {why}" for file, why in sources.ignored]


def _located(path: Path, storage: str) -> Path:
    runs = [] if path.exists() or len(path.parts) != 1 else Storage(storage).named(path.name)
    if len(runs) > 1:
        raise UsageError(f"{path} is the start of {len(runs)} runs' names in {storage}; give more of one")
    return runs[0] if runs else path
