"""What one untimed step does: its operators, allocations and waits, and its FLOPs."""

from __future__ import annotations

import collections
import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from unittest.mock import patch

import torch

from stepbench.core.collector import collector_paused
from stepbench.core.results.metrics import Counts, Metrics
from stepbench.worker.counting import flops, formulas, memory
from stepbench.worker.counting.calls import FREED, Calls
from stepbench.worker.counting.memory import Storages as Storages
from stepbench.worker.counting.memory import live_storages
from stepbench.worker.counting.trace import Piece, Trace
from stepbench.worker.step.workload import Workload

ATTENTION_KERNELS = {
    f"aten::_scaled_dot_product_{operator}": kernel
    for operator, kernel in {**formulas.ATTENTION, "attention_math": "math"}.items()
}
# A long generation is read this many decode steps at a time, to bound the trace's memory.
DECODES_AT_ONCE = 8
# Past this share of the peak, memory that only the profiler held makes the peak wrong.
MOST_PINNED = 0.01


@dataclass(frozen=True)
class Counted:
    metrics: Metrics = field(default_factory=Metrics)
    met_compiled_code: bool = False
    problem: str | None = None


def label(name: str, shapes: Iterable[Sequence[Any]]) -> str:
    return f"{name} {', '.join('x'.join(map(str, shape)) for shape in shapes if shape)}".rstrip()


@contextlib.contextmanager
def _marking_frees(device: torch.device, foreign: Storages) -> Iterator[None]:
    """What the step before left behind, such as a GAN's gradients, takes memory until this one lets it go."""

    def mark(size: int) -> None:
        with torch.profiler.record_function(f"{FREED}{size}"):
            pass

    finalizers = [
        weakref.finalize(storage, mark, key[2])
        for key, storage in memory.storages().items()
        if key[0] == device.type and key not in foreign
    ]
    try:
        yield
    finally:
        for finalizer in finalizers:
            finalizer.detach()


class Tally:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._calls: collections.Counter[str] = collections.Counter()
        self._waits = self._allocated = self._inherited = 0
        self._held = self._most_held = 0
        """Over what there was when the step began."""
        self._blocks: dict[int, int] = {}
        self.kernels: set[str] = set()

    def read(self, piece: Piece) -> None:
        calls = Calls(piece, self._device)
        for call in (call for outermost in calls.outermost for call in outermost.with_inner()):
            self._calls[label(call.name, (tensor.sizes for tensor in call.tensors))] += 1
            self._waits += call.waits
            if call.name in ATTENTION_KERNELS:
                self.kernels.add(ATTENTION_KERNELS[call.name])
        # By address, since the profiler knows the size of only those blocks that it saw being allocated.
        for _, address, size, _ in calls.allocations:
            if address is None:
                self._held -= size
                self._inherited += size
                continue
            self._held -= self._blocks.pop(address, 0)
            if size > 0:
                self._blocks[address] = size
                self._allocated += size
                self._held += size
                self._most_held = max(self._most_held, self._held)

    def pinned(self, storages: Storages) -> bool:
        """Whether much that outlived the step belongs to no tensor. Recording shapes pins those of torch.func."""
        alive = {address for _, address, _ in storages}
        ownerless = sum(size for at, size in self._blocks.items() if at not in alive)
        return ownerless > MOST_PINNED * (self._inherited + self._most_held)

    def counts(self, storages: Storages) -> Counts:
        """`storages` are alive after the step. Those that it did not allocate were there throughout."""
        lasting = [
            size for kind, at, size in storages if kind == self._device.type and at not in self._blocks
        ]
        return Counts(
            operators=sum(self._calls.values()),
            allocated_bytes=self._allocated,
            peak_tensor_bytes=sum(lasting) + self._inherited + self._most_held,
            waits=self._waits,
            by_operator=dict(sorted(self._calls.items())),
        )


def count(workload: Workload, steps: int, foreign: Storages) -> Counted:
    """`steps` make one update. `foreign` storages were alive before the model was built."""
    tally, counter = Tally(workload.device), flops.Counter()
    trace = Trace(tally.read, counter.read)
    prefill_bytes = _watch(workload, steps, trace, counter, foreign)
    if trace.problem:
        return Counted(problem=trace.problem)
    storages = live_storages() - foreign
    counts = tally.counts(storages)
    if tally.pinned(storages) and not workload.case.has_ranks:  # ranks must all take the same steps
        again = Tally(workload.device)
        _watch(workload, steps, plain := Trace(again.read, shapes=False), flops.Counter(), foreign)
        peak = None if plain.problem else again.counts(live_storages() - foreign).peak_tensor_bytes
        counts = replace(counts, peak_tensor_bytes=peak)
    if counts.peak_tensor_bytes:
        counts = replace(counts, peak_tensor_bytes=counts.peak_tensor_bytes - workload.spare_bytes)
    if memory.held_by_graphs(workload.device):  # a replay hides its allocations
        counts = replace(counts, allocated_bytes=None, peak_tensor_bytes=None)
    total, decodes = counter.total, (workload.case.new_tokens or 1) - 1
    read = (counter.operand_bytes - prefill_bytes[0]) / decodes if total and prefill_bytes else None
    metrics = Metrics(
        counts=counts,
        flops_per_step=total / steps if total else None,
        decode_bytes=read,
        attention_kernels=sorted(tally.kernels) or None,
    )
    return Counted(metrics, counter.met_compiled_code)


class OneStep:
    """Counts a step that something else takes."""

    def __init__(self, device: torch.device, foreign: Callable[[], Storages]) -> None:
        """That gives the storages that are not the step's at the time."""
        self._foreign = foreign
        self._device, self._tally, self._counter = device, Tally(device), flops.Counter()
        self._trace = Trace(self._tally.read, self._counter.read)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with collector_paused(), _marking_frees(self._device, self._foreign()), self._trace:
            yield

    def result(self) -> Counted:
        if self._trace.problem:
            return Counted(problem=self._trace.problem)
        counts = self._tally.counts(live_storages() - self._foreign())
        if memory.held_by_graphs(self._device):
            counts = replace(counts, allocated_bytes=None, peak_tensor_bytes=None)
        kernels = sorted(self._tally.kernels) or None
        return Counted(
            Metrics(counts=counts, flops_per_step=self._counter.total or None, attention_kernels=kernels)
        )


def let_go(workload: Workload) -> None:
    """The step would free these first, and the profiler complains of each block that it has not seen."""
    workload.output = None
    workload.refresh()
    for updater in () if workload.model.stages else workload.updaters.values():
        updater.clear()


def _watch(
    workload: Workload, steps: int, trace: Trace, counter: flops.Counter, foreign: Storages
) -> list[int]:
    let_go(workload)
    with (
        collector_paused(),
        _marking_frees(workload.device, foreign),
        _in_pieces(workload, trace, counter) as prefill_bytes,
        trace,
    ):
        for _ in range(steps):
            workload.step()
    return prefill_bytes


@contextlib.contextmanager
def _in_pieces(workload: Workload, trace: Trace, counter: flops.Counter) -> Iterator[list[int]]:
    """Yields a list that gains the bytes read so far at each piece. The first piece is the prefill."""
    marks: list[int] = []
    usual, calls = workload.generation, itertools.count()

    def decode(state: Any) -> Any:
        assert usual is not None
        if next(calls) % DECODES_AT_ONCE == 0:
            trace.flush()
            marks.append(counter.operand_bytes)
        return usual.decode(state)

    with patch.object(workload, "generation", usual and replace(usual, decode=decode)):
        yield marks
