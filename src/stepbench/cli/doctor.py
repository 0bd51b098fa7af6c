"""`stepbench doctor`: what torch sees, each device's peaks, and sources of noise."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core import values
from stepbench.core.cases.device import Device
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment
from stepbench.doctor import devices, noise, system_report
from stepbench.doctor.noise import Finding
from stepbench.launch import preflight
from stepbench.launch.workers.launcher import Launcher

ROOT = Path("/")
# A working device takes well under a minute, a first build of MIOpen's kernels included.
DEFAULT_TIMEOUT = 120.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.declare(parser.add_argument, only=("device", "threads"))
    parser.add_argument(
        "--case-timeout", metavar="SECONDS", default=DEFAULT_TIMEOUT, help="give a device up after this long"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, which --peaks reads")


def main(args: argparse.Namespace) -> int:
    selection = Selection.parse(options.given(args))
    timeout = values.seconds(args.case_timeout, "--case-timeout")
    if len(selection.axis("threads")) > 1:
        raise UsageError("--threads: the doctor takes one value")
    threads = next(iter(selection.axis("threads")), None)
    load = noise.load()
    with Launcher(timeout=timeout) as launcher:
        preflight.check(selection, launcher)
        machine = launcher.machine
        chosen = [seen for seen in machine.devices if _is_chosen(seen.device, selection.devices)]
        examined = [devices.examine(launcher, seen, threads) for seen in chosen]
    findings = [load, *_noise(machine, examined, threads or machine.threads or 1)]
    if args.json:
        print(json.dumps(system_report.to_json(machine, examined, findings), indent=1))
    else:
        print(*system_report.lines(machine, examined, findings), sep="\n")
    return int(any(device.problems for device in examined))


def _is_chosen(device: str, asked: list[Device]) -> bool:
    """`cuda` with no index is every GPU."""
    names = set(map(str, asked))
    return not names or bool(names & {device, device.partition(":")[0]})


def _noise(machine: Environment, examined: list[devices.DeviceReport], threads: int) -> list[Finding]:
    findings = [noise.governor(ROOT), noise.turbo(ROOT), noise.smt(ROOT), noise.cpu_limit(ROOT, threads)]
    for device in examined:
        if device.device != "cpu":
            findings += noise.of_gpu(device, rocm=bool(machine.hip_version))
    return [
        *findings,
        *(Finding("unseen GPU", "warning", cause) for cause in preflight.unseen_gpus(machine)),
    ]
