"""The one profile driver. It takes further steps after the timed ones, and makes their tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepbench.core.cases.case import Case
from stepbench.core.messages import failures
from stepbench.launch.workers.process import InProcessWorker, Worker
from stepbench.report.console import profile_table
from stepbench.report.escape import one_line

if TYPE_CHECKING:
    from stepbench.worker.timing.runner import BenchmarkRunner

UPDATES = 3


@dataclass(frozen=True)
class Profile:
    """What to show. By default, nothing."""

    operators: bool = False
    """With the phases."""
    traces: Mapping[int, Path] = field(default_factory=dict)
    """Where each rank that writes a trace of the operators puts it. A process on its own is rank 0."""
    modules: bool = False
    markers: bool = False
    """NVTX or ROCTX ranges, for a profiler that was started around this process."""

    def take(self, worker: Worker, case: Case, rank: int = 0) -> list[str]:
        """A table that cannot be had gives way to the reason, since the time is already taken."""

        def table(what: str, show: Callable[[Any], list[str]], **arguments: Any) -> list[str]:
            try:
                return [*show(worker.call(what, **arguments)), ""]
            except Exception as error:
                return [f"no table of {what}: {one_line(failures.classify(error, case).reason)}", ""]

        lines = []
        if self.operators:
            steps, trace = _steps(case), str(self.traces[rank]) if rank in self.traces else None
            written = ["", f"trace, for Perfetto: {trace}"] if trace else []
            lines += [f"profile of {case.name}, from {steps} further steps:", ""]
            lines += table("phases", profile_table.phases, steps=UPDATES)
            lines += table(
                "operators", lambda rows: profile_table.operators(rows) + written, steps=steps, trace=trace
            )
        if self.modules:
            lines += table("modules", profile_table.modules)
        return lines

    def take_here(self, case: Case, bench: BenchmarkRunner) -> list[str]:
        """In the process that measured. Every rank must call it, as they take the steps together."""
        lines = []
        if self.markers:
            from torch.autograd.profiler import emit_nvtx

            with emit_nvtx():
                for _ in range(_steps(case)):
                    bench.workload.step()
            lines = [f"{_steps(case)} further steps ran with NVTX or ROCTX markers", ""]
        return [*lines, *self.take(InProcessWorker(bench=bench), case, bench.ranks.rank)]


def _steps(case: Case) -> int:
    return UPDATES * case.accumulate
