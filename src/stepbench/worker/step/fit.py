"""Skips a model whose weights cannot fit, before it is built."""

from __future__ import annotations

import os

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import Skip
from stepbench.worker.counting import memory
from stepbench.worker.step.precision import PRECISIONS

# Momentum; or the means of the gradient and of its square.
OPTIMIZER_STATES = {"none": 0, "sgd": 1, "adam": 2, "adamw": 2}


def weights_need(parameters: int, case: Case) -> int:
    """Bytes on each rank for weights, gradients and optimizer state. Activations come on top.

    A quantised model counts as float, since it is built so.
    """
    size = PRECISIONS[case.precision].weights.itemsize
    if case.mode == "train":
        states = OPTIMIZER_STATES[case.optimizer.partition("_")[0]]
        masters = 2 * 4 if size < 4 and states else 0
        size = 2 * size + masters + states * max(size, 4)
    return parameters * size // (case.world_size if case.parallel == "fsdp" else 1)


def check_fits(spec: ModelSpec, case: Case, device: torch.device) -> None:
    have = memory.capacity(device)
    if spec.parameters is None or have is None:
        return
    share_host = device.type == "cpu" and case.has_ranks
    need = weights_need(spec.parameters, case) * (
        int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if share_host else 1
    )
    if need <= have:
        return
    reason = (
        f"needs at least {need / 2**30:.1f} GiB of memory to {case.mode} in {case.precision}, "
        f"and {device} has {have / 2**30:.1f} GiB"
    )
    if device.type != "cpu" and case.mode != "generate":
        ranks = -(-need * (case.world_size if case.parallel == "fsdp" else 1) // have)
        reason += f"; --parallel fsdp needs a --world-size of {ranks} or more"
    raise Skip(reason)
