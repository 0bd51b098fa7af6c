"""Runs to its end a result whose work is not done yet: a coroutine, an iterator or a future."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import copy
import functools
import io
import itertools
import multiprocessing.pool
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils._pytree import tree_is_leaf, tree_map

from stepbench.core.errors import CaseFailed
from stepbench.worker import tensors

MOST_ITEMS = 100_000
# An object may hold one of these for its own use.
NO_RESULTS = (io.IOBase, itertools.count, itertools.cycle, threading.Thread)


def pending(nest: Any) -> Any:
    """The first lazy part, or None."""
    for leaf, in_object in tensors.walk(nest):
        if _finisher(leaf.__class__) and not (in_object and isinstance(leaf, NO_RESULTS)):
            return leaf
    return None


def open_streams(nest: Any) -> Any:
    """With an iterator in place of each object that is iterable and has no length, such as a streamed reply."""
    return tree_map(_opened, nest)


def _opened(leaf: Any) -> Any:
    if isinstance(leaf, Sized | Awaitable | torch.nn.Module):
        return leaf
    if isinstance(leaf, AsyncIterable):
        return aiter(leaf)
    return iter(leaf) if isinstance(leaf, Iterable) else leaf


def finish(value: Any, depth: int = 0) -> Any:
    """With each lazy part replaced by its result; an iterator's is a list. `depth` counts enclosing objects."""
    if isinstance(value, torch.Tensor) or (depth and isinstance(value, NO_RESULTS)):
        return value
    if finisher := _finisher(value.__class__):
        return finisher(value)
    if depth > tensors.DEEPEST_OBJECT or pending(value) is None:
        return value
    if not tree_is_leaf(value):
        return tree_map(functools.partial(finish, depth=depth), value)
    if isinstance(value, dict):
        return {key: finish(member, depth + 1) for key, member in value.items()}
    if isinstance(value, tensors.COLLECTIONS):
        return [finish(member, depth + 1) for member in value]
    finished = copy.copy(value)
    for name, member in tensors.attributes(value).items():
        object.__setattr__(finished, name, finish(member, depth + 1))
    return finished


@functools.cache
def _finisher(kind: type) -> Callable[[Any], Any] | None:
    waited = (torch._C.Future, getattr(torch.distributed, "Work", torch._C.Future))
    finishers: dict[Any, Callable[[Any], Any]] = {
        Awaitable: lambda awaitable: finish(_await(awaitable)),
        AsyncIterator: lambda stream: _drain(iter(_await(_collect(stream)))),
        Iterator: _drain,
        concurrent.futures.Future: lambda future: finish(future.result()),
        multiprocessing.pool.AsyncResult: lambda result: finish(result.get()),
        threading.Thread: lambda thread: thread.join(),
        waited: lambda future: finish(future.wait()),
    }
    return next((finisher for lazy, finisher in finishers.items() if issubclass(kind, lazy)), None)


def _drain(iterator: Iterator[Any]) -> list[Any]:
    items = list(itertools.islice(iterator, MOST_ITEMS + 1))
    if len(items) > MOST_ITEMS:
        raise CaseFailed(
            "error",
            f"the step returns an iterator that has not ended after {MOST_ITEMS:,} items; return only one "
            "step's, as with itertools.islice",
        )
    return [finish(item) for item in items]


async def _collect(stream: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in stream:
        items.append(item)
        if len(items) > MOST_ITEMS:
            break
    return items


def _await(awaitable: Awaitable[Any]) -> Any:
    loop = awaitable.get_loop() if asyncio.isfuture(awaitable) else _loop()
    return loop.run_until_complete(awaitable)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all steps, as in a server: a model's queues and locks belong to the loop that first used them."""
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop
