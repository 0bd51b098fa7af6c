"""CSV files, however a spreadsheet saved them."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stepbench.core.errors import UsageError
from stepbench.store.files import read_text
from stepbench.store.importers.imported import check_count

MAX_COLUMNS = 20_000
# timm's files have 1,500 rows of 10 cells, and pytorch-gpu-benchmark's 50 of 70.
MAX_CELLS = 1_000_000
# Titles and notes above the header fit well within this.
MAX_TITLE_ROWS = 50


class Line(NamedTuple):
    number: int
    cells: list[str]


def read_lines(path: Path) -> list[Line]:
    """The rows that are not blank, with their cells trimmed."""
    text = unicodedata.normalize("NFKC", read_text(path))  # no-break spaces and wide digits
    if "\0" in text:
        raise UsageError(f"{path}: damaged, or a workbook and not text; save it as CSV")
    try:
        lines = list(_lines(text, _delimiter(text)))
    except csv.Error as error:
        raise UsageError(f"{path}: cannot be read as CSV ({error})") from None
    if not lines:
        raise UsageError(f"{path}: the file is empty")
    return lines


def check_widths(path: Path, header: Line, rows: list[Line]) -> None:
    """A row that is cut short or split too often would put numbers under the wrong names."""
    named = max(index for index, cell in enumerate(header.cells) if cell) + 1
    for row in rows:
        if len(row.cells) < named or any(row.cells[named:]):
            cause = "is it cut short" if len(row.cells) < named else "is a name missing, or a comma unquoted"
            raise UsageError(
                f"{path}: line {row.number} does not fit the header on line {header.number}"
                f" ({len(row.cells)} cells under {named} names); {cause}?"
            )


def _delimiter(text: str) -> str:
    """Commas come last, since they are also decimal marks. A delimiter splits two rows in a row alike."""
    for delimiter in "\t;|":
        if delimiter not in text:
            continue
        widths = [len(line.cells) for line in itertools.islice(_lines(text, delimiter), MAX_TITLE_ROWS)]
        if any(min(pair) > 1 and abs(pair[0] - pair[1]) <= 1 for pair in itertools.pairwise(widths)):
            return delimiter
    return ","


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    count = 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if len(row) > MAX_COLUMNS:
            raise csv.Error(f"line {reader.line_num} has more than the limit of {MAX_COLUMNS:,} columns")
        if (count := count + len(row)) > MAX_CELLS:
            raise csv.Error(f"it has more than the limit of {MAX_CELLS:,} cells")
        cells = [cell.strip() for cell in row]
        if any(cells) and not re.fullmatch("sep=.?|```[a-z]*", cells[0]):
            yield Line(reader.line_num, cells)


# Reads a sheet's numbers, with a decimal point or a decimal comma, and never guesses between them.


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def fault(self, path: Path, problem: str) -> UsageError:
        return UsageError(f"{path}: line {self.line}, column {self.column:.40}: {self.text!r:.40} {problem}")


class _Notation:
    def __init__(self, mark: str, separator: str) -> None:
        separators = separator + " '\u2019"
        whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+)"
        self.mark = mark
        self.pattern = re.compile(rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?")
        self.plain = str.maketrans(mark, ".", separators)


_POINT, _COMMA = _Notation(".", ","), _Notation(",", ".")


def is_number(text: str) -> bool:
    return bool(_POINT.pattern.fullmatch(text) or _COMMA.pattern.fullmatch(text))


def read_numbers(path: Path, cells: Sequence[Cell]) -> list[float]:
    """One file has one notation, so a single clear cell settles those like `1,234`."""
    misfits = {
        notation: next((cell for cell in cells if not notation.pattern.fullmatch(cell.text)), None)
        for notation in (_POINT, _COMMA)
    }
    fitting = [notation for notation, cell in misfits.items() if cell is None]
    if not fitting:
        if word := next((cell for cell in cells if not is_number(cell.text)), None):
            raise word.fault(path, "is not a number")
        last = max(cell for cell in misfits.values() if cell)
        raise last.fault(path, "has another decimal mark than the numbers before it")
    notation = fitting[0] if len(fitting) == 1 else _settle(path, cells)
    return [float(cell.text.translate(notation.plain)) for cell in cells]


def _settle(path: Path, cells: Sequence[Cell]) -> _Notation:
    """Every mark is followed by three digits. Beside whole numbers, it may be grouping thousands."""
    marked = [cell for cell in cells if "," in cell.text or "." in cell.text]
    marks = {"," if "," in cell.text else "." for cell in marked}
    if marked and (len(marks) > 1 or len(marked) < len(cells)):
        raise marked[0].fault(
            path, "could hold a decimal mark or a thousands separator; save it ungrouped, or with 4 decimals"
        )
    return _COMMA if marks == {","} else _POINT


# A sheet with named columns and a result in each row.

# A spreadsheet's label for a row that it worked out from the others.
_SUMMARY = re.compile(r"(grand |sub)?total:?|(mean|average|avg|median|sum|min|max):?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    place: str
    """Such as `line 3`."""
    cells: dict[str, str]
    numbers: dict[str, float] = field(default_factory=dict)
    """Of the cells that hold one, in the columns that were read as numbers."""

    def lack(self, columns: Sequence[str]) -> str | None:
        """Why it holds no result, if it has no number in one of these."""
        for column in columns:
            if column not in self.numbers:
                cell = self.cells[column]
                return f"{self.place} holds no result: its {column} is {f'{cell!r:.60}' if cell else 'empty'}"
        return None


def column_name(text: str) -> str:
    return " ".join(re.sub("[_-]", " ", text.lower()).split())


def header_index(lines: Sequence[Line], is_known: Callable[[str], object]) -> int | None:
    """That of the first line that names a known column."""
    names = (map(column_name, line.cells) for line in lines[:MAX_TITLE_ROWS])
    return next((index for index, cells in enumerate(names) if any(map(is_known, cells))), None)


def read_rows(path: Path, lines: Sequence[Line], *numeric: Sequence[str]) -> list[Row]:
    """`lines` starts with the header. The columns of each group in `numeric` share one notation."""
    header, names = lines[0], [column_name(cell) for cell in lines[0].cells]
    for name in (name for group in numeric for name in group):
        if names.count(name) != 1:
            raise UsageError(f"{path}: line {header.number} must name the column {name!r} once")
    below = [line for line in lines[1:] if line.cells != header.cells]  # joined files repeat it
    check_count(len(below), path)
    if not below:
        raise UsageError(f"{path}: no results below the header")
    check_widths(path, header, [line for line in below if any(map(is_number, line.cells))])
    for line in below:
        if label := next(filter(_SUMMARY.fullmatch, line.cells), None):
            raise UsageError(
                f"{path}: line {line.number}: {label!r} marks a row that is not a result; remove it"
            )
    rows = [Row(f"line {n}", defaultdict(str, zip(names, cells, strict=False))) for n, cells in below]
    for group in numeric:
        filled = [
            (row, Cell(line.number, name, row.cells[name]))
            for line, row in zip(below, rows, strict=True)
            for name in group
        ]
        filled = [(row, cell) for row, cell in filled if re.search(r"\d", cell.text)]
        for (row, cell), number in zip(filled, read_numbers(path, [cell for _, cell in filled]), strict=True):
            row.numbers[cell.column] = number
    return rows
