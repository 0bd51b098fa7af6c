"""Selecting a device, and asking what it is and can do. Only this file knows the vendors' hardware."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from stepbench.core.errors import Skip
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker.sensors import cpu

Feature = Literal["tf32", "fp64", "fp16", "bf16", "fp8", "int4"]

ACCELERATORS = ("cuda", "xpu", "mps")
# NVIDIA's first compute capability with each, and the AMD architectures where not all have it.
NVIDIA_SINCE = {"tf32": (8, 0), "bf16": (8, 0), "int4": (8, 0), "fp8": (8, 9)}
AMD_WITH = {"tf32": ("gfx942", "gfx950"), "fp8": ("gfx942", "gfx950")}


def count(device_type: str) -> int:
    if device_type == "cpu":
        return 1
    if device_type == "cuda":
        # Until CUDA has started, `device_count` trusts NVML or amdsmi, which can see none or too many.
        return int(torch._C._cuda_getDeviceCount()) if torch.backends.cuda.is_built() else 0
    backend = getattr(torch, device_type, None)
    return int(backend.device_count()) if backend is not None and backend.is_available() else 0


def select(name: str) -> torch.device:
    """Make a device current, and return it with its index."""
    device = torch.device(name)
    index = device.index or 0
    if index >= count(device.type):
        raise Skip(f"torch {torch.__version__} sees no {name} device")
    if device.type in ("cpu", "mps"):
        return torch.device(device.type)
    getattr(torch, device.type).set_device(index)
    return torch.device(device.type, index)


@dataclass(frozen=True)
class Accelerator:
    """Any device, a CPU too."""

    device: torch.device

    @property
    def runtime(self) -> str:
        """The device's type, but `hip` for an AMD GPU, which torch calls `cuda`."""
        return "hip" if self.device.type == "cuda" and torch.version.hip else self.device.type

    @property
    def properties(self) -> Any:
        return torch.get_device_module(self.device).get_device_properties(self.device)

    @property
    def name(self) -> str:
        return cpu.name() if self.runtime in ("cpu", "mps") else str(self.properties.name)

    @property
    def architecture(self) -> str | None:
        if self.runtime == "cpu":
            return str(torch.backends.cpu.get_cpu_capability())
        if self.runtime == "cuda":
            return f"sm_{self.properties.major}{self.properties.minor}"
        return str(self.properties.gcnArchName) if self.runtime == "hip" else None

    @property
    def hardware(self) -> str | None:
        """What tells apart the many devices that are called "AMD Radeon Graphics" or "AMD EPYC"."""
        if self.runtime == "cpu":
            return cpu.hardware(cpu.processors())
        if self.architecture is None:
            return None
        gpu, family = self.properties, self.architecture.partition(":")[0]
        return f"{family}, {gpu.multi_processor_count} units, {round(gpu.total_memory / 2**30)} GiB"

    def supports(self, feature: Feature) -> bool:
        """In hardware. torch emulates fp16 and bf16 elsewhere."""
        if self.runtime == "cuda":
            return (self.properties.major, self.properties.minor) >= NVIDIA_SINCE.get(feature, (0, 0))
        if self.runtime == "hip":
            return feature not in AMD_WITH or self.properties.gcnArchName.startswith(AMD_WITH[feature])
        if feature in ("fp16", "bf16"):
            return self.runtime != "cpu" or cpu.has_native(feature)
        if feature == "fp64":
            return bool(self.properties.has_fp64) if self.runtime == "xpu" else self.runtime != "mps"
        return feature == "int4" and self.runtime == "cpu"

    def failed_allocations(self) -> int:
        """So far, with those that torch got over."""
        return (
            int(torch.cuda.memory_stats(self.device).get("num_ooms", 0)) if self.device.type == "cuda" else 0
        )


def watch_for_oom(used: Sequence[torch.device]) -> Callable[[], list[CaseWarning]]:
    """Returns a function that warns of the allocations that have failed since now."""

    def failed() -> int:
        return sum(Accelerator(device).failed_allocations() for device in used)

    before = failed()
    text = (
        "the GPU ran out of memory and the step went on, as when cuDNN falls back to a slower algorithm; "
        "free the GPU of other programs, or try a smaller --batch-size"
    )
    return lambda: [CaseWarning("near-oom", text)] if failed() > before else []
