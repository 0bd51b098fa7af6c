"""A pytest-benchmark file that stepbench did not write: TorchBench's, or any other project's."""

from __future__ import annotations

from dataclasses import replace

from stepbench.core.cases.protocol import PLAIN, TORCHBENCH
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.store.importers import imported, torchbench


def foreign_runs(run: Run, stated_batch: int | None) -> list[Run]:
    tool = TORCHBENCH if any(torchbench.is_test(test.name) for test in run.measurements) else PLAIN
    converted = [_converted(measurement, stated_batch) for measurement in run.measurements]
    outcomes = [Outcome(measurement.name, "measured", measurement=measurement) for measurement in converted]
    return imported.split_repeats(replace(run, outcomes=outcomes), tool)


def _converted(measurement: Measurement, stated_batch: int | None) -> Measurement:
    if torchbench.is_test(measurement.name):
        return torchbench.converted(measurement, stated_batch)
    return replace(
        measurement, work=replace(measurement.work.changed(protocol=PLAIN.name), test=measurement.name)
    )
