"""What the timing loop needs from the other ranks. `Ranks` is a process on its own."""

from __future__ import annotations

import statistics
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist

from stepbench.core.errors import CaseFailed
from stepbench.core.results import warnings as warn
from stepbench.core.results.metrics import RankMetrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker.device import Accelerator
from stepbench.worker.step.workload import Workload

STRAGGLER_RATIO = 1.25


class Ranks:
    rank = 0
    size = 1

    def barrier(self) -> None:
        self.gather([0.0])

    def gather(self, values: list[float]) -> list[list[float]]:
        """Every rank's values, by rank."""
        return [values]

    def largest(self, value: float) -> float:
        return max(self.gather([value]))[0]

    def names(self, device: torch.device) -> list[str]:
        return [f"{device} {Accelerator(device).name}"]

    def report(
        self, workload: Workload, samples: list[list[float]], peak: float | None = None
    ) -> tuple[RankMetrics, list[CaseWarning]]:
        """`peak` is this rank's peak memory over the samples.

        Call it last: it leaves the ranks' weights different.
        """
        peaks, weights = zip(*self.gather([peak or 0, workload.weight_bytes]), strict=True)
        by_rank = list(zip(*samples, strict=True))
        steps = list(map(statistics.median, by_rank))
        metrics = RankMetrics(
            devices=self.names(workload.device),
            step_seconds=list(map(statistics.fmean, by_rank)),
            peak_memory_bytes=list(map(int, peaks)) if all(peaks) else None,
            weight_bytes=list(map(int, weights)),
        )
        if workload.case.parallel == "fsdp":  # no rank can step on its own, or has another's weights
            return metrics, []
        alone = steps
        if workload.case.mode == "train":
            if not self._weights_equal(workload):
                raise CaseFailed("invalid", "the ranks' weights differ after training")
            metrics = replace(metrics, weights_equal=True)
            alone = [times[0] for times in self.gather([_time_alone(workload, max(steps))])]
        ratio = max(alone) / min(alone)
        warnings = [warn.straggler(alone.index(max(alone)), ratio)] if ratio > STRAGGLER_RATIO else []
        return replace(metrics, alone_seconds=alone), warnings

    def _weights_equal(self, workload: Workload) -> bool:
        weights = (weight.detach().cpu() for weight in workload.module.parameters())
        sums = [float((w.abs() if w.is_complex() else w).double().sum()) for w in weights]
        first, *others = self.gather(sums)
        # Nodes with different thread counts add up in a different order.
        return all(
            torch.allclose(_doubles(other), _doubles(first), rtol=1e-10, atol=1e-10) for other in others
        )


class GroupRanks(Ranks):
    """The ranks of torch's default process group. They talk over gloo, to stay off the device's queue."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.group: Any = dist.new_group(backend="gloo")

    def gather(self, values: list[float]) -> list[list[float]]:
        mine = _doubles(values)
        everyone = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(everyone, mine, group=self.group)
        return [received.tolist() for received in everyone]

    def names(self, device: torch.device) -> list[str]:
        text = super().names(device)[0].encode()[:128].ljust(128)
        return [bytes(map(int, codes)).decode(errors="replace").strip() for codes in self.gather(list(text))]


def _doubles(values: list[float]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")


def _time_alone(workload: Workload, step_seconds: float) -> float:
    """Ranks that share gradients all finish together, so only a step without sharing shows the slow one."""
    steps = min(20, max(3, int(0.5 / step_seconds)))
    with patch.multiple(workload, forward=workload.module, eager=workload.module):
        return statistics.median(workload.time_steps(1) for _ in range(steps))
