"""Says which of the candidate's statements answers for each site of either side's profile."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from stepbench.core.messages.profile import HITS, OUTSIDE, LineProfile, Site, Spent
from stepbench.verdict.causes.diff import Diff, Statement
from stepbench.verdict.limits import TIME

Place = Statement | str
"""Where there is no statement, the operator's name."""
# A polling loop, or a cache, makes the number of times that a line runs vary by this much.
HIT_NOISE = 1.02

K = TypeVar("K")


class Places:
    def __init__(
        self, before: LineProfile, after: LineProfile, diff: Diff, by_operator: bool = False
    ) -> None:
        """The profiles are detailed. `by_operator`, only the time in plain Python goes to statements."""
        self.diff, self.by_operator = diff, by_operator
        sites = [row.site for row in (*before.rows, *after.rows) if row.amounts.get(HITS)]
        self._in_forward = {site.stack[0] for site in sites if site.stack and site.forward is None}
        self._rows: tuple[dict[Statement | None, list[Spent]], ...] = tuple(
            collections.defaultdict(list) for _ in range(2)
        )
        for is_new, profile in ((False, before), (True, after)):
            for row in profile.rows:
                self._rows[is_new][self.own(row.site, is_new)].append(row)
        self._calls = [row.site for row in after.rows if row.site.operator != OUTSIDE]
        added = [each for each in self._rows[True] if each and not each.match]
        self._new = [(each, row) for each in added for row in self._rows[True][each]]
        self._answering = functools.cache(self._find_answering)
        self._heirs = functools.cache(self._find_heirs)

    def of(self, site: Site, is_new: bool) -> Mapping[Place, float]:
        """With the share that each takes."""
        own = self.own(site, is_new)
        if own is None:
            return {site.operator: 1}
        if statement := own if is_new else own.match:
            return {self._answering(statement): 1}
        return self._heirs(own, site.operator, site.inputs)

    def own(self, site: Site, is_new: bool) -> Statement | None:
        """The innermost. A backward function's lines yield to its forward line, if that has changed."""
        if self.by_operator and site.operator != OUTSIDE:
            return None
        lines = [self.diff.at(line, is_new) for line in site.stack]
        # A checkpoint runs lines of the forward pass again, and those answer for themselves.
        if site.forward and site.stack[0] not in self._in_forward:
            forward = next(iter(lines[site.forward :]), None)
            if forward and not forward.match:
                return forward
        return next(filter(None, lines), None)

    def _find_answering(self, statement: Statement) -> Statement:
        """An unchanged statement may only be doing what a changed one asks of it."""
        if not (was := statement.match):
            return statement
        runs_more = self._hits(statement, True) > HIT_NOISE * self._hits(was, False)
        caller = self._caller(was, statement) if runs_more else None
        return caller or self._converter(was, statement) or self._context(was, statement) or statement

    def _hits(self, statement: Statement, is_new: bool) -> float:
        """Python comes back to some lines of a long statement, so it ran as often as its rarest line."""
        hits: dict[str, float] = collections.defaultdict(float)
        for row in self._rows[is_new][statement]:
            hits[row.site.stack[0]] += row.amounts.get(HITS, 0)
        return min(filter(None, hits.values()), default=0)

    def _caller(self, was: Statement, statement: Statement) -> Statement | None:
        """The changed caller, loop or branch through which it gained most of its runs."""
        gains: dict[object, float] = collections.defaultdict(float)
        callers: dict[object, Statement] = {}
        for is_new, own in ((False, was), (True, statement)):
            for row in self._rows[is_new][own]:
                changed, hits = next(self._changed(row.site, is_new), None), row.amounts.get(HITS, 0)
                gains[changed and changed.hunk] += hits if is_new else -hits
                if changed and is_new:
                    callers[changed.hunk] = changed
        most = max(gains, key=gains.__getitem__)
        return callers.get(most) if gains[most] > sum(gains.values()) / 2 else None

    def _converter(self, was: Statement, statement: Statement) -> Statement | None:
        """If its inputs have a new dtype, the last changed statement before it that copied into that dtype."""
        new = _dtypes(self._rows[True][statement]) - _dtypes(self._rows[False][was])
        converter = None
        for site in self._calls if new else ():
            dtypes = [each.partition(" ")[0] for each in site.inputs]
            if site.operator == "aten::copy_" and len(set(dtypes)) > 1 and dtypes[0] in new:
                converter = next(self._changed(site, True), converter)
            if self.own(site, True) is statement and new.intersection(dtypes):
                break
        return converter

    def _context(self, was: Statement, statement: Statement) -> Statement | None:
        """If it calls new operators, the changed `with` under which it does."""
        had = {row.site.operator for row in self._rows[False][was]}
        sites = (row.site for row in self._rows[True][statement] if row.site.operator not in had)
        return next((each for site in sites for each in self._changed(site, True) if each.is_with), None)

    def _changed(self, site: Site, is_new: bool) -> Iterator[Statement]:
        """Among the statements that led to it, from the innermost."""
        for line in site.stack:
            statement = self.diff.at(line, is_new)
            while statement:
                if not statement.match:
                    yield statement
                statement = statement.header

    def _find_heirs(self, gone: Statement, operator: str, inputs: tuple[str, ...]) -> Mapping[Place, float]:
        """The new statements that do its work. So one that was only rewritten is not blamed for all that it does.

        A timed profile has no `inputs`, and then stands for all that the statement gave the operator.
        """
        rows = [row for row in self._rows[False][gone] if row.site.operator == operator]
        rows = [row for row in rows if row.site.inputs == inputs] or rows
        heirs: dict[Place, float] = collections.defaultdict(float)
        for row, weight in _shares(
            (n, max(1e-9, row.amounts.get(TIME, 0))) for n, row in enumerate(rows)
        ).items():
            for place, share in self._doing(gone, rows[row].site).items():
                heirs[place] += weight * share
        return heirs or {operator: 1}

    def _doing(self, gone: Statement, site: Site) -> Mapping[Place, float]:
        """By choice, those that make the same call; or else whatever took its place."""
        near = [(each, row) for each, row in self._new if each.hunk is gone.hunk]
        ways: list[tuple[list[tuple[Statement, Spent]], Callable[[Spent], float]]] = [
            (near, lambda row: _same_calls(row, site)),
            (self._new, lambda row: _same_calls(row, site)),
            (near, lambda row: (row.site.operator == site.operator) * row.amounts.get(TIME, 0)),
            (near, lambda row: row.amounts.get(TIME, 0)),
        ]
        for rows, weigh in ways:
            if shares := _shares((each, weigh(row)) for each, row in rows):
                return dict(shares.items())
        return {site.operator: 1}


def _same_calls(row: Spent, site: Site) -> float:
    is_same = (row.site.operator, row.site.inputs) == (site.operator, site.inputs)
    return is_same * (row.amounts.get("operators") or row.amounts.get(HITS, 0))


def _shares(weights: Iterable[tuple[K, float]]) -> dict[K, float]:
    sums: dict[K, float] = collections.defaultdict(float)
    for key, weight in weights:
        sums[key] += max(0, weight)
    whole = sum(sums.values())
    return {key: weight / whole for key, weight in sums.items() if weight}


def _dtypes(rows: Iterable[Spent]) -> set[str]:
    return {each.partition(" ")[0] for row in rows for each in row.site.inputs}
