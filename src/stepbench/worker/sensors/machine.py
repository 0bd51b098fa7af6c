"""What a result depends on besides the case: builds, devices and tuning variables."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch

from stepbench.core.results import variables
from stepbench.worker import device as devices
from stepbench.worker.counting import memory
from stepbench.worker.sensors import cpu, telemetry
from stepbench.worker.step import model_file

_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+?)(?:-.*)?\.(?:dist|egg)-info")


def describe() -> dict[str, Any]:
    """Touches the GPU driver, so a process that will fork must not call it."""
    gpus = [torch.device(kind, i) for kind in devices.ACCELERATORS for i in range(devices.count(kind))]
    convolutions = _convolution_library() if devices.count("cuda") else None
    return {
        "node": platform.node(),
        "system": platform.system(),
        "release": platform.release(),
        "machine": platform.machine(),
        "python_implementation": platform.python_implementation(),
        "python_version": platform.python_version(),
        "cpu": {"brand_raw": cpu.name(), "count": os.cpu_count()},
        "threads": torch.get_num_threads(),
        "pytorch_version": str(torch.__version__),
        "pytorch_git_version": torch.version.git_version,
        "torchvision_version": model_file.version("torchvision"),
        "cuda_version": torch.version.cuda,
        "hip_version": torch.version.hip,
        "cudnn_version": None if torch.version.hip else convolutions,
        "miopen_version": convolutions if torch.version.hip else None,
        "driver_version": telemetry.driver_version() if devices.count("cuda") else None,
        "devices": [_device(device) for device in (torch.device("cpu"), *gpus)],
        "variables": variables.recorded(os.environ),
        "variables_method": variables.METHOD,
        "packages": packages(),
    }


def packages() -> dict[str, str]:
    """From the names of the metadata folders. Opening each one, as importlib does, is far slower."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in Path(folder).iterdir():
                if match := _DISTRIBUTION.fullmatch(entry.name):
                    versions.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(versions.items()))


def _device(device: torch.device) -> dict[str, Any]:
    accelerator = devices.Accelerator(device)
    return {
        "device": str(device),
        "name": accelerator.name,
        "memory_bytes": memory.capacity(device),
        "architecture": accelerator.architecture,
        "hardware": accelerator.hardware,
        **({"uuid": str(accelerator.properties.uuid)} if device.type == "cuda" else {}),
    }


def _convolution_library() -> int | None:
    with contextlib.suppress(RuntimeError):  # a mismatched cuDNN should fail its cases, not the whole run
        version: int | None = torch.backends.cudnn.version()
        return version
    return None
