"""An AMD GPU's sensors, through the optional `amdsmi` package that ships with ROCm."""

from __future__ import annotations

import importlib
from typing import Any

from stepbench.worker.sensors.sensor import number

# Fields of amdsmi_get_violation_status, which GPUs before the MI300 do not have.
REASONS = {
    "power": ("active_ppt_pwr",),
    "thermal": ("active_socket_thrm", "active_vr_thrm", "active_hbm_thrm"),
    "hardware": ("active_prochot_thrm",),
}
# Where a version does not turn it into "N/A", an unsupported field has all its 16 or more bits set.
UNSUPPORTED = 0xFFFF
# A process that has only listed the GPUs is listed on each of them, with next to no memory.
IN_USE_BYTES = 32 * 2**20


def _library() -> Any:
    smi = importlib.import_module("amdsmi")
    smi.amdsmi_init()
    return smi


def driver_version() -> str | None:
    smi = _library()
    version = str(smi.amdsmi_get_gpu_driver_info(smi.amdsmi_get_processor_handles()[0])["driver_version"])
    return version if version[:1].isdigit() else None


def _first_supported(*readings: Any) -> float:
    return next(value for read in readings if (value := number(read)) and value < UNSUPPORTED)


class Gpu:
    def __init__(self, properties: Any) -> None:
        """Found by PCI address, as amdsmi's indices are not HIP's. Partitions share one, and are refused."""
        self._smi = smi = _library()
        slot = f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}."
        gpus = [(str(smi.amdsmi_get_gpu_device_bdf(h)), h) for h in smi.amdsmi_get_processor_handles()]
        ((self.address, self._handle),) = [gpu for gpu in gpus if gpu[0].lower().startswith(slot)]

    def clock_mhz(self) -> float:
        info = self._smi.amdsmi_get_clock_info(self._handle, self._smi.AmdSmiClkType.GFX)
        return _first_supported(lambda: info["clk"], lambda: info["cur_clk"])

    def temperature_celsius(self) -> float:
        return _first_supported(lambda: self._temperature("JUNCTION"), lambda: self._temperature("EDGE"))

    def power_watts(self) -> float:
        info = self._smi.amdsmi_get_power_info(self._handle)
        return _first_supported(lambda: info["average_socket_power"], lambda: info["current_socket_power"])

    def energy_joules(self) -> float:
        count = self._smi.amdsmi_get_energy_count(self._handle)
        ticks = count["energy_accumulator" if "energy_accumulator" in count else "power"]  # its former name
        return float(ticks) * float(count["counter_resolution"]) / 1e6

    def throttling(self) -> list[str] | None:
        status = self._smi.amdsmi_get_violation_status(self._handle)
        if not any(status.get(field) in (0, 1) for fields in REASONS.values() for field in fields):
            return None
        return [reason for reason, fields in REASONS.items() if any(status.get(f) == 1 for f in fields)]

    def processes(self) -> list[int]:
        listed = self._smi.amdsmi_get_gpu_process_list(self._handle)
        return [
            int(process["pid"]) for process in listed if process["memory_usage"]["vram_mem"] >= IN_USE_BYTES
        ]

    def _temperature(self, place: str) -> Any:
        smi = self._smi
        return smi.amdsmi_get_temp_metric(
            self._handle, getattr(smi.AmdSmiTemperatureType, place), smi.AmdSmiTemperatureMetric.CURRENT
        )
