"""Joins the measurements of one case's processes, and works out the metrics that follow from them."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from stepbench.core.results import warnings as warn
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import STEPS_FOR_PERCENTILE, GenerationMetrics, Latency, TokenLatency

NOISY_SPREAD = 0.15
# A mean and a median this many times apart describe different things.
STALLED_RATIO = 1.25
# Below this share of a step, the device waits for the host for long enough to change how GPUs rank.
HOST_BOUND = 0.7
T = TypeVar("T")


def merge(parts: Sequence[Measurement], diagnostics: Diagnostics = Diagnostics()) -> Measurement:  # noqa: B008
    whole = replace(parts[0], samples=[sample for part in parts for sample in part.samples])
    case, untimed = whole.work.case, diagnostics.metrics
    if untimed.flops_per_step:
        untimed = replace(untimed, flops_per_step=round(untimed.flops_per_step * case.world_size))
    metrics = replace(_merged([*(part.metrics for part in parts), untimed]), throughput=whole.throughput)
    if metrics.first_token_seconds:
        metrics = replace(
            metrics, generation=_generation(whole, metrics.first_token_seconds, metrics.decode_bytes)
        )
    last_with = {warning.kind: part for part in parts for warning in part.warnings}
    warnings = [
        warning for kind, part in last_with.items() for warning in part.warnings if warning.kind == kind
    ]
    warnings += diagnostics.warnings
    if diagnostics.device_seconds:
        busy = min(1.0, diagnostics.device_seconds / whole.median)
        metrics = replace(metrics, device_busy=busy)
        if busy < HOST_BOUND:
            warnings.append(warn.host_bound(busy, case.batch_size, case.backend))
    if singles := metrics.latency_seconds:
        tokens = TokenLatency(*_percentiles(metrics.token_seconds)) if metrics.token_seconds else None
        latency = Latency(*_percentiles(singles))
        metrics = replace(
            metrics, latency=latency, token_latency=tokens, latency_seconds=None, token_seconds=None
        )
        if latency.p99 is None:
            warnings.append(warn.no_p99(len(singles), STEPS_FOR_PERCENTILE[99]))
    if whole.spread and whole.spread > NOISY_SPREAD:
        warnings.append(warn.noisy(whole.spread))
    # Within each process, since processes can differ in speed without any step stalling.
    ratio = statistics.median(part.mean / part.median for part in parts)
    if max(ratio, 1 / ratio) > STALLED_RATIO and not case.rules.uses_mean:
        warnings.append(warn.stalls(ratio))
    return replace(whole, metrics=metrics, warnings=warnings)


def _percentiles(times: list[float]) -> list[float | None]:
    """Each is a time that was measured: the least that this share of the steps did not exceed."""
    ordered = sorted(times)
    return [
        ordered[math.ceil(len(times) * percent / 100) - 1] if len(times) >= least else None
        for percent, least in STEPS_FOR_PERCENTILE.items()
    ]


def _merged(parts: Sequence[T]) -> T:
    """Each field as its row in the list of metrics says. A group of them has no rule of its own."""
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(parts[0]):  # type: ignore[arg-type]
        if known := [value for part in parts if (value := getattr(part, field.name)) is not None]:
            fields[field.name] = field.metadata.get("merge", _merged)(known)
    return type(parts[0])(**fields)


def _generation(whole: Measurement, firsts: list[float], decode_bytes: float | None) -> GenerationMetrics:
    """The prefill gives the first token, so N new tokens have N-1 decode steps. Times are medians; rates are not."""
    case = whole.work.case
    steps, sequences = (case.new_tokens or 1) - 1, case.batch_size * case.world_size
    batch_known = whole.work.items_per_step is not None
    decodes = [total - first for total, first in zip(whole.samples, firsts, strict=True)]
    prefill, decoding = statistics.fmean(firsts), statistics.fmean(decodes)
    return GenerationMetrics(
        time_to_first_token=statistics.median(firsts),
        prefill_tokens_per_second=sequences * case.seq_len / prefill
        if case.seq_len and batch_known
        else None,
        time_per_output_token=statistics.median(decodes) / steps if steps else None,
        decode_tokens_per_second=sequences * steps / decoding if steps and batch_known else None,
        decode_bytes_per_second=decode_bytes * steps / decoding if steps and decode_bytes else None,
    )
