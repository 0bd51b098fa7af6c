"""Makes a module of any callable, and puts it on the device in the case's precision."""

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
        named = (each for each in _named_by(function) if isinstance(each, torch.nn.Module))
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
