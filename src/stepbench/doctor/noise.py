"""Sources of noise: on the host, from Linux's /sys and /proc below `root`, and on a GPU."""

from __future__ import annotations

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from stepbench.core.results.metrics import Telemetry
from stepbench.doctor.devices import DeviceReport


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "unknown"]
    seen: str
    fix: tuple[str, ...] = ()
    """Shell commands, for the user to run."""
    undo: tuple[str, ...] = ()
    """Those that put back what is set now."""


CPU = "sys/devices/system/cpu"
GOVERNORS = f"{CPU}/cpufreq/policy*/scaling_governor"
# For each driver's switch, the value that turns turbo off.
TURBO_OFF = {f"{CPU}/intel_pstate/no_turbo": "1", f"{CPU}/cpufreq/boost": "0"}
WATCH_SECONDS = 0.5
# An idle desktop or server keeps less than this busy.
QUIET_CORES, QUIET_SHARE = 0.5, 0.05


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip() or None
    except OSError:
        return None


def _write(value: str, *paths: str) -> str:
    return f"echo {shlex.quote(value)} | sudo tee {' '.join('/' + path for path in paths)}"


def governor(root: Path) -> Finding:
    files: dict[str, list[str]] = defaultdict(list)
    for path in sorted(root.glob(GOVERNORS)):
        if name := _read(path):
            files[name].append(path.relative_to(root).as_posix())
    if not files:
        return Finding("governor", "unknown", "the system shows no CPU frequency control")
    if set(files) == {"performance"}:
        return Finding("governor", "ok", "performance")
    if len(files) == 1:
        files = {name: [GOVERNORS] for name in files}
    undo = tuple(_write(name, *paths) for name, paths in files.items() if name != "performance")
    seen = f"{', '.join(files)}: the CPU's clock follows its load"
    return Finding("governor", "warning", seen, (_write("performance", GOVERNORS),), undo)


def turbo(root: Path) -> Finding:
    for path, off in TURBO_OFF.items():
        now = _read(root / path)
        if now == off:
            return Finding("turbo", "ok", "off")
        if now in ("0", "1"):
            seen = "on: the CPU's clock follows its temperature"
            return Finding("turbo", "warning", seen, (_write(off, path),), (_write(now, path),))
    return Finding("turbo", "unknown", "the system shows no switch for it")


def smt(root: Path) -> Finding:
    active, control = _read(root / CPU / "smt/active"), f"{CPU}/smt/control"
    if active == "0":
        return Finding("SMT", "ok", "off")
    if active != "1":
        return Finding("SMT", "unknown", "the system does not say")
    seen, now = "on: a thread's speed depends on what shares its core", _read(root / control) or ""
    if now != "on" and not now.isdigit():
        return Finding("SMT", "warning", f"{seen}; it cannot be switched from here")
    return Finding("SMT", "warning", seen, (_write("off", control),), (_write(now, control),))


def load() -> Finding:
    """Call it before any worker starts."""
    try:
        percents = psutil.cpu_percent(WATCH_SECONDS, percpu=True)
    except (OSError, psutil.Error):
        percents = []
    if not percents:
        return Finding("load", "unknown", "the system does not say")
    busy = sum(percents) / 100
    seen = f"{busy:.1f} of {len(percents)} CPUs are busy"
    if busy <= max(QUIET_CORES, QUIET_SHARE * len(percents)):
        return Finding("load", "ok", seen)
    return Finding("load", "warning", f"{seen}, which lowers the CPU's peaks too; `top` shows what to stop")


def cpu_limit(root: Path, threads: int) -> Finding:
    quotas = list(_quotas(root))
    if not quotas:
        return Finding("CPU limit", "unknown", "the system shows no control group with a CPU quota")
    limit = min((quota for quota in quotas if quota), default=None)
    if limit is None:
        return Finding("CPU limit", "ok", "none")
    seen = f"{limit:g} CPUs for torch's {threads} thread{'s' * (threads > 1)}"
    if limit >= threads:
        return Finding("CPU limit", "ok", seen)
    seen += ": the kernel pauses them whenever the quota is spent"
    if limit < 1:
        return Finding("CPU limit", "warning", f"{seen}; give the container a whole CPU")
    now = os.environ.get("OMP_NUM_THREADS")
    undo = "unset OMP_NUM_THREADS" if now is None else f"export OMP_NUM_THREADS={shlex.quote(now)}"
    return Finding("CPU limit", "warning", seen, (f"export OMP_NUM_THREADS={int(limit)}",), (undo,))


def _quotas(root: Path) -> Iterator[float | None]:
    """In CPUs, or None for no limit, for this process's control group and each one above it."""
    for line in (_read(root / "proc/self/cgroup") or "0::/").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:
                words = (_read(root / "sys/fs/cgroup" / folder / "cpu.max") or "").split()
            elif "cpu" in controllers.split(","):
                first_version = root / "sys/fs/cgroup/cpu" / folder
                words = [_read(first_version / f"cpu.cfs_{part}_us") or "" for part in ("quota", "period")]
            else:
                break
            if len(words) == 2 and words[1].isdigit() and int(words[1]):
                yield int(words[0]) / int(words[1]) if words[0].isdigit() else None


# Of the clock at which the GPU throttled: low enough for it to hold.
STEADY_SHARE = 0.9


def of_gpu(device: DeviceReport, rocm: bool) -> list[Finding]:
    unread = "it could not be read"
    if device.device.startswith("cuda") and not device.address:
        package = "ROCm's amdsmi" if rocm else "nvidia-ml-py"
        unread = f"it needs the Python package {package}, and a GPU that it can find"
    return [_processes(device, unread), _throttling(device, rocm, unread)]


def _processes(device: DeviceReport, unread: str) -> Finding:
    check, pids = f"{device.device} other processes", device.other_processes
    if pids is None:
        return Finding(check, "unknown", unread)
    if not pids:
        return Finding(check, "ok", "none")
    seen = f"in use by process {', '.join(map(str, pids))}; stop it, or choose another GPU with --device"
    return Finding(check, "warning", seen)


def _throttling(device: DeviceReport, rocm: bool, unread: str) -> Finding:
    check, readings = f"{device.device} throttling", device.telemetry or Telemetry()
    reasons = readings.throttling
    if reasons is None:
        return Finding(check, "unknown", unread)
    if set(reasons) <= {"power"}:
        return Finding(
            check, "ok", "only at its power limit, as is usual under full load" if reasons else "none"
        )
    seen = f"{', '.join(reasons)}: it lowered its clocks under load; check its cooling and power supply"
    if not (readings.clock_mhz and device.address):
        return Finding(check, "warning", seen)
    address, clock = shlex.quote(device.address), round(STEADY_SHARE * readings.clock_mhz)
    if rocm:
        fix = f"sudo amd-smi set --gpu {address} --perf-determinism {clock}"
        undo = f"sudo amd-smi reset --gpu {address} --perf-determinism"
    else:
        fix = f"sudo nvidia-smi -i {address} --lock-gpu-clocks={clock},{clock}"
        undo = f"sudo nvidia-smi -i {address} --reset-gpu-clocks"
    return Finding(check, "warning", seen, (fix,), (undo,))
