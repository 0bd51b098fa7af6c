"""Matches the statements of two commits. One that was only moved, indented or formatted anew is the same."""

from __future__ import annotations

import ast
import collections
import copy
import difflib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
# In a dumped statement. The name of a function that is called is no variable's.
VARIABLE = re.compile(r"(?<=Name\(id=')(?<!func=Name\(id=')\w+")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Source:
    name: str
    """The same on both sides, whichever folder holds the commit."""
    lines: Sequence[str]


@dataclass(eq=False)
class Statement:
    """A simple one, or the header of a compound one."""

    source: Source
    span: range
    scope: str
    text: str
    header: Statement | None
    """Of the loop, branch or `with` that it is in."""
    match: Statement | None = field(default=None, repr=False)
    """On the other side: the same statement, or one that differs only in its variables' names."""
    hunk: object = None
    """Shared by the statements that went and those that took their place."""

    @property
    def is_with(self) -> bool:
        return self.text.startswith("With(")

    @property
    def is_touched(self) -> bool:
        return not self.match or self.match.text != self.text


MATCHED_BY: tuple[Callable[[Statement], object], ...] = (
    lambda each: (each.scope, each.text),
    lambda each: each.text,
    lambda each: (each.hunk, VARIABLE.sub("", each.text)),
)


class Diff:
    def __init__(self, old: Mapping[str, Source], new: Mapping[str, Source]) -> None:
        """Each side's sources are by their paths."""
        self._lines: tuple[dict[str, Statement], ...] = ({}, {})
        by_name: dict[str, tuple[list[Statement], ...]] = collections.defaultdict(lambda: ([], []))
        for side, sources in enumerate((old, new)):
            for path, source in sources.items():
                for statement in _statements(source):
                    by_name[source.name][side].append(statement)
                    self._lines[side].update((f"{path}:{line}", statement) for line in statement.span)
        for before, after in by_name.values():
            _match_in_order(before, after)
        before, after = ([each for sides in by_name.values() for each in sides[side]] for side in (0, 1))
        for key in MATCHED_BY:
            _match_moved(before, after, key)
        self._old_text = {line.strip() for each in before if each.is_touched for line in _text_of(each)}

    def at(self, line: str, is_new: bool) -> Statement | None:
        """`line` is `PATH:NUMBER`."""
        return self._lines[is_new].get(line)

    def line_of(self, statement: Statement) -> int:
        """Of a changed statement of several lines, the first that has changed."""
        lines = zip(statement.span, _text_of(statement), strict=False)
        changed = (
            number for number, text in lines if statement.is_touched and text.strip() not in self._old_text
        )
        return next(changed, statement.span.start)


def _text_of(statement: Statement) -> Sequence[str]:
    return statement.source.lines[statement.span.start - 1 : statement.span.stop - 1]


def _statements(source: Source) -> Iterator[Statement]:
    """An outer one comes before those within it."""

    def within(parent: Any, scope: str, header: Statement | None) -> Iterator[Statement]:
        for node in (node for block in BLOCKS for node in getattr(parent, block, ())):
            bare = copy.copy(node)
            for block in filter(lambda name: hasattr(bare, name), BLOCKS):
                setattr(bare, block, [])
            first = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
            last = max(first, node.body[0].lineno - 1) if hasattr(node, "body") else node.end_lineno
            yield (statement := Statement(source, range(first, last + 1), scope, ast.dump(bare), header))
            if isinstance(node, DEFINITIONS):
                yield from within(node, f"{scope}.{node.name}", None)
            else:
                yield from within(node, scope, statement)

    try:
        return within(ast.parse("".join(source.lines)), "", None)
    except (SyntaxError, ValueError):  # the other side may have a newer Python
        return iter(())


def _match_in_order(before: list[Statement], after: list[Statement]) -> None:
    old, new = ([(statement.scope, statement.text) for statement in side] for side in (before, after))
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        went, came, hunk = before[start:end], after[new_start:new_end], object()
        for statement in (*went, *came):
            statement.hunk = hunk
        for was, now in zip(went, came, strict=True) if kind == "equal" else ():
            was.match, now.match = now, was


def _match_moved(before: list[Statement], after: list[Statement], key: Callable[[Statement], object]) -> None:
    waiting = collections.defaultdict(list)
    for was in before:
        if not was.match:
            waiting[key(was)].append(was)
    for now in after:
        if not now.match and (alike := waiting[key(now)]):
            now.match = alike.pop(0)
            now.match.match = now
