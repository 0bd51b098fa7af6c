"""The operator calls and the allocations among a trace's events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from stepbench.worker.counting.trace import ALLOCATION, CALL, Piece, Tensor, is_operator


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


# Within another operator these only allocate or make views, and would make up most of the list.
BOOKKEEPING = _aten(
    "empty empty_like empty_strided new_empty new_empty_strided resize_ resize_as_ as_strided as_strided_ view "
    "_unsafe_view _reshape_alias reshape view_as expand t transpose permute select slice narrow squeeze "
    "unsqueeze alias detach to result_type resolve_conj resolve_neg item _local_scalar_dense"
)
# The host needs a value from the device, or the size of a result.
READS_A_VALUE = _aten("item is_nonzero _local_scalar_dense equal allclose")
READS_A_SIZE = _aten("nonzero masked_select _unique2 unique_dim unique_consecutive bincount") | {
    "torchvision::nms"
}
# `tolist` and `numpy` call it. On a GPU they also copy, and that is the wait.
MAKES_A_LIST = "aten::resolve_neg"
# With its size, the scope that marks the end of a storage from before the step. The profiler does not see that.
FREED = "freed "
BACKWARD = "autograd::engine::evaluate_function"
# What a loader does here depends on which of its workers has finished.
FROM_WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter"


@dataclass(slots=True, eq=False)
class Call:
    event: Any
    name: str
    tensors: list[Any]
    backward: Any
    """The event of the backward function that it is part of, if any."""
    inner: list[Call] = field(default_factory=list)
    waits: bool = False
    """For the device. Only an outermost call does, whichever of those within it is the reason."""

    def with_inner(self) -> Iterator[Call]:
        yield self
        for call in self.inner:
            yield from call.with_inner()


class Allocation(NamedTuple):
    time: int
    address: int | None
    """None at the end of a storage from before the step."""
    size: int
    call: Call | None = None


class Calls:
    def __init__(self, piece: Piece, device: torch.device) -> None:
        self._type = device.type
        self.outermost: list[Call] = []
        self.allocations: list[Allocation] = []
        self.backward: list[Any] = []
        """The events of the backward functions, but for those within another."""
        self.forward: dict[tuple[int, int], Any] = {}
        """By thread and sequence number, the event that made a backward function."""
        for event in piece.roots:
            self._visit(event, (), None, in_optimizer=False)
        self.allocations.sort(key=lambda allocation: allocation.time)

    def _visit(self, event: Any, around: tuple[Call, ...], backward: Any, in_optimizer: bool) -> None:
        tag, fields = event.typed
        if tag == ALLOCATION and fields.device.type == self._type:
            self.allocations.append(
                Allocation(event.start_time_ns, fields.ptr, fields.alloc_size, *around[-1:])
            )
        if tag != CALL:
            return
        if (name := event.name).startswith(FROM_WORKERS):
            return
        if name.startswith(BACKWARD):
            self.backward += [] if backward else [event]
            backward = event
        elif fields.sequence_number >= 0 and fields.scope.name != "BACKWARD_FUNCTION":
            self.forward[event.start_tid, fields.sequence_number] = event
        if is_operator(name):
            listed = not (around and name in BOOKKEEPING)
            inputs = fields.inputs if listed or name == "aten::_local_scalar_dense" else None
            if listed:
                call = Call(
                    event, name, [each for each in inputs or () if isinstance(each, Tensor)], backward
                )
                (around[-1].inner if around else self.outermost).append(call)
                around = (*around, call)
            by_user = listed and len(around) == 1 and not in_optimizer
            around[0].waits |= inputs is not None and self._is_wait(name, inputs, by_user)
        elif name.startswith(FREED) and name.removeprefix(FREED).isdigit():
            self.allocations.append(Allocation(event.start_time_ns, None, int(name.removeprefix(FREED))))
        elif name.startswith("Optimizer.step#"):
            in_optimizer = hasattr(torch.optim, name.partition("#")[2].removesuffix(".step"))
        for child in event.children:
            self._visit(child, around, backward, in_optimizer)

    def _is_wait(self, name: str, inputs: list[Any], by_user: bool) -> bool:
        """On a CPU, whether it would be one on a GPU: torch's optimizers keep their step counts on the host."""
        if name == "aten::copy_":
            places = {argument.device.type for argument in inputs[:2] if isinstance(argument, Tensor)}
            return len(places) > 1 and not any(argument is not None and argument for argument in inputs[2:])
        on_cpu = self._type == "cpu"
        reads = name in READS_A_VALUE and (by_user or not on_cpu)
        if reads or name in READS_A_SIZE or (name == MAKES_A_LIST and on_cpu and by_user):
            return not inputs or not isinstance(inputs[0], Tensor) or inputs[0].device.type == self._type
        return False
