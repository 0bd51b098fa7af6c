"""Marks a function in a project's test file as a benchmark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])
MARK = "stepbench_options"


@overload
def benchmark(function: F, /) -> F: ...
@overload
def benchmark(**options: Any) -> Callable[[F], F]: ...
def benchmark(function: Any = None, /, **options: Any) -> Any:
    """The test returns a `Model`, as a model file's `build` does. Its `Case` is the fixture `case`.

    Options are a suite file's keys, such as `mode="train"` or `params={"head_dim": [64, 80]}`.
    """

    def mark(build: F) -> F:
        setattr(build, MARK, options)
        return build

    return mark if function is None else mark(function)
