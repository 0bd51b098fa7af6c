"""The calls that a worker answers. Arguments and results are JSON values."""

from __future__ import annotations

import contextlib
import io
import os
import runpy
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stepbench.core import wire
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.messages.job import Job, Ready
from stepbench.worker import forking, layout
from stepbench.worker.checks import agreement, sanity
from stepbench.worker.counting import diagnosis, flops, lines, profiler
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.script import program
from stepbench.worker.sensors import machine, roofline
from stepbench.worker.step import compiler, model_file
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import pinning
from stepbench.worker.timing.runner import BenchmarkRunner

Json = dict[str, Any]


class Session:
    bench: BenchmarkRunner

    def __init__(self, bench: BenchmarkRunner | None = None, own_process: bool = False) -> None:
        self._own_process = own_process
        self.case: Case | None = None
        if bench:
            self.bench = bench

    def _job(self, job: Json) -> tuple[ModelSpec, Case]:
        asked = wire.from_json(Job, job)
        self.case = asked.case
        return asked.spec, asked.case

    def _untimed(self, job: Json) -> tuple[ModelSpec, Case]:
        spec, case = self._job(job)
        if self._own_process:
            pinning.stop_spinning(case)
        return spec, case

    def environment(self) -> Json:
        return machine.describe()

    def check_backend(self, backend: str, compile_options: str | None) -> None:
        compiler.check(backend, compile_options)

    def describe(self, spec: Json) -> Json:
        return model_file.describe(wire.from_json(ModelSpec, spec))

    def has_benchmark(self, spec: Json) -> bool:
        return model_file.has_benchmark(wire.from_json(ModelSpec, spec))

    def info(self, job: Json) -> Json:
        return flops.without_running(*self._job(job))

    def pin(self, cores: list[int]) -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)

    def enter(self, python_path: str, cwd: str | None) -> bool:
        return forking.enter(python_path, cwd)

    def load(self, job: Json, fixtures: bool) -> bool:
        """Does what the case's workers can share, and says whether they may then be forked from this one."""
        spec, case = self._job(job)
        if spec.script:
            return forking.stays_forkable(lambda: program.preload(spec), "cuda")
        return forking.stays_forkable(lambda: model_file.load(spec, case, fixtures), case.device_type)

    def run_module(self, name: str, arguments: list[str], variables: dict[str, str]) -> str:
        """As `python -m` does, with torch imported already. Returns what it printed."""
        os.environ.update(variables)
        sys.argv[1:], sys.path[:0] = arguments, [str(Path.cwd())]
        printed = io.StringIO()
        with (
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            contextlib.suppress(SystemExit),
        ):
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        return printed.getvalue()

    def tear_down(self) -> None:
        model_file.tear_down()

    def sanity(self, job: Json) -> None:
        sanity.check(Workload(*self._job(job)))

    def prepare(self, job: Json) -> Json:
        budget = wire.from_json(Job, job).budget
        if self._own_process:
            layout.pad()
        self.bench = BenchmarkRunner(*self._job(job), budget, shares_process=not self._own_process)
        return wire.to_json(Ready(self.bench.warmup.step_seconds, self.bench.size, model_file.users_files()))

    def imports(self) -> list[str]:
        return model_file.users_files()

    def measure(self) -> Json:
        return asdict(self.bench.measure())

    def samples(self, size: int, count: int) -> list[float]:
        return self.bench.samples(size, count)

    def sliced_sample(self, steps: int) -> Json:
        return asdict(self.bench.sliced_sample(steps))

    def obstacle(self, steps: int) -> str | None:
        return self.bench.obstacle(steps)

    def is_crowded(self) -> bool:
        return bool(self.bench.crowding() and self.bench.activity and self.bench.activity.helpers)

    def stop_spinning(self) -> None:
        self.bench.stop_spinning(self.bench.case)

    def cores(self) -> list[int]:
        assert self.bench.activity
        return self.bench.pins.cores(self.bench.activity.helpers)

    def pin_threads(self, cores: list[int]) -> None:
        assert self.bench.activity
        self.bench.pins.place(self.bench.activity.helpers, cores)

    def finish(self, samples: list[float]) -> Json:
        return asdict(self.bench.finish(samples))

    def diagnose(self, job: Json) -> Json:
        self._untimed(job)
        return asdict(diagnosis.diagnose(wire.from_json(Job, job), Ranks()))

    def measure_ranks(self, job: Json, timeout: float, backend: str | None) -> list[Json]:
        from stepbench.worker.ranks import distributed, elastic

        return elastic.run_ranks(distributed.timed, wire.from_json(Job, job), timeout, backend)

    def diagnose_ranks(self, job: Json, timeout: float, backend: str | None) -> Json:
        from stepbench.worker.ranks import distributed, elastic

        return elastic.run_ranks(distributed.untimed, wire.from_json(Job, job), timeout, backend)[0]

    def operators(self, steps: int, trace: str | None = None) -> Json:
        return profiler.operators(self.bench.workload, steps, trace)

    def lines(self, steps: int, files: list[str], detailed: bool) -> Json:
        return asdict(lines.profile(self.bench.workload, steps, files, detailed))

    def phases(self, steps: int) -> Json:
        return profiler.phases(self.bench.workload, steps)

    def modules(self) -> list[Json]:
        return profiler.modules(self.bench.workload)

    def export_answer(self, job: Json, path: str, precision: str) -> None:
        agreement.export(Workload(*self._untimed(job)), path, precision)

    def compare_answer(self, job: Json, path: str, precision: str) -> Json:
        return asdict(agreement.against_export(Workload(*self._untimed(job)), path, precision))

    def neighbours(self, device: str, threads: int | None) -> Json:
        return roofline.neighbours(roofline.select(device, threads))

    def try_kernels(self, device: str, threads: int | None) -> None:
        roofline.try_kernels(roofline.select(device, threads))

    def matmul_rate(self, device: str, threads: int | None, precision: str) -> float:
        return roofline.matmul_rate(roofline.select(device, threads), precision)

    def copy_rates(self, device: str, threads: int | None) -> Json:
        return roofline.copy_rates(roofline.select(device, threads))

    def under_load(self, device: str, threads: int | None) -> Json | None:
        return roofline.under_load(roofline.select(device, threads))
