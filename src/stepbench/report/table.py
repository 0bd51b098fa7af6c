"""The one table, as text that fits a terminal or as Markdown. The page draws it too."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len

from stepbench.report import escape
from stepbench.report.numbers import UNKNOWN

# A log or an issue shows this many columns without scrolling.
PIPED_WIDTH = 100
GAP = 2
# Text in a narrower column is too hard to read, so names move to a line of their own instead.
NARROWEST_PROSE = 24
NARROWEST_NAME = 4
# With the spaces before it. A unit stays with its number.
_WORD = re.compile(r" *[^ ]+(?:(?<=\d) (?:us|ms|s|B|KiB|MiB|GiB)\b[^ ]*)?")


def width() -> int:
    """COLUMNS, or the terminal's."""
    return shutil.get_terminal_size((PIPED_WIDTH, 0)).columns


def wrapped(line: str) -> list[str]:
    """Prose at the terminal's width, with later lines indented. A word is never split."""
    line = escape.one_line(line)
    return _wrap(line, width(), " " * (len(line) - len(line.lstrip()) + GAP))


def _wrap(text: str, columns: int, indent: str = "") -> list[str]:
    if cell_len(text) <= columns:
        return [text]
    first, *words = _WORD.findall(text) or [""]
    lines = [first]
    for word in words:
        if cell_len(lines[-1] + word) > columns:  # textwrap counts characters, and some are two columns wide
            lines.append(indent + word.lstrip())
        else:
            lines[-1] += word
    return lines


@dataclass(frozen=True)
class Table:
    """A header that starts with `>` is right-aligned. A column that is empty throughout is left out."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""
    essential: int | None = None
    """The columns after this many are shown only as far as they fit."""
    tags: Sequence[Mapping[str, str]] = ()
    """For the page's filters: what each row is about."""
    kind: str = field(default="table", init=False)

    @property
    def filled(self) -> list[int]:
        return [i for i in range(len(self.headers)) if any(row[i] not in ("", UNKNOWN) for row in self.rows)]

    def text(self) -> list[str]:
        """Headers and prose wrap at spaces. A name that leaves too little room gets a line of its own."""
        columns = [
            _Column(self.headers[i], [escape.one_line(row[i]) for row in self.rows]) for i in self.filled
        ]
        essential = sum(index < (self.essential or len(self.headers)) for index in self.filled)
        while len(columns) > essential and _excess([column.least for column in columns]) > 0:
            columns.pop()
        return list(_lines(columns)) if columns else []

    def markdown(self) -> list[str]:
        kept = self.filled
        lines = [
            [escape.markdown(self.headers[index].lstrip(">")) for index in kept],
            ["---:" if self.headers[index].startswith(">") else "---" for index in kept],
            *([escape.markdown(row[index]) for index in kept] for row in self.rows),
        ]
        return ["| " + " | ".join(cells) + " |" for cells in lines]


class _Column:
    def __init__(self, header: str, cells: list[str]) -> None:
        self.right, self.header, self.cells = header.startswith(">"), header.lstrip(">"), cells
        self.full = _widest([self.header, *cells])
        words = self.header.split()
        halves = ([" ".join(words[:at]), " ".join(words[at:])] for at in range(len(words) + 1))
        self.compact = max(_widest(cells), min(map(_widest, halves)))
        """With its header on two lines."""
        longest = _widest([word.lstrip() for text in (self.header, *cells) for word in _WORD.findall(text)])
        self.least = self.compact if self.right else max(longest, min(self.compact, NARROWEST_PROSE))

    def pad(self, text: str, columns: int) -> str:
        space = " " * (columns - cell_len(text))
        return space + text if self.right else text + space


def _widest(texts: Sequence[str]) -> int:
    return max(map(cell_len, texts), default=0)


def _excess(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1) - width()


def _widths(columns: list[_Column]) -> list[int]:
    widths = [column.full for column in columns]
    if _excess(widths) > 0:
        widths = [column.compact for column in columns]
    for _ in range(_excess(widths)):
        slack = [have - column.least for have, column in zip(widths, columns, strict=True)]
        if max(slack) > 0:
            widths[slack.index(max(slack))] -= 1
    widths[0] = max(widths[0] - max(0, _excess(widths)), min(widths[0], NARROWEST_NAME))
    return widths


def _lines(columns: list[_Column]) -> Iterator[str]:
    widths = _widths(columns)
    headers = [_wrap(column.header, room) for column, room in zip(columns, widths, strict=True)]
    depth = max(map(len, headers))
    yield from _row(columns, widths, [[""] * (depth - len(header)) + header for header in headers])
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield from _row(
            columns, widths, [_wrap(cell, room) for cell, room in zip(cells, widths, strict=True)]
        )


def _row(columns: list[_Column], widths: list[int], cells: list[list[str]]) -> Iterator[str]:
    if _widest(cells[0]) > widths[0]:
        yield from wrapped(" ".join(filter(None, cells[0])))
        cells[0] = [""]
    for line in itertools.zip_longest(*cells, fillvalue=""):
        padded = [column.pad(text, room) for column, text, room in zip(columns, line, widths, strict=True)]
        if text := (" " * GAP).join(padded).rstrip():
            yield text
