"""Eval runs in inference mode, unless the forward pass uses autograd itself.

An error does not always show that it does: in inference mode, `torch.autograd.functional.jacobian` is zeros.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from stepbench.core.errors import Skip
from stepbench.core.messages.failures import is_out_of_memory
from stepbench.worker.spy import after_calls

Context = Callable[[], contextlib.AbstractContextManager[Any]]


@dataclass
class _Attempt:
    output: Any = None
    failed: bool = False
    enables_grad: bool = False
    backward_passes: int = 0

    @property
    def uses_autograd(self) -> bool:
        return self.enables_grad or self.backward_passes > 0


class GradMode:
    """Calling it gives the context to run a forward pass in."""

    def __init__(self, inference: bool, watch: bool, own_step: bool = False) -> None:
        self.undetected = watch
        """Until this is cleared, forward passes go through `detect`."""
        self._context: Context = torch.inference_mode if inference else torch.no_grad
        self._own_step = own_step
        self.allows_inference = True

    def __call__(self) -> contextlib.AbstractContextManager[Any]:
        if self._context is torch.inference_mode and not self.allows_inference:
            return torch.no_grad()
        return self._context()

    def detect(self, forward: Callable[[], Any]) -> Any:
        """Run `forward`, and keep the strictest mode in which it does all of its work."""
        strict = _attempt(forward) if torch.is_inference_mode_enabled() else None
        if strict and not strict.uses_autograd:
            self.undetected = False
            return strict.output
        with torch.inference_mode(False), torch.no_grad():
            loose = _attempt(forward)
        if loose.failed:
            return self._with_gradients(forward, loose)
        if strict and (strict.failed or strict.backward_passes < loose.backward_passes):
            self._context = torch.no_grad
        self.undetected = not strict and loose.uses_autograd and self._context is torch.inference_mode
        return loose.output

    def _with_gradients(self, forward: Callable[[], Any], failure: _Attempt) -> Any:
        if self._own_step and failure.backward_passes:
            raise Skip("the model's own step calls backward, so it runs only in train")
        with torch.inference_mode(False), torch.enable_grad():
            output = forward()  # a mistake of its own is raised here
        self._context, self.undetected = torch.enable_grad, False
        return output


def _attempt(forward: Callable[[], Any]) -> _Attempt:
    attempt = _Attempt()

    def enabled() -> None:
        attempt.enables_grad = True

    def differentiated() -> None:
        attempt.backward_passes += 1

    with (
        after_calls(torch.enable_grad, "__enter__", enabled),
        after_calls(torch.autograd, "_engine_run_backward", differentiated),
    ):
        try:
            attempt.output = forward()
        except RuntimeError as error:
            if not attempt.uses_autograd or is_out_of_memory(error):
                raise
            attempt.failed = True
    return attempt
