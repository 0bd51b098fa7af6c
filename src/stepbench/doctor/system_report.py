"""All that the doctor found, as JSON and for a terminal."""

from __future__ import annotations

from stepbench.core import wire
from stepbench.core.results.environment import Environment
from stepbench.doctor.devices import PRECISIONS, DeviceReport
from stepbench.doctor.noise import Finding
from stepbench.report.escape import one_line
from stepbench.report.numbers import figure, size
from stepbench.report.table import Table


def to_json(machine: Environment, devices: list[DeviceReport], noise: list[Finding]) -> wire.Json:
    """Without the host's name, as people paste it into bug reports."""
    left_out = ("node", "slurm_node", "devices", "imported_from")
    return {
        "environment": {k: v for k, v in wire.to_json(machine).items() if k not in left_out},
        "devices": [wire.to_json(device) for device in devices],
        "noise": [wire.to_json(finding) for finding in noise],
    }


def lines(machine: Environment, devices: list[DeviceReport], noise: list[Finding]) -> list[str]:
    blocks = [
        _software(machine),
        _devices(devices),
        [
            one_line(f"{device.device} FAILED at {problem}")
            for device in devices
            for problem in device.problems
        ],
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
            device.device,
            device.name,
            device.architecture or "",
            size(device.memory_bytes),
            str(device.threads or ""),
            "FAILED" if device.problems else "ok",
        )
        for device in devices
    ]
    return Table(("device", "name", "architecture", ">memory", ">threads", "kernels"), rows).text()


def _rates(devices: list[DeviceReport]) -> list[str]:
    rows = [
        (
            device.device,
            *(_scaled(device.matmul_flops_per_second.get(name), 1e12) for name in PRECISIONS),
            _scaled(device.copy_bytes_per_second, 1e9),
            _scaled(device.upload_bytes_per_second, 1e9),
        )
        for device in devices
    ]
    headers = ("peak", *(f">{name} TFLOP/s" for name in PRECISIONS), ">copy GB/s", ">upload GB/s")
    return Table(headers, rows).text()


def _scaled(rate: float | None, unit: float) -> str:
    return figure(rate and rate / unit)


def _telemetry(devices: list[DeviceReport]) -> list[str]:
    rows = [
        (device.device, *map(figure, (read.clock_mhz, read.temperature_celsius, read.power_watts)))
        for device in devices
        if (read := device.telemetry)
    ]
    return Table(("under load", ">clock MHz", ">deg C", ">watts"), rows).text() if rows else []


def _commands(title: str, commands: list[str]) -> list[str]:
    return [title, *(one_line(f"  {command}") for command in commands)] if commands else []
