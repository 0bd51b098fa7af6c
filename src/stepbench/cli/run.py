"""`stepbench run`: one model, with the flags of TorchBench's run.py."""

from __future__ import annotations

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli.progress import show_progress
from stepbench.core import values
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT, Budget
from stepbench.core.cases.case import Case
from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Run
from stepbench.launch import preflight
from stepbench.launch.plan import Plan
from stepbench.launch.profiling import Profile
from stepbench.launch.sweep import Sweep
from stepbench.launch.task import Task
from stepbench.plugin.options import declare_running
from stepbench.report import escape
from stepbench.report.console import results_table
from stepbench.report.table import wrapped
from stepbench.store.files import check_destination
from stepbench.store.format import benchmark_objects
from stepbench.store.peaks import Peaks
from stepbench.store.runs.saver import Outputs, scratch_storage
from stepbench.store.runs.storage import DEFAULT_STORAGE, Storage

TORCHBENCH_FLAGS = {"device": ["-d"], "mode": ["-t", "--test"], "batch_size": ["--bs"]}
DEFAULTS = {"device": "cpu", "mode": "eval", "precision": "fp32"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="MODEL", help="a name, an alias, or a unique part of a name")
    keys = [key for key in options.OPTIONS if key not in ("model", "suite")]
    options.declare(add, only=keys, more_flags=TORCHBENCH_FLAGS)
    add("--global-batch-size", metavar="N", help="instead of --batch-size: split over the ranks")
    declare_running(add)
    add("--min-rounds", "--benchmark-min-rounds", metavar="N", help="take at least this many samples")
    add(
        "--max-time",
        "--benchmark-max-time",
        metavar="SECONDS",
        type=float,
        default=1.0,
        help="sample this long",
    )
    add("--profile", action="store_true", help="afterwards, show operators and phases, and write a trace")
    add("--trace", metavar="FILE", type=Path, help="where --profile writes (default: CASE.trace.json)")
    add("--flops", action="store_true", help="afterwards, show parameters and FLOPs by module")
    add("-o", "--output", "--json", "--benchmark-json", metavar="FILE", type=Path, help="save the run here")
    add(
        "--benchmark-autosave",
        action="store_true",
        help="save it in the storage (the default under torchrun)",
    )
    add("--benchmark-storage", metavar="DIR", default=DEFAULT_STORAGE, help=f"default: {DEFAULT_STORAGE}")


def main(args: argparse.Namespace) -> int:
    under_torchrun = "RANK" in os.environ and "WORLD_SIZE" in os.environ
    leader = not under_torchrun or os.environ["RANK"] == "0"
    plan = _plan(args, under_torchrun, leader)
    with Sweep(plan, show_progress if leader else lambda _: None) as sweep:
        sweep.add_catalog()
        if (args.trace or under_torchrun) and len(sweep.cases) > 1:
            raise UsageError(
                f"{'--trace' if args.trace else 'torchrun'} takes one case, and these are {len(sweep.cases)}"
            )
        for _, case in sweep.cases.values() if args.profile or args.trace else ():
            check_destination(_trace_path(args, case))
        sweep.check(starts_ranks=not under_torchrun)
        for warning in preflight.unseen_cards(sweep.launcher.machine) if leader else ():
            print(f"WARNING: {escape.one_line(warning)}", file=sys.stderr)
        extras: list[str] = []
        measure = _as_rank if under_torchrun else partial(_supervised, replicates=plan.replicates)
        run, saved = sweep.run(lambda task: measure(task, _profile(args, task.case), extras))
    show_progress("")
    _print(run, [*extras, *sweep.saver.messages] if leader and sweep.saver else None)
    if not run.complete:
        raise KeyboardInterrupt
    if any(outcome.failed for outcome in run.outcomes) or not saved:
        return 1
    return 0 if run.measurements else 5


def _plan(args: argparse.Namespace, under_torchrun: bool, leader: bool) -> Plan:
    rounds = None if args.min_rounds is None else values.count(args.min_rounds, "--min-rounds")
    replicates = values.count(1 if args.replicates is None else args.replicates, "--replicates")
    if under_torchrun and (replicates > 1 or args.resume):
        raise UsageError(
            "--replicates and --resume need fresh processes; use --world-size instead of torchrun"
        )
    stores = leader and (args.benchmark_autosave or (under_torchrun and not args.output))
    storage = Storage(args.benchmark_storage) if stores else scratch_storage()
    path = args.output.absolute() if args.output and leader else None
    return Plan(
        _selection(args, under_torchrun),
        Budget(min_rounds=rounds, max_time=args.max_time),
        Outputs(storage, benchmark_objects.autosave_tag() if stores else None, path, args.resume),
        replicates,
        values.seconds(
            DEFAULT_CASE_TIMEOUT if args.case_timeout is None else args.case_timeout, "--case-timeout"
        ),
        in_process=args.in_process or under_torchrun,
        dist_backend=args.dist_backend,
        peaks=Peaks.read(Path(args.peaks)) if args.peaks else None,
    )


def _selection(args: argparse.Namespace, under_torchrun: bool) -> Selection:
    chosen: dict[str, Any] = DEFAULTS | options.given(args)
    if under_torchrun:
        if args.world_size:
            raise UsageError("--world-size starts its own ranks, so it cannot be used under torchrun")
        chosen["world_size"] = os.environ["WORLD_SIZE"]
    elif args.world_size and (args.profile or args.trace or args.flops):
        raise UsageError("to profile ranks, start them with torchrun instead of --world-size")
    selection = Selection.parse(chosen)
    if under_torchrun and not selection.axis("threads") and "OMP_NUM_THREADS" in os.environ:
        threads = os.environ["OMP_NUM_THREADS"].partition(",")[0]
        if selection.axis("device") == ("cpu",):
            selection = selection.changed({"threads": (values.count(threads, "OMP_NUM_THREADS"),)})
    if args.global_batch_size is not None:
        selection = selection.changed({"batch_size": (_split(args.global_batch_size, selection),)})
    return selection.changed({"model": (selection.catalog().complete(values.text(args.name, "MODEL")),)})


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


def _print(run: Run, leader_lines: list[str] | None) -> None:
    for outcome in run.outcomes:
        lines = escape.lines(outcome.detail) if outcome.detail else []
        if outcome.failed and leader_lines is None:
            lines.append(escape.one_line(f"{outcome.status}: {outcome.reason}"))
        if lines:
            print("\n".join(lines), file=sys.stderr)
    if leader_lines is not None:
        head = wrapped(results_table.environment_line(run.machine))
        print(
            "\n".join([*head, "", *results_table.results(run.outcomes), *leader_lines]).rstrip(), flush=True
        )
