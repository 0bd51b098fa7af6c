"""Gives a step's time and counts to the lines of the user's code. No step may be timed after it.

Python's tracer says which line ran at each moment, and torch's profiler what ran then.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import math
import time
from array import array
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from stepbench.core.collector import collector_paused
from stepbench.core.messages.profile import HITS, OUTSIDE, LineProfile, Site, Spent
from stepbench.worker.counting import counts, profiler
from stepbench.worker.counting.calls import Call, Calls
from stepbench.worker.counting.trace import Piece, profiling, without_shortcuts
from stepbench.worker.counting.tracer import Tracer
from stepbench.worker.step import compiler
from stepbench.worker.step.workload import Workload

# About what the tracer takes for a mark, and torch's profiler for an operator. Where the tracer takes more, and over
# this share of the steps, its time is measured and taken off.
MARK_NANOSECONDS, CALL_NANOSECONDS, NEGLIGIBLE = 500, 3000, 0.01
Span = tuple[int, int]


def profile(workload: Workload, steps: int, files: Collection[str], detailed: bool) -> LineProfile:
    compiled = workload.case.backend != "eager" or compiler.has_compiled()
    lined = Profiler(workload.device, workload.module, files, detailed, compiled)
    if detailed:
        counts.let_go(workload)
    with collector_paused():
        for recording in lined.recordings():
            with recording:
                workload.time_steps(steps)
        return lined.result(steps)


class Profiler:
    def __init__(
        self,
        device: torch.device,
        model: torch.nn.Module,
        files: Collection[str],
        detailed: bool,
        compiled: bool,
    ) -> None:
        """Recording the inputs and bytes takes time, so a `detailed` profile's own times are too long.

        Where code is `compiled`, Dynamo would compile the tracer too, and a graph's time falls on no line.
        """
        self._device, self._detailed, self._compiled = device, detailed, compiled
        self._tracer, self._seen, self._untraced = Tracer(set(files), model), _Steps(), math.inf

    def recordings(self) -> Iterator[contextlib.AbstractContextManager[None]]:
        """Take the same number of steps in each, and wait for the device."""
        seen, tracer = self._seen, self._tracer
        yield seen.recording(self._device, None if self._compiled else tracer, self._detailed)
        usual = max(len(seen.calls.outermost) * CALL_NANOSECONDS, NEGLIGIBLE * (seen.end - seen.start))
        if not self._detailed and len(tracer.times) * MARK_NANOSECONDS > usual:
            yield (again := _Steps()).recording(self._device, None, self._detailed)
            self._untraced = again.outside(_tensor([0])).item()

    def result(self, steps: int) -> LineProfile:
        sites = _Sites(self._tracer, self._seen)
        sites.add_operators()
        sites.add_bytes(steps)
        sites.add_python(self._untraced)
        rows = [
            Spent(site, {metric: amount / steps for metric, amount in amounts.items()})
            for site, amounts in sites.amounts.items()
        ]
        on_gpu = self._device.type != "cpu"
        return LineProfile(rows, on_gpu and not self._seen.kernels, self._compiled, on_gpu)


class _Steps:
    """Times are in nanoseconds. The host's count only while the GPU is idle, so that all add up to the steps."""

    @contextlib.contextmanager
    def recording(self, device: torch.device, tracer: Tracer | None, detailed: bool) -> Iterator[None]:
        with (
            collector_paused(),
            without_shortcuts(),
            profiling(profiler.recording(device, detailed)) as profile,
            tracer.tracing() if tracer else contextlib.nullcontext(),
        ):
            self.start = time.time_ns()
            yield
            self.end = time.time_ns()
        results = profile.kineto_results
        piece = Piece(results)
        self.thread = piece.roots[0].start_tid
        self.calls = Calls(piece, device)
        self.kernels = profiler.kernels(results, device)
        self._busy = [(kernel.start_ns(), kernel.end_ns()) for kernel in self.kernels]

    def outside(self, marks: torch.Tensor) -> torch.Tensor:
        """From each mark to the next, the time in which neither an operator nor the GPU ran."""
        times = torch.cat([marks, _tensor([self.end])]).clamp(self.start, self.end)
        return _without(times, [*self._busy, *(_span(call) for call in self.calls.outermost)]).diff().double()

    def own_times(self) -> dict[Call, int]:
        """Of each call with its kernels, and without the calls within it."""
        calls = [call for outermost in self.calls.outermost for call in outermost.with_inner()]
        ends = _without(_tensor(itertools.chain.from_iterable(map(_span, calls))), self._busy)
        whole = dict(zip(calls, (ends[1::2] - ends[::2]).tolist(), strict=True))
        launched: collections.Counter[int] = collections.Counter()
        for kernel in self.kernels:
            launched[kernel.linked_correlation_id()] += kernel.end_ns() - kernel.start_ns()
        return {
            call: whole[call] - sum(map(whole.__getitem__, call.inner)) + launched[call.event.correlation_id]
            for call in calls
        }


class _Sites:
    def __init__(self, tracer: Tracer, seen: _Steps) -> None:
        self._tracer, self._seen, self._stacks = tracer, seen, tracer.stacks()
        self.amounts: dict[Site, dict[str, float]] = collections.defaultdict(
            lambda: collections.defaultdict(float)
        )
        self._of: dict[Call, dict[str, float]] = {}

    def add_operators(self) -> None:
        for call, nanoseconds in self._seen.own_times().items():
            inputs = tuple(counts.label(str(t.dtype).removeprefix("torch."), [t.sizes]) for t in call.tensors)
            site = Site(call.name, *self._origin(self._at(call.event), call.backward), inputs)
            amounts = self._of[call] = self.amounts[site]
            amounts["time"] += nanoseconds / 1e9
            amounts["operators"] += 1
            amounts["waits"] += call.waits

    def add_bytes(self, steps: int) -> None:
        """A line's memory is what it allocated of the blocks that were alive at the peak."""
        allocations = self._seen.calls.allocations
        held = list(itertools.accumulate(allocation.size for allocation in allocations))
        alive = {each.address: each for each in allocations[: held.index(max(held)) + 1]} if held else {}
        for metric, blocks, weight in (("allocated", allocations, 1), ("memory", alive.values(), steps)):
            for block in blocks:
                if block.size > 0:
                    amounts = self._of[block.call] if block.call else self.amounts[Site(OUTSIDE)]
                    amounts[metric] += block.size * weight

    def add_python(self, untraced: float) -> None:
        """The time outside operators, which is `untraced` in all without the tracer's own.

        It is cut at the marks and at the ends of backward functions, and summed by node and function.
        """
        functions = [None, *sorted(self._seen.calls.backward, key=lambda event: event.start_time_ns)]
        starts, ends = (
            _tensor(getattr(event, end, 0) for event in functions) for end in ("start_time_ns", "end_time_ns")
        )
        marks = _tensor(self._tracer.times)
        times, order = torch.cat([marks, starts[1:], ends[1:]]).sort(stable=True)
        is_mark, outside = order < len(marks), self._seen.outside(times)
        outside -= is_mark * max(0, outside.sum().item() - untraced) / len(marks)
        last = torch.searchsorted(starts, times, right=True) - 1
        nodes = _tensor(self._tracer.nodes)[is_mark.cumsum(0) - 1]
        keys, groups = (nodes * len(functions) + last * (times < ends[last])).unique(return_inverse=True)
        seconds = (torch.bincount(groups, outside) / 1e9).tolist()
        hits = torch.bincount(groups[is_mark][_tensor(self._tracer.hits)], minlength=len(keys)).tolist()
        for key, spent, count in zip(keys.tolist(), seconds, hits, strict=True):
            node, number = divmod(key, len(functions))
            amounts = self.amounts[Site(OUTSIDE, *self._origin(self._stacks[node], functions[number]))]
            amounts["time"] += spent
            amounts[HITS] += count

    def _origin(
        self, place: tuple[tuple[str, ...], str], backward: Any
    ) -> tuple[tuple[str, ...], int | None, str]:
        stack, module = place
        made = backward and self._seen.calls.forward.get(
            (self._seen.thread, backward.extra_fields.sequence_number)
        )
        if not made:
            return stack, None, module
        own = stack[: len(stack) - len(self._at(backward)[0])]
        forward, module = self._at(made)
        return (*own, *forward), len(own), module

    def _at(self, event: Any) -> tuple[tuple[str, ...], str]:
        tracer = self._tracer
        return self._stacks[tracer.nodes[bisect.bisect(tracer.times, event.start_time_ns) - 1]]


def _span(call: Call) -> Span:
    return call.event.start_time_ns, call.event.end_time_ns


def _tensor(numbers: Iterable[int]) -> torch.Tensor:
    return torch.frombuffer(array("q", itertools.chain([0], numbers)), dtype=torch.int64)[1:]


def _without(times: torch.Tensor, spans: list[Span]) -> torch.Tensor:
    """As a clock would give them that stands still during the spans, which may overlap."""
    spans = sorted([(0, 0), *spans])
    starts, reached = _tensor(start for start, _ in spans), _tensor(end for _, end in spans).cummax(0).values
    stood = (reached - torch.maximum(starts, torch.cat([starts[:1], reached[:-1]]))).cumsum(0)
    last = torch.searchsorted(starts, times, right=True) - 1
    return times - stood[last] + (reached[last] - times).clamp(min=0)
