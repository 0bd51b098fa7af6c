"""Sources of noise on a GPU."""

from __future__ import annotations

import shlex

from stepbench.core.results.metrics import Telemetry
from stepbench.doctor.devices import DeviceReport
from stepbench.doctor.finding import OK, UNKNOWN, WARNING, Finding

# Of the clock at which the card throttled: low enough for it to hold.
STEADY_SHARE = 0.9


def noise(device: DeviceReport, rocm: bool) -> list[Finding]:
    unread = "it could not be read"
    if device.device.startswith("cuda") and not device.address:
        package = "ROCm's amdsmi" if rocm else "nvidia-ml-py"
        unread = f"it needs the Python package {package}, and a card that it can find"
    return [_processes(device, unread), _throttling(device, rocm, unread)]


def _processes(device: DeviceReport, unread: str) -> Finding:
    check, pids = f"{device.device} other processes", device.other_processes
    if pids is None:
        return Finding(check, UNKNOWN, unread)
    if not pids:
        return Finding(check, OK, "none")
    seen = f"in use by process {', '.join(map(str, pids))}; stop it, or choose another card with --device"
    return Finding(check, WARNING, seen)


def _throttling(device: DeviceReport, rocm: bool, unread: str) -> Finding:
    check, readings = f"{device.device} throttling", device.telemetry or Telemetry()
    reasons = readings.throttling
    if reasons is None:
        return Finding(check, UNKNOWN, unread)
    if set(reasons) <= {"power"}:
        return Finding(
            check, OK, "only at its power limit, as is usual under full load" if reasons else "none"
        )
    seen = f"{', '.join(reasons)}: it lowered its clocks under load; check its cooling and power supply"
    if not (readings.clock_mhz and device.address):
        return Finding(check, WARNING, seen)
    card, clock = shlex.quote(device.address), round(STEADY_SHARE * readings.clock_mhz)
    if rocm:
        fix = f"sudo amd-smi set --gpu {card} --perf-determinism {clock}"
        undo = f"sudo amd-smi reset --gpu {card} --perf-determinism"
    else:
        fix = f"sudo nvidia-smi -i {card} --lock-gpu-clocks={clock},{clock}"
        undo = f"sudo nvidia-smi -i {card} --reset-gpu-clocks"
    return Finding(check, WARNING, seen, (fix,), (undo,))
