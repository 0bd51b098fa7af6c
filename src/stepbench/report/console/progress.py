"""Progress, on standard error, which leaves standard output to the answer."""

from __future__ import annotations

import sys

from stepbench.report import table
from stepbench.report.escape import one_line


def show(line: str) -> None:
    """On a terminal only, in place of the line before. An empty one clears it."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{one_line(line)[: table.width() - 1]}", end="", file=sys.stderr, flush=True)


def say(line: str) -> None:
    """It stays, in a log too."""
    show("")
    print(one_line(line), file=sys.stderr, flush=True)
