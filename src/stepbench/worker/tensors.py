"""Nests of tensors, of any kind: a model's inputs and outputs.

Nothing here is a recursive closure. That is a reference cycle, which keeps alive every tensor that it saw.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map

from stepbench.core.cases.model import is_on_host

Change = Callable[[torch.Tensor], torch.Tensor]

# Objects within objects are followed this far, so that one which refers to a whole program costs little.
DEEPEST_OBJECT = 3
CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
ATOMS = (int, float, complex, str, bytes, type(None))
COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
# A type that torch cannot reduce is raised to fp32 in pieces of this many values.
PIECE = 2**16

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def transform(function: Change, nest: Any) -> Any:
    """Leaves plain objects alone: a cache in an output must not be copied or cast in every step."""
    return tree_map(functools.partial(_visit, function), nest)


def _visit(function: Change, leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return function(leaf)
    if _is_record(leaf):
        leaf = copy.copy(leaf)
        for field in dataclasses.fields(leaf):
            object.__setattr__(leaf, field.name, transform(function, getattr(leaf, field.name)))
    return leaf


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _is_packed(value: Any) -> bool:
    return isinstance(value, PackedSequence)


def is_array(value: Any) -> bool:
    """A numpy array or scalar of numbers."""
    return getattr(getattr(value, "dtype", None), "kind", None) in tuple("biufc") and hasattr(value, "flags")


def slots(value: Any) -> dict[str, Any]:
    return {
        name: getattr(value, name)
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
    }


def attributes(value: Any) -> dict[str, Any]:
    return {**getattr(value, "__dict__", {}), **slots(value)}


def _members(value: Any) -> list[Any]:
    """A plain object's attributes, or the items of a container that torch does not know."""
    if isinstance(value, (*CODE, torch.nn.Module)):  # these hold no input or output
        return []
    if isinstance(value, COLLECTIONS):
        return list(value)
    return list((value if isinstance(value, dict) else attributes(value)).values())


def walk(nest: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[Any, bool]]:
    """Every tensor and other leaf, and whether it lies in a plain object."""
    for leaf in tree_leaves(nest, is_leaf=_is_packed):
        yield leaf, bool(within)
        if isinstance(leaf, (torch.Tensor, *ATOMS)) or id(leaf) in within:
            continue
        if _is_packed(leaf):
            yield from walk(list(leaf), within)
        elif _is_record(leaf) and not within:
            yield from walk([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        elif len(within) < DEEPEST_OBJECT:
            yield from walk(_members(leaf), (*within, id(leaf)))


def leaves(nest: Any) -> list[torch.Tensor]:
    return [leaf for leaf, _ in walk(nest) if isinstance(leaf, torch.Tensor)]


def outside_objects(nest: Any) -> list[torch.Tensor]:
    return [leaf for leaf, in_object in walk(nest) if isinstance(leaf, torch.Tensor) and not in_object]


def floats(nest: Any) -> list[torch.Tensor]:
    return [tensor for tensor in leaves(nest) if tensor.is_floating_point() and tensor.numel()]


def results(nest: Any) -> Iterator[tuple[torch.Tensor, bool]]:
    """As `walk`, with numbers and arrays as tensors. In a plain object those are its settings, and left out."""
    for leaf, in_object in walk(nest):
        if isinstance(leaf, torch.Tensor):
            yield leaf, in_object
        elif not in_object and isinstance(leaf, float | complex):
            yield (
                torch.tensor(leaf, dtype=torch.complex128 if isinstance(leaf, complex) else torch.float64),
                False,
            )
        elif not in_object and isinstance(leaf, int) and leaf.bit_length() < 64:
            yield torch.tensor(leaf), False
        elif not in_object and is_array(leaf):
            yield torch.as_tensor(leaf if leaf.flags.c_contiguous else leaf.copy()), False


def movable(nest: Any) -> list[torch.Tensor]:
    """Each once, and without those that must stay on the host."""
    pinned = {id(leaf.batch_sizes) for leaf, _ in walk(nest) if _is_packed(leaf)}
    by_id = {id(tensor): tensor for tensor in leaves(nest) if not is_on_host(tensor)}
    return [tensor for key, tensor in by_id.items() if key not in pinned]


def replaced(function: Change, nest: Any) -> Any:
    """As `transform`, of the movable tensors and in plain objects too. What was shared stays shared."""
    changed = {id(old): new for old in movable(nest) if (new := function(old)) is not old}
    if not changed:
        return nest
    same = {id(leaf): leaf for leaf, _ in walk(nest) if changed.keys().isdisjoint(map(id, leaves(leaf)))}
    return copy.deepcopy(nest, same | changed)


def cast_type(tensor: torch.Tensor, dtype: torch.dtype) -> torch.dtype:
    """Its type where the weights have `dtype`. Integers and 8-bit floats are codes, and keep theirs."""
    if tensor.is_complex():
        return torch.complex128 if dtype == torch.float64 else torch.complex64
    return dtype if tensor.is_floating_point() and tensor.dtype.itemsize > 1 else tensor.dtype


def place(nest: Any, device: torch.device, dtype: torch.dtype, channels_last: bool = False) -> Any:
    """Keeps strides, and gives a tensor that occurs twice one copy: both are part of the work."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():  # or each backward pass would go on to the host's copy
            moved = _moved(tensor, device, cast_type(tensor, dtype))
            moved = to_channels_last(moved) if channels_last else moved
        return moved.detach().requires_grad_() if moved is not tensor and tensor.requires_grad else moved

    return replaced(move, nest)


def _moved(tensor: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    if tensor.device == device and tensor.dtype == dtype:
        return tensor
    if not is_plain(tensor) or tensor.is_contiguous():
        return tensor.to(device, dtype)
    flat = tensor.as_strided((span(tensor),), (1,))
    return flat.to(device, dtype).as_strided(tensor.shape, tensor.stride())


def span(tensor: torch.Tensor) -> int:
    """The places in memory from its first value to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def is_plain(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided
    return not special and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def to_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layout = CHANNELS_LAST.get(tensor.dim())
    has_layout = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.to(memory_format=layout) if layout and has_layout else tensor


def stored(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views of the values that it really holds, each once: those of a sparse, nested or expanded one are few."""
    if is_traceable_wrapper_subclass(tensor):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(inner := getattr(tensor, name), torch.Tensor):
                yield from stored(inner)
    elif tensor.is_sparse:
        yield tensor._values()
    elif tensor.is_mkldnn:
        yield tensor.to_dense()
    elif tensor.is_nested:
        yield from tensor.unbind()
    elif tensor.layout != torch.strided:
        yield tensor.values()
    elif is_plain(tensor) and 0 in tensor.stride():
        yield tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]
    else:
        yield tensor


def has_non_finite(nest: Any, unreadable: set[str] | None = None) -> bool:
    """The names of kinds of tensor that could not be read are added to `unreadable`."""
    for tensor, _ in results(nest):
        try:
            with torch.no_grad():
                if not all(math.isfinite(end) for part in stored(tensor) for end in _extremes(part)):
                    return True
        except (RuntimeError, TypeError):
            if unreadable is not None:
                unreadable.add(f"{type(tensor).__name__} of {tensor.dtype} on {tensor.device}")
    return False


def _extremes(tensor: torch.Tensor) -> Iterator[float]:
    """They carry any NaN or infinity, and take no memory to find."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    if not tensor.is_floating_point() or not tensor.numel():
        return
    pieces: Iterable[torch.Tensor] = [tensor]
    if tensor.dtype.itemsize == 1:
        pieces = (piece.float() for piece in tensor.reshape(-1).split(PIECE))
    for piece in pieces:
        yield from (piece.amin().item(), piece.amax().item())


def subsample(tensor: torch.Tensor, most: int) -> torch.Tensor:
    """A copy of values at seeded random places, one in each stretch. Any fixed stride could miss a whole channel."""
    flat = tensor.detach().flatten()
    if len(flat) <= most:
        return flat.clone()
    edges = torch.arange(most + 1, device="cpu") * len(flat) // most
    offsets = torch.randint(2**62, (most,), generator=torch.Generator().manual_seed(0), device="cpu")
    return flat[(edges[:-1] + offsets % edges.diff()).to(flat.device)]


def shape(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A nested tensor of the older layout has none, and gives the number of its parts."""
    return (tensor.size(0), "nested") if tensor.is_nested and tensor.layout == torch.strided else tensor.shape


def signature(nest: Any) -> str:
    """Part of a saved run's work, which has never counted the tensors in plain objects."""
    return ", ".join("x".join(map(str, shape(tensor))) or "scalar" for tensor in outside_objects(nest))
