"""Wraps a module that each device holds whole."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.worker.step import modules


def devices_of(case: Case, device: torch.device, device_ids: Sequence[int]) -> list[torch.device]:
    """The devices that this process drives. DataParallel's are by default the case's and those after it."""
    if case.parallel != "dp":
        return [device]
    if device.type != "cuda":
        raise Skip("DataParallel needs CUDA or ROCm devices")
    return [
        torch.device("cuda", i) for i in device_ids or range(device.index, device.index + case.world_size)
    ]


def wrap(module: torch.nn.Module, case: Case, devices: list[torch.device]) -> torch.nn.Module:
    if case.parallel == "dp":
        return torch.nn.DataParallel(module, devices)
    if case.parallel == "ddp" and case.mode == "train" and modules.has_weights_to_train(module):
        ids = None if devices[0].type == "cpu" else devices
        return torch.nn.parallel.DistributedDataParallel(module, device_ids=ids)
    return module
