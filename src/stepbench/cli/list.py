"""`stepbench list`: the models, without importing torch."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core.cases.spec import ModelSpec
from stepbench.report.table import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="MODEL", help="names or globs (default: all)")
    options.declare(parser.add_argument, only=("suite", "models_dir"))
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    selection = Selection.parse(options.given(args) | {"model": args.names or None})
    catalog = selection.catalog()
    specs = selection.specs(catalog)
    if args.json:
        internal = ("function", "module", "import_paths")
        print(
            json.dumps(
                [{k: v for k, v in asdict(spec).items() if k not in internal} for spec in specs], indent=1
            )
        )
        return 0
    headers = ("model", "domain", "unit", "modes", ">GPU batch", ">CPU batch", ">length")
    print(*Table(headers, list(map(_row, specs)), essential=4).text(), sep="\n")
    extras = [
        (spec.name, spec.extra or "", ", ".join(spec.params), ", ".join(spec.aliases)) for spec in specs
    ]
    if extras := [row for row in extras if any(row[1:])]:
        print("", *Table(("model", "extra", "params", "aliases"), extras).text(), sep="\n")
    if not selection.axis("model"):
        print(f"\n{len(specs)} models; also {' and '.join(f'{hub}:NAME' for hub in catalog.hubs)}")
    return 0


def _row(spec: ModelSpec) -> tuple[str, ...]:
    sizes = (str(size or "") for size in (spec.batch_size, spec.cpu_batch_size, spec.seq_len))
    return (spec.name, spec.domain, f"{spec.unit}/s", ",".join(spec.modes), *sizes)
