"""Notices calls and reads during one untimed stretch of a model's code."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch


def after_calls(owner: Any, name: str, notice: Callable[[], Any]) -> contextlib.AbstractContextManager[Any]:
    """Call `notice` each time that `owner.name` returns or raises."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def spy(*arguments: Any, **keywords: Any) -> Any:
        try:
            return original(*arguments, **keywords)
        finally:
            notice()

    return patch.object(owner, name, spy)


@contextlib.contextmanager
def readers(kind: type, field: str) -> Iterator[list[Any]]:
    """Yields a list that gains an instance of the dataclass each time that its field is read."""
    instances = []

    def read(instance: Any) -> Any:
        instances.append(instance)
        return vars(instance)[field]

    with patch.object(
        kind, field, property(read, lambda instance, value: vars(instance).update({field: value}))
    ):
        yield instances
