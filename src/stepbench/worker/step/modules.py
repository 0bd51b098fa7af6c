"""Prepares a module: makes one of any callable, places and casts it, and calibrates its batch norms."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.worker import tensors
from stepbench.worker.step.precision import PRECISIONS


class Function(torch.nn.Module):
    """The modules that the function names are its children, so that they are placed, cast and trained."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        named = (value for value in _named_by(function) if isinstance(value, torch.nn.Module))
        self.used = torch.nn.ModuleList(dict.fromkeys(named))

    def forward(self, /, *inputs: Any, **kwargs: Any) -> Any:
        return self.function(*inputs, **kwargs)


def _named_by(function: Any) -> Iterator[Any]:
    function = function if isinstance(function, torch.nn.Module) else inspect.unwrap(function)
    if isinstance(function, torch.nn.Module):
        yield function
    elif isinstance(function, functools.partial):
        yield from (*_named_by(function.func), *function.args, *function.keywords.values())
    elif inspect.ismethod(function):
        yield from _named_by(function.__self__)
    elif inspect.isfunction(function):
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that this case's branch never set
                yield cell.cell_contents
        yield from map(function.__globals__.get, function.__code__.co_names)
        yield from function.__defaults__ or ()
    else:
        yield from getattr(function, "__dict__", {}).values()


def as_module(callable_: Callable[..., Any]) -> torch.nn.Module:
    return callable_ if isinstance(callable_, torch.nn.Module) else Function(callable_)


def place(module: torch.nn.Module, case: Case, device: torch.device) -> None:
    dtype = PRECISIONS[case.precision].weights
    if any(tensor.is_complex() for tensor in (*module.parameters(), *module.buffers())):
        module._apply(lambda tensor: tensors.place(tensor, device, dtype))  # `to` would make them real
    else:
        module.to(device, dtype)
    if case.rules.norms_in_fp32 and dtype.itemsize < 4:
        for layer in module.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.float()
    if case.channels_last and not unshaped(module):
        module._apply(tensors.to_channels_last)


def unshaped(module: torch.nn.Module) -> list[Any]:
    """The weights of lazy layers, which take their shapes in the first forward pass."""
    return list(filter(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers())))


def has_weights_to_train(module: torch.nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())


def weight_bytes(module: torch.nn.Module) -> int:
    """As this rank stores them: of a shard or a quantised weight, less than its shape says."""
    return sum(part.nbytes for weight in module.parameters() for part in tensors.stored(weight))


def norms(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Found by their buffers, so that torchvision's frozen batch norms count too."""
    return [m for m in module.modules() if isinstance(getattr(m, "running_var", None), torch.Tensor)]


def calibrate(module: torch.nn.Module, forward: Callable[[], Any]) -> None:
    """Run `forward` once; each batch norm takes its statistics from its input, just before it uses them.

    With their defaults and random weights, a deep network's activations reach 1e12 or fall to 1e-14, which are
    infinities and zeros in fp16.
    """
    hooks = [norm.register_forward_pre_hook(_adopt_statistics) for norm in norms(module)]
    try:
        if hooks:
            with torch.no_grad():
                forward()
    finally:
        for hook in hooks:
            hook.remove()


def _adopt_statistics(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    values = inputs[0].to(torch.promote_types(inputs[0].dtype, torch.float32))
    if not values.numel():
        return
    # A few values a channel say little about it, so then all channels are pooled.
    enough = values.numel() // values.shape[1] >= 8
    axes = [axis for axis in range(values.dim()) if axis != 1 or not enough]
    variance, mean = torch.var_mean(values, dim=axes, correction=0)
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance.clamp(max=torch.finfo(norm.running_var.dtype).max))
