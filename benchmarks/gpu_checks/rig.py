"""What every check uses: workers on one GPU, and the lines that it reports."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from stepbench import Case, CaseFailed, Measurement, UsageError
from stepbench.core import wire
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.messages.job import Job
from stepbench.launch.preflight import unseen_gpus
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.launch.workers.process import ProcessWorker, Worker

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PASSED, FAILED, SKIPPED, SIMULATED, LATE = "pass", "FAIL", "skip", "fake", "late"
SAMPLE_SECONDS = 0.5
T = TypeVar("T")


@dataclass(frozen=True)
class Line:
    status: str
    text: str
    detail: str = ""


Lines = Iterator[Line]


def held(passed: object, text: str) -> Line:
    """For what the fake GPU shows as a GPU does: torch's dispatcher and its allocator are real there."""
    return Line(PASSED if passed else FAILED, text)


def skipped(text: str) -> Line:
    return Line(SKIPPED, text)


def warning_kinds(result: Measurement) -> list[str]:
    return sorted({each.kind for each in result.warnings})


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3f} ms"


def mebibytes(size: float | None) -> str:
    return "unknown" if size is None else f"{size / 2**20:.0f} MiB"


def planted(case: Case) -> ModelSpec:
    return ModelSpec(case.model, str(HERE / "planted.py"), unit="tokens" if case.seq_len else "samples")


class Rig:
    def __init__(self, launcher: Launcher, device: str, quick: bool) -> None:
        self.launcher, self.device, self.quick = launcher, device, quick
        self.machine = machine = launcher.machine
        self._outside: Worker | None = None
        gpus = {each.device: each for each in machine.devices}
        if not device.startswith("cuda:") or device not in gpus:
            lack = f"torch {machine.pytorch_version} sees no CUDA or ROCm GPU called {device}"
            raise UsageError("; ".join([f"{lack}, only {', '.join(gpus)}", *unseen_gpus(machine)]))
        self.gpu = gpus[device]
        self.simulated = self.gpu.name == "Fake GPU"

    @property
    def description(self) -> str:
        versions = [f"{label} {version}" for label, version in self.machine.versions.items()]
        return ", ".join([f"{self.device} {self.gpu.name} ({self.gpu.hardware})", *versions])

    def on_gpu(self, passed: object, text: str, needs: str) -> Line:
        """For what only a GPU can show, and only at full size."""
        if self.simulated:
            return Line(SIMULATED, f"{text} (the fake GPU has no {needs})")
        return skipped(f"{text} (not judged with --quick)") if self.quick else held(passed, text)

    def failure(self, what: str, failure: CaseFailed) -> Line:
        status = SKIPPED if failure.status == "skipped" else FAILED
        return Line(status, f"{what}: {failure.status}: {failure.reason}", failure.detail)

    def some(self, choices: Sequence[T], count: int = 1) -> Sequence[T]:
        return choices[:count] if self.quick else choices

    def case(self, model: str = "cnn", mode: str = "train", batch_size: int = 64, **fields: Any) -> Case:
        return Case(
            model, mode, self.device, batch_size=min(batch_size, 2) if self.quick else batch_size, **fields
        )

    def budget(self, seconds: float = SAMPLE_SECONDS, counts: bool = True) -> Budget:
        usual = Budget(max_time=seconds, counts=counts)
        return (
            replace(usual, min_rounds=2, max_time=0, min_time=0, max_warmup_steps=2) if self.quick else usual
        )

    def ask(self, call: str, case: Case, **arguments: Any) -> Any:
        with self.launcher.worker(case) as worker:
            return worker.call(call, job=wire.to_json(Job(planted(case), case, self.budget())), **arguments)

    @contextlib.contextmanager
    def measured(
        self, case: Case, spec: ModelSpec | None = None, budget: Budget | None = None
    ) -> Iterator[tuple[Measurement, Worker]]:
        """With its timed worker, for a profile."""
        task = self.task(case, spec, budget)
        with task.worker() as worker:
            task.prepare(worker)
            yield task.merged([wire.from_json(Measurement, worker.call("measure"))]), worker

    def measure(self, case: Case, spec: ModelSpec | None = None, budget: Budget | None = None) -> Measurement:
        return self.task(case, spec, budget).measure()

    def task(self, case: Case, spec: ModelSpec | None = None, budget: Budget | None = None) -> Task:
        return Task(self.launcher, spec or planted(case), case, budget or self.budget())

    def ask_outside(self, call: str, **arguments: Any) -> Any:
        """Calls a function of outside.py, in a process that is no worker of stepbench's."""
        self._outside = self._outside or _start_outside(self.launcher.timeout)
        try:
            return self._outside.call(call, **arguments)
        except BaseException as error:
            if not (isinstance(error, CaseFailed) and error.status == "skipped"):
                self.close()  # a GPU's error can stick to the process, and a late reply would be the next one's
            raise

    def close(self) -> None:
        if self._outside:
            self._outside.close()
            self._outside = None


def _start_outside(timeout: float) -> Worker:
    log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the process
    paths = [str(ROOT / "src"), str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.Popen(
        [sys.executable, "-m", "gpu_checks.outside"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        text=True,
        start_new_session=True,
    )
    assert process.stdin is not None and process.stdout is not None
    return ProcessWorker(process.pid, (process.stdin, process.stdout), log, process.poll, timeout, None)
