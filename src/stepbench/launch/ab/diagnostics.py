"""What an A/B run asks of both sides besides their times: the answer, where the time went, whose files ran."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepbench.core.cases.budget import LONG_STEPS
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.phrases import some_of
from stepbench.core.results.comparison import OperatorChange
from stepbench.launch.ab.pair import BASELINE, CANDIDATE, SIDES, BaselineFailed
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.builds import cache
from stepbench.launch.task import Task
from stepbench.verdict import operators
from stepbench.verdict.operators import Table

PROFILE_SECONDS, STALL_PROFILE_SECONDS = 0.15, 2.0
PROFILE_TURNS = 3
MOST_PROFILE_STEPS = 20
FINEST_FIRST = ("fp64", "fp32", "tf32", "amp", "fp16", "amp_bf16", "bf16")
MOST_PLACES = 3


@dataclass(frozen=True)
class AnswerCheck:
    text: str
    compared: bool = False
    wrong: bool = False


NOT_ASKED = AnswerCheck("the outputs were not compared (--no-check-outputs)")


def check_answer(candidate: Task, baseline: Task) -> AnswerCheck:
    """In fresh workers, one at a time. A check that cannot be made is no failure."""
    try:
        result = _compare_answers(candidate.alone(), baseline.alone())
    except (CaseFailed, UsageError) as failure:
        return AnswerCheck(f"the outputs were not compared: {failure}")
    if problem := result["problem"]:
        text = f"the two sides give different answers: {problem}; if that is meant, add --no-check-outputs"
        return AnswerCheck(text, compared=True, wrong=True)
    if result["unchecked"]:
        return AnswerCheck(f"the outputs were not compared: {result['unchecked']}")
    return AnswerCheck(f"the outputs agree (relative error {result['error']:.1g})", compared=True)


def _compare_answers(candidate: Task, baseline: Task) -> Any:
    precision = max(candidate.case.precision, baseline.case.precision, key=FINEST_FIRST.index)
    with tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        shared = {"path": str(Path(folder) / "answer.pt"), "precision": precision}
        with candidate.worker() as worker:
            worker.call("export_answer", job=candidate.job, **shared)
        with baseline.worker() as worker:
            return worker.call("compare_answer", job=baseline.job, **shared)


def profile(pairs: Pairs, step_seconds: float, ratio: float = 1.0) -> tuple[list[OperatorChange], list[str]]:
    """Short profiles, in turn if both sides are alive, so that one noisy moment cannot blame the largest operator."""
    steps = max(1, min(MOST_PROFILE_STEPS, int(PROFILE_SECONDS / step_seconds)))
    if pairs.stalls:  # each profile must meet one
        steps = pairs.period or max(steps, min(LONG_STEPS, int(STALL_PROFILE_SECONDS / step_seconds)))
    asked = {"steps": steps, "by_shape": True}
    tables: tuple[list[Table], list[Table]] = ([], [])
    try:
        if pairs.last:
            for side in SIDES * PROFILE_TURNS:
                tables[side].append(pairs.last.call(side, "operators", **asked))
        else:
            for side in SIDES:
                task = pairs.tasks[side].alone()
                task = replace(
                    task, budget=replace(task.budget, max_time=0, max_warmup_steps=3, counts=False)
                )
                with task.worker() as worker:
                    task.prepare(worker)
                    tables[side].extend(worker.call("operators", **asked) for _ in range(PROFILE_TURNS))
    except (CaseFailed, BaselineFailed) as error:
        return [], [f"the profile failed: {error}"]
    rows, notes = operators.explain(tables[BASELINE], tables[CANDIDATE], step_seconds * (1 - 1 / ratio))
    if any(row.get("host_only") for side in tables for table in side for row in table.values()):
        notes.append("the GPU could not be traced, so the operators' times are the host's")
    return rows, notes


def imports(candidate: Task, baseline: Task) -> list[str]:
    """Which of the user's files only one side ran."""
    new, old = candidate.imported - baseline.imported, baseline.imported - candidate.imported
    return [f"the candidate imported {_places(new)}; the baseline {_places(old)}"] if new or old else []


def _places(files: set[str]) -> str:
    """A package stands for its files."""
    names = sorted({_short(_package_of(Path(file))) for file in files})
    return some_of(names, MOST_PLACES) if names else "no file of its own"


def _package_of(path: Path) -> Path:
    while path != path.parent and (path.parent / "__init__.py").exists():
        path = path.parent
    return path


def _short(path: Path) -> str:
    if path.is_relative_to(cache.root()):  # an entry, its tree, and then the file
        return str(Path("<checkout>", *path.relative_to(cache.root()).parts[2:]))
    for base, name in ((Path.cwd().resolve(), ""), (Path.home(), "~")):
        if base in path.parents:
            return str(name / path.relative_to(base))
    return str(path)
