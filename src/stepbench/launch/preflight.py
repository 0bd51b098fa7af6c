"""Checks a selection against the machine before anything runs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from stepbench.core.cases.case import Case
from stepbench.core.cases.device import Device
from stepbench.core.cores import physical_cores
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment
from stepbench.launch.workers.launcher import Launcher

if TYPE_CHECKING:
    from stepbench.catalog.selection import Selection

DEVICE_NODES = {"AMD": Path("/dev/kfd"), "NVIDIA": Path("/dev/nvidiactl")}


def unseen_gpus(machine: Environment) -> list[str]:
    """A sentence for each vendor whose driver is loaded here, if torch sees no GPU at all."""
    if any(each.device != "cpu" for each in machine.devices):
        return []
    return [
        f"an {vendor} GPU's driver is loaded, but torch {machine.pytorch_version} sees no GPU: "
        f"{_why_unseen(vendor, node, machine)}"
        for vendor, node in DEVICE_NODES.items()
        if os.path.exists(node)  # noqa: PTH110 - Path.exists raises where it may not look
    ]


def _why_unseen(vendor: str, node: Path, machine: Environment) -> str:
    build, version = ("ROCm", machine.hip_version) if vendor == "AMD" else ("CUDA", machine.cuda_version)
    if not version:
        return f"this torch is not a {build} build; install one that is"
    if not os.access(node, os.R_OK | os.W_OK):
        return f"this user may not open {node}; join the group that owns it, and log in again"
    if hiding := [name for name in machine.variables or () if name.endswith("_VISIBLE_DEVICES")]:
        return f"check {' and '.join(hiding)}"
    return f"the driver may be too old for this torch's {build} {version}"


def absence(machine: Environment, case: Case) -> str | None:
    if machine.from_device(case.place):
        return None
    what = "CUDA or ROCm" if case.device == "cuda" else case.device
    return f"torch {machine.pytorch_version} sees no {what} device"


def check(selection: Selection, launcher: Launcher, starts_ranks: bool = True) -> None:
    machine, ranks = launcher.machine, selection.axis("world_size") if starts_ranks else ()
    for name in selection.axis("device"):
        check_device(name, machine)
    for device in selection.devices or [Device("cuda")]:
        have, most = len(machine.from_device(device)), max(ranks, default=1)
        if device.type != "cpu" and 0 < have < most:
            raise UsageError(f"--world-size {most} needs {most} GPUs, and torch sees {have} from {device} on")
    if ranks and launcher.in_process:
        raise UsageError("--world-size starts processes, so it cannot be used with --in-process")
    for backend in set(selection.axis("backend")) - {"eager"}:
        launcher.ask("check_backend", backend=backend, compile_options=selection.compile_settings(backend))


def check_cores(ranks: int) -> None:
    """Ranks that share a core would time the scheduler."""
    cores = sum(map(len, physical_cores()))
    if ranks > cores:
        raise UsageError(f"--world-size {ranks} on a CPU needs a core for each rank, and there are {cores}")


def check_device(name: str, machine: Environment) -> None:
    device, torch = Device.parse(name), f"torch {machine.pytorch_version}"
    if device.needs_rocm and not machine.hip_version:
        raise UsageError(f"--device {name}: {torch} is not a ROCm build")
    if not machine.from_device(device):
        seen = ", ".join(each.device for each in machine.devices)
        causes = "".join(f"; {each}" for each in unseen_gpus(machine))
        raise UsageError(f"--device {name}: {torch} sees no such device, only {seen}{causes}")
