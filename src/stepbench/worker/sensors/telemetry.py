"""Clocks, temperature, power and energy while a case is sampled.

Every call into a vendor's library is made by one daemon thread, so a slow or stuck driver holds up no step.
"""

from __future__ import annotations

import re
import statistics
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from stepbench.core.results.metrics import Telemetry
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker.device import Accelerator
from stepbench.worker.sensors import amd_smi, nvml
from stepbench.worker.sensors.sensor import Sensor, known, number

# Samples last about 20 ms, so most of them meet no reading, and their median is not moved.
PERIOD_SECONDS = 0.25
PATIENCE_SECONDS = 5.0
# The energy counter can move as seldom as every 0.1 s, which is 5% of this.
LEAST_ENERGY_SECONDS = 2.0
# Some drivers' counters stand still, or have the wrong unit. One this far from the power readings is dropped.
MOST_DISAGREEMENT = 1.5
NVIDIA_VERSION_FILES = (Path("/sys/module/nvidia/version"), Path("/proc/driver/nvidia/version"))
AMD_VERSION_FILES = (Path("/sys/module/amdgpu/version"),)
ADVICE = {
    "power": "it is at its power limit, so its speed depends on that limit; compare only with the same one",
    "thermal": "it is too hot; let it cool or improve the airflow, and see `stepbench doctor`",
    "hardware": "its protection against heat or a weak supply cut in; check the cooling and the power cables",
}


@dataclass(frozen=True)
class Reading:
    joules: float | None
    at: float
    clock_mhz: float | None
    temperature_celsius: float | None
    power_watts: float | None
    throttling: list[str] | None

    @classmethod
    def take(cls, sensor: Sensor) -> Reading:
        return cls(
            number(sensor.energy_joules),
            time.perf_counter(),
            number(sensor.clock_mhz),
            number(sensor.temperature_celsius),
            number(sensor.power_watts),
            known(sensor.throttling),
        )


def sensor_of(device: torch.device) -> Sensor | None:
    if device.type != "cuda":
        return None

    gpu = Accelerator(device)

    def connect() -> Sensor:
        return (amd_smi.Gpu if gpu.runtime == "hip" else nvml.Gpu)(gpu.properties)

    return known(connect)


class Monitor:
    """Making one loads the library, which takes a moment; entering it takes none."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._sensor: Sensor | None = None
        self._readings: list[Reading] = []
        self._start = self._end = 0.0
        self._stopped = threading.Event()
        self._poller = threading.Thread(target=self._poll, daemon=True)
        if device.type == "cuda":
            connector = threading.Thread(target=self._connect, daemon=True)
            known(connector.start)
            known(lambda: connector.join(PATIENCE_SECONDS))

    def __enter__(self) -> Monitor:
        self._start = time.perf_counter()
        if self._sensor:
            known(self._poller.start)
        return self

    def __exit__(self, *_: object) -> None:
        self._end = time.perf_counter()
        self._stopped.set()
        if self._poller.is_alive():
            self._poller.join(PATIENCE_SECONDS)

    def summary(self, items: float | None) -> Telemetry | None:
        """`items` were processed on this device while it was monitored."""
        if not self._readings:
            return None
        # The first reading is from before the work was under way, and speaks only if there is no other.
        busy = self._readings[1:]
        polled = _median(reading.power_watts for reading in busy)
        counted = self._counted_watts(polled)
        reasons = self._reasons()
        return Telemetry(
            clock_mhz=_median(reading.clock_mhz for reading in busy or self._readings),
            temperature_celsius=max(
                filter(None, (r.temperature_celsius for r in self._readings)), default=None
            ),
            power_watts=counted or polled,
            joules_per_item=counted * (self._end - self._start) / items if counted and items else None,
            throttling=sorted({reason for active in reasons for reason in active}) if reasons else None,
        )

    def warnings(self) -> list[CaseWarning]:
        reasons = self._reasons()
        counts = {reason: sum(reason in active for active in reasons) for reason in ADVICE}
        if 2 * counts["power"] < len(reasons):  # a healthy GPU touches its power limit now and then
            counts["power"] = 0
        return [
            CaseWarning(
                "throttled",
                f"{self.device} lowered its clocks in {count} of {len(reasons)} readings; {ADVICE[reason]}",
            )
            for reason, count in counts.items()
            if count
        ]

    def _connect(self) -> None:
        self._sensor = sensor_of(self.device)

    def _poll(self) -> None:
        assert self._sensor is not None
        self._readings.append(Reading.take(self._sensor))
        while not self._stopped.wait(PERIOD_SECONDS):
            reading = Reading.take(self._sensor)
            if not self._stopped.is_set():  # otherwise part of it is of an idle GPU
                self._readings.append(reading)

    def _reasons(self) -> list[list[str]]:
        return [reading.throttling for reading in self._readings if reading.throttling is not None]

    def _counted_watts(self, polled: float | None) -> float | None:
        """The mean power by the energy counter, if that can be trusted."""
        counts = [(reading.at, reading.joules) for reading in self._readings if reading.joules]
        if not counts or counts[-1][0] - counts[0][0] < LEAST_ENERGY_SECONDS:
            return None
        watts = (counts[-1][1] - counts[0][1]) / (counts[-1][0] - counts[0][0])
        agrees = polled is None or 1 / MOST_DISAGREEMENT <= watts / polled <= MOST_DISAGREEMENT
        return watts if watts > 0 and agrees else None


def _median(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.median(present) if present else None


def driver_version() -> str | None:
    """The kernel's files come first, so that installing a library does not look like a change of driver."""
    is_amd = Accelerator(torch.device("cuda")).runtime == "hip"
    for path in AMD_VERSION_FILES if is_amd else NVIDIA_VERSION_FILES:
        if version := re.search(r"\d+(\.\d+)+", (known(path.read_text) or "").partition("\n")[0]):
            return version[0]
    return known(amd_smi.driver_version if is_amd else nvml.driver_version)
