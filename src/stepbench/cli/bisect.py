"""`stepbench bisect`: the commit or build that made a case worse."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import script_target, target
from stepbench.core.errors import UsageError
from stepbench.launch import options as running
from stepbench.launch.bisect.search import Bisection, Result, line_of
from stepbench.launch.builds.build import Build
from stepbench.launch.builds.commit import Commit
from stepbench.launch.plan import Plan
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.report import blocks, causes
from stepbench.report.console import comparison_table, progress
from stepbench.report.escape import one_line
from stepbench.store.files import json_bytes
from stepbench.store.outputs import Kind, check_output, write_output
from stepbench.verdict import limits
from stepbench.verdict.bisection import Suspect
from stepbench.verdict.gate import DEFAULT_THRESHOLD
from stepbench.verdict.intervals import Interval
from stepbench.verdict.limits import TIME, Limit

MOST_LISTED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "builds",
        nargs="+",
        metavar="BUILD",
        help="a good commit and a bad one; or, oldest first, interpreters, pip:REQUIREMENTS or git:REFs",
    )
    add("--test", metavar="ID", help="the same as --model FILE.py::TEST")
    add(
        "--script",
        nargs=argparse.REMAINDER,
        help="last of all: a training script or -m MODULE, and its arguments",
    )
    options.declare(add)
    add("--json", metavar="FILE", type=Path, help="write the culprit, its range and its probability here")
    add("--build", metavar="COMMAND", help="a shell command that builds each checkout")
    running.declare(add, ["gate", "against_time", "case_timeout", *running.SAMPLING])
    add(
        "--resume",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="go on from where the same command was interrupted",
    )


def main(args: argparse.Namespace) -> int:
    chosen = _target(args)
    selection = chosen.selection
    plan = Plan.from_options(selection, vars(args))
    if args.json:
        check_output(args.json, Kind.BISECTION)
    builds = line_of(args.builds, args.build)
    with Launcher(timeout=plan.timeout) as launcher:
        task = Task(launcher, *chosen.single(launcher.describe), plan.budget)
        limit = _limit(args.gate or selection.axis("gate"), task.case.model)
        progress.say(f"{task.case.name}, by {limit.metric}: {len(builds) - 1} builds after {builds[0].label}")
        result = Bisection(builds, task, limit, plan.against.asked_seconds, progress.say).run(args.resume)
    print(*_text(result, builds, limit), sep="\n")
    document = _document(result, builds) | {"case": task.case.name, "metric": limit.metric}
    if args.json:
        write_output(args.json, Kind.BISECTION, json_bytes(document))
    return 0 if document["culprit"] else 1


def _target(args: argparse.Namespace) -> target.Target:
    given = options.given(args)
    named = [*given.pop("model", ()), *filter(None, [args.test])]
    asked = Selection.parse(given)
    if args.script is not None or any(map(target.is_script, named)):
        if given or len(named) > (args.script is None):
            raise UsageError("a script chooses its own settings, so drop the options that select a case")
        return script_target.resolve(args.script or named)
    if len(names := named or asked.axis("model")) != 1:
        raise UsageError(
            "name one case: --model NAME, with --models-dir if it is your own, --model FILE.py::TEST, or --script FILE"
        )
    if target.is_test(names[0]):
        return target.resolve(names[0], asked)
    return target.Target(Selection.parse(target.DEFAULTS).changed(options.read(given | {"model": names[0]})))


def _limit(texts: Sequence[str], model: str) -> Limit:
    first, *others = limits.applying(map(Limit.parse, texts), model).values() or [
        Limit(TIME, DEFAULT_THRESHOLD)
    ]
    if others:
        raise UsageError("a bisection follows one metric, so give one --gate")
    return first


def _text(result: Result, builds: Sequence[Build], limit: Limit) -> Iterator[str]:
    yield one_line(f"{builds[-1].label} against {builds[0].label}: {result.ends}")
    if not result.suspects:
        yield "no culprit: the bad end was not shown to be worse than the good one"
    for index, reason in sorted(result.broken.items()):
        yield one_line(f"skipped {_title(builds[index])}: {reason}")
    for number, suspect in enumerate(result.suspects):
        yield ""
        yield from map(one_line, _suspect(suspect, builds, "also" if number else "culprit"))
    if result.changes and result.changes.comparison:
        yield ""
        if limit.metric == TIME:
            yield from comparison_table.comparison([result.changes], verbose=True)
        else:
            changes = result.changes.comparison
            yield from blocks.render([changes.counts, *causes.tables(changes.causes, result.changes.name)])


def _suspect(suspect: Suspect, builds: Sequence[Build], role: str) -> Iterator[str]:
    within = builds[suspect.good + 1 : suspect.bad + 1]
    chance = f"probability {math.floor(suspect.probability * 1000) / 10:g}%"
    step = f"{_size(suspect.step)} on {builds[suspect.good].label}, " if suspect.step else ""
    if suspect.is_culprit:
        yield f"{role}: {_title(within[0])}"
        yield f"  {step}{chance}"
        if (
            isinstance(commit := within[0], Commit)
            and len(parents := commit.repository.parents(commit.id)) > 1
        ):
            yield f"  it is a merge; to look inside, bisect from where {parents[1][:10]} branched, to that commit"
        return
    why = "those before the last do not run" if suspect.step else "no one step could be confirmed"
    yield f"the change came with these {len(within)}, and {why}:"
    shown = within if len(within) <= MOST_LISTED else (within[0], None, within[-1])
    yield from (f"  {_title(build) if build else '...'}" for build in shown)
    yield f"  {step}{chance}"


def _document(result: Result, builds: Sequence[Build]) -> dict[str, Any]:
    def entry(suspect: Suspect) -> dict[str, Any]:
        within = [_name(build) for build in builds[suspect.good + 1 : suspect.bad + 1]]
        return {
            "culprit": within[0] if suspect.is_culprit else None,
            "range": within,
            "probability": suspect.probability,
            "ratio": suspect.step.ratio if suspect.step else None,
        }

    nothing: dict[str, Any] = {"culprit": None, "range": [], "probability": None, "ratio": None}
    first, *others = list(map(entry, result.suspects)) or [nothing]
    changes = result.changes.comparison if result.changes else None
    return first | {
        "others": others,
        "skipped": {_name(builds[index]): reason for index, reason in result.broken.items()},
        "operators": changes.operators if changes else [],
        "causes": list(map(asdict, changes.causes)) if changes else [],
        "counts": changes.counts if changes else [],
    }


def _name(build: Build) -> str:
    """For a program to read."""
    return build.id if isinstance(build, Commit) else build.label


def _title(build: Build) -> str:
    return (
        f"{build.id[:10]} {build.repository.subject(build.id)}" if isinstance(build, Commit) else build.label
    )


def _size(step: Interval) -> str:
    """A count's step has no interval."""
    if math.isinf(step.ratio):
        return "up from none"
    return str(step) if step.low < step.high else f"{step.ratio - 1:+.1%}"
