"""One result in a report: a measurement, with its run and its device."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stepbench.core.cases.device import Device
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import MetricSpec
from stepbench.core.results.work import Work
from stepbench.report.grouping import grouped
from stepbench.report.numbers import counted
from stepbench.report.page import phrases
from stepbench.report.page.cards import BLUE
from stepbench.report.page.sources import Source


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


@dataclass(eq=False)
class Row:
    source: Source
    hardware: Hardware
    work: Work
    """As it is ranked."""
    measurement: Measurement
    comparison: Comparison | None
    seconds: float
    """The time to rank by."""
    device: str = ""
    """The hardware's name, and as much more as tells it from other hardware."""
    label: str = ""
    """The same, with the run's label where several runs of that hardware are ranked."""
    current: bool = True
    """False where a later run of the same machine stands in for it."""
    colour: str = BLUE

    @property
    def name(self) -> str:
        return self.measurement.name

    @property
    def unit(self) -> str:
        prompt = ", prompt time included" * (self.work.case.mode == "generate")
        return (self.measurement.unit or "items/s") + prompt

    @property
    def throughput(self) -> float | None:
        result = self.measurement
        return result.throughput or (result.metrics.throughput if result.unit else None) or None

    @functools.cached_property
    def quartiles(self) -> tuple[float, float] | None:
        quartiles = self.measurement.quartiles
        return quartiles if quartiles and min(quartiles) > 0 else None

    @property
    def spread(self) -> float | None:
        return self.quartiles and (self.quartiles[1] - self.quartiles[0]) / self.measurement.median

    @property
    def peak_memory(self) -> float | None:
        return self.measurement.metrics.peak_memory_bytes

    @property
    def tags(self) -> dict[str, str]:
        """For the page's filters."""
        return phrases.tags(self.work) | {"device": self.device}

    def metric(self, metric: MetricSpec) -> float | None:
        return metric.of(self.measurement.metrics)


def rows_of(sources: Sequence[Source]) -> Iterator[Row]:
    for_ranking = functools.cache(Work.for_ranking)  # a history repeats it in every run
    namesakes = _namesakes(sources)
    for source in sources:
        taken = set()
        for outcome in source.run.outcomes:
            if (result := outcome.measurement) and outcome.status == "measured":
                hardware, work = _hardware(result, source), for_ranking(result.work)
                if model := namesakes.get(_test(result)):
                    work = work.changed(model=model)
                if (hardware, work) in taken:  # they differ in something that only the name records
                    work = replace(work, test=result.name)
                taken.add((hardware, work))
                yield Row(source, hardware, work, result, outcome.comparison, result.step_seconds)


def _test(result: Measurement) -> str:
    return result.name.partition("[")[0]


def _namesakes(sources: Sequence[Source]) -> dict[str, str]:
    """A test's function names its model. Where two tests share that name, each gets its file and class too."""
    runs = [
        {test for m in source.run.measurements if (test := _test(m)).endswith(f"::{m.work.case.model}")}
        for source in sources
    ]
    names: dict[str, str] = {}
    for tests in grouped(set().union(*runs), lambda test: test.rpartition("::")[2]).values():
        # Between runs, the folders may differ only because pytest was started elsewhere.
        short = {test: test.rpartition("/")[2] for test in tests}
        together = (run.intersection(tests) for run in runs if len(tests) > 1)
        if any(len({short[test] for test in own}) < len(own) for own in together):
            names |= {test: test for test in tests}
        elif len(set(short.values())) > 1:
            names |= short
    return names


def _hardware(measurement: Measurement, source: Source) -> Hardware:
    setup, case = measurement.setup, measurement.work.case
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
