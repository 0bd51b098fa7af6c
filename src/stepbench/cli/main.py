"""Parses the command line and dispatches. Exit codes are pytest's."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import stepbench
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.report.escape import lines, one_line

FINE, FAILED, INTERRUPTED, BAD_USAGE, NOTHING_SELECTED = 0, 1, 2, 4, 5
COMMANDS = {
    "suite": "run test_bench.py from any folder, with pytest's options",
    "list": "show the models",
    "info": "count a model's parameters and FLOPs, without running it",
    "run": "measure one model, alone or under torchrun",
    "script": "time and gate a training script's steps, without editing it",
    "compare": "compare two saved runs",
    "merge": "join the shards of a run, and give its verdict",
    "bisect": "find the commit or build that made a case slower",
    "tune": "find a model's fastest settings within limits",
    "report": "draw saved runs and other tools' results",
    "doctor": "check the devices and look for sources of noise",
    "cache": "show or clear the checkouts and environments of --against",
    "micro": "the command line of ROCm's pytorch-micro-benchmarking",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the locale lacks
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except UsageError as error:
        print(f"stepbench: error: {one_line(str(error))}", file=sys.stderr)
        return BAD_USAGE
    except CaseFailed as failure:
        last = one_line(f"stepbench: {failure.status}: {failure.reason}")
        print("\n".join([*lines(failure.detail), last]).strip(), file=sys.stderr)
        return NOTHING_SELECTED if failure.status == "skipped" else FAILED
    except KeyboardInterrupt:
        print("stepbench: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; the exit code must not pass a gate whose verdict is unknown
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED


def _dispatch(arguments: list[str]) -> int:
    """Only the chosen command is imported, as some need torch or a charting library."""
    listing = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
    top = Parser(
        "stepbench", epilog=f"commands:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    top.add_argument("--version", action="version", version=f"stepbench {stepbench.__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    name = top.parse_args(arguments[:1]).command
    command = importlib.import_module(f"stepbench.cli.{name}")
    if name == "suite":
        return int(command.main(arguments[1:]))
    parser = Parser(f"stepbench {name}", description=COMMANDS[name], allow_abbrev=name == "micro")
    command.add_arguments(parser)
    return int(command.main(parser.parse_args(getattr(command, "prepared", list)(arguments[1:]))))
