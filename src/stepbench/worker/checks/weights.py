"""Gives one side of a comparison the other's weights, even where layers were renamed or buffers added."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Hashable
from typing import Any

import torch

Named = dict[str, torch.Tensor]
# A layer's index, which shifts when a layer without weights is put before it.
INDEX = re.compile(r"(?<![^.])\d+\.")


def export(module: torch.nn.Module) -> dict[str, Any]:
    state = module.state_dict()
    parameters, buffers = _named(module, state)
    return {"state": state, "parameters": list(parameters), "buffers": list(buffers)}


def adopt(module: torch.nn.Module, exported: dict[str, Any]) -> bool:
    """Whether every parameter had its counterpart. A buffer that has none keeps its own values."""
    state, given = module.state_dict(), exported["state"]
    if _shapes(state) != _shapes(given):
        if not all(isinstance(value, torch.Tensor) for value in (*state.values(), *given.values())):
            return False  # packed weights, which go only by name
        parameters, buffers = _named(module, state)
        matched = _match(parameters, {name: given[name] for name in exported["parameters"]})
        if not len(matched) == len(parameters) == len(exported["parameters"]):
            return False
        given = matched | _match(buffers, {name: given[name] for name in exported["buffers"]})
    module.load_state_dict(given, strict=False)
    return True


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}


def _named(module: torch.nn.Module, state: dict[str, Any]) -> tuple[Named, Named]:
    """The saved parameters and buffers, in order. One that layers share comes once."""
    return (
        {name: state[name] for name, _ in module.named_parameters() if name in state},
        {name: state[name] for name, _ in module.named_buffers() if name in state},
    )


def _match(targets: Named, sources: Named) -> Named:
    """By name without indices, then by shape alone. Those that are alike pair in order, if they are equally many."""
    keys: list[Callable[[str, torch.Tensor], Hashable]] = [
        lambda name, tensor: (INDEX.sub("", name), tensor.shape),
        lambda name, tensor: (tensor.shape, tensor.is_floating_point()),
    ]
    targets, sources, matched = dict(targets), dict(sources), {}
    for key in keys:
        alike: dict[Hashable, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
        for side, named in enumerate((targets, sources)):
            for name, tensor in named.items():
                alike[key(name, tensor)][side].append(name)
        for target_names, source_names in alike.values():
            if len(target_names) == len(source_names):
                for target, source in zip(target_names, source_names, strict=True):
                    matched[target] = sources.pop(source)
                    del targets[target]
    return matched
