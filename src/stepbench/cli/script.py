"""`stepbench script`: an unedited training script's steps."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace

from stepbench.cli import run, script_target
from stepbench.launch import options as running
from stepbench.launch.plan import Plan, refuse
from stepbench.launch.sweep import Sweep
from stepbench.launch.workers.launcher import Launcher
from stepbench.report.console import progress

OPTIONS = (
    *(key for key in running.GATING if key not in ("against_args", "no_check_outputs")),
    *("replicates", "peaks", *running.SAMPLING),
)
COMPARE = "--benchmark-compare"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs=argparse.REMAINDER, metavar="FILE", help="the script, and then its own arguments")
    add(
        "-m",
        dest="module",
        nargs=argparse.REMAINDER,
        metavar="MODULE",
        help="instead of FILE, as `python -m`",
    )
    add("--writable", action="append", metavar="DIR", help="let the script really write in this folder")
    add(
        "--case-timeout",
        metavar="TIME",
        default=f"{script_target.TIMEOUT:g}s",
        help="end each of the script's processes after this long (default %(default)s)",
    )
    running.declare(add, OPTIONS)
    run.add_saving(parser)


def prepared(words: list[str]) -> list[str]:
    """The script must not be taken for the run to compare with."""
    if COMPARE in words[:-1] and not re.fullmatch(r"\d+|.*\.json", words[(at := words.index(COMPARE)) + 1]):
        return [*words[:at], f"{COMPARE}=", *words[at + 1 :]]
    return words


def main(args: argparse.Namespace) -> int:
    words = ["-m", *args.module, *args.words] if args.module is not None else args.words
    chosen = script_target.resolve(words, args.writable or ())
    args.compare = args.compare == "" or args.compare
    under_torchrun, leader = run.place_in_job()
    plan = Plan.from_options(chosen.selection, run.plan_options(args, under_torchrun, leader))
    if under_torchrun:  # its ranks can meet only once
        refuse(
            {
                "--against and --replicates start the script again, which torchrun's ranks cannot; "
                "use --benchmark-compare": args.against or args.against_env or plan.replicates > 1
            }
        )
        plan = replace(plan, in_process=True, budget=replace(plan.budget, counts=False))
    with Sweep(plan, progress.show if leader else lambda _: None, Launcher(timeout=plan.timeout)) as sweep:
        result = run.swept(sweep, chosen.cases(), leader)
    return run.conclude(result, plan, leader, args.verbose)
