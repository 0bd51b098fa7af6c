"""`stepbench report`: results from files and folders, as a page, an image or a table."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

from stepbench.core import values
from stepbench.core.collector import collector_paused
from stepbench.core.errors import UsageError
from stepbench.report.escape import one_line
from stepbench.report.formats import comment, exports, spreadsheet, text
from stepbench.report.page.content import Report, build_report
from stepbench.store.files import json_bytes
from stepbench.store.format.reader import read_run
from stepbench.store.outputs import Kind, check_output, write_output
from stepbench.store.share import shareable_copy
from stepbench.store.sources import Sources, read_sources

ENDINGS = {
    **dict.fromkeys((".html", ".htm"), Kind.HTML),
    **dict.fromkeys((".md", ".markdown"), Kind.MARKDOWN),
    **{".png": Kind.PNG, ".svg": Kind.SVG, ".csv": Kind.CSV, ".json": Kind.TORCHBENCH},
}
FILTERS = ("model", "mode", "precision")
FORMATS = ".html, .png, .svg, .md, .csv or .json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="saved runs, other tools' results, or folders")
    add(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help=f"write {FORMATS} (TorchBench's metrics); may be repeated. Without it, print tables",
    )
    add("--share", action="store_true", help="make -o FILE.json a copy of the run with no host, user or home")
    add("--comment", type=Path, metavar="FILE", help="write one run as a pull request's comment, in Markdown")
    add("--outliers", metavar="PERCENT", help="name each host or GPU that is this much slower than its kind")
    add("--github-benchmark", type=Path, metavar="FILE", help="write github-action-benchmark's custom JSON")
    add("--tensorboard", type=Path, metavar="DIR", help="write TensorBoard scalars into this folder")
    add(
        "--batch-size",
        action="append",
        default=[],
        metavar="[PATH=]N",
        help="the batch per device of imported results that do not record it: all, or those under PATH",
    )
    for name in FILTERS:
        add(
            f"--{name}",
            action="append",
            metavar="LIST",
            help=f"keep these {name}s: names or globs, with commas",
        )


@collector_paused()  # a history is millions of objects and no cycle
def main(args: argparse.Namespace) -> int:
    filters = {name: ",".join(getattr(args, name)).split(",") for name in FILTERS if getattr(args, name)}
    if args.share and (filters or args.batch_size):
        raise UsageError("--share copies a run whole, without --model, --mode, --precision or --batch-size")
    if args.comment and (filters or len(args.paths) > 1 or args.paths[0].is_dir()):
        raise UsageError(
            "--comment is about one whole run: name its file, without --model, --mode or --precision"
        )
    limit = None if args.outliers is None else values.percentage(args.outliers, "--outliers")
    if limit and limit < 0.01 and "%" not in args.outliers:
        raise UsageError(f"--outliers {args.outliers}: a bare fraction is ambiguous; write it as in 10%")
    files = _outputs(args)
    read = read_sources(args.paths, *_stated_batches(args.batch_size, args.paths))
    for path in files:
        if path.resolve() in read.files:
            raise UsageError(f"cannot write {path}: it is one of the files that were read")
    if limit:
        read.require_all()
    for path, reason in read.ignored:
        print(one_line(f"ignored {path}: {reason}"), file=sys.stderr)
    report = build_report(read, args.paths, filters, limit)
    for path, kind in files.items():
        write_output(path, kind, _rendered(kind, read, report))
    if args.tensorboard:
        exports.write_tensorboard(report, args.tensorboard)
    for path in (*files, *filter(None, [args.tensorboard])):
        print(one_line(f"wrote {path} ({report.summary})"), file=sys.stderr)
    if (fleet := report.fleet) and report.fleet_section:
        print(text.fleet(report.fleet_section))
        return 1 if fleet.named or fleet.lacking else 0 if fleet.judged else 4
    if not files and not args.tensorboard:
        print(text.terminal(report))
    return 0


def _outputs(args: argparse.Namespace) -> dict[Path, Kind]:
    """Checked before anything is read."""
    kinds, files = ENDINGS | ({".json": Kind.SHARED_RUN} if args.share else {}), {}
    for path in args.output:
        if path.suffix.lower() not in kinds:
            raise UsageError(f"-o {path}: the ending picks the format, and must be {FORMATS}")
        files[path] = kinds[path.suffix.lower()]
    if args.share and Kind.SHARED_RUN not in files.values():
        raise UsageError("--share needs -o FILE.json; the other formats never hold host or user names")
    by_option = [(args.github_benchmark, Kind.GITHUB_BENCHMARK), (args.comment, Kind.COMMENT)]
    named = [*files.items(), *((path, kind) for path, kind in by_option if path)]
    if len({path.resolve() for path, _ in named}) < len(named):
        raise UsageError("two outputs name the same file")
    for path, kind in named:
        check_output(path, kind)
    return dict(named)


def _stated_batches(texts: list[str], named: list[Path]) -> tuple[int | None, dict[Path, int]]:
    everywhere, below = None, {}
    roots = [path.resolve() for path in named]
    for given in texts:
        place, _, number = given.rpartition("=")
        if not re.fullmatch("[1-9][0-9]{0,8}", number):
            raise UsageError(f"--batch-size {given}: give a whole number, 1 or more, as N or PATH=N")
        path = Path(place).expanduser().resolve()
        if not place:
            everywhere = int(number)
        elif path.exists() and any(path.is_relative_to(root) or root.is_relative_to(path) for root in roots):
            below[path] = int(number)
        else:
            raise UsageError(f"--batch-size {given}: {place} is not among the files and folders to read")
    return everywhere, below


def _rendered(kind: Kind, read: Sources, report: Report) -> bytes:
    """plotly and matplotlib are slow to import."""
    if kind is Kind.SHARED_RUN:
        if len(read.files) != 1:
            raise UsageError(f"--share copies one saved run, and {len(read.files)} files were read")
        return json_bytes(shareable_copy(read_run(next(iter(read.files)))))
    if kind is Kind.COMMENT:
        if len(read.runs) != 1:
            raise UsageError(f"--comment is about one run, and this file holds {len(read.runs)}")
        return comment.render(read.runs[0])
    if kind is Kind.HTML:
        from stepbench.report.formats import page

        return page.render(report)
    if kind in (Kind.PNG, Kind.SVG):
        from stepbench.report.formats import image

        return image.render(report, kind.name.lower())
    return {
        Kind.MARKDOWN: text.markdown,
        Kind.CSV: spreadsheet.render,
        Kind.TORCHBENCH: exports.torchbench,
        Kind.GITHUB_BENCHMARK: exports.github_benchmark,
    }[kind](report)
