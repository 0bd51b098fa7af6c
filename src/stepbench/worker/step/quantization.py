"""Converts a model's linear layers with torchao, and says how much was converted and what it cost."""

from __future__ import annotations

import contextlib
import importlib.util
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.core.messages import failures
from stepbench.core.results.metrics import Quantization
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import device as devices
from stepbench.worker import tensors
from stepbench.worker.checks import values
from stepbench.worker.step import model_file, modules
from stepbench.worker.step.precision import PRECISIONS

# torchao leaves alone a layer whose width the group does not divide, so each takes the largest that does.
INT4_GROUPS = (128, 64, 32)
# The CPU's int4 kernel packs this many rows together.
INT4_ROWS = 16
AMD_WITH_FP8 = ("gfx942", "gfx950")
MOSTLY = 0.5
MOST_VALUES = 2**20


def check_supported(case: Case, device: torch.device) -> None:
    scheme = case.quantize
    if scheme is None:
        return
    if importlib.util.find_spec("torchao") is None:
        raise Skip("--quantize needs torchao (stepbench's `quantize` extra): pip install torchao")
    if scheme == "fp8" and not _has_fp8(device):
        raise Skip(
            f"{devices.name(device)} has no fp8: it needs compute capability 8.9, an MI300 or an MI350"
        )
    if scheme == "int4" and device.type != "cpu":
        if device.type != "cuda" or (not torch.version.hip and devices.properties(device).major < 8):
            raise Skip(f"{devices.name(device)} has no int4 kernel: it needs a CPU or compute capability 8.0")
        if PRECISIONS[case.precision].weights != torch.bfloat16:
            raise Skip("int4 on a GPU needs --precision bf16")


def _has_fp8(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    card = devices.properties(device)
    return bool(
        card.gcnArchName.startswith(AMD_WITH_FP8) if torch.version.hip else (card.major, card.minor) >= (8, 9)
    )


def convert(module: torch.nn.Module, scheme: str, forward: Callable[[], Any]) -> Quantization:
    """In place. `forward` runs the model, once before and once after."""
    total = sum(weight.numel() for weight in module.parameters())
    expected = _answer(forward)
    with _skip_on_failure(f"torchao cannot convert this model to {scheme}"):
        converted = _convert_layers(module, scheme)
    if not converted:
        sizes = {"int4": " with a width that 32 divides", "fp8": " with sizes that 16 divides"}.get(
            scheme, ""
        )
        raise Skip(f"{scheme} converts nothing: the model has no nn.Linear{sizes}")
    with _skip_on_failure(f"torchao cannot run this model in {scheme}"):
        error = _error(_answer(forward), expected)
    if error == 0:
        raise Skip(f"{scheme} converts nothing that the output depends on")
    return Quantization(model_file.version("torchao"), converted / total, modules.weight_bytes(module), error)


def warnings_about(found: Quantization) -> list[CaseWarning]:
    if (found.converted_share or 0) >= MOSTLY:
        return []
    text = (
        f"only {found.converted_share:.1%} of the weights were converted, as the rest are not in an nn.Linear"
    )
    return [CaseWarning("partly-quantized", f"{text} that the scheme takes; much of the time may be float's")]


def _convert_layers(module: torch.nn.Module, scheme: str) -> int:
    """Returns the number of weights that were converted."""
    from torchao.quantization import quantize_

    converted = {}
    # By their identity before any is replaced, so that a weight that layers share counts once.
    layers = [(each, id(each.weight)) for each in module.modules() if isinstance(each, torch.nn.Linear)]
    for layer, identity in layers:
        if type(layer.weight) is torch.nn.Parameter and (config := _config(scheme, layer.weight)):
            quantize_(layer, config)
            if type(layer.weight) is not torch.nn.Parameter:
                converted[identity] = layer.weight.numel()
    return sum(converted.values())


def _config(scheme: str, weight: torch.Tensor) -> Any:
    import torchao.quantization as ao

    # Otherwise torchao changes Inductor's settings, and turns TF32 on, for the whole process.
    common: dict[str, Any] = {"set_inductor_config": False}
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
    if torch.version.hip:
        common["int4_tile_packed_ntile"] = 16
    # The default format needs a further library; this one has a kernel in torch.
    return ao.Int4WeightOnlyConfig(group_size=group, int4_packing_format="tile_packed_to_4d", **common)


@contextlib.contextmanager
def _skip_on_failure(what: str) -> Iterator[None]:
    """The float model has just run, so what fails now is not the model's mistake."""
    try:
        yield
    except Exception as error:
        if failures.is_out_of_memory(error):
            raise
        raise Skip(f"{what}: {type(error).__name__}: {failures.first_line(error)}") from None


def _answer(forward: Callable[[], Any]) -> list[torch.Tensor]:
    torch.manual_seed(0)
    samples = [values.sample(part, MOST_VALUES) for part in tensors.floats(forward())]
    return [each for each in samples if each is not None]


def _error(answer: list[torch.Tensor], expected: list[torch.Tensor]) -> float | None:
    """The largest among the output's parts. None if they cannot be compared, as when fewer boxes are found."""
    if [part.shape for part in answer] != [part.shape for part in expected]:
        return None
    errors = [float((a - b).norm() / b.norm()) for a, b in zip(answer, expected, strict=True) if b.any()]
    return max(errors) if errors and all(map(math.isfinite, errors)) else None
