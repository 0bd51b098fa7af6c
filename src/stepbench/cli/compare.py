"""`stepbench compare OLD NEW`, without importing torch."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from stepbench.catalog.keywords import saved_filter
from stepbench.core import values
from stepbench.core.results.run import FAILED_STATUSES, Outcome, Run
from stepbench.launch import options
from stepbench.report import blocks
from stepbench.report.console import comparison_table
from stepbench.report.console.answer import answer
from stepbench.report.escape import markdown, one_line
from stepbench.store.anonymiser import Anonymiser
from stepbench.store.runs.named import one_run
from stepbench.store.runs.storage import DEFAULT_STORAGE
from stepbench.verdict.gate import Gate
from stepbench.verdict.saved import compare_runs
from stepbench.verdict.score import score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="the baseline: a saved run, its number, or another tool's results")
    add("new", metavar="NEW", help="the run to hold against it, named in the same ways")
    options.declare(add, ["gate", "fail_unsure"])
    add(
        "-k", dest="keyword", metavar="EXPRESSION", default="", help="keep the cases that match, as in pytest"
    )
    add("--model", metavar="NAMES", action="append", help="keep these models: names or globs, with commas")
    add("--markdown", action="store_true", help="for a pull request, without home folders or hosts")
    add("-v", "--verbose", action="store_true", help="also show the notes and counts of cases that passed")
    add("--score", action="store_true", help="print 1000 times the geometric mean of OLD's time over NEW's")
    add("--batch-size", metavar="N", help="the batch size per device of results that do not record theirs")
    add("--benchmark-storage", metavar="DIR", default=DEFAULT_STORAGE, help="where numbered runs are")


def main(args: argparse.Namespace) -> int:
    gate = Gate.parse(args.gate or (), fail_unsure=args.fail_unsure)
    old, new = _runs(args, gate.on)
    keeps = saved_filter(args.keyword, args.model, [*old.outcomes, *new.outcomes])
    old, new = (replace(run, outcomes=list(filter(keeps, run.outcomes))) for run in (old, new))
    run = compare_runs(old, new, gate)
    if args.markdown:
        run = Anonymiser([old, new]).run(run)
    broken = [
        outcome for outcome in run.outcomes if outcome.status in FAILED_STATUSES and not outcome.comparison
    ]
    footer = [f"{outcome.status}: {outcome.name}: {outcome.reason}" for outcome in broken]
    footer += _score(run.outcomes) if args.score else []
    lines = comparison_table.comparison(run.outcomes, run.overall, args.verbose, args.markdown)
    last = answer(run, gated=gate.on)
    print(
        *lines, *blocks.render([footer], args.markdown), markdown(last) if args.markdown else last, sep="\n"
    )
    return int(gate.on and (run.gate_failed or bool(broken)))


def _runs(args: argparse.Namespace, strict: bool) -> list[Run]:
    batch_size = None if args.batch_size is None else values.count(args.batch_size, "--batch-size")
    found = [one_run(each, batch_size, strict, args.benchmark_storage) for each in (args.old, args.new)]
    for line in (line for _, ignored in found for line in ignored):
        print(one_line(line), file=sys.stderr)
    return [run for run, _ in found]


def _score(outcomes: list[Outcome]) -> list[str]:
    ratios = {each.name: each.comparison.ratio for each in outcomes if each.comparison}
    pairs, left_out = (
        [(1.0, ratio) for ratio in ratios.values() if ratio],
        [n for n in ratios if not ratios[n]],
    )
    line = f"score: {score(pairs):.1f} (OLD is 1000)" if pairs else "score: none, as no case is comparable"
    return [line, *([f"left out of the score: {', '.join(left_out)}"] if left_out else [])]
