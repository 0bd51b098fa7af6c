"""What a result depends on besides its case, and what differs between two results in that."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepbench.core.cases.device import Device
from stepbench.core.results import variables as tuning
from stepbench.core.results.measurement import Measurement

LABELS = {
    "pytorch_version": "torch",
    "torchvision_version": "torchvision",
    "cuda_version": "CUDA",
    "hip_version": "HIP",
    "cudnn_version": "cuDNN",
    "miopen_version": "MIOpen",
    "driver_version": "driver",
    "python_version": "Python",
    "system": "system",
    "release": "kernel",
}


@dataclass(frozen=True)
class Cpu:
    brand_raw: str | None = None
    count: int | None = None


@dataclass(frozen=True)
class SeenDevice:
    device: str = ""
    name: str = ""
    memory_bytes: int | None = None
    architecture: str | None = None
    hardware: str | None = None
    """As `Setup.device_hardware`."""
    uuid: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Environment:
    """Saved as `machine_info`. None is not recorded."""

    node: str | None = None
    slurm_node: str | None = None
    system: str | None = None
    release: str | None = None
    machine: str | None = None
    python_implementation: str | None = None
    python_version: str | None = None
    cpu: Cpu = Cpu()
    threads: int | None = None
    pytorch_version: str | None = None
    pytorch_git_version: str | None = None
    torchvision_version: str | None = None
    cuda_version: str | None = None
    hip_version: str | None = None
    cudnn_version: int | str | None = None
    miopen_version: int | str | None = None
    driver_version: str | None = None
    devices: list[SeenDevice] = field(default_factory=list)
    variables: dict[str, str] | None = None
    variables_method: int = 1
    """Says which names were looked for."""
    packages: dict[str, str] | None = None
    """The version of each installed distribution."""
    imported_from: str | None = None
    """The tool that wrote it, if that is not stepbench."""

    @property
    def host(self) -> str | None:
        """The name that its administrator knows it by."""
        return self.slurm_node or self.node

    @property
    def versions(self) -> dict[str, str]:
        """By label."""
        return {label: str(value) for key, label in LABELS.items() if (value := getattr(self, key))}

    def from_device(self, device: Device) -> list[SeenDevice]:
        """That device and the later ones of its type. Empty if torch does not see it."""
        alike = [seen for seen in self.devices if Device.parse(seen.device).type == device.type]
        return alike[device.index or 0 :]


def differences(
    old: Environment, new: Environment, before: Measurement | None = None, after: Measurement | None = None
) -> list[str]:
    """Such as `torch 2.13.0 -> 2.14.1`. A field that either side did not record is not a difference."""
    was, now = _fields(old, before), _fields(new, after)
    if was.get("torch") != now.get("torch"):
        was.pop("torch commit", None)
    changed = [f"{key} {was[key]} -> {now[key]}" for key in was if key in now and was[key] != now[key]]
    return changed + _variables(old, new)


def _variables(old: Environment, new: Environment) -> list[str]:
    """Which GPU was handed out is no difference, as which host is none."""
    if old.variables is None or new.variables is None:
        return []
    was, now = old.variables, new.variables
    names = [
        name
        for name in sorted({*was, *now} - {*tuning.VISIBILITY, "ZE_AFFINITY_MASK"})
        if was.get(name) != now.get(name)
    ]
    if old.variables_method != new.variables_method:
        method = min(old.variables_method, new.variables_method)
        names = [name for name in names if tuning.is_recorded(name, method)]
    return [f"{name} {was.get(name, 'unset')} -> {now.get(name, 'unset')}" for name in names]


def _fields(environment: Environment, measurement: Measurement | None) -> dict[str, str]:
    fields: dict[str, str | None] = {
        # Our own runs, which list their devices, record every version: there, None is "not installed".
        **dict.fromkeys(LABELS.values() if environment.devices else (), "none"),
        **environment.versions,
        "torch commit": (environment.pytorch_git_version or "")[:10],
        "CPU": environment.cpu.brand_raw,
        "CPU hardware": next((seen.hardware for seen in environment.devices if seen.device == "cpu"), None),
    }
    if measurement:
        setup = measurement.setup
        if setup.runtime != "cpu":
            fields |= {"device": setup.device_name, "hardware": setup.device_hardware}
        fields |= setup.libraries
        fields |= setup.switches or {}
    return {label: value for label, value in fields.items() if value}
