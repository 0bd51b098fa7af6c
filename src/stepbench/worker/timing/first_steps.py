"""The steps before warm-up: the very first, compiling, and in the untimed process those that are counted.

Counting comes at a fixed step, since what a model does may depend on how many came before.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import torch

from stepbench.worker.counting import counts
from stepbench.worker.counting.counts import Counted
from stepbench.worker.counting.memory import Storages
from stepbench.worker.step import compiler
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import sampling

T = TypeVar("T")
# TorchScript optimises, CUDA graphs record and ranks regroup their gradients in the steps after the first.
SETTLING_STEPS = 2


@dataclass
class FirstSteps:
    workload: Workload
    take: sampling.Take
    foreign: Storages | None = None
    """Tensors that were there before the model. None if nothing is to be counted."""
    steps: int = 0
    first_seconds: float = 0.0
    compile_seconds: float | None = None

    @property
    def multiple(self) -> int:
        """Steps to one update."""
        case = self.workload.case
        return case.accumulate if case.mode == "train" else 1

    def run(self) -> Counted:
        """A compiled or quantised step hides its products, so its FLOPs are those of the plain model."""
        workload, case = self.workload, self.workload.case
        if case.backend == "eager" and not case.quantize:
            compiler.apply(workload)
            self.first_seconds = self.step()
            return self._count_plain()
        self.first_seconds = self.step()
        plain, weights = self._count_plain().metrics, workload.weight_bytes
        start = workload.timer()
        compiler.apply(workload)
        self.step()
        if case.backend != "eager":
            self.compile_seconds = workload.timer() - start
        real = self._count(settle=case.backend != "eager")
        read = (plain.decode_bytes or 0) - (weights - workload.weight_bytes)
        metrics = replace(
            real.metrics,
            flops_per_step=plain.flops_per_step,
            decode_bytes=read if plain.decode_bytes and read > 0 else None,
            attention_kernels=real.metrics.attention_kernels or plain.attention_kernels,
        )
        return replace(real, metrics=metrics)

    def step(self) -> float:
        self.steps += self.multiple
        return self.take(self.multiple)

    def _count_plain(self) -> Counted:
        counted = self._count(settle=self.workload.case.has_ranks)
        if not counted.met_compiled_code:
            return counted
        with torch.compiler.set_stance("force_eager"):  # the model's own file compiles it
            eager = self._count(settle=False)
        return replace(eager, metrics=replace(eager.metrics, counts=counted.metrics.counts))

    def _count(self, settle: bool) -> Counted:
        # DataParallel's other devices run in threads that the profiler does not see.
        if self.foreign is None or self.workload.case.parallel == "dp":
            return Counted()
        foreign = self.foreign
        for _ in range(SETTLING_STEPS if settle else 0):
            self.step()
        if self.workload.skipped_updates():  # the first real update also makes the optimizer's state
            self._until_updated(self.step)

        def count() -> Counted:
            self.steps += self.multiple
            return counts.count(self.workload, self.multiple, foreign)

        return self._until_updated(count)

    def _until_updated(self, step: Callable[[], T]) -> T:
        """A step whose update the loss scaler skips does less work."""
        while True:
            skipped = self.workload.skipped_updates()
            result = step()
            if not skipped < self.workload.skipped_updates() < sampling.MOST_SKIPPED_UPDATES:
                return result
