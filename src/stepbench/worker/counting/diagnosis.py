"""A case's untimed process: its counts and FLOPs, its peak memory on a CPU, and its kernels' time on a GPU.

A profile slows every later GPU step of its process, and the allocator that steadies times on a CPU keeps memory
that a bare process would give back. So none of this can be had from a process that is timed.
"""

from __future__ import annotations

import math
from dataclasses import replace

from stepbench.core.messages.job import Job
from stepbench.core.results import warnings as warn
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.metrics import Metrics, RankMetrics
from stepbench.worker.counting import counts, memory, profiler
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import sampling
from stepbench.worker.timing.first_steps import FirstSteps
from stepbench.worker.timing.sampler import Sampler

# After the counted step, steps go on for this long, so that a GPU's clocks rise and the heap takes its shape.
STEADY_SECONDS = 0.2
LEAST_UPDATES = 1


def diagnose(job: Job, ranks: Ranks, own_process: bool = True) -> Diagnostics:
    """In a process that it shares, other cases' memory cannot be told from its own."""
    foreign = counts.live_storages()
    peak = memory.PeakMemory()
    workload = Workload(job.spec, replace(job.case, allocator="system"), ranks.rank)
    case, on_cpu = workload.case, workload.device.type == "cpu"
    sampler = Sampler(workload, ranks, job.budget.disable_gc)
    profiler.allow_tracing(workload.device)
    first = FirstSteps(workload, sampler.take, foreign, peak.aside)
    counted = first.run()
    metrics = Metrics(
        counts=counted.counts,
        flops_per_step=counted.flops,
        decode_bytes=counted.decode_bytes,
        attention_kernels=counted.attention_kernels,
    )
    warnings = [warn.uncounted(counted.problem)] if counted.problem else []
    # A CPU has no other kernel for attention with dropout.
    if "math" in (counted.attention_kernels or ()) and not (on_cpu and case.mode == "train"):
        warnings.append(warn.math_attention())
    if on_cpu and not own_process:
        return Diagnostics(metrics, warnings)
    peak.reset(workload.device)
    steady = replace(job.budget, min_rounds=LEAST_UPDATES, max_time=min(STEADY_SECONDS, job.budget.max_time))
    step_seconds = sampling.collect(sampler.take, steady, first.multiple)[-1]
    if not on_cpu:
        steps = sampling.steps_per_sample(step_seconds, job.budget, first.multiple)
        return Diagnostics(metrics, warnings, profiler.device_seconds(workload, steps))
    if (resident := peak.read(workload.device)) is None:
        return Diagnostics(metrics, warnings)
    # The kernel's count is coarse, and for a tiny model can come out below its tensors alone.
    least = (counted.counts and counted.counts.peak_tensor_bytes) or workload.weight_bytes
    own = max(resident - workload.spare_bytes, least)
    by_rank = [math.ceil(size) for (size,) in ranks.gather([own])]
    of_ranks = RankMetrics(peak_memory_bytes=by_rank) if case.has_ranks else None
    return Diagnostics(replace(metrics, peak_memory_bytes=own or None, ranks=of_ranks), warnings)
