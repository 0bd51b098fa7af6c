"""Undoes what a step does to its inputs, so that every step does the same work.

Everything is put back in place: a closure, a compiled graph or a CUDA graph may hold the very same objects.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import gc
import io
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from stepbench.core.errors import CaseFailed
from stepbench.worker import tensors

CONTAINERS = (dict, list, set, collections.deque)
RECORDS = (types.SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
# Their state is meant to move on, as is that of thread pools, loggers and the rest of Python's and torch's objects.
MACHINERY = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, *tensors.CODE)
WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Of a tensor this large, a step that writes less than this share gets only those places back. Copying a whole
# static cache would take far longer than the step that writes one row of it.
LARGE_BYTES, FEW_PLACES = 2**20, 1 / 64


class Snapshot:
    """Make it before a step and `narrow` it after. `restore` then undoes that step, and any like it."""

    def __init__(self, nest: Any, model: torch.nn.Module) -> None:
        held = list(_reachable(nest, model))
        self._states: list[_Contents | _Slots | _Form | _Position] = [
            *(_Contents(value) for value in held if isinstance(value, CONTAINERS)),
            *(
                _Slots(value)
                for value in held
                if getattr(type(value), "__slots__", ()) or tensors.slots(value)
            ),
            *(_Form(value) for value in held if isinstance(value, torch.Tensor) and tensors.is_plain(value)),
            *(_Position(value) for value in held if isinstance(value, io.BytesIO | io.StringIO)),
        ]
        self._iterators = [value for value in held if isinstance(value, Iterator) and not _is_spent(value)]
        self._values = [_Values(memory) for value in held for memory in _memories(value)]
        self._versions = [
            (value, value._version)
            for value in held
            if isinstance(value, torch.Tensor) and not value.is_inference()
        ]
        self.changed = False

    def narrow(self) -> None:
        """Keep only the values that have changed, so that a step which changes none costs no memory."""
        self._values = [values for values in self._values if values.narrow()]
        self._versions = [
            (tensor, version) for tensor, version in self._versions if tensor._version == version
        ]
        self.changed = bool(self._values) or any(state.changed() for state in self._states)

    def restore(self) -> None:
        if any(map(_is_spent, self._iterators)):
            raise CaseFailed(
                "error",
                "the step used up an iterator among its inputs, so later steps would do less work; pass a list, "
                "or itertools.cycle",
            )
        if any(tensor._version != version for tensor, version in self._versions):
            raise CaseFailed(
                "error",
                "a step changed an input in place that the first step left alone, so the steps do different "
                "work; change a clone of it",
            )
        for state in self._states:
            if state.changed():
                self.changed = True
                state.restore()
        if self._values:
            with _unprofiled():
                for values in self._values:
                    values.restore()

    def bytes_on(self, device: torch.device) -> int:
        return sum(values.nbytes for values in self._values if values.memory.device == device)


@contextlib.contextmanager
def undoing_changes(nest: Any, model: torch.nn.Module) -> Iterator[None]:
    snapshot = Snapshot(nest, model)
    try:
        yield
    finally:
        snapshot.narrow()
        snapshot.restore()


def _reachable(nest: Any, model: torch.nn.Module) -> Iterator[Any]:
    """Each tensor, array, container and object once, without the model's own."""
    seen = set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
    pending = [nest]
    while pending:
        value = pending.pop()
        if isinstance(value, tensors.ATOMS) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor | Iterator) or tensors.is_array(value):
            yield value
        elif isinstance(value, (*CONTAINERS, tuple)) or _is_data(value):
            yield value
            pending += _contents(value) if isinstance(value, (*CONTAINERS, tuple)) else ()
            pending += [getattr(value, "__dict__", None), *tensors.slots(value).values()]


def _is_data(value: Any) -> bool:
    """A module without parameters may be a cache. An object that holds an optimizer is a trainer."""
    if isinstance(value, torch.nn.Module):
        return next(value.parameters(), None) is None
    package = str(type(value).__module__).partition(".")[0]
    if isinstance(value, MACHINERY) or package == "torch" or package in sys.stdlib_module_names:
        return isinstance(value, RECORDS)
    members = getattr(value, "__dict__", {}).values()
    return not any(isinstance(member, torch.optim.Optimizer) for member in members)


def _is_spent(iterator: Any) -> bool:
    if isinstance(iterator, types.GeneratorType):
        return iterator.gi_frame is None
    if isinstance(iterator, map | filter | zip | enumerate):
        parts = [
            part for held in gc.get_referents(iterator) for part in (held if type(held) is tuple else [held])
        ]
        return any(_is_spent(part) for part in parts if isinstance(part, Iterator))
    return hasattr(iterator, "__length_hint__") and not iterator.__length_hint__()


def _contents(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else list(container)


def _identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class _Contents:
    """Of a container. An object's attributes are those of its `__dict__`."""

    def __init__(self, container: Any) -> None:
        self._container, self._saved = container, _contents(container)

    def changed(self) -> bool:
        return not _identical(_contents(self._container), self._saved)

    def restore(self) -> None:
        container, saved = self._container, self._saved
        container.clear()
        if isinstance(container, dict):
            for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(saved)


class _Slots:
    def __init__(self, owner: Any) -> None:
        self._owner, self._saved = owner, tensors.slots(owner)

    def changed(self) -> bool:
        return not _identical(_contents(tensors.slots(self._owner)), _contents(self._saved))

    def restore(self) -> None:
        for name in tensors.slots(self._owner):
            object.__delattr__(self._owner, name)
        for name, value in self._saved.items():
            object.__setattr__(self._owner, name, value)


class _Position:
    def __init__(self, buffer: io.BytesIO | io.StringIO) -> None:
        self._buffer, self._saved = buffer, buffer.tell()

    def changed(self) -> bool:
        return self._buffer.tell() != self._saved

    def restore(self) -> None:
        self._buffer.seek(self._saved)


class _Form:
    """A tensor's shape and memory, which `unsqueeze_` or `resize_` change, and its place outside any graph."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._saved, self._was_leaf = tensor, tensor.data, tensor.is_leaf

    def changed(self) -> bool:
        now, saved = ((form.shape, form.stride(), form.data_ptr()) for form in (self._tensor, self._saved))
        return now != saved or self._tensor.is_leaf != self._was_leaf

    def restore(self) -> None:
        if self._tensor.is_leaf != self._was_leaf:
            self._tensor.detach_()
        self._tensor.data = self._saved


class _Values:
    """Compared bit by bit, since a write through `.data`, numpy or a custom kernel leaves no other trace."""

    def __init__(self, memory: torch.Tensor) -> None:
        self.memory = memory
        self._saved = memory.to("cpu", copy=True)
        self._places: torch.Tensor | None = None

    @property
    def nbytes(self) -> int:
        return self._saved.nbytes + (0 if self._places is None else self._places.nbytes)

    def narrow(self) -> bool:
        """Whether any has changed."""
        now = self.memory.cpu()
        if torch.equal(now, self._saved):
            return False
        differs = now != self._saved
        if now.nbytes >= LARGE_BYTES and int(differs.count_nonzero()) < FEW_PLACES * len(now):
            self._saved, self._places = self._saved[differs], differs.nonzero()[:, 0].to(self.memory.device)
        self._saved = self._saved.to(self.memory.device)
        return True

    def restore(self) -> None:
        with torch.inference_mode():  # either tensor may have been made in it
            if self._places is None:
                self.memory.copy_(self._saved)
            else:
                self.memory.index_copy_(0, self._places, self._saved)


def _memories(value: Any) -> Iterator[torch.Tensor]:
    """Flat integer views of all that a tensor or an array stores."""
    with contextlib.suppress(RuntimeError, TypeError, ValueError):  # a kind whose memory is out of reach
        if tensors.is_array(value) and value.flags.writeable:
            value = torch.from_numpy(value)
        for part in tensors.stored(value) if isinstance(value, torch.Tensor) else ():
            if part.numel() and not part.is_meta and tensors.is_plain(part):
                word = WORDS.get(part.itemsize, torch.int64)
                words = part.itemsize // word.itemsize
                memory = torch.empty(0, dtype=word, device=part.device)
                start, length = int(part.storage_offset()) * words, tensors.span(part) * words
                yield memory.set_(part.untyped_storage(), start, (length,), (1,))


@contextlib.contextmanager
def _unprofiled() -> Iterator[None]:
    """The copies are no operators of the step."""
    torch._C._autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch._C._autograd._enable_record_function(True)
