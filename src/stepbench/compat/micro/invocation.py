"""One invocation: measures its case, and then prints and saves as ROCm's script does."""

from __future__ import annotations

import argparse
import time

from stepbench.compat.micro import summary
from stepbench.compat.micro.layout import Placement, place
from stepbench.compat.micro.request import Request
from stepbench.core import values
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.launch import preflight
from stepbench.launch.profiling import Profile
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

# The ranks end together. Rank 0 lets the others print first, as scripts take the last line for the job's.
LEADER_WAIT_SECONDS = 0.5
# By kind, for the warnings whose usual advice names options that this command lacks.
OWN_WARNINGS = {
    "emulated": "the device has no native arithmetic in this precision, so it can be far slower than fp32",
    "unsettled": "the step time had not settled when warm-up ended; more --iterations lessen the effect",
    "few-samples": "few steps were timed; raise --iterations",
    "host-bound": "the GPU was often idle, so this times the host more than the GPU; try a larger --batch-size",
    "skipped-updates": "the loss scaler skipped updates in timed steps, which then did less work",
}


def run(args: argparse.Namespace) -> None:
    request = Request.read(args)
    # In this process, so that a profiler that was started around it sees the steps and their end.
    launcher = Launcher(timeout=values.seconds(args.case_timeout, "--case-timeout"), in_process=True)
    placement = place(args, request.batch_size, launcher.machine)
    case = request.case(placement.axes)
    launcher.ask("check_backend", backend=case.backend, compile_options=case.compile_options)
    request.files.prepare(placement.leads, placement.ranks)
    if case.device_type == "cpu":
        over = ", over gloo" if placement.members else ""
        summary.note("WARNING", f"torch sees no CUDA or ROCm GPU, so this runs on the CPU{over}")
        for warning in preflight.unseen_gpus(launcher.machine):
            summary.note("WARNING", warning)
    task = Task(launcher, request.spec, case, request.budget)
    traces, on_gpu = request.files.traces(placement.ranks), case.device_type == "cuda"
    operators = bool(traces) or (args.autograd_profiler and not on_gpu)
    profile = Profile(operators, traces, args.flops_prof_step > 0, args.autograd_profiler and on_gpu)
    try:
        measurement, tables = task.measure_here(profile, placement.members, placement.device_ids)
    except CaseFailed as failure:
        raise CaseFailed(failure.status, summary.unmistakable(failure.reason), failure.detail) from None
    _report(request, placement, measurement, tables, args.throughput_first)


def _report(
    request: Request,
    placement: Placement,
    measurement: Measurement,
    tables: list[str],
    throughput_first: bool,
) -> None:
    ranks = placement.ranks
    text = list(map(summary.unmistakable, tables)) if placement.leads else []
    in_order: list[int | None] = [*sorted(ranks, key=lambda rank: rank == 0)]
    for rank in in_order or [None]:
        text += summary.lines(request.network, measurement, rank, throughput_first)
    if 0 in ranks and len(ranks) < measurement.work.case.world_size:
        time.sleep(LEADER_WAIT_SECONDS)
    try:
        if placement.leads:
            _remark(measurement)
            for path in request.files.save(summary.Result.overall(measurement)):
                summary.note("INFO", f"saved: {path}")
    except (OSError, UsageError) as error:
        raise CaseFailed("error", f"could not save the result: {error}") from None
    finally:
        print("\n".join([*text, ""]), end="", flush=True)  # in one write, so that ranks' lines do not mix


def _remark(measurement: Measurement) -> None:
    metrics, steps = measurement.metrics, len(measurement.samples) * measurement.steps_per_sample
    warmup = sum(phase.steps for phase in metrics.warmup or ())
    summary.note("INFO", f"timed {steps} steps on {measurement.setup.device_name}, after {warmup} to warm up")
    if metrics.compile and metrics.compile.seconds:
        summary.note("INFO", f"compiling took {metrics.compile.seconds:.1f} s, which is not in the time")
    for warning in measurement.warnings:
        summary.note("WARNING", f"{warning.kind}: {OWN_WARNINGS.get(warning.kind, warning.text)}")
