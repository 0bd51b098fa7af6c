"""The limits that a setting must keep to, and what a measurement shows of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stepbench.core import values
from stepbench.core.cases.case import Case
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment
from stepbench.core.results.metrics import Latency, Metrics, TokenLatency, Unit
from stepbench.report.numbers import BY_UNIT

# A GPU's peak counts tensors alone. The context, the libraries and the allocator's gaps need room too.
HEADROOM = 0.1
# A short trial shows only typical steps, so a batch is chosen to leave this much of a latency bound to the tail.
TAIL_ROOM = 0.1


@dataclass(frozen=True)
class Reading:
    label: str
    value: float
    unit: Unit
    whole: bool = True
    """False for a lower percentile, which can only reject a setting."""

    def __str__(self) -> str:
        return f"{self.label} {BY_UNIT[self.unit](self.value)}"


@dataclass(frozen=True)
class Bound:
    label: str
    unit: Unit
    asked: float
    read: Callable[[Metrics], Reading | None]
    headroom: float = 0.0
    given: bool = True
    """False for the device's own size, which counts only where the metric is known."""

    @property
    def limit(self) -> float:
        return self.asked * (1 - self.headroom)

    @property
    def allowed(self) -> str:
        show = BY_UNIT[self.unit]
        room = f" ({show(self.asked)} less {self.headroom:.0%} headroom)" if self.headroom else ""
        return show(self.limit) + room

    @property
    def aim(self) -> float:
        """The load to choose a batch for."""
        return 1 - TAIL_ROOM if self.unit == "seconds" else 1

    def load(self, metrics: Metrics) -> float:
        """The share of the limit that is known to be used."""
        reading = self.read(metrics)
        return reading.value / self.limit if reading else 0.0

    def is_met(self, metrics: Metrics) -> bool:
        reading = self.read(metrics)
        return reading.whole and reading.value <= self.limit if reading else not self.given


def read_bounds(given: Mapping[str, Any], case: Case, machine: Environment) -> list[Bound]:
    """`given` has `p99`, `token_p99` and `max_memory`, each as it was typed or None."""
    bounds = []
    if given["p99"] is not None:
        prefix, seconds = "first token " * (case.mode == "generate"), values.latency(given["p99"], "--p99")
        bounds.append(_percentile(prefix, seconds, lambda metrics: metrics.latency))
    if given["token_p99"] is not None:
        if (case.new_tokens or 1) < 2:
            raise UsageError("--token-p99 needs --mode generate, with 2 or more --new-tokens")
        seconds = values.latency(given["token_p99"], "--token-p99")
        bounds.append(_percentile("per token ", seconds, lambda metrics: metrics.token_latency))
    memory = None if given["max_memory"] is None else values.size(given["max_memory"], "--max-memory")
    have = machine.from_device(case.place)[0].memory_bytes
    if most := min(filter(None, (memory, have)), default=None):
        bounds.append(_memory(most, case.device_type == "cpu", given=bool(memory), is_all=most == have))
    return bounds


def _percentile(prefix: str, seconds: float, of: Callable[[Metrics], Latency | TokenLatency | None]) -> Bound:
    def read(metrics: Metrics) -> Reading | None:
        known = ((name, getattr(of(metrics), name, None)) for name in ("p99", "p90", "p50"))
        return next(
            (Reading(prefix + name, value, "seconds", name == "p99") for name, value in known if value), None
        )

    return Bound(f"{prefix}p99", "seconds", seconds, read)


def _memory(most: float, on_cpu: bool, given: bool, is_all: bool) -> Bound:
    label = "resident memory" if on_cpu else "peak memory"

    def read(metrics: Metrics) -> Reading | None:
        value = metrics.resident_bytes if on_cpu else metrics.peak_memory_bytes
        return None if value is None else Reading(label, value, "bytes")

    return Bound(label, "bytes", most, read, HEADROOM if is_all or not on_cpu else 0.0, given)
