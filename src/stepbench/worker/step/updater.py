"""Backward and the optimizer update, with master weights and loss scaling where the precision needs them."""

from __future__ import annotations

import math
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.worker.step.precision import HALVES, PRECISIONS
from stepbench.worker.tensors import has_non_finite

# Small, because the same batch is trained on for as long as the timing lasts, and must not diverge.
LEARNING_RATE = 1e-4
# torch starts at 65536 and keeps probing upwards; each overflow is then a step that skips the optimizer.
LOSS_SCALE = 1024.0
NEVER = 2**31 - 1


class Updater:
    def __init__(self, part: torch.nn.Module, case: Case, device: torch.device) -> None:
        self.weights: list[torch.Tensor] = [p for p in part.parameters() if p.requires_grad]
        updates = case.optimizer != "none"
        self.masters = [w.detach().float() if updates and w.dtype in HALVES else w for w in self.weights]
        pairs = [pair for pair in zip(self.weights, self.masters, strict=True) if pair[0] is not pair[1]]
        self._halves, self._copies = [weight for weight, _ in pairs], [master for _, master in pairs]
        self._optimizer = _optimizer(case, part, self.masters, device) if updates else None
        self._copy = _copy_shards if case.parallel == "fsdp" else torch._foreach_copy_
        self._scaler = None
        if updates and PRECISIONS[case.precision].compute == torch.float16:
            if any(weight.is_complex() for weight in self.weights):
                raise Skip("torch's loss scaler takes no complex parameters; try --precision amp_bf16")
            self._scaler = torch.amp.GradScaler(device.type, init_scale=LOSS_SCALE, growth_interval=NEVER)

    def clear(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def backward(self, loss: torch.Tensor) -> None:
        (self._scaler.scale(loss) if self._scaler else loss).backward()

    def update(self) -> None:
        if self._optimizer is None:
            return
        if self._halves:
            self._hand_gradients_to_masters()
        if self._scaler:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            self._optimizer.step()
        if self._halves:
            with torch.no_grad():
                self._copy(self._halves, self._copies)

    def _hand_gradients_to_masters(self) -> None:
        sources, targets = [], []
        for weight, master in zip(self._halves, self._copies, strict=True):
            if weight.grad is None or weight.grad.is_sparse:
                master.grad = None if weight.grad is None else weight.grad.float()
                continue
            if master.grad is None:
                master.grad = torch.empty_like(master)
            sources.append(weight.grad)
            targets.append(master.grad)
        if targets:
            self._copy(targets, sources)

    def skipped(self) -> int:
        """Updates that overflowed so far. Each halves the scale, which never grows. Waits for the device."""
        scale = self._scaler.get_scale() if self._scaler else LOSS_SCALE
        if scale > 0:
            return round(math.log2(LOSS_SCALE / scale))
        gradients = [master.grad for master in self.masters if master.grad is not None]
        return NEVER if has_non_finite(gradients) else 0  # halved until it underflowed


def _copy_shards(targets: list[Any], sources: list[Any]) -> None:
    """torch has no such operator for sharded tensors."""
    with torch.no_grad():
        torch._foreach_copy_([shard.to_local() for shard in targets], [shard.to_local() for shard in sources])


def _optimizer(
    case: Case, part: torch.nn.Module, weights: list[torch.Tensor], device: torch.device
) -> torch.optim.Optimizer:
    family, _, form = case.optimizer.partition("_")
    is_complex = any(weight.is_complex() for weight in weights)
    embeddings = (m for m in part.modules() if isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag))
    if (family != "sgd" or form == "fused") and any(m.sparse and m.weight.requires_grad for m in embeddings):
        raise Skip(f"{case.optimizer} takes no sparse gradients; use --optimizer sgd")
    if form == "fused" and is_complex:
        raise Skip(f"{case.optimizer} takes no complex parameters; use --optimizer {family}")
    if case.optimizer == "adamw" and device.type == "cuda" and not is_complex:
        form = "fused"
    options: dict[str, Any] = {"lr": LEARNING_RATE} | ({form: True} if form else {})
    if case.rules.weight_decay:
        options["weight_decay"] = case.rules.weight_decay
    if family != "sgd":
        return (torch.optim.AdamW if family == "adamw" else torch.optim.Adam)(weights, **options)
    optimizer = torch.optim.SGD(weights, momentum=0.9, **options)
    if form == "fused":
        # torch would leave these uninitialised if the first step overflowed, and the weights would become NaN.
        for weight in weights:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer
