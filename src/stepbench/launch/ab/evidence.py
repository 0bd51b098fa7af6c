"""What an A/B run asks of both sides besides their times: the answer, and where the time went."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.comparison import OperatorChange
from stepbench.launch.ab.pairs import BASELINE, CANDIDATE, LONG_STEPS, SIDES, Pairs, alone, briefly
from stepbench.launch.workers.process import Worker
from stepbench.verdict import operators
from stepbench.verdict.operators import Table

PROFILE_SECONDS, STALL_PROFILE_SECONDS = 0.3, 2.0
PROFILE_TURNS = 3
MOST_PROFILE_STEPS = 20
FINEST_FIRST = ("fp64", "fp32", "tf32", "amp", "fp16", "amp_bf16", "bf16")


class WrongAnswer(Exception):
    pass


def check_answer(pairs: Pairs) -> str:
    """A note, unless the answers differ. A check that cannot be made is no failure."""
    result = None
    if pairs.alive:
        # A second copy may not fit beside the timed ones, and a model's file may not bear being run twice.
        with contextlib.suppress(CaseFailed, UsageError):
            result = _compare_answers(pairs, pairs.running)
    try:
        if result is None or result["problem"]:  # what timing left behind must not be taken for a fault
            pairs.release()
            result = _compare_answers(pairs, lambda side: alone(pairs.tasks[side]).worker())
    except (CaseFailed, UsageError) as failure:
        return f"the outputs were not compared: {failure}"
    if result["problem"]:
        raise WrongAnswer(
            f"the two sides give different answers: {result['problem']}; "
            "if that is meant, add --no-check-outputs"
        )
    if result["unchecked"]:
        return f"the outputs were not compared: {result['unchecked']}"
    return f"the outputs agree (relative error {result['error']:.1g})"


def _compare_answers(pairs: Pairs, worker_of: Callable[[int], AbstractContextManager[Worker]]) -> Any:
    ours, theirs = map(alone, pairs.tasks)
    precision = max(ours.case.precision, theirs.case.precision, key=FINEST_FIRST.index)
    with tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        shared = {"path": str(Path(folder) / "answer.pt"), "precision": precision}
        with worker_of(CANDIDATE) as worker:
            worker.call("export_answer", job=ours.job, **shared)
        with worker_of(BASELINE) as worker:
            return worker.call("compare_answer", job=theirs.job, **shared)


def profile(
    pairs: Pairs, step_seconds: float, ratio: float = 1.0, stalls: bool = False
) -> tuple[list[OperatorChange], list[str]]:
    """Short profiles, in turn if both sides are alive, so that one noisy moment cannot blame the largest operator."""
    steps = max(1, min(MOST_PROFILE_STEPS, int(PROFILE_SECONDS / step_seconds)))
    if stalls:  # each profile must meet one
        steps = max(steps, min(LONG_STEPS, int(STALL_PROFILE_SECONDS / step_seconds)))
    asked = {"steps": steps, "by_shape": True}
    tables: tuple[list[Table], list[Table]] = ([], [])
    try:
        if pairs.alive:
            for side in SIDES * PROFILE_TURNS:
                with pairs.running(side) as worker:
                    tables[side].append(worker.call("operators", **asked))
        else:
            for side in SIDES:
                with briefly(pairs.tasks[side]) as worker:
                    tables[side].extend(worker.call("operators", **asked) for _ in range(PROFILE_TURNS))
    except CaseFailed as failure:
        return [], [f"the profile failed: {failure.reason}"]
    return operators.explain(tables[BASELINE], tables[CANDIDATE], step_seconds * (1 - 1 / ratio))
