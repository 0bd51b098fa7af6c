"""What each precision means, and where it can run."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.core.results import warnings as warn
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker.device import Accelerator, Feature

HALVES: dict[torch.dtype, Feature] = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class Precision:
    weights: torch.dtype
    autocast: torch.dtype | None = None
    tf32: bool = False

    @property
    def compute(self) -> torch.dtype:
        return self.autocast or self.weights

    @property
    def loss(self) -> torch.dtype:
        return torch.promote_types(self.weights, torch.float32)

    def context(self, device: torch.device, cache: bool = True) -> contextlib.AbstractContextManager[Any]:
        if self.autocast is None:
            return contextlib.nullcontext()
        return torch.autocast(device.type, dtype=self.autocast, cache_enabled=cache)


PRECISIONS = {
    "fp32": Precision(torch.float32),
    "fp64": Precision(torch.float64),
    "tf32": Precision(torch.float32, tf32=True),
    "fp16": Precision(torch.float16),
    "bf16": Precision(torch.bfloat16),
    "amp": Precision(torch.float32, autocast=torch.float16),
    "amp_bf16": Precision(torch.float32, autocast=torch.bfloat16),
}


def check_supported(name: str, device: torch.device) -> None:
    accelerator = Accelerator(device)
    if name == "tf32" and not accelerator.supports("tf32"):
        raise Skip(f"{accelerator.name} has no TF32")
    if name == "fp64" and not accelerator.supports("fp64"):
        raise Skip(f"{accelerator.name} has no fp64")


def set_switches(case: Case) -> None:
    """These hold for the whole process. NVIDIA's default would run fp32 convolutions in TF32."""
    tf32, backends = PRECISIONS[case.precision].tf32, torch.backends
    # First undo what either of torch's two interfaces may have set: its getters raise on a mixture.
    torch.set_float32_matmul_precision("highest")
    holders: list[Any] = [backends, backends.cudnn, backends.mkldnn, *cpu_kernels()]
    for holder in holders:
        holder.fp32_precision = "none"
    backends.cuda.matmul.allow_tf32 = tf32 or case.rules.tf32_products
    backends.cudnn.allow_tf32 = tf32 or case.rules.tf32_convolutions
    backends.cudnn.benchmark = case.autotune


def cpu_kernels() -> list[Any]:
    return [getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv", "rnn")]


def warnings_about(name: str, device: torch.device) -> list[CaseWarning]:
    accelerator, half = Accelerator(device), HALVES.get(PRECISIONS[name].compute)
    if PRECISIONS[name].tf32 and accelerator.runtime == "hip":
        text = "torch does not pass TF32 on to MIOpen, so on this GPU only matrix products use it"
        return [CaseWarning("partly-tf32", f"{text}, and convolutions run in fp32")]
    if half and device.type != "meta" and not accelerator.supports(half):
        return [warn.emulated(half, "CPU" if device.type == "cpu" else "GPU")]
    return []
