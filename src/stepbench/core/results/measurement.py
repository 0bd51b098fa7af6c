"""One case's samples and what is known about them."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepbench.core.cases.device import Device
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.results.work import Work


@dataclass(frozen=True)
class Setup:
    """Where a case ran and with what. None of it is part of the work."""

    device: str = ""
    """As asked for."""
    device_index: int | None = None
    device_name: str | None = None
    device_hardware: str | None = None
    """A GPU's architecture, compute units and memory, since many AMD GPUs share one name."""
    runtime: str | None = None
    domain: str | None = None
    libraries: dict[str, str | None] = field(default_factory=dict)
    switches: dict[str, str] | None = None
    """The state of torch's settings that change speed, such as anomaly detection."""
    unit: str | None = None
    built: str | None = None
    """What the model's file says that it built, such as the class of an `hf:` model."""
    group: str | None = None
    code: dict[str, str] | None = None
    """Digests of the user's files that it ran: those in the `repository`, and `other` ones."""

    @property
    def device_type(self) -> str:
        return Device.parse(self.device).type


@dataclass(frozen=True)
class Measurement:
    name: str
    """The test's name, such as `test_train[resnet50-cuda-fp16]`."""
    samples: Sequence[float]
    """Seconds per step."""
    steps_per_sample: int = 1
    work: Work = field(default_factory=Work)
    setup: Setup = field(default_factory=Setup)
    metrics: Metrics = field(default_factory=Metrics)
    warnings: Sequence[CaseWarning] = ()
    comparison: Comparison | None = None
    """With its baseline, in a result that was read from a file or returned by `stepbench.run`."""
    stats: Mapping[str, float] = field(default_factory=dict)
    """pytest-benchmark's summary, for files that were saved without their samples."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The saved keys that have no field here."""

    @property
    def median(self) -> float:
        return statistics.median(self.samples) if self.samples else self.stats["median"]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.samples) if self.samples else self.stats.get("mean") or self.median

    @property
    def step_seconds(self) -> float:
        """The median, or the mean under a protocol that publishes means."""
        return self.mean if self.work.case.rules.uses_mean else self.median

    @property
    def quartiles(self) -> tuple[float, float] | None:
        if len(self.samples) > 1:
            low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
            return low, high
        if not self.samples and "q1" in self.stats and "q3" in self.stats:
            return self.stats["q1"], self.stats["q3"]
        return None

    @property
    def spread(self) -> float | None:
        """The interquartile range as a fraction of the median."""
        quartiles = self.quartiles
        return None if quartiles is None else (quartiles[1] - quartiles[0]) / self.median

    @property
    def throughput(self) -> float | None:
        """In `unit`, over all devices and over the whole time of the samples, stalls included."""
        items = self.work.items_per_step
        return items / self.mean if items else None

    @property
    def unit(self) -> str | None:
        return self.setup.unit

    @property
    def flops_per_second(self) -> float | None:
        flops = self.metrics.flops_per_step
        return flops / self.mean if flops else None

    @property
    def processes(self) -> list[Sequence[float]]:
        """The samples, split by the process that took them."""
        counts = self.metrics.process_samples
        if not counts or sum(counts) != len(self.samples):
            return [self.samples or [self.median]]
        ends = [sum(counts[: index + 1]) for index in range(len(counts))]
        return [self.samples[end - count : end] for end, count in zip(ends, counts, strict=True)]
