"""`stepbench compare OLD NEW`, without importing torch."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from stepbench.catalog.keywords import saved_filter
from stepbench.core import values
from stepbench.core.results.run import FAILED_STATUSES, Outcome, Run
from stepbench.report.console import comparison_table
from stepbench.report.console.closing import closing_lines
from stepbench.report.escape import one_line
from stepbench.store.runs.named import one_run
from stepbench.store.runs.storage import DEFAULT_STORAGE
from stepbench.verdict.gate import Gate
from stepbench.verdict.judge import compare_runs
from stepbench.verdict.score import score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="the baseline: a saved run, its number, or another tool's results")
    add("new", metavar="NEW")
    add("--gate", metavar="LIMIT", action="append", help="exit 1 past 5%%, memory:10%% or 'resnet*=3%%'")
    add("--fail-unsure", action="store_true", help="with --gate, fail a case whose verdict is unsure")
    add(
        "-k", dest="keyword", metavar="EXPRESSION", default="", help="keep the cases that match, as in pytest"
    )
    add("--model", metavar="NAMES", action="append", help="keep these models: names or globs, with commas")
    add("--markdown", dest="format", action="store_const", const="markdown", help="for a pull request")
    add("--format", choices=["text", "markdown"], help="default: text")
    add("--score", action="store_true", help="print 1000 times the geometric mean of OLD's time over NEW's")
    add("--batch-size", metavar="N", help="the batch size per device of results that do not record theirs")
    add("--benchmark-storage", metavar="DIR", default=DEFAULT_STORAGE, help="where numbered runs are")


def main(args: argparse.Namespace) -> int:
    gate = Gate.parse(args.gate or (), fail_unsure=args.fail_unsure)
    old, new = _runs(args, gate.on)
    keeps = saved_filter(args.keyword, args.model, [*old.outcomes, *new.outcomes])
    old, new = (replace(run, outcomes=list(filter(keeps, run.outcomes))) for run in (old, new))
    run = compare_runs(old, new, gate)
    broken = [each for each in run.outcomes if each.status in FAILED_STATUSES and not each.comparison]
    footer = [f"{'FAILED ' * gate.on}{each.name}: {each.status}: {each.reason}" for each in broken]
    footer += [*(_score(run.outcomes) if args.score else ()), *closing_lines(run)]
    print("\n".join(comparison_table.comparison(run.outcomes, args.format == "markdown", footer)).rstrip())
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
