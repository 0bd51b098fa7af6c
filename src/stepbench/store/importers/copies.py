"""Results that were published twice, as by a repository and its fork. Each counts once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Run
from stepbench.store.importers.imported import letters

# Two runs never have this many different samples in common by chance, whatever their devices are called.
TELLING_SAMPLES = 10


def without_copies(runs: Sequence[Run]) -> tuple[list[Run], list[tuple[Path, str]]]:
    """The runs, and what was taken from them. Of two, the one that records more of its work stays."""
    imported = [run for run in runs if run.machine.imported_from]
    originals: dict[Hashable, tuple[Run, Measurement]] = {}
    left, remarks = {}, []
    for run in sorted(imported, key=_preference) if len(imported) > 1 else ():
        whole = frozenset((m.name, m.median, letters(m.setup.device_name or "")) for m in run.measurements)
        copied = {}
        for result in run.measurements:
            telling = len(set(result.samples)) >= TELLING_SAMPLES
            key = result.work.case.model, tuple(result.samples), telling or (result.name, run.saved_at, whole)
            first, original = originals.setdefault(key, (run, result))
            if first.path and first.path != run.path and not result.work.differing(original.work):
                copied[result.name] = first.path.absolute().name
        if copied and run.path:
            left[id(run)] = replace(run, outcomes=[each for each in run.outcomes if each.name not in copied])
            remarks += [
                (run.path, f"the same samples as in {place}, for {count:,} of its results")
                for place, count in Counter(copied.values()).items()
            ]
    kept = [left.get(id(run), run) for run in runs if id(run) not in left or left[id(run)].measurements]
    return kept, remarks


def _preference(run: Run) -> tuple[bool, int]:
    return all(result.work.unknowns for result in run.measurements), -len(run.measurements)
