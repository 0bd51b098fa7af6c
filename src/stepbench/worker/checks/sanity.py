"""One untimed step: does the case do what its name says?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from stepbench.core.errors import CaseFailed
from stepbench.worker import tensors
from stepbench.worker.checks import values
from stepbench.worker.step import compiler
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import sampling

MOST_VALUES = 2**16
LAYERS = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)


def check(workload: Workload) -> None:
    if problems := list(_problems(workload)):
        raise CaseFailed("invalid", "; ".join(problems))


def _problems(workload: Workload) -> Iterator[str]:
    training = workload.case.mode == "train"
    compiler.quantize(workload)
    watched = list(workload.module.parameters() if training else tensors.leaves(workload.module.state_dict()))
    before = [values.sample(tensor, MOST_VALUES) for tensor in watched]
    output, computed = _step(workload)
    yield from _placement(workload, output, computed)
    yield from _output_problems(workload, output)
    after = [values.sample(tensor, MOST_VALUES) for tensor in watched]
    pairs = [
        (old, new) for old, new in zip(before, after, strict=True) if old is not None and new is not None
    ]
    # A model's own step has no updater, and may update only now and then.
    learns = pairs and workload.updaters and workload.case.optimizer != "none"
    if not training:
        if any(bool((old != new).any()) for old, new in pairs):
            yield f"a step of {workload.case.mode} changed the weights"
    elif tensors.has_non_finite(watched):
        yield "the weights are not finite after a train step"
    elif learns and all(bool((old == new).all()) for old, new in pairs) and not _masters_moved(workload):
        yield "a train step left the weights unchanged"


def _output_problems(workload: Workload, output: Any) -> Iterator[str]:
    results = tensors.floats(output) or [tensor for tensor, _ in tensors.results(output) if tensor.numel()]
    if not results and not workload.has_own_step:
        yield "the model returned no values"
    elif results and all(map(_is_zero, results)):
        yield "the output is all zero"
    try:
        workload.check_output()
    except CaseFailed as failure:
        yield failure.reason
    else:
        # The loss may leave out a part of the output.
        if output is not workload.output and any(map(values.has_nan, results)):
            yield "the output is not finite"


def _is_zero(tensor: torch.Tensor) -> bool:
    try:
        return all(bool((part == 0).all()) for part in tensors.stored(tensor))
    except (RuntimeError, TypeError):  # a kind that cannot be read
        return False


def _step(workload: Workload) -> tuple[Any, set[torch.dtype]]:
    """Step past any updates that the loss scaler skips. Returns the module's output and its layers' types."""
    outputs, computed = [], set()
    parts = [part for part in workload.module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    layers = [module for module in parts if isinstance(module, LAYERS)]
    hooks = [layer.register_forward_hook(lambda _, __, out: computed.add(out.dtype)) for layer in layers]
    if workload.module in parts:
        hooks.append(workload.module.register_forward_hook(lambda _, __, out: outputs.append(out)))
    for _ in range(sampling.MOST_SKIPPED_UPDATES):
        skipped = workload.skipped_updates()
        outputs.clear()
        for _ in range(workload.case.accumulate):
            workload.step()
        if workload.skipped_updates() == skipped:
            break
    for hook in hooks:
        hook.remove()
    if workload.case.backend != "eager":
        compiler.apply(workload)
        return workload.step(), computed
    hooked = outputs and workload.case.mode == "train" and not workload.is_lazy
    return outputs[-1] if hooked else workload.output, computed


def _masters_moved(workload: Workload) -> bool:
    """One small update can be less than a half-precision weight can show."""
    updaters = workload.updaters.values()
    pairs = [pair for updater in updaters for pair in zip(updater.weights, updater.masters, strict=True)]
    return any(bool((weight.to(master.dtype) != master).any()) for weight, master in pairs)


def _placement(workload: Workload, output: Any, computed: set[torch.dtype]) -> Iterator[str]:
    module, precision = workload.module, workload.precision
    # What a plain object holds, and what a user's own step returns, may be anywhere and of any type.
    groups: dict[str, list[torch.Tensor]] = {
        "a weight": list(module.parameters()),
        "a buffer": list(module.buffers()),
        "an input": tensors.movable((workload.inputs, workload.kwargs)),
        "a target": tensors.movable(workload.targets),
        "an output": [] if workload.has_own_step else tensors.floats(tensors.outside_objects(output)),
    }
    for what, group in groups.items():
        strays = {t.device for t in group if _key(t.device) != _key(workload.device)}
        if strays:
            yield f"{what} is on {strays.pop()}, not {workload.device}"
    types = {
        what: {t.dtype for t in tensors.floats(group) if t.dtype.itemsize > 1}
        for what, group in groups.items()
    }
    if workload.case.rules.norms_in_fp32:
        types["a weight"].discard(torch.float32)
    for what in ("a weight", "an input"):
        if wrong := types[what] - {precision.weights}:
            yield f"{what} is {wrong.pop()}, not {precision.weights}"
    computed = {dtype for dtype in computed if dtype.is_floating_point}
    if computed and precision.compute not in computed:
        yield f"the layers computed in {computed.pop()}, not {precision.compute}"
    if wrong := types["an output"] - {precision.compute, precision.loss}:
        yield f"an output is {wrong.pop()}, not {precision.compute}"


def _key(device: torch.device) -> tuple[str, int]:
    return device.type, device.index or 0
