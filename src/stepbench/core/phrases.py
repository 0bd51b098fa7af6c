"""Wording that every layer shares."""

from __future__ import annotations

from collections.abc import Iterable


def some_of(names: Iterable[str], most: int, separator: str = ", ") -> str:
    """The first few, as in `a, b and 3 more`."""
    names = list(names)
    shown = separator.join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
