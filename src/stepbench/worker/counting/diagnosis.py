"""A case's untimed process: its counts and FLOPs, and its kernels' time on a GPU.

A profile slows every later GPU step of its process, and can crash it. So none runs in a process that is timed.
"""

from __future__ import annotations

from dataclasses import replace

from stepbench.core.messages.job import Job
from stepbench.core.results import warnings as warn
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.worker.counting import counts, memory, profiler, threads
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import sampling
from stepbench.worker.timing.first_steps import FirstSteps
from stepbench.worker.timing.sampler import Sampler

# Before its kernels are traced, a GPU works for this long, so that its clocks rise.
WARMUP_SECONDS = 0.2


def diagnose(job: Job, ranks: Ranks) -> Diagnostics:
    foreign = memory.Baseline.storages()
    with threads.starts() as started:
        workload = Workload(job.spec, job.case, ranks.rank)
        sampler = Sampler(workload, ranks, job.budget.disable_gc)
        profiler.allow_tracing(workload.device)
        first = FirstSteps(workload, sampler.take, foreign)
        counted = first.run()
    if (
        counted.metrics.counts
        and ranks.largest(len(started))
        and threads.run_operators(workload, first.multiple)
    ):
        counted = counts.Counted(problem="the step runs operators in threads of its own")
    metrics = counted.metrics
    on_cpu = workload.device.type == "cpu"
    warnings = [warn.uncounted(counted.problem)] if counted.problem else []
    # A CPU has no other kernel for attention with dropout.
    if "math" in (metrics.attention_kernels or ()) and not (on_cpu and job.case.mode == "train"):
        warnings.append(warn.math_attention())
    if on_cpu:
        return Diagnostics(metrics, warnings)
    brief = replace(job.budget, min_rounds=1, max_time=min(WARMUP_SECONDS, job.budget.max_time))
    step_seconds = sampling.collect(sampler.take, brief, first.multiple)[-1]
    steps = sampling.steps_per_sample(step_seconds, job.budget, first.multiple)
    return Diagnostics(metrics, warnings, profiler.device_seconds(workload, steps))
