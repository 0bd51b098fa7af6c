"""`stepbench merge SHARD...`: one run and one verdict, without importing torch."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from stepbench.core.collector import collector_paused
from stepbench.core.errors import UsageError
from stepbench.core.phrases import some_of
from stepbench.core.results.environment import differences
from stepbench.core.results.run import Run
from stepbench.report import blocks
from stepbench.report.console import results_table
from stepbench.report.console.answer import answer
from stepbench.report.console.summary import summary
from stepbench.report.escape import one_line
from stepbench.store.format import benchmark_objects, schema, writer
from stepbench.store.runs import shards
from stepbench.store.runs.saver import Outputs, Saver, scratch_storage
from stepbench.store.runs.storage import DEFAULT_STORAGE, Storage
from stepbench.verdict.gate import Gate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", type=Path, metavar="SHARD", help="the file that each --shard saved")
    add("-o", "--output", "--benchmark-json", metavar="FILE", type=Path, help="save the run here")
    add("--benchmark-autosave", action="store_true", help="save it in the storage")
    add("--benchmark-storage", dest="storage", metavar="DIR", help=f"default: {DEFAULT_STORAGE}")
    add("-v", "--verbose", action="store_true", help="show every metric, count and note")


@collector_paused()
def main(args: argparse.Namespace) -> int:
    if args.output and args.output.resolve() in map(Path.resolve, args.shards):
        raise UsageError(f"cannot write {args.output}: it is one of the files to merge")
    whole = shards.joined(args.shards)
    try:
        gate = schema.checked(whole.run.options.get("gate"), Gate, "stepbench.options.gate")
    except schema.Mismatch as error:
        raise UsageError(f"{args.shards[0]}: damaged: {error}") from None
    run = gate.conclude(whole.run, whole.plain)
    run = replace(run, gate_failed=run.gate_failed or whole.run.gate_failed)
    outcomes = [*run.outcomes, *whole.plain]
    empty = all(outcome.is_idle for outcome in outcomes) and not whole.failed_tests
    saved, messages = (True, []) if empty else _save(run, whole, args)
    head = [results_table.environment_line(run.machine), *_unlike(run)]
    last = answer(run, whole.plain, gate.on)
    if whole.failed_tests:
        last = f"FAILED: pytest failed {some_of(whole.failed_tests, 3)}; {last.removeprefix('PASSED: ')}"
    lines = [*blocks.render([head]), *summary(run, whole.plain, args.verbose)]
    print(*lines, *map(one_line, (*messages, last)), sep="\n")
    if empty:
        return 5
    return int(
        run.gate_failed or not saved or any(each.failed for each in outcomes) or bool(whole.failed_tests)
    )


def _save(run: Run, whole: shards.Joined, args: argparse.Namespace) -> tuple[bool, list[str]]:
    """As one machine would: a failed gate is noted in the storage, and does not replace its baseline."""
    compare = run.options.get("compare")
    stored = compare or args.benchmark_autosave or args.storage
    storage = Storage(args.storage or DEFAULT_STORAGE) if stored else scratch_storage()
    tag = benchmark_objects.autosave_tag() if args.benchmark_autosave else None
    saver = Saver(Outputs(storage, tag, args.output), run.options, run.environment)
    baselines = [path.resolve() for path in storage.named(compare)] if isinstance(compare, str) else []
    return saver.finish(run, whole.document | writer.own_part(run, run.options), baselines), saver.messages


def _unlike(run: Run) -> list[str]:
    machines = list({id(origin): origin.machine for origin in run.machines.values()}.values())
    found = dict.fromkeys(line for other in machines[1:] for line in differences(machines[0], other))
    return [f"note: the shards' machines differ: {some_of(found, 6, '; ')}"] if found else []
