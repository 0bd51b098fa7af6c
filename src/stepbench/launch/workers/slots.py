"""Gives each of several processes its own cores and its own GPU.

The table of free slots is a folder of file locks, so a process that dies gives its slot back.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stepbench.core.cases.case import Case
from stepbench.core.cores import physical_cores
from stepbench.core.messages import lifetime


@dataclass(frozen=True)
class Slot:
    cores: Sequence[int]
    threads: int
    device: str
    tenants: Sequence[Path]

    def place(self, case: Case) -> Case:
        threads = case.threads or (self.threads if case.device_type == "cpu" else None)
        return replace(case, device=self.device, threads=threads)

    def occupy(self, pid: int) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            line = f"{pid} {psutil.Process(pid).create_time()}"
            for path in self.tenants:
                with path.open("a") as file:
                    print(line, file=file)


class Slots:
    def __init__(self, folder: Path, processes: int, most_threads: int = 1) -> None:
        cores = physical_cores()
        shares = max(1, min(processes, len(cores) // most_threads))
        self._threads = (
            len(cores) // shares
        )  # equal shares, so that a case's work does not depend on its slot
        groups = (cores[share * self._threads : (share + 1) * self._threads] for share in range(shares))
        self._shares = {
            f"cores-{i}": [cpu for core in group for cpu in core] for i, group in enumerate(groups)
        }
        self._folder = folder

    @contextlib.contextmanager
    def hold(self, case: Case, gpus: int, threads: int) -> Iterator[Slot]:
        """Waits for a free slot. There are `gpus` devices of the case's type, and torch would use `threads`."""
        with contextlib.ExitStack() as held:
            device, names = case.device, []
            if case.device_type != "cpu" and gpus:
                choices = [device] if ":" in device else [f"{device}:{index}" for index in range(gpus)]
                device = self._take(choices, held)
                names.append(device)
            share = self._take(list(self._shares), held)
            tenants = [self._path(name, ".tenants") for name in (*names, share)]
            yield Slot(self._shares[share], min(threads, self._threads), device, tenants)

    def _path(self, name: str, suffix: str) -> Path:
        return self._folder / (name.replace(":", "-") + suffix)

    def _take(self, names: list[str], held: contextlib.ExitStack) -> str:
        import filelock

        while True:
            for name in names:
                with contextlib.suppress(filelock.Timeout):
                    held.enter_context(filelock.FileLock(self._path(name, ".lock"), timeout=0))
                    _evict(self._path(name, ".tenants"))
                    return name
            time.sleep(0.05)


def _evict(tenants: Path) -> None:
    """When a holder crashes, its lock is free a moment before its workers have gone."""
    import psutil

    for line in tenants.read_text().splitlines() if tenants.exists() else ():
        pid, created = line.split()
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(int(pid))
            while process.create_time() == float(created) and process.status() != psutil.STATUS_ZOMBIE:
                lifetime.kill_group(process.pid)
                time.sleep(0.02)
    tenants.unlink(missing_ok=True)
