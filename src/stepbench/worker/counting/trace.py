"""Watches steps through torch's profiler, which sees every operator and allocation and changes none of them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._profiler import _EventType, _TensorMetadata

from stepbench.core.messages import failures

# The profiler's library otherwise prints lines at each start and stop, and errors where there is no GPU.
os.environ.setdefault("KINETO_LOG_LEVEL", "6")

Tensor = _TensorMetadata
ALLOCATION, CALL = _EventType.Allocation, _EventType.TorchOp
OPERATOR = re.compile(r"\w+::[\w.]+|triton_\w+")
SCOPE = "stepbench"


class Profilers:
    used = False
    """Whether this process has run one. On a GPU, its tracing library then stays attached, and slows each step."""


@contextlib.contextmanager
def profiling(profile: Any) -> Iterator[Any]:
    """The one way to start a profiler. torch runs one at a time, and a second takes the events of the first."""
    if torch._C._autograd._profiler_enabled():
        raise RuntimeError("another profiler is running")
    Profilers.used = True
    # The tree leaves out a GPU's allocations that lie in no scope.
    with profile, torch.profiler.record_function(SCOPE):
        yield profile
    results = getattr(profile, "profiler", profile).kineto_results
    if not any(event.name == SCOPE for event in results.experimental_event_tree()):
        raise RuntimeError("the step runs a profiler of its own")


@functools.cache
def is_operator(name: str) -> bool:
    """Other events are scopes, such as a backward function or a compiled region."""
    return bool(OPERATOR.fullmatch(name)) and not name.startswith(("profiler::", "FSDP::"))


class Piece:
    """The events of one stretch of a trace."""

    def __init__(self, results: Any) -> None:
        self._results = results
        self.roots: list[Any] = results.experimental_event_tree()

    def arguments(self, event: Any) -> list[Any]:
        """With the lists of numbers, which the tree leaves out and which are slow to get."""
        numbers = self._flat[event.correlation_id].concrete_inputs()
        pairs = zip(event.extra_fields.inputs, numbers, strict=True)
        return [number if given is None else given for given, number in pairs]

    @functools.cached_property
    def _flat(self) -> dict[int, Any]:
        return {
            event.correlation_id(): event for event in self._results.events() if is_operator(event.name())
        }


@contextlib.contextmanager
def without_shortcuts() -> Iterator[None]:
    """Newer torch calls a `custom_op` that is written in Python by a way that the profiler does not see."""
    operators = [definition._opoverload for definition in torch._library.custom_ops.OPDEFS.values()]
    direct = [operator for operator in operators if getattr(operator, "_pyobj_dispatcher", None)]
    for operator in direct:
        operator._enable_pyobj_dispatch(False)
    try:
        yield
    finally:
        for operator in direct:
            operator._enable_pyobj_dispatch(True)


class Trace:
    """Hands what it saw to each reader. If it fails, the steps still run, and `problem` says why."""

    def __init__(self, *readers: Callable[[Piece], None], shapes: bool = True) -> None:
        self._readers, self._shapes = readers, shapes
        self._profile: Any = None
        self._open = contextlib.ExitStack()
        self.problem: str | None = None

    def __enter__(self) -> Trace:
        with self._guarded():
            self._open.enter_context(without_shortcuts())
            profile = torch.autograd.profiler.profile(
                record_shapes=self._shapes, profile_memory=True, use_kineto=True
            )
            self._profile = self._open.enter_context(profiling(profile))
        return self

    def __exit__(self, *_: object) -> None:
        profile, self._profile = self._profile, None
        with self._guarded():
            self._open.close()
            if profile:
                piece = Piece(profile.kineto_results)
                for read in self._readers:
                    read(piece)

    def flush(self) -> None:
        """Read the events so far, and let them go: each takes over a kilobyte."""
        self.__exit__()
        if not self.problem:
            self.__enter__()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # torch does not promise that these events keep their form
            self.problem = failures.first_line(error)
