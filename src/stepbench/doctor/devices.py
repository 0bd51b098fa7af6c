"""Examines a device through workers, so that one that crashes or hangs is reported and not suffered."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from stepbench.core import wire
from stepbench.core.cases.case import Case
from stepbench.core.errors import CaseFailed
from stepbench.core.results.environment import SeenDevice
from stepbench.core.results.metrics import Telemetry
from stepbench.launch.workers.launcher import Launcher
from stepbench.launch.workers.process import Worker

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class DeviceReport(SeenDevice):
    """What could not be measured is None."""

    threads: int | None = None
    """A CPU's."""
    problems: list[str] = field(default_factory=list)
    matmul_flops_per_second: dict[str, float | None] = field(default_factory=dict)
    """By precision."""
    copy_bytes_per_second: float | None = None
    upload_bytes_per_second: float | None = None
    address: str | None = None
    """As the vendor's tools name the GPU."""
    other_processes: list[int] | None = None
    telemetry: Telemetry | None = None


def examine(launcher: Launcher, seen: SeenDevice, threads: int | None = None) -> DeviceReport:
    threads = (threads or launcher.machine.threads) if seen.device == "cpu" else None
    with contextlib.closing(DeviceCheck(launcher, seen.device, threads)) as exam:
        neighbours = exam.ask("listing its processes", "neighbours")
        exam.ask("the first kernels", "try_kernels", vital=True)
        rates = {name: exam.ask(f"matmul in {name}", "matmul_rate", precision=name) for name in PRECISIONS}
        copies = exam.ask("copying", "copy_rates")
        telemetry = exam.ask("telemetry", "under_load")
    measured = {"threads": threads, "problems": exam.problems, "matmul_flops_per_second": rates}
    answers = (copies or {}) | (neighbours or {}) | {"telemetry": telemetry}
    return wire.from_json(DeviceReport, wire.to_json(seen) | measured | answers)


class DeviceCheck:
    def __init__(self, launcher: Launcher, device: str, threads: int | None) -> None:
        self.problems: list[str] = []
        self._launcher, self._device, self._threads = launcher, device, threads
        self._stack = contextlib.ExitStack()
        self._worker: Worker | None = None
        self._given_up = False

    def ask(self, what: str, call: str, vital: bool = False, **arguments: Any) -> Any:
        if self._given_up:
            return None
        try:
            if self._worker is None:
                case = Case("doctor", device=self._device)
                self._worker = self._stack.enter_context(self._launcher.worker(case))
            return self._worker.call(call, device=self._device, threads=self._threads, **arguments)
        except CaseFailed as failure:
            if failure.status != "skipped" or vital:
                reason = "out of memory; is it in use?" if failure.status == "oom" else failure.reason
                self.problems.append(f"{what}: {failure.status}: {reason}")
                self._given_up = vital or failure.status == "timeout"
                self.close()  # a device's error can stick to its process
            return None

    def close(self) -> None:
        self._stack.close()
        self._worker = None
