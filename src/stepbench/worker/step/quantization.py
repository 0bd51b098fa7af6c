"""Converts a model's linear layers with torchao, and says how much was converted and what it cost."""

from __future__ import annotations

import importlib.util
import math
import re
from collections.abc import Callable
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.core.results.metrics import Quantization
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import seeds, tensors
from stepbench.worker.checks import values
from stepbench.worker.device import Accelerator
from stepbench.worker.step import model_file, modules, refusals
from stepbench.worker.step.precision import PRECISIONS

# torchao leaves alone a layer whose width the group does not divide, so each takes the largest that does.
INT4_GROUPS = (128, 64, 32)
# The CPU's int4 kernel packs this many rows together.
INT4_ROWS = 16
# On a GPU, torchao multiplies on the CPU unless this divides both sizes of an int8 layer.
INT8_MULTIPLE = 8
# The first torchao that has the int4 kernel, by runtime.
INT4_SINCE = {"cpu": (0, 18), "hip": (0, 17)}
MOSTLY = 0.5
MOST_VALUES = 2**20


def check_supported(case: Case, device: torch.device) -> None:
    scheme, accelerator = case.quantize, Accelerator(device)
    if scheme is None:
        return
    if importlib.util.find_spec("torchao") is None:
        raise Skip("--quantize needs torchao (stepbench's `quantize` extra): pip install torchao")
    if scheme == "fp8" and not accelerator.supports("fp8"):
        raise Skip(f"{accelerator.name} has no fp8: it needs compute capability 8.9, an MI300 or an MI350")
    if scheme == "int4" and not accelerator.supports("int4"):
        raise Skip(f"{accelerator.name} has no int4 kernel: it needs a CPU or compute capability 8.0")
    if scheme == "int4" and device.type != "cpu" and PRECISIONS[case.precision].weights != torch.bfloat16:
        raise Skip("int4 on a GPU needs --precision bf16")
    version, needed = model_file.version("torchao"), INT4_SINCE.get(accelerator.runtime)
    if scheme == "int4" and version and needed and tuple(map(int, re.findall(r"\d+", version)[:2])) < needed:
        raise Skip(f"int4 on {accelerator.name} needs torchao {needed[0]}.{needed[1]}, and this is {version}")
    if scheme == "int8" and device.type != "cpu" and case.backend not in ("inductor", "aot_inductor"):
        raise Skip("uncompiled int8 on a GPU multiplies on the CPU or in fp32; use --backend inductor")


def convert(module: torch.nn.Module, scheme: str, forward: Callable[[], Any]) -> Quantization:
    """In place. `forward` runs the model, once before and once after."""
    total = sum(weight.numel() for weight in module.parameters())
    expected = _answer(forward)
    with refusals.on_failure(f"torchao cannot convert this model to {scheme}"):
        converted = _convert_layers(module, scheme)
    if not converted:
        raise Skip(f"{scheme} converts nothing: {_why_unconverted(module, scheme)}")
    with refusals.on_failure(f"torchao cannot run this model in {scheme}"):
        error = _error(_answer(forward), expected)
    if error == 0:
        raise Skip(f"{scheme} converts nothing that the output depends on")
    return Quantization(model_file.version("torchao"), converted / total, modules.weight_bytes(module), error)


def _why_unconverted(module: torch.nn.Module, scheme: str) -> str:
    linear = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    if any(type(layer.weight) is torch.nn.Parameter for layer in linear):
        sizes = {
            "int4": f"a width that {INT4_GROUPS[-1]} divides, and on a CPU outputs that {INT4_ROWS} divides",
            "fp8": "sizes that 16 divides",
        }.get(scheme, f"sizes that {INT8_MULTIPLE} divides")
        reason = f"no float nn.Linear has {sizes}"
    else:
        reason = (
            "each nn.Linear computes its weight, as under a parametrization"
            if linear
            else "the model has no nn.Linear"
        )
    return "the model is quantised already" if any(map(_is_quantized, module.modules())) else reason


def _is_quantized(layer: torch.nn.Module) -> bool:
    weights = [part for weight in layer.parameters(recurse=False) for part in tensors.stored(weight)]
    codes = (
        part for part in weights if part.itemsize == 1 or not (part.is_floating_point() or part.is_complex())
    )
    return ".quantized" in type(layer).__module__ or next(codes, None) is not None


def warnings_about(quantization: Quantization) -> list[CaseWarning]:
    if (share := quantization.converted_share or 0) >= MOSTLY:
        return []
    text = f"only {share:.1%} of the weights were converted, as the rest are not in an nn.Linear"
    return [CaseWarning("partly-quantized", f"{text} that the scheme takes; much of the time may be float's")]


def _convert_layers(module: torch.nn.Module, scheme: str) -> int:
    """Returns the number of weights that were converted."""
    from torchao.quantization import quantize_

    converted = {}
    # By their identity before any is replaced, so that a weight that layers share counts once.
    layers = [(layer, id(layer.weight)) for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    for layer, identity in layers:
        is_float = type(layer.weight) is torch.nn.Parameter and not _is_quantized(layer)
        if is_float and (config := _config(scheme, layer.weight)):
            quantize_(layer, config)
            if type(layer.weight) is not torch.nn.Parameter:
                converted[identity] = layer.weight.numel()
    return sum(converted.values())


def _config(scheme: str, weight: torch.Tensor) -> Any:
    import torchao.quantization as ao

    # Otherwise torchao changes Inductor's settings, and turns TF32 on, for the whole process.
    common: dict[str, Any] = {"set_inductor_config": False}
    if scheme == "int8" and not weight.is_cpu and any(size % INT8_MULTIPLE for size in weight.shape):
        return None
    if scheme != "int4":
        return {
            "int8": ao.Int8DynamicActivationInt8WeightConfig,
            "int8_weights": ao.Int8WeightOnlyConfig,
            "fp8": ao.Float8DynamicActivationFloat8WeightConfig,
        }[scheme](**common)
    group = next((size for size in INT4_GROUPS if weight.shape[1] % size == 0), None)
    if group is None or (weight.is_cpu and weight.shape[0] % INT4_ROWS):
        return None
    if weight.is_cpu:
        from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

        return PrototypeInt4WeightOnlyConfig(group_size=group, **common)
    if Accelerator(weight.device).runtime == "hip":
        common["int4_tile_packed_ntile"] = 16
    # The default format needs a further library; this one has a kernel in torch.
    return ao.Int4WeightOnlyConfig(group_size=group, int4_packing_format="tile_packed_to_4d", **common)


def _answer(forward: Callable[[], Any]) -> list[torch.Tensor]:
    with seeds.seeded(0):
        samples = [values.on_host(part, MOST_VALUES) for part in tensors.floats(forward())]
    return [sample for sample in samples if sample is not None]


def _error(answer: list[torch.Tensor], expected: list[torch.Tensor]) -> float | None:
    """The largest among the output's parts. None if they cannot be compared, as when fewer boxes are found."""
    if [part.shape for part in answer] != [part.shape for part in expected]:
        return None
    errors = [values.distance(a, b) for a, b in zip(answer, expected, strict=True) if b.any()]
    return max(errors) if errors and all(map(math.isfinite, errors)) else None
