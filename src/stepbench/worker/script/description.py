"""Makes a script's measurement from its steps: what a step was, and what was left out."""

from __future__ import annotations

import collections
import statistics
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
import torch.distributed as dist

from stepbench.core.cases.case import Case
from stepbench.core.results import warnings as warn
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import STALLED_RATIO
from stepbench.core.results.metrics import Metrics, RankMetrics
from stepbench.core.results.work import VARIES, Work
from stepbench.worker import tensors
from stepbench.worker.script.sampler import StepSampler
from stepbench.worker.script.steps import EVENTS, SKIPPED, Step, Steps
from stepbench.worker.script.updates import BY_HAND
from stepbench.worker.timing import description
from stepbench.worker.timing.sliceable import has_children

T = TypeVar("T")
# Threads of these do nothing for a step. The first is the one that reads the worker's calls.
IDLE_THREADS = ("stepbench", "tqdm", "tensorboard", "tensorboardX")


def why_alone(device: torch.device) -> str | None:
    """What would go on while the script waits for its turn, and so would be hidden."""
    if device.type != "cpu":
        return "the script's host works ahead of its GPU"
    if has_children():
        return "the script has worker processes"
    if dist.is_available() and dist.is_initialized():
        return "the script has a process group"
    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    owners = {
        getattr(getattr(each, "_target", None) or each, "__module__", "").partition(".")[0] for each in others
    }
    return "the script has threads of its own" if owners - set(IDLE_THREADS) else None


def measurement(
    case: Case,
    sampler: StepSampler,
    samples: list[float],
    size: int,
    metrics: Metrics,
    warnings: Sequence[warn.CaseWarning],
) -> Measurement:
    device, ranks = sampler.device, sampler.ranks
    steps = [step for step in sampler.timed if not step.left_out]
    sizes = _constant(tuple(loader.batch_size for loader in step.batches) for step in steps)
    known = [each for each in sizes or () if each]
    items = sum(known) * ranks.size if sizes and len(known) == len(sizes) else None
    work = Work.of(
        replace(
            case,
            world_size=ranks.size,
            batch_size=known[0] if known else 0,
            threads=torch.get_num_threads() if device.type == "cpu" else None,
        ),
        inputs=_signature(steps),
        items_per_step=items,
    )
    setup = replace(
        description.setup_on(device),
        domain="script",
        unit="samples/s",
        built=_definition(sampler.steps, steps),
    )
    loads = any(step.batches for step in steps)
    share = min(1.0, sum(step.waited for step in steps) / sum(step.seconds for step in steps))
    if not sampler.has_ended:  # what it did last was no step
        sampler.note_peak()
    peaks = [int(own[0]) for own in ranks.gather([sampler.peak])] if not sampler.has_ended else [sampler.peak]
    metrics = replace(
        metrics,
        data_wait=share if loads else None,
        loader_cpu_seconds=statistics.fmean(step.loader_cpu_seconds for step in steps) or None,
        peak_memory_bytes=max(peaks) or None,
        resident_bytes=sampler.memory.resident() if device.type == "cpu" else None,
        skipped_updates=sum(step.left_out == SKIPPED for step in sampler.timed),
    )
    if ranks.size > 1 and not sampler.has_ended:
        by_rank = [total / len(steps) for total in sampler.rank_seconds]
        metrics = replace(metrics, ranks=RankMetrics(ranks.names(device), by_rank, peak_memory_bytes=peaks))
    return Measurement(case.name, samples, size, work, setup, metrics, warnings)


def _constant(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _signature(steps: list[Step]) -> str:
    """A size that differs between the steps is marked."""
    if not _constant(tuple(map(len, step.shapes)) for step in steps):
        return VARIES
    return ", ".join(
        "x".join(str(_constant(sizes) or VARIES) for sizes in zip(*shapes, strict=True))
        for shapes in zip(*(step.shapes for step in steps), strict=True)
    )


def _definition(watch: Steps, steps: list[Step]) -> str:
    updates = watch.updates
    others = collections.Counter(name for key, name in updates.names.items() if key != updates.lead)
    parts = [f"{count} more optimizer{'s' * (count > 1)} ({name})" for name, count in others.items()]
    for one, many, counts in (
        ("batch", "batches", [len(step.batches) for step in steps]),
        ("backward pass", "backward passes", [step.backward_passes for step in steps]),
    ):
        if (mean := statistics.fmean(counts)) and mean != 1:
            parts.append(f"{mean:.3g} {many if mean > 1 else f'of a {one}'}")
    held = watch.usual | ({event for step in steps for event in step.events} if watch.keeps_all else set())
    parts += [event if event in watch.usual else f"now and then {event}" for event in EVENTS if event in held]
    lead = updates.lead if updates.lead in BY_HAND else f"{updates.names.get(updates.lead)}.step()"
    return f"from one {lead} to the next" + f", with {', '.join(parts)}" * bool(parts)


def warnings_about(sampler: StepSampler, samples: list[float]) -> list[warn.CaseWarning]:
    warnings, timed = [], [step for step in sampler.timed if step.seconds]
    if left_out := collections.Counter(step.left_out for step in sampler.timed if step.left_out):
        with_them = statistics.fmean(step.seconds for step in timed) if timed == sampler.timed else None
        warnings.append(warn.left_out(left_out, with_them))
    if (ratio := statistics.fmean(samples) / statistics.median(samples)) > STALLED_RATIO:
        warnings.append(warn.uneven(ratio))
    if sampler.ranks.size == 1 and tensors.has_non_finite(sampler.steps.updates.weights):
        warnings.append(warn.diverged())
    return warnings
