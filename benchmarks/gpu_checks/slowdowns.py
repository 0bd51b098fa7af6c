"""A/B runs whose right ratio is known."""

from __future__ import annotations

import math
import statistics
import tempfile
from pathlib import Path

from gpu_checks.rig import Lines, Rig, held
from stepbench.launch.ab.pair import SIDES
from stepbench.launch.ab.pairs import Pairs

BLOCKS = 20
PAIRS = 4
# How far the ratio may be from that of the work.
TOLERANCE = 0.02


def equal_code(rig: Rig) -> Lines:
    return _compare(rig, 0)


def more_work(rig: Rig) -> Lines:
    return _compare(rig, 1)


def _compare(rig: Rig, extra: int) -> Lines:
    """A verdict needs scipy. It is made of these ratios, so each pair's must be right."""
    candidate, baseline = (rig.case("blocks", "eval", params={"extra": count}) for count in (extra, 0))
    with Pairs(rig.task(candidate), rig.task(baseline), None) as pairs:
        ratios = [math.exp(pairs.take().log_ratio) for _ in rig.some(range(PAIRS))]
    right = all(abs(ratio - (BLOCKS + extra) / BLOCKS) <= TOLERANCE for ratio in ratios)
    listed = ", ".join(f"{ratio:.4f}" for ratio in ratios)
    text = f"{BLOCKS + extra} blocks against {BLOCKS}: {statistics.geometric_mean(ratios):.4f}, from {listed}"
    yield rig.on_gpu(right, text, "real times")
    new, old = (getattr(pairs.merged(side).metrics.counts, "operators", 0) for side in SIDES)
    yield held(old and new * BLOCKS == old * (BLOCKS + extra), f"{new} operators against {old}")
    with tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        shared = {"path": str(Path(folder) / "answer.pt"), "precision": candidate.precision}
        rig.ask("export_answer", candidate, **shared)
        answer = rig.ask("compare_answer", baseline, **shared)
    doubt = answer["problem"] or answer["unchecked"]
    yield rig.on_gpu(
        not doubt, doubt or f"the outputs agree (relative error {answer['error']:.1g})", "values"
    )
