"""What one batch's step does in each mode: train, eval and generate."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from stepbench.worker import tensors

if TYPE_CHECKING:
    from stepbench.worker.step.workload import Workload


def step_of(workload: Workload) -> Callable[[Workload], Any]:
    if workload.case.mode != "train":
        return _generate if workload.case.mode == "generate" else _evaluate
    if workload.has_own_step:
        return _train_itself
    return _train_in_stages if workload.model.stages else _train


def _evaluate(workload: Workload) -> Any:
    with workload.no_grad(), workload.phase("forward"):
        return workload.call(workload.forward)


def _train_itself(workload: Workload) -> Any:
    with workload.phase("step"):
        return tensors.transform(torch.Tensor.detach, workload.call(workload.forward))


def _train(workload: Workload) -> torch.Tensor:
    updater = workload.updater(workload.module)
    position = workload.batches_run % workload.case.accumulate
    updates = position == workload.case.accumulate - 1
    if position == 0:
        updater.clear()
        for tensor in workload.trained_inputs:
            tensor.grad = None
    no_sync = None if updates else getattr(workload.eager, "no_sync", None)
    with (no_sync or contextlib.nullcontext)():
        with workload.phase("forward"):
            loss = workload.loss(workload.call(workload.forward))
        with workload.phase("backward"):
            updater.backward(loss)
    if updates:
        with workload.phase("optimizer"):
            updater.update()
    return loss.detach()


def _train_in_stages(workload: Workload) -> torch.Tensor:
    assert workload.model.stages is not None
    stages = workload.model.stages(*workload.inputs, **workload.kwargs)
    losses: list[torch.Tensor] = []
    while True:
        with workload.phase("forward"), workload.precision.context(workload.device):
            stage = next(stages, None)
        if stage is None:
            return torch.stack(losses)
        part, loss = stage
        updater = workload.updater(part)
        updater.clear()
        with workload.phase("backward"):
            updater.backward(loss.to(workload.precision.loss))
        with workload.phase("optimizer"):
            updater.update()
        losses.append(loss.detach())


def _generate(workload: Workload) -> Any:
    generation, case = workload.generation, workload.case
    assert generation is not None and case.new_tokens is not None
    with workload.no_grad(), workload.precision.context(workload.device):
        start = workload.timer()
        with workload.phase("prefill"):
            state = generation.prefill(*workload.inputs, **workload.kwargs)
        last = workload.timer()
        workload.first_token_seconds += last - start
        with workload.phase("decode"):
            for _ in range(case.new_tokens - 1):
                state = generation.decode(state)
                if case.latency:
                    start, last = last, workload.timer()
                    workload.token_seconds.append(last - start)
    return state
