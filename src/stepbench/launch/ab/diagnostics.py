"""What an A/B run asks of both sides besides their times: the answer, and whose files ran."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.phrases import some_of
from stepbench.launch.builds import cache
from stepbench.launch.task import Task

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
    if candidate.spec.script:
        return AnswerCheck("a script's outputs are not compared")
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
    if within := cache.in_checkout(path):
        return str("<checkout>" / within)
    for base, name in ((Path.cwd().resolve(), ""), (Path.home(), "~")):
        if base in path.parents:
            return str(name / path.relative_to(base))
    return str(path)
