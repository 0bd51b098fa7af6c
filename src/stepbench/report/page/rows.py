"""One result, with only what a report shows of it. There may be hundreds of thousands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stepbench.core.cases.device import Device
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.work import Work
from stepbench.report.figures import PEAK
from stepbench.report.numbers import counted
from stepbench.report.page import phrases
from stepbench.report.page.sources import Source

_METRIC_INDEX = {(metric.group, metric.name): index for index, metric in enumerate(METRICS)}


@dataclass(frozen=True)
class Hardware:
    """What is ranked. Each CPU has its own thread count, so that belongs here and not to the work."""

    name: str
    details: str | None
    device: str
    threads: int | None
    count: int

    @property
    def one(self) -> str:
        return (self.name or self.device) + (f", {counted(self.threads, 'thread')}" if self.threads else "")

    @property
    def title(self) -> str:
        return f"{self.count} x {self.one}" if self.count > 1 else self.one


@dataclass(eq=False, slots=True)
class Row:
    source: Source
    hardware: Hardware
    name: str
    work: Work
    """As it is ranked."""
    example: Measurement
    """The first with the same work and setup, without its samples and metrics."""
    seconds: float
    """The time to rank by."""
    median: float
    quartiles: tuple[float, float] | None
    samples: float | None
    throughput: float | None
    metrics: tuple[float | None, ...]
    """In the order of METRICS."""
    trusted_peak: float | None
    warnings: Sequence[str]
    comparison: Comparison | None
    device: str = ""
    """The hardware's name, and as much more as tells it from other hardware."""
    label: str = ""
    """The same, with the run's label where several runs of that hardware are ranked."""
    current: bool = True
    """False where a later run of the same machine stands in for it."""

    @property
    def unit(self) -> str:
        return self.example.unit or "items/s"

    @property
    def spread(self) -> float | None:
        return (self.quartiles[1] - self.quartiles[0]) / self.median if self.quartiles else None

    @property
    def peak_is_doubtful(self) -> bool:
        return self.metric(PEAK) != self.trusted_peak

    @property
    def tags(self) -> dict[str, str]:
        """For the page's filters."""
        return dict(zip(phrases.KIND, phrases.kind(self.work), strict=True), device=self.device)

    def metric(self, metric: MetricSpec) -> float | None:
        return self.metrics[_METRIC_INDEX[metric.group, metric.name]]


class RowMaker:
    """A case's work and setup are the same in run after run, so each is parsed and held once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], tuple[Measurement, Work]] = {}
        self._shared: dict[Any, Any] = {}

    def rows(self, source: Source, run: Run) -> Iterator[Row]:
        taken = set()
        for outcome in run.outcomes:
            if outcome.measurement and outcome.status == "measured":
                row = self._row(source, outcome, outcome.measurement)
                if (row.hardware, row.work) in taken:  # they differ in something that only the name records
                    row.work = replace(row.work, test=row.name)
                taken.add((row.hardware, row.work))
                yield row

    def _once(self, value: Any) -> Any:
        return self._shared.setdefault(value, value)

    def _row(self, source: Source, outcome: Outcome, measurement: Measurement) -> Row:
        key = (measurement.name, repr((measurement.work, measurement.setup)))
        if key not in self._seen:
            example = Measurement(measurement.name, (), work=measurement.work, setup=measurement.setup)
            self._seen[key] = example, self._once(example.work.for_ranking())
        example, work = self._seen[key]
        metrics, quartiles, seconds = measurement.metrics, measurement.quartiles, measurement.step_seconds
        return Row(
            source=source,
            hardware=self._once(_hardware(example, source)),
            name=example.name,
            work=work,
            example=example,
            seconds=seconds,
            median=measurement.median if work.case.rules.uses_mean else seconds,
            quartiles=quartiles if quartiles and min(quartiles) > 0 else None,
            samples=len(measurement.samples) or measurement.stats.get("rounds"),
            throughput=measurement.throughput or (metrics.throughput if measurement.unit else None) or None,
            metrics=tuple([metric.of(metrics) for metric in METRICS]),
            trusted_peak=metrics.trusted_peak,
            warnings=tuple(map(str, measurement.warnings)),
            comparison=outcome.comparison,
        )


def _hardware(example: Measurement, source: Source) -> Hardware:
    setup, case = example.setup, example.work.case
    place = Device.parse(setup.device)
    device = str(Device(place.type, place.index or None))
    name = (
        setup.device_name or _recorded_name(source.machine, setup.device) or ("" if device else source.label)
    )
    return Hardware(name, setup.device_hardware, device, case.threads, case.world_size)


def _recorded_name(machine: Environment, device: str) -> str | None:
    if device in ("", "cpu"):
        return machine.cpu.brand_raw
    return next((seen.name for seen in machine.devices if seen.device == device), None)
