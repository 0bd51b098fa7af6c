"""The matmul rates that `stepbench doctor` measured, and a result's share of them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.store.files import read_json
from stepbench.store.format.schema import Count, Mismatch, Positive, checked

MATMUL_TYPE = {"amp": "fp16", "amp_bf16": "bf16"}


class _Device(Struct):
    name: str
    threads: Count | None = None
    hardware: str | None = None
    matmul_flops_per_second: dict[str, Positive | None] | None = None


class Peaks(Struct):
    devices: list[_Device]

    @classmethod
    def read(cls, path: Path) -> Peaks:
        try:
            return checked(read_json(path), cls)
        except Mismatch as error:
            raise UsageError(f"{path}: not a file from `stepbench doctor --json`: {error}") from None

    def annotate(self, measurement: Measurement) -> Measurement:
        peak, rate = self._peak(measurement), measurement.flops_per_second
        if not peak or not rate:
            return measurement
        share = rate / peak / measurement.work.case.world_size
        return replace(measurement, metrics=replace(measurement.metrics, share_of_peak=share))

    def _peak(self, measurement: Measurement) -> float | None:
        """GPUs of one name are told apart by their hardware, where both sides recorded it."""
        case, setup = measurement.work.case, measurement.setup
        wanted = (setup.device_name, case.threads if setup.runtime == "cpu" else None)
        for device in self.devices:
            hardware = {device.hardware, setup.device_hardware} - {None}
            if (device.name, device.threads) == wanted and len(hardware) < 2:
                rates = device.matmul_flops_per_second or {}
                return rates.get(MATMUL_TYPE.get(case.precision, case.precision))
        return None
