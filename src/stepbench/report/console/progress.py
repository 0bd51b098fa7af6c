"""Progress, on standard error, which leaves standard output to the answer."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from stepbench.report import table
from stepbench.report.escape import one_line

LOG_SECONDS = 15.0


def show(line: str) -> None:
    """On a terminal only, in place of the line before. An empty one clears it."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{one_line(line)[: table.width() - 1]}", end="", file=sys.stderr, flush=True)


def say(line: str) -> None:
    """It stays, in a log too."""
    show("")
    print(one_line(line), file=sys.stderr, flush=True)


def now_and_then(say: Callable[[str], None] = say) -> Callable[[str], None]:
    """For a log, in which no line can replace the one before."""
    last = time.monotonic()

    def sometimes(line: str) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_SECONDS:
            last = time.monotonic()
            say(line)

    return sometimes
