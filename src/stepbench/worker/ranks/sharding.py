"""Shards a model with `fully_shard`, a block at a time, so that no rank ever holds all of it."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Model
from stepbench.core.errors import Skip
from stepbench.worker.ranks.partial_weights import PartialWeights
from stepbench.worker.step import modules

# A smaller layer is not worth a collective of its own, and is gathered with the rest of the model.
LEAST_BLOCK_SHARE, LEAST_BLOCK_WEIGHTS = 0.01, 1_000_000
BATCH_FIELDS = ("inputs", "targets", "kwargs", "items", "more_batches")


class Sharder:
    def __init__(self) -> None:
        if not dist.is_initialized():
            raise Skip("FSDP needs ranks: run it under pytest, `stepbench run` or torchrun")
        self._weights = PartialWeights(dist.get_rank(), dist.get_world_size())

    def build(self, build: Callable[[int], Model], seed: int) -> Model:
        """As under DDP, the weights are those of seed 0, and each rank's batches those of its own seed."""
        batches = _batches_only(lambda: build(seed)) if seed else {}
        with self._weights.building():
            return replace(build(0), **batches)

    def shard(self, module: nn.Module, case: Case, device: torch.device) -> None:
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        weights = list(module.parameters())
        if not weights or any(weight.dim() == 0 or weight.is_complex() for weight in weights):
            raise Skip("FSDP needs parameters, and cannot shard one that is a scalar or complex")
        del weights
        mesh = DeviceMesh.from_group(dist.distributed_c10d._get_default_group(), device.type)
        # In training, FSDP keeps the outermost weights gathered for the backward pass, which needs them next.
        options: dict[str, Any] = {} if case.mode == "train" else {"reshard_after_forward": True}
        for part in [*_blocks(module), module]:
            self._weights.restore(part.parameters())
            if part is module:
                self._weights.restore_all()  # also those of a module that only the loss uses
            modules.place(part, case, device)
            fully_shard(part, mesh=mesh, **options)


def compile_parts(module: nn.Module, **settings: Any) -> None:
    """Each sharded part's own forward pass. torch cannot trace the hooks that gather its weights."""
    from torch.distributed.fsdp import FSDPModule

    _, *blocks = [part for part in module.modules() if isinstance(part, FSDPModule)]
    for block in blocks:
        vars(block)["forward"] = torch.compile(block.forward, **settings)
    around_hooks: dict[str, Any] = {"fullgraph": False} if blocks else {}
    vars(module)["forward"] = torch.compile(module.forward, **settings | around_hooks)


def _batches_only(build: Callable[[], Model]) -> dict[str, Any]:
    one_row = PartialWeights(0, sys.maxsize)
    with one_row.building():
        batches = {key: value for key, value in vars(build()).items() if key in BATCH_FIELDS}
    gc.collect()
    one_row.restore_all()  # any that the model's file still refers to
    return batches


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The layers in its lists, apart from small ones and those that share a weight with another part."""
    uses = _uses(module)
    least = min(LEAST_BLOCK_SHARE * sum(weight.numel() for weight in uses), LEAST_BLOCK_WEIGHTS)
    return [
        block
        for block, repeats in Counter(_listed(module)).items()
        if sum(weight.numel() for weight in block.parameters()) >= least
        and all(uses[weight] == count * repeats for weight, count in _uses(block).items())
    ]


def _uses(module: nn.Module) -> Counter[torch.Tensor]:
    return Counter(weight for _, weight in module.named_parameters(remove_duplicate=False))


def _listed(module: nn.Module) -> Iterator[nn.Module]:
    """FSDP gathers a block's weights when it is called, so a container that is never called cannot be one."""
    is_list = isinstance(module, nn.ModuleList | nn.Sequential | nn.ModuleDict)
    children = [child for child in module._modules.values() if child is not None]
    for child in children:
        if is_list and len(children) > 1 and type(child).forward is not nn.Module.forward:
            yield child
        else:
            yield from _listed(child)
