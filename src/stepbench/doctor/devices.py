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
    problems: list[str] = []
    worker: Worker | None = None
    given_up = False

    def ask(what: str, call: str, vital: bool = False, **arguments: Any) -> Any:
        nonlocal worker, given_up
        if given_up:
            return None
        try:
            worker = worker or alive.enter_context(launcher.worker(Case("doctor", device=seen.device)))
            return worker.call(call, device=seen.device, threads=threads, **arguments)
        except CaseFailed as failure:
            if failure.status != "skipped" or vital:
                reason = "out of memory; is it in use?" if failure.status == "oom" else failure.reason
                problems.append(f"{what}: {failure.status}: {reason}")
                worker, given_up = None, vital or failure.status == "timeout"
                alive.close()  # a device's error can stick to its process
            return None

    with contextlib.ExitStack() as alive:
        neighbours = ask("listing its processes", "neighbours")
        ask("the first kernels", "try_kernels", vital=True)
        rates = {name: ask(f"matmul in {name}", "matmul_rate", precision=name) for name in PRECISIONS}
        copies = ask("copying", "copy_rates")
        telemetry = ask("telemetry", "under_load")
    measured = {"threads": threads, "problems": problems, "matmul_flops_per_second": rates}
    answers = (copies or {}) | (neighbours or {}) | {"telemetry": telemetry}
    return wire.from_json(DeviceReport, wire.to_json(seen) | measured | answers)
