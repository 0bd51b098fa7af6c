"""`stepbench tune`: the settings that give a model its highest throughput within bounds."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import target
from stepbench.core import values
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.launch import options as running
from stepbench.launch import preflight, signals
from stepbench.launch.plan import Plan
from stepbench.launch.tune import suite_file
from stepbench.launch.tune.bounds import read_bounds
from stepbench.launch.tune.space import Space
from stepbench.launch.tune.summary import summary
from stepbench.launch.tune.trials import Clock, Trials
from stepbench.launch.tune.tuner import DEFAULT_SECONDS, Result, Tuner
from stepbench.launch.workers.launcher import Launcher
from stepbench.report import blocks
from stepbench.report.console import progress, results_table
from stepbench.report.escape import one_line
from stepbench.store.outputs import Kind, check_output

DEFAULTS = {"device": "cpu", "mode": "eval"}
# A test's decorator may hold an earlier search's answer, which must not limit this one.
FREE = ("batch_size", "channels_last", "autotune", "threads", "backend", *options.COMPILE_KEYS)
LEFT_OUT = ("model", "world_size", "parallel")
TRIAL_SECONDS = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="MODEL", help=target.HELP)
    add("--p99", metavar="TIME", help="the most for a step, or for the first token, such as 50ms")
    add("--token-p99", metavar="TIME", help="in generation, the most between tokens")
    add("--max-memory", metavar="SIZE", help="such as 2GiB: resident memory on a CPU, or a GPU's peak")
    add("--lossy", action="store_true", help="also try lower precisions and quantisation")
    add("--no-check-outputs", action="store_true", help="do not require a lossy output to be near fp32's")
    add("--time-budget", metavar="TIME", default=f"{DEFAULT_SECONDS:g}s", help="default: %(default)s")
    running.declare(add, ["max_time", "case_timeout"])
    add("-o", "--output", metavar="FILE", type=Path, help="the suite file (default: MODEL-MODE.tuned.toml)")
    add = parser.add_argument_group("cases (a comma list limits the search to those values)").add_argument
    options.declare(add, only=[key for key in options.OPTIONS if key not in LEFT_OUT])
    for key in ("channels_last", "autotune"):
        add(options.flag_of(f"no_{key}"), dest=key, action="store_const", const=False, help="do not try it")


def main(args: argparse.Namespace) -> int:
    clock = Clock(values.seconds(args.time_budget, "--time-budget"))
    given = options.given(args) | ({"latency": True} if args.p99 or args.token_p99 else {})
    chosen = target.resolve(args.name, Selection.parse(given), DEFAULTS, FREE)
    selection, test = chosen.selection, _only_test(chosen, args)
    path = None if test else _destination(args, selection)
    plan = Plan.from_options(selection, vars(args), Budget(max_time=TRIAL_SECONDS))
    with Launcher(timeout=plan.timeout) as launcher:
        preflight.check(selection, launcher)
        space, machine = Space(selection, launcher, args.lossy, test), launcher.machine
        case = space.case(space.default)
        bounds = read_bounds(vars(args), case, machine)
        limits = " and ".join(f"{bound.label} of {bound.allowed}" for bound in bounds if bound.given)
        within = f", within {limits}" if limits else ""
        length = f", length {case.seq_len}" if case.seq_len else ""
        question = one_line(f"{case.model}, {case.mode} on {case.device}{length}{within}")
        heading = [question, results_table.environment_line(machine)]
        print(*heading, sep="\n", flush=True)
        trials = Trials(launcher, plan.budget, space, bounds, clock)
        try:
            result = Tuner(trials, not args.no_check_outputs).run()
        finally:
            progress.show("")
    with signals.ignored():
        _conclude(result, trials, path, heading)
    if result.interrupted:
        raise KeyboardInterrupt
    return 0 if result.confirmed else 1


def _only_test(chosen: target.Target, args: argparse.Namespace) -> ModelSpec | None:
    if not chosen.tests:
        return None
    if args.output:
        raise UsageError(
            "-o writes a model's suite file; for a test, the answer is its decorator's arguments"
        )
    chosen.cases()  # refuses a mode that the test lacks
    (spec, case), *others = chosen.tests.values()
    for _, other in others:
        name = next(
            key for key in (*case.params, *other.params) if case.params.get(key) != other.params.get(key)
        )
        raise UsageError(f"a search is for one piece of work, so give one value for --param {name}")
    return spec


def _destination(args: argparse.Namespace, selection: Selection) -> Path:
    name = re.sub(r"[^\w.-]", "_", f"{selection.axis('model')[0]}-{selection.axis('mode')[0]}")
    path: Path = (args.output or Path(f"{name}.tuned.toml")).expanduser()
    files = {Path(spec.path).resolve() for spec in selection.catalog().models.values()}
    if path.resolve() in files | {file.with_suffix(".toml") for file in files}:
        raise UsageError(f"-o {path} is one of a model's own files; choose another name")
    if args.suite and path.resolve() == Path(args.suite).expanduser().resolve():
        raise UsageError(f"-o {path} would replace the --suite file; choose another name")
    check_output(path, Kind.TUNED_SUITE)
    return path


def _conclude(result: Result, trials: Trials, path: Path | None, heading: list[str]) -> None:
    if not (
        result.interrupted or any(trial.measurement for trial in trials.known.values()) or result.rejected
    ):
        failure = trials.known[trials.space.default].outcome
        raise CaseFailed(failure.status, f"no setting ran; the default: {failure.reason}", failure.detail)
    _print(*summary(result, trials))
    if result.best is None:
        print("no suite file was written" if path else "the decorator is best left as it is")
        return
    chosen = trials.space.selection(result.best.setting)
    if path is None:
        _print(["to keep it:", f"  {one_line(suite_file.decorator(chosen, trials.space.spec))}"])
        return
    _print(blocks.Command("to run it:", suite_file.command(chosen)))
    state = "Confirmed" if result.confirmed else "Interrupted before it was confirmed"
    suite_file.write(path, chosen, [f"stepbench tune: {heading[0]}", f"{state} on {heading[1]}"])
    _print(blocks.Command("or from its suite file:", ["stepbench", "suite", "--suite", str(path)]))


def _print(*shown: blocks.Block) -> None:
    print("", *blocks.render(shown)[:-1], sep="\n")
