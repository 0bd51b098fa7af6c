"""Marks the lines behind a slower case in the pull request's diff."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator
from typing import Any

import checkout
import workflow
from workflow import StepError

# GitHub shows no more of one level for a step.
MOST = 10
LONGEST_MESSAGE = 1_000
Mark = tuple[str, int, str, str]
"""A file, a line, a level and a message."""


def annotate(run: dict[str, Any]) -> None:
    """Every case's first line comes before any second one, and a line is marked once."""
    compared = ((entry["name"], entry["extra_info"].get("comparison")) for entry in run["benchmarks"])
    cases = [(name, comparison) for name, comparison in compared if isinstance(comparison, dict)]
    cases.sort(key=lambda case: -(case[1].get("ratio") or 0))
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*itertools.starmap(_marks, cases)))
    places: dict[tuple[str, int], tuple[str, str]] = {}
    for file, line, level, message in sorted(filter(None, in_turn), key=lambda mark: mark[2] != "error"):
        places.setdefault((file, line), (level, message))
    shown = ((file, there, *places[file, line]) for file, line in places if (there := _in_branch(file, line)))
    for file, line, level, message in itertools.islice(shown, MOST):
        workflow.command(level, message[:LONGEST_MESSAGE], file=file, line=line, title="stepbench")


def _marks(name: str, comparison: dict[str, Any]) -> Iterator[Mark]:
    level = "error" if comparison.get("failures") else "warning"
    for cause in comparison.get("causes") or ():
        if cause.get("file") and cause.get("line"):
            share = f"{min(cause['share'], 1):.0%}" if cause.get("share") else "Part"
            message = f"{share} of the rise in {cause['metric']} of {name}: {cause['what']}"
            yield cause["file"], cause["line"], level, message


def _in_branch(file: str, line: int) -> int | None:
    """The merge was measured, and GitHub marks the branch, where the line may have another number or be absent."""
    head = workflow.head_commit()
    commits = ("HEAD", head if head and checkout.succeeds("cat-file", "-e", head) else "HEAD")
    try:
        merged, branch = (checkout.git("cat-file", "blob", f"{each}:{file}").split("\n") for each in commits)
    except StepError:  # it is not a file of the repository
        return None
    for start, there, length in difflib.SequenceMatcher(None, merged, branch, False).get_matching_blocks():
        if start < line <= start + length:
            return there + line - start
    return None
