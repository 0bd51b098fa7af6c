"""Is an output's NaN or infinity a fault? An infinity that the model wrote on purpose, as a mask, is none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepbench.worker import tensors
from stepbench.worker.checks import values

# The logarithm of 0 is the other way to write a mask. In fp16, the 0 may be an underflow.
LOGARITHMS = ("log", "log2", "log10", "log1p")


class FiniteCheck:
    def __init__(self, training: bool, allows_masks: bool) -> None:
        self._training, self._allows_masks = training, allows_masks
        self.unreadable: set[str] = set()
        """The kinds of output that could not be checked."""
        self._explained = 0

    def passes(self, output: Any, step_again: Callable[[], Any]) -> bool:
        """Whenever there are more infinities than before, the step is run again to see where they come from."""
        if not tensors.has_non_finite(output, self.unreadable):
            return True
        masked = self._masked(output)
        if masked and masked > self._explained and self._allows_masks:
            with torch.compiler.set_stance("force_eager"), _Origins() as origins:  # type: ignore[no-untyped-call]
                again = step_again()
            if origins.written and not origins.overflowed and self._masked(again):
                self._explained = masked
        return 0 < masked <= self._explained

    def _masked(self, output: Any) -> int:
        """The number of infinities. 0 if one cannot be a mask's: beside NaN, in a loss, or with nothing unmasked."""
        count = 0
        for tensor, in_object in tensors.results(output):
            if not tensors.has_non_finite(tensor):
                continue
            parts = [part.float() if part.itemsize == 1 else part for part in tensors.stored(tensor)]
            infinite = sum(int(part.isinf().sum()) for part in parts)
            is_loss = self._training and tensor.dim() < 2
            all_masked = infinite == sum(part.numel() for part in parts) and not (in_object and tensor.dim())
            if is_loss or all_masked or values.has_nan(tensor):
                return 0
            count += infinite
        return count


class _Origins(TorchDispatchMode):
    """Sees whether operators are given infinities, and whether any makes one of finite numbers."""

    written = overflowed = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.rstrip("_")
        if "empty" in name or name == "resize":
            return func(*args, **(kwargs or {}))
        given = [tensor for tensor, _ in tensors.results((args, kwargs)) if tensors.has_non_finite(tensor)]
        # Each result of a pointwise operator follows from one place, so a mask elsewhere does not excuse it.
        pointwise = torch.Tag.pointwise in func.tags and all(map(tensors.is_plain, given))
        places = [~tensor.isfinite() for tensor in given] if pointwise else []
        result = func(*args, **(kwargs or {}))
        for tensor in filter(tensors.has_non_finite, tensors.leaves(result)):
            if name in LOGARITHMS and tensor.dtype != torch.float16:
                self.written = True
            elif not given or (places and _elsewhere(tensor, places)):
                self.overflowed = True
            else:
                self.written = True
        return result


def _elsewhere(result: torch.Tensor, places: list[torch.Tensor]) -> bool:
    infinite = result.isinf()
    for excused in places:
        infinite = infinite & ~excused.to(result.device)
    return bool(infinite.any())
