"""Records when Python enters each line of the user's files, and each module."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import time
import traceback
from array import array
from collections.abc import Callable, Collection, Iterator
from types import FrameType
from typing import Any

import torch

# Every call of a module goes through it. A hook would make some layers give up their fused path.
MODULE_CALL = torch.nn.Module._call_impl.__code__
TOP = 0


class Tracer:
    """A node is a stack of lines and modules. Mark N says that from `times[N]` on, Python was in `nodes[N]`."""

    def __init__(self, files: Collection[str], model: torch.nn.Module) -> None:
        self._names = {
            id(module): re.sub(r"(?<![^.])\d+(?![^.])", "*", name) for name, module in model.named_modules()
        }
        self._own = functools.cache(lambda name: path if (path := os.path.realpath(name)) in files else "")
        self._numbers: dict[tuple[int, str, int | None], int] = {(TOP, "", None): TOP}
        """By the outer node, and then a file and a line or else a module."""
        self.times, self.nodes = array("q", [0]), array("q", [TOP])
        """By the clock that torch's profiler reports in."""
        self.hits = array("q")
        """The numbers of the marks that began a line."""

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Also of the user's functions that are running already, as a script's loop is."""
        usual, on_call = sys.gettrace(), self._on_call()
        running = [frame for frame, _ in traceback.walk_stack(None) if self._own(frame.f_code.co_filename)]
        for frame in reversed(running):
            frame.f_trace = on_call(frame)
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(usual)
            for frame in running:
                frame.f_trace = None

    def stacks(self) -> list[tuple[tuple[str, ...], str]]:
        """For each node, its lines from the innermost, and its innermost module."""
        found: list[tuple[tuple[str, ...], str]] = []
        for outer, name, line in self._numbers:
            lines, module = found[outer] if found else ((), "")
            found.append((lines, name) if line is None else ((f"{name}:{line}", *lines), module))
        return found

    def _on_call(self) -> Callable[..., Any]:
        """It runs at every line, so all that it needs is local."""
        numbers, names, own, nodes = self._numbers, self._names, self._own, self.nodes
        mark_time, mark_node, mark_hit, now = self.times.append, nodes.append, self.hits.append, time.time_ns

        def on_call(frame: FrameType, *_: Any) -> Callable[..., Any] | None:
            outer, code = nodes[-1], frame.f_code
            if code is MODULE_CALL:
                module = frame.f_locals["self"]
                name, line = f"{type(module).__name__} {names.get(id(module), '')}".rstrip(), None
                frame.f_trace_lines = False
            else:
                name, line = own(code.co_filename), frame.f_lineno
            # A library's call is marked too, as its tracing takes time.
            mark_node(numbers.setdefault((outer, name, line), len(numbers)) if name else outer)
            mark_time(now())
            return watching(outer, name) if name else None

        @functools.cache
        def watching(outer: int, name: str) -> Callable[..., Any]:
            def on_event(frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
                if event == "line":
                    mark_hit(len(nodes))
                    mark_node(numbers.setdefault((outer, name, frame.f_lineno), len(numbers)))
                else:
                    mark_node(outer if event == "return" else nodes[-1])
                mark_time(now())
                return on_event

            return on_event

        return on_call
