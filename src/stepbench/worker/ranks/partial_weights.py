"""Lets a rank run a model's own `build` while it holds only its share of the weights.

On the meta device, a build would lose the model's initialisation, its computed buffers and its batch. So it
runs for real, and each large weight is whole only while the build is working on it.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Smaller weights stay whole: they add up to little, and are the ones that a build reads back.
LEAST_BYTES = 2**16
# As in `copy.deepcopy(layer)` and `module.to(device)`, whose results are never registered as parameters.
COPIES = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)


@dataclass
class _Share:
    start: int
    end: int
    total: int
    kept: torch.Tensor | None = None
    """This rank's bytes, while the rest are gone."""


class PartialWeights(TorchDispatchMode):
    def __init__(self, rank: int, size: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rank, self._size = rank, size
        self._shares: weakref.WeakKeyDictionary[Any, _Share] = weakref.WeakKeyDictionary()
        self._whole: weakref.WeakSet[Any] = weakref.WeakSet()

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Afterwards, no weight may be used before it has been through `restore`."""
        register = torch.nn.modules.module.register_module_parameter_registration_hook
        with register(lambda _module, _name, weight: self._follow(weight)), self:
            yield

    def restore(self, weights: Iterable[torch.Tensor]) -> None:
        for storage in self._storages(weights):
            self._restore(storage)

    def restore_all(self) -> None:
        for storage in list(self._shares):
            self._restore(storage)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        used = self._storages(tree_leaves((args, kwargs)))
        if used:
            for storage in set(self._whole) - used:
                self._reduce(storage)
            for storage in used:
                self._restore(storage)
        result = func(*args, **(kwargs or {}))
        if used and func in COPIES and args[0].nbytes == args[0].untyped_storage().nbytes():
            self._follow(result)
        return result

    def _storages(self, values: Iterable[Any]) -> set[Any]:
        return {
            value.untyped_storage()
            for value in values
            if _is_plain(value) and value.untyped_storage() in self._shares
        }

    def _follow(self, weight: Any) -> None:
        if not (_is_plain(weight) and weight.is_contiguous() and weight.nbytes >= LEAST_BYTES):
            return
        storage = weight.untyped_storage()
        rows = -(-weight.shape[0] // self._size)  # as `torch.chunk`, and so FSDP, splits them
        length = rows * weight.nbytes // weight.shape[0]
        start = self._rank * length
        if storage not in self._shares and start < weight.nbytes == storage.nbytes():
            self._shares[storage] = _Share(start, min(start + length, weight.nbytes), weight.nbytes)
            self._whole.add(storage)

    def _reduce(self, storage: Any) -> None:
        self._whole.discard(storage)
        if storage.resizable():
            share = self._shares[storage]
            share.kept = _as_bytes(storage)[share.start : share.end].clone()
            storage.resize_(0)

    def _restore(self, storage: Any) -> None:
        """The other ranks' rows repeat this rank's, so that what is computed from them has a sane size."""
        share = self._shares[storage]
        if share.kept is not None:
            whole = _as_bytes(storage.resize_(share.total))
            times, rest = divmod(share.total, len(share.kept))
            whole[: share.total - rest].view(times, -1).copy_(share.kept)
            whole[share.total - rest :] = share.kept[:rest]
            whole[share.start : share.end] = share.kept
            share.kept = None
            self._whole.add(storage)


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not value.is_meta
    )


def _as_bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
