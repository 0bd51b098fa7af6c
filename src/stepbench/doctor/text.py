"""The doctor's checkup, for a terminal."""

from __future__ import annotations

from stepbench.core.results.environment import Environment
from stepbench.doctor.checkup import SystemReport
from stepbench.doctor.devices import PRECISIONS, DeviceReport
from stepbench.report.escape import one_line
from stepbench.report.numbers import figure, size
from stepbench.report.table import Table


def lines(checkup: SystemReport) -> list[str]:
    devices, noise = checkup.devices, checkup.noise
    blocks = [
        _software(checkup.machine),
        _devices(devices),
        [one_line(f"{each.device} FAILED at {problem}") for each in devices for problem in each.problems],
        _rates(devices),
        _telemetry(devices),
        Table(("noise", "status", "seen"), [(f.check, f.status, f.seen) for f in noise]).text(),
        _commands("To quieten the machine (nothing has been changed):", [c for f in noise for c in f.fix]),
        _commands("To undo that:", [command for finding in noise for command in finding.undo]),
    ]
    return [line for block in blocks if block for line in (*block, "")][:-1]


def _software(machine: Environment) -> list[str]:
    versions = ", ".join(f"{label} {version}" for label, version in machine.versions.items())
    variables = [f"{name}={value}" for name, value in (machine.variables or {}).items()]
    return [one_line(line) for line in (versions, *variables)]


def _devices(devices: list[DeviceReport]) -> list[str]:
    rows = [
        (
            each.device,
            each.name,
            each.architecture or "",
            size(each.memory_bytes),
            str(each.threads or ""),
            "FAILED" if each.problems else "ok",
        )
        for each in devices
    ]
    return Table(("device", "name", "architecture", ">memory", ">threads", "kernels"), rows).text()


def _rates(devices: list[DeviceReport]) -> list[str]:
    rows = [
        (
            each.device,
            *(_scaled(each.matmul_flops_per_second.get(name), 1e12) for name in PRECISIONS),
            _scaled(each.copy_bytes_per_second, 1e9),
            _scaled(each.upload_bytes_per_second, 1e9),
        )
        for each in devices
    ]
    headers = ("peak", *(f">{name} TFLOP/s" for name in PRECISIONS), ">copy GB/s", ">upload GB/s")
    return Table(headers, rows).text()


def _scaled(rate: float | None, unit: float) -> str:
    return figure(rate and rate / unit)


def _telemetry(devices: list[DeviceReport]) -> list[str]:
    rows = [
        (each.device, *map(figure, (read.clock_mhz, read.temperature_celsius, read.power_watts)))
        for each in devices
        if (read := each.telemetry)
    ]
    return Table(("under load", ">clock MHz", ">deg C", ">watts"), rows).text() if rows else []


def _commands(title: str, commands: list[str]) -> list[str]:
    return [title, *(one_line(f"  {command}") for command in commands)] if commands else []
