"""The one list of what a case reports besides its times. It drives merging, tables, exports and gates.

Each field is a key of `extra_info`. None is unknown.
"""

from __future__ import annotations

import dataclasses
import itertools
import statistics
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Unit = Literal["seconds", "bytes", "bytes at most", "count", "share", "rate", "bytes/s", "number"]
Merge = Callable[[Sequence[Any]], Any]
"""Joins the known values of several processes."""

# Raise it when earlier peaks can no longer be compared, and say which in store/format/migrate.py.
MEMORY_METHOD = 3
# With this many steps, the slowest of them is past the percentile with 99% confidence.
STEPS_FOR_PERCENTILE = {50: 7, 90: 44, 99: 459}


def first(values: Sequence[Any]) -> Any:
    return values[0]


def joined(values: Sequence[Sequence[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(values))


def metric(label: str, unit: Unit, merge: Merge = first, gate: str | None = None) -> Any:
    """A number that tables and exports show. `gate` is its name in `--gate NAME:LIMIT`."""
    return field(default=None, metadata={"merge": merge, "metric": (label, unit, gate)})


def hidden_metric(merge: Merge = first) -> Any:
    """A value that is saved and not shown."""
    return field(default=None, metadata={"merge": merge})


@dataclass(frozen=True)
class Warmup:
    steps: int
    seconds: float
    step_seconds: float
    settled: bool


@dataclass(frozen=True)
class Counts:
    """Of one untimed step. Equal code gives equal counts."""

    operators: int | None = metric("operators", "count", max, gate="operators")
    allocated_bytes: int | None = metric("allocated", "bytes", max, gate="allocated")
    peak_tensor_bytes: int | None = metric("peak tensor memory", "bytes", max, gate="memory")
    """The most that tensors held at once, weights included."""
    waits: int | None = metric("waits", "count", max, gate="waits")
    by_operator: dict[str, int] | None = hidden_metric()
    """Calls, by name and then the shapes of the inputs, such as `aten::mm 2x3, 3x4`."""


@dataclass(frozen=True)
class GenerationMetrics:
    time_to_first_token: float | None = metric("first token", "seconds", gate="first-token")
    prefill_tokens_per_second: float | None = metric("prefill tokens/s", "rate")
    time_per_output_token: float | None = metric("per output token", "seconds")
    decode_tokens_per_second: float | None = metric("decode tokens/s", "rate")
    decode_bytes_per_second: float | None = metric("decode bandwidth", "bytes/s")


@dataclass(frozen=True)
class Latency:
    """Of single steps, or in generation of the time to the first token."""

    p50: float | None = metric("p50", "seconds")
    p90: float | None = metric("p90", "seconds")
    p99: float | None = metric("p99", "seconds")


@dataclass(frozen=True)
class TokenLatency:
    """Of the time between tokens."""

    p50: float | None = metric("per token p50", "seconds")
    p90: float | None = metric("per token p90", "seconds")
    p99: float | None = metric("per token p99", "seconds")


@dataclass(frozen=True)
class Compilation:
    seconds: float | None = metric("compile time", "seconds", gate="compile")
    graphs: int | None = metric("graphs", "count")
    graph_breaks: int | None = metric("graph breaks", "count")
    recompiles: int | None = hidden_metric()
    output_error: float | None = hidden_metric()


@dataclass(frozen=True)
class Quantization:
    torchao_version: str | None = hidden_metric()
    converted_share: float | None = metric("weights converted", "share")
    weight_bytes: int | None = metric("weights", "bytes")
    output_error: float | None = metric("error against float", "number")


@dataclass(frozen=True)
class RankMetrics:
    """Each list is by rank."""

    devices: list[str] | None = hidden_metric()
    step_seconds: list[float] | None = hidden_metric()
    alone_seconds: list[float] | None = hidden_metric()
    peak_memory_bytes: list[int] | None = hidden_metric()
    weight_bytes: list[int] | None = hidden_metric()
    weights_equal: bool | None = hidden_metric()


@dataclass(frozen=True)
class Telemetry:
    clock_mhz: float | None = metric("clock MHz", "number")
    temperature_celsius: float | None = metric("deg C", "number")
    power_watts: float | None = metric("watts", "number")
    joules_per_item: float | None = metric("joules per item", "number")
    throttling: list[str] | None = hidden_metric()


@dataclass(frozen=True)
class Metrics:
    peak_memory_bytes: float | None = metric("peak memory", "bytes", max)
    peak_memory_bound_bytes: float | None = metric("peak memory bound", "bytes at most", max)
    """In place of a peak that may be far too high. It is shown, and never ranked or compared."""
    memory_method: int | None = hidden_metric()
    resident_bytes: int | None = hidden_metric(max)
    """On a CPU, the whole timed process at its largest, which is what a container's limit counts."""
    leak_bytes_per_step: float | None = hidden_metric(max)
    """What each step keeps for good. It is 0 if memory was watched and did not grow."""
    data_wait: float | None = metric("data wait", "share", statistics.fmean)
    """Of a script's step, the share in which it waits for a DataLoader."""
    loader_cpu_seconds: float | None = hidden_metric(statistics.fmean)
    """What a DataLoader's worker processes use for each step."""
    device_busy: float | None = metric("GPU busy", "share")
    share_of_peak: float | None = metric("of peak", "share")
    flops_per_step: float | None = hidden_metric()
    throughput: float | None = hidden_metric()
    attention_kernels: list[str] | None = hidden_metric()
    skipped_updates: int | None = hidden_metric(sum)
    process_samples: list[int] | None = hidden_metric(joined)
    first_token_seconds: list[float] | None = hidden_metric(joined)
    decode_bytes: float | None = hidden_metric()
    """The weights and cache that one decode step reads."""
    latency_seconds: list[float] | None = hidden_metric(joined)
    token_seconds: list[float] | None = hidden_metric(joined)
    """Merging turns these two into `latency` and `token_latency`, and they are not saved."""
    warmup: list[Warmup] | None = hidden_metric(joined)
    counts: Counts | None = None
    generation: GenerationMetrics | None = None
    latency: Latency | None = None
    token_latency: TokenLatency | None = None
    compile: Compilation | None = None
    quantization: Quantization | None = None
    ranks: RankMetrics | None = None
    telemetry: Telemetry | None = None


@dataclass(frozen=True)
class MetricSpec:
    group: str | None
    """The field of `Metrics` that holds it, or None at the top."""
    name: str
    label: str
    unit: Unit
    gate: str | None

    def of(self, metrics: Metrics) -> float | None:
        holder = getattr(metrics, self.group) if self.group else metrics
        value: float | None = getattr(holder, self.name, None)
        return value


def _specs(kind: Any, group: str | None = None) -> Iterator[MetricSpec]:
    hints = typing.get_type_hints(kind)
    for member in dataclasses.fields(kind):
        if "metric" in member.metadata:
            yield MetricSpec(group, member.name, *member.metadata["metric"])
        elif not member.metadata:
            yield from _specs(typing.get_args(hints[member.name])[0], member.name)


METRICS = tuple(_specs(Metrics))
