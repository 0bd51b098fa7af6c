"""`stepbench info`: parameters and FLOPs, without running the model."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import target
from stepbench.core import wire
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.core.messages.job import Job
from stepbench.launch.workers.launcher import Launcher
from stepbench.report.escape import one_line
from stepbench.report.numbers import figure
from stepbench.report.table import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="+", metavar="MODEL", help="names, aliases, globs, or tests as FILE.py::TEST"
    )
    options.declare(parser.add_argument, only=("seq_len", "params", "models_dir"))
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    given = options.given(args) | {"device": "cpu", "precision": "fp32"}
    tests = [name for name in given.pop("model") if target.is_test(name)]
    models = [name for name in args.model if name not in tests]
    targets = [target.Target(Selection.parse(given | {"model": models}))] if models else []
    targets += [target.resolve(name, Selection.parse(given), defaults={}) for name in tests]
    rows: list[dict[str, Any]] = []
    failed = False
    with Launcher() as launcher:
        pairs = [pair for each in targets for pair in each.cases(launcher.describe).values()]
        for spec, case in {
            (_label(spec, case), spec.path, case.seq_len): (spec, case) for spec, case in reversed(pairs)
        }.values():
            try:
                with launcher.worker(libraries=spec.requires) as worker:
                    row = worker.call("info", job=wire.to_json(Job(spec, case)))
            except CaseFailed as failure:
                print(
                    one_line(f"stepbench: {spec.name}: {failure.status}: {failure.reason}"), file=sys.stderr
                )
                failed |= failure.status != "skipped"
            else:
                rows.insert(0, row | {"model": _label(spec, case), "seq_len": case.seq_len})
    print(json.dumps(rows, indent=1) if args.json else "\n".join(_table(rows)))
    return int(failed or not rows)


def _label(spec: ModelSpec, case: Case) -> str:
    """Each of a test's parameters makes another model."""
    own = "-".join(f"{name}:{value}" for name, value in case.params.items())
    return f"{spec.name}[{own}]" if spec.test and own else spec.name


def _table(rows: list[dict[str, Any]]) -> list[str]:
    cells = [
        (
            row["model"],
            f"{row['parameters']:,}",
            row["inputs"],
            *(figure(flops and flops / 1e9, 4) for flops in row["flops_per_item"].values()),
            row["unit"],
        )
        for row in rows
    ]
    headers = ("model", ">parameters", "inputs", ">eval GFLOPs", ">train GFLOPs", "for each of its")
    notes = [
        one_line(f"{row['model']}, {mode}: {note}") for row in rows for mode, note in row["notes"].items()
    ]
    return [*Table(headers, cells).text(), *notes]
