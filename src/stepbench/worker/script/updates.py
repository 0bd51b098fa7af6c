"""Notices where one of a script's steps ends: at an optimizer's step, or else at a backward pass."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch

from stepbench.worker.script import patches

BACKWARD, GRAD = BY_HAND = "backward pass", "call of autograd.grad"
# An optimizer that steps this often while the leading one does not has taken its place.
SUCCESSION = 32


class Updates:
    """The first optimizer to step is the `lead`, and each of its steps ends one of ours."""

    def __init__(self, on_update: Callable[[bool], None]) -> None:
        """That is told whether the loss scaler skipped the update."""
        self._on_update = on_update
        self.lead: Hashable | None = None
        self.device = torch.device("cpu")
        self.backward_passes = 0
        self.cycle = 1
        """The most steps from one of another optimizer's to its next."""
        self.names: dict[Hashable, str] = {}
        """Of the optimizers that have stepped since the lead was chosen."""
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._depth = self._count = 0
        self._finished: dict[Hashable, bool] = {}
        """Within the outermost call, and whether it really ran."""
        self._last: dict[Hashable, int] = {}
        self._waiting: collections.Counter[Hashable] = collections.Counter()
        self._watched_weight: tuple[torch.Tensor, torch.Tensor] | None = None

    def install(self) -> None:
        """torch's own hooks fire within a profiler's scope, where no profile can start or end."""
        patches.wrap({"torch.optim:Optimizer._patch_step_function": self._on_optimizer})
        scaler: Any = torch.amp.GradScaler
        scaler.step = self._watched(
            scaler.step, lambda _, optimizer, *__, **___: self._stepped(optimizer, False)
        )
        autograd: Any = torch.autograd
        autograd._engine_run_backward = self._watched(autograd._engine_run_backward, self._after_backward)

    @property
    def weights(self) -> list[torch.Tensor]:
        return [
            weight for each in self._optimizers for group in each.param_groups for weight in group["params"]
        ]

    def _on_optimizer(self, usual: Any, optimizer: torch.optim.Optimizer) -> None:
        usual(optimizer)
        self._optimizers.add(optimizer)
        self.lead = None if self.lead in BY_HAND else self.lead
        kind: Any = type(optimizer)
        if not hasattr(kind.step, "ends_steps"):
            kind.step = self._watched(kind.step, lambda own, *_, **__: self._stepped(own, True))
            kind.step.ends_steps = True

    def _watched(self, call: Any, note: Callable[..., None]) -> Any:
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def leave(arguments: Any, keywords: Any) -> None:
            note(*arguments, **keywords)
            if not self._depth:
                self._conclude()

        @functools.wraps(call)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            self._depth += 1
            try:
                result = call(*arguments, **keywords)
            finally:
                self._depth -= 1
            leave(arguments, keywords)
            return result

        torch._dynamo.eval_frame.skip_code(watched.__code__)  # type: ignore[attr-defined]
        return watched

    def _stepped(self, optimizer: Any, ran: bool) -> None:
        """It is known by its weights, as wrappers and successors have the same."""
        if groups := [group["params"] for group in optimizer.param_groups if group["params"]]:
            key = id(groups[0][0]), id(groups[-1][-1])
            self._finished[key] = ran or self._finished.get(key, False)
            if ran or key not in self.names:
                self.names[key] = type(optimizer).__name__
            self.device = self.device if self.backward_passes else groups[0][0].device

    def _after_backward(self, outputs: Any, *_: Any, accumulate_grad: bool = False, **__: Any) -> None:
        self._finished[BACKWARD if accumulate_grad else GRAD] = True
        self.backward_passes += 1
        if self.device.type == "cpu" and outputs:
            self.device = getattr(outputs[0], "device", self.device)

    def _conclude(self) -> None:
        finished, self._finished = self._finished, {}
        if not finished:
            return
        optimizers = [key for key in finished if key not in BY_HAND]
        first = optimizers[0] if optimizers else BACKWARD if BACKWARD in finished else GRAD
        self._waiting[first] += 1
        if self.lead not in finished and self._takes_the_lead(first):
            self.lead, self.cycle, self._last = first, 1, {}
            self.names = {key: self.names[key] for key in optimizers}
        for key in optimizers:
            self.cycle = max(self.cycle, self._count - self._last.get(key, self._count))
            self._last[key] = self._count
        if self.lead in finished:
            self._count += 1
            self._waiting.clear()
            self._on_update(not finished[self.lead])

    def _takes_the_lead(self, key: Hashable) -> bool:
        if key not in BY_HAND:
            return self.lead is None or self.lead in BY_HAND or self._waiting[key] > SUCCESSION
        return self.lead == GRAD if self.lead else not self._optimizers or self._weights_moved()

    def _weights_moved(self) -> bool:
        """Since the last backward pass. A script may keep an optimizer only to clear its gradients."""
        if self._watched_weight:
            weight, before = self._watched_weight
            return bool((weight.detach() != before).any())
        trained = [w for w in self.weights if type(w) is torch.nn.Parameter and w.grad is not None]
        self._watched_weight = (trained[-1], trained[-1].detach().clone()) if trained else None
        return False
