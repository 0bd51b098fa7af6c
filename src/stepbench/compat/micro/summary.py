"""What is printed. Scripts parse it, so its lines and their order are fixed."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from decimal import Decimal

from stepbench.core.results.measurement import Measurement
from stepbench.report.escape import one_line

DTYPES = {"fp32": "FP32", "fp16": "FP16", "amp": "AMP: PyTorch Native Automatic Mixed Precision"}
OVERALL = "--------Overall (all ranks) (assuming same num/type devices for each rank)--------"


@dataclass(frozen=True)
class Result:
    devices: int
    batch_per_device: int
    seconds: float

    @classmethod
    def overall(cls, measurement: Measurement) -> Result:
        case = measurement.work.case
        return cls(case.world_size, case.batch_size, measurement.mean)

    @property
    def batch(self) -> int:
        return self.devices * self.batch_per_device

    @property
    def throughput(self) -> float:
        return self.batch / self.seconds


def decimal(value: float) -> str:
    """Six significant digits, with a point and never an exponent."""
    return format(Decimal(repr(float(f"{value:.6g}"))), "f")


def unmistakable(text: str) -> str:
    """Without the words by which scripts find the summary's lines, even after `2>&1`."""
    return text.replace("batch size", "batch-size").replace("Throughput", "throughput")


def note(level: str, text: str) -> None:
    print(f"{level}: {unmistakable(one_line(text))}\n", end="", file=sys.stderr, flush=True)


def lines(
    network: str, measurement: Measurement, rank: int | None, throughput_first: bool = False
) -> list[str]:
    overall, dtype = Result.overall(measurement), DTYPES[measurement.work.case.precision]
    head = [
        "OK: finished running benchmark..",
        "--------------------SUMMARY--------------------------",
        f"Microbenchmark for network : {one_line(network)}",
    ]
    ranks = measurement.metrics.ranks
    if rank is None or not (ranks and ranks.step_seconds):
        return [*head, *_block(overall, dtype, throughput_first)]
    own = Result(1, overall.batch_per_device, ranks.step_seconds[rank])
    job = ["", OVERALL, *_block(overall, dtype, throughput_first)] if rank == 0 else []
    return [*head, f"--------This process: rank {rank}--------", *_block(own, dtype, throughput_first), *job]


def _block(result: Result, dtype: str, throughput_first: bool) -> list[str]:
    time = f"Time per mini-batch : {decimal(result.seconds)}"
    throughput = f"Throughput [img/sec] : {decimal(result.throughput)}"
    return [
        f"Num devices: {result.devices}",
        f"Dtype: {dtype}",
        f"Mini batch size [img] : {result.batch}",
        *((throughput, time) if throughput_first else (time, throughput)),
    ]
