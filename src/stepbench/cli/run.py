"""`stepbench run`: one model or test, with the flags of TorchBench's run.py."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import target
from stepbench.core import values
from stepbench.core.cases.case import Case
from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Run
from stepbench.launch import options as running
from stepbench.launch import preflight
from stepbench.launch.missing import Cases
from stepbench.launch.plan import Plan, refuse
from stepbench.launch.profiling import Profile
from stepbench.launch.sweep import Measure, Result, Sweep
from stepbench.launch.task import Task
from stepbench.report import escape
from stepbench.report.console import progress, results_table
from stepbench.report.console.answer import answer
from stepbench.report.console.summary import summary
from stepbench.report.table import wrapped
from stepbench.store.format import benchmark_objects
from stepbench.store.outputs import Kind, check_output
from stepbench.store.runs.storage import DEFAULT_STORAGE

TORCHBENCH_FLAGS = {"device": ["-d"], "mode": ["-t", "--test"], "batch_size": ["--bs"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="MODEL", help=target.HELP)
    keys = [key for key in options.OPTIONS if key not in ("model", "suite")]
    options.declare(add, only=keys, more_flags=TORCHBENCH_FLAGS)
    add("--global-batch-size", metavar="N", help="instead of --batch-size: split over the ranks")
    running.declare(add, running.OPTIONS)
    add("--profile", action="store_true", help="afterwards, show operators and phases, and write a trace")
    add("--trace", metavar="FILE", type=Path, help="where --profile writes (default: CASE.trace.json)")
    add("--flops", action="store_true", help="afterwards, show parameters and FLOPs by module")
    add_saving(parser)


def add_saving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", "--benchmark-json", metavar="FILE", type=Path, help="save the run here")
    add(
        "--benchmark-autosave",
        action="store_true",
        help="save it in the storage (the default under torchrun)",
    )
    add("--benchmark-storage", dest="storage", metavar="DIR", help=f"default: {DEFAULT_STORAGE}")
    add(
        "--benchmark-compare",
        dest="compare",
        nargs="?",
        const=True,
        metavar="RUN",
        help="compare with the latest good run, or with =NUMBER or =FILE",
    )
    add("-v", "--verbose", action="store_true", help="show every metric, count and note")


def main(args: argparse.Namespace) -> int:
    under_torchrun, leader = place_in_job()
    chosen = _target(args, under_torchrun)
    plan = _plan(args, chosen.selection, under_torchrun, leader)
    with Sweep(plan, progress.show if leader else lambda _: None) as sweep:
        cases = chosen.cases(sweep.launcher.describe)
        if (args.trace or under_torchrun) and len(cases) > 1:
            raise UsageError(
                f"{'--trace' if args.trace else 'torchrun'} takes one case, and these are {len(cases)}"
            )
        on_gpus = [case for _, case in cases.values() if case.device_type != "cpu"]
        if (
            plan.in_process
            and (args.profile or args.trace or args.flops)
            and len(on_gpus) * plan.replicates > 1
        ):
            raise UsageError("a profile slows every later GPU step of its process, so drop --in-process")
        for _, case in cases.values() if args.profile or args.trace else ():
            check_output(_trace_path(args, case), Kind.TRACE)
        extras: list[str] = []
        measure = _as_rank if under_torchrun else partial(_supervised, replicates=plan.replicates)
        result = swept(
            sweep,
            cases,
            leader,
            (lambda task: measure(task, _profile(args, task.case), extras))
            if under_torchrun or args.profile or args.trace or args.flops
            else None,
            not under_torchrun,
        )
    return conclude(result, plan, leader, args.verbose, extras)


def place_in_job() -> tuple[bool, bool]:
    """Whether this process is under torchrun, and whether it is the one that prints and saves."""
    under_torchrun = "RANK" in os.environ and "WORLD_SIZE" in os.environ
    return under_torchrun, not under_torchrun or os.environ["RANK"] == "0"


def swept(
    sweep: Sweep, cases: Cases, leader: bool, measure: Measure | None = None, starts_ranks: bool = True
) -> Result:
    for warning in preflight.unseen_gpus(sweep.launcher.machine) if leader else ():
        progress.say(f"WARNING: {warning}")
    sweep.status = progress.show if sys.stderr.isatty() else progress.now_and_then()
    return sweep.run(cases, measure, starts_ranks)


def conclude(result: Result, plan: Plan, leader: bool, verbose: bool, extras: Sequence[str] = ()) -> int:
    """Prints the result, and returns the exit code."""
    progress.show("")
    run = result.run
    _print_failures(run, with_reasons=not leader)
    if leader:
        head = wrapped(results_table.environment_line(run.machine))
        lines = [*head, "", *summary(run, verbose=verbose), *extras, *result.messages]
        print(*lines, answer(run, gated=plan.gate.on), sep="\n", flush=True)
    if not run.complete:
        raise KeyboardInterrupt
    if run.gate_failed or result.lost or any(outcome.failed for outcome in run.outcomes):
        return 1
    return 5 if result.is_empty else 0


def plan_options(args: argparse.Namespace, under_torchrun: bool, leader: bool) -> dict[str, Any]:
    stores = args.benchmark_autosave or (under_torchrun and not args.output)
    given = vars(args) | {"save_as": benchmark_objects.autosave_tag() if stores else None}
    return (
        given
        if leader
        else given | dict.fromkeys(("save_as", "output", "storage", "compare", *running.GATING))
    )


def _plan(args: argparse.Namespace, selection: Selection, under_torchrun: bool, leader: bool) -> Plan:
    given = plan_options(args, under_torchrun, leader) | {"in_process": args.in_process or under_torchrun}
    plan = Plan.from_options(selection, given)
    refuse(
        {
            "--replicates and --resume need fresh processes; use --world-size instead of torchrun": (
                under_torchrun and (plan.replicates > 1 or args.resume)
            ),
            "--profile and --flops take one side, so they cannot be used with --against": (
                plan.against.is_ab and (args.profile or args.trace or args.flops)
            ),
        }
    )
    return plan


def _target(args: argparse.Namespace, under_torchrun: bool) -> target.Target:
    chosen = options.given(args)
    if under_torchrun:
        if args.world_size:
            raise UsageError("--world-size starts its own ranks, so it cannot be used under torchrun")
        chosen["world_size"] = os.environ["WORLD_SIZE"]
    found = target.resolve(args.name, Selection.parse(chosen))
    selection = found.selection
    if not under_torchrun and selection.axis("world_size") and (args.profile or args.trace or args.flops):
        raise UsageError("to profile ranks, start them with torchrun instead of --world-size")
    if under_torchrun and not selection.axis("threads") and "OMP_NUM_THREADS" in os.environ:
        threads = os.environ["OMP_NUM_THREADS"].partition(",")[0]
        if selection.axis("device") == ("cpu",):
            selection = selection.changed({"threads": (values.count(threads, "OMP_NUM_THREADS"),)})
    if args.global_batch_size is not None:
        selection = selection.changed({"batch_size": (_split(args.global_batch_size, selection),)})
    return replace(found, selection=selection)


def _split(global_batch: str, selection: Selection) -> int:
    total, (ranks, *others) = (
        values.count(global_batch, "--global-batch-size"),
        selection.axis("world_size") or (1,),
    )
    if others or selection.axis("batch_size"):
        raise UsageError("--global-batch-size takes one --world-size, and no --batch-size")
    if total % ranks:
        raise UsageError(f"--global-batch-size {total} does not divide among {ranks} ranks")
    return int(total // ranks)


def _supervised(task: Task, profile: Profile, extras: list[str], replicates: int) -> Measurement:
    parts = [task.measure_once() for _ in range(replicates - 1)]
    last = task.measure_once(lambda worker: extras.extend(profile.take(worker, task.case)))
    return task.merged([*parts, last])


def _as_rank(task: Task, profile: Profile, extras: list[str]) -> Measurement:
    from stepbench.worker.ranks.distributed import Membership

    measurement, lines = task.measure_here(profile, [Membership.from_environment(task.dist_backend)])
    extras.extend(lines)
    return measurement


def _trace_path(args: argparse.Namespace, case: Case) -> Path:
    path: Path = args.trace or Path(re.sub(r"[^\w.-]", "_", f"{case.mode}-{case.id}") + ".trace.json")
    return path.absolute()


def _profile(args: argparse.Namespace, case: Case) -> Profile:
    return Profile(bool(args.profile or args.trace), {0: _trace_path(args, case)}, args.flops)


def _print_failures(run: Run, with_reasons: bool) -> None:
    for outcome in run.outcomes:
        lines = escape.lines(outcome.detail)
        if outcome.failed and with_reasons:
            lines.append(escape.one_line(f"{outcome.status}: {outcome.reason}"))
        if lines:
            print("\n".join(lines), file=sys.stderr)
