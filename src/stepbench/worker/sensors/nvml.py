"""An NVIDIA GPU's sensors, through the optional `nvidia-ml-py` package."""

from __future__ import annotations

import importlib
from typing import Any

# Bits of nvmlClocksEventReasons. Being idle, and clocks that the user has set, are not throttling.
REASONS = {"power": 0x4, "thermal": 0x20 | 0x40, "hardware": 0x8 | 0x80}


def _library() -> Any:
    nvml = importlib.import_module("pynvml")
    nvml.nvmlInit()
    return nvml


def driver_version() -> str:
    version = _library().nvmlSystemGetDriverVersion()
    return version.decode() if isinstance(version, bytes) else str(version)


class Gpu:
    def __init__(self, properties: Any) -> None:
        """Found by UUID, as NVML's indices ignore CUDA_VISIBLE_DEVICES."""
        self.address = f"GPU-{properties.uuid}"
        self._nvml = _library()
        self._handle = self._nvml.nvmlDeviceGetHandleByUUID(self.address)

    def clock_mhz(self) -> float:
        return float(self._nvml.nvmlDeviceGetClockInfo(self._handle, self._nvml.NVML_CLOCK_SM))

    def temperature_celsius(self) -> float:
        read = self._function("nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV")
        return float(read(self._handle, self._nvml.NVML_TEMPERATURE_GPU))

    def power_watts(self) -> float:
        return float(self._nvml.nvmlDeviceGetPowerUsage(self._handle)) / 1e3

    def energy_joules(self) -> float:
        return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1e3

    def throttling(self) -> list[str]:
        read = self._function(
            "nvmlDeviceGetCurrentClocksThrottleReasons", "nvmlDeviceGetCurrentClocksEventReasons"
        )
        bits = read(self._handle)
        return [reason for reason, mask in REASONS.items() if bits & mask]

    def processes(self) -> list[int]:
        return [int(process.pid) for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)]

    def _function(self, old: str, new: str) -> Any:
        """Old drivers lack the new name, and CUDA 14 is to drop the old one."""
        return getattr(self._nvml, old, None) or getattr(self._nvml, new)
