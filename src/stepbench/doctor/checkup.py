"""All that the doctor found, and its JSON."""

from __future__ import annotations

from dataclasses import dataclass

from stepbench.core import wire
from stepbench.core.results.environment import Environment
from stepbench.doctor.devices import DeviceReport
from stepbench.doctor.finding import Finding


@dataclass(frozen=True)
class SystemReport:
    machine: Environment
    devices: list[DeviceReport]
    noise: list[Finding]

    def to_json(self) -> wire.Json:
        """Without the host's name, as people paste it into bug reports."""
        left_out = ("node", "devices", "imported_from")
        return {
            "environment": {k: v for k, v in wire.to_json(self.machine).items() if k not in left_out},
            "devices": [wire.to_json(device) for device in self.devices],
            "noise": [wire.to_json(finding) for finding in self.noise],
        }
