"""What a measurement reports besides its times, for models whose right figures are known."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch
from planted_cases import bench, chosen, measured, warned

from stepbench.core import wire
from stepbench.core.cases.budget import Budget
from stepbench.core.messages.job import Job
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.merge import merge
from stepbench.core.results.metrics import Latency, Metrics
from stepbench.worker.counting import profiler
from stepbench.worker.session import Session
from stepbench.worker.timing import sampling

pytestmark = pytest.mark.slow

ROW, WEIGHT = 64 * 4, 64 * 64 * 4
TEN_SAMPLES = Budget(min_rounds=10, max_time=0, min_time=0, max_warmup_steps=2)


@pytest.mark.parametrize("mode", ["eval", "train", "generate"])
def test_no_tensor_outlives_its_step_with_the_collector_off(mode):
    prepared, seen = bench("habit_none", TEN_SAMPLES, mode=mode), []
    prepared.workload.module.register_forward_hook(lambda _, __, output: seen.append(weakref.ref(output)))
    gc.disable()
    try:
        prepared.samples(1, 10)
        prepared.workload.output = None
        assert len(seen) >= 10
        assert not any(each() is not None for each in seen)
    finally:
        gc.enable()


def test_counts_are_those_of_the_step_alone():
    counts = measured("habit_copies", batch_size=2).metrics.counts
    assert counts.by_operator["aten::mm 2x64, 64x64"] == 1
    assert counts.by_operator["aten::clone 1024x2x64"] == 2
    assert not any("amin" in name for name in counts.by_operator)
    assert (counts.operators, counts.waits) == (sum(counts.by_operator.values()), 0)
    assert counts.allocated_bytes == (2 + 2 * 2048) * ROW
    assert counts.peak_tensor_bytes == WEIGHT + 2 * ROW + counts.allocated_bytes


def test_waits_are_counted_on_a_cpu_and_an_optimizers_step_count_is_none():
    assert measured("habit_waits").metrics.counts.waits == 4
    assert measured("habit_none", mode="train", optimizer="adamw").metrics.counts.waits == 0


def test_peak_tensor_memory_holds_gradients_and_the_optimizers_state():
    peak = measured("habit_none", mode="train", batch_size=1).metrics.counts.peak_tensor_bytes
    assert 3 * WEIGHT < peak < 3 * WEIGHT + 8 * ROW


def test_an_error_in_the_first_step_alone_is_the_cases():
    with pytest.raises(ValueError, match="only once"):
        bench("habit_fails_first")


def test_a_fixed_input_that_is_as_wide_as_the_batch_is_warned_of():
    assert "batch-ignored" in warned(measured("habit_fixed", batch_size=16))
    assert "batch-ignored" not in warned(measured("habit_none", batch_size=16))


def test_no_step_is_dropped_so_no_stall_is_hidden():
    prepared = bench("habit_stalls", replace(TEN_SAMPLES, min_rounds=8))
    sleeps = prepared.workload.module.kept
    sleeps.clear()
    samples = prepared.measure().samples
    assert len(sleeps) == 8
    assert all(sample >= sleep for sample, sleep in zip(samples, sleeps, strict=True))


@pytest.mark.parametrize(
    ("samples", "stalls"),
    [
        ([1, 1, 1, 5] * 3, True),
        ([3, 1] * 4 + [3], True),
        ([1] * 9 + [11], True),
        ([1, 1.1, 1.5, 0.9, 1], False),
    ],
)
def test_a_mean_far_from_the_median_is_warned_of(samples, stalls):
    assert ("stalls" in warned(merge([Measurement("case", samples)]))) == stalls


def test_in_a_shared_process_the_peak_is_unknown_and_counts_are_equal():
    def in_process():
        session = Session()
        session.prepare(job := wire.to_json(Job(*chosen("habit_copies"), TEN_SAMPLES)))
        timed = wire.from_json(Measurement, session.measure())
        return session, merge([timed], wire.from_json(Diagnostics, session.diagnose(job))).metrics

    (_, first), (_, second) = in_process(), in_process()
    assert first.peak_memory_bytes is second.peak_memory_bytes is None
    assert first.counts == second.counts


def test_the_attention_kernel_is_saved_and_the_math_one_warned_of():
    fused, fallen = measured("habit_attends"), measured("habit_attends_slowly")
    assert (fused.metrics.attention_kernels, fallen.metrics.attention_kernels) == (["flash"], ["math"])
    assert "math-attention" in warned(fallen).keys() - warned(fused).keys()


def test_out_of_memory_in_the_eager_check_keeps_the_measurement():
    prepared = bench("tiny", backend="aot_eager")

    def starved(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    prepared.workload.eager = starved
    assert "out of memory" in warned(prepared.measure())["unchecked"]


def test_decoding_reports_the_bytes_that_it_reads_each_second():
    result = measured("habit_none", mode="generate", batch_size=1, new_tokens=20)
    metrics = result.metrics
    assert metrics.flops_per_step == 21 * 2 * 64 * 64
    rate = (
        (WEIGHT + ROW) * 19 * len(result.samples) / (sum(result.samples) - sum(metrics.first_token_seconds))
    )
    assert metrics.generation.decode_bytes_per_second == pytest.approx(rate)


def test_overlapping_kernels_count_once():
    assert profiler.covered([(5, 9), (0, 3), (2, 4), (6, 7)]) == 8


def test_another_tools_protocol_fixes_the_steps():
    prepared = bench("habit_none", protocol="timm")
    result = prepared.measure()
    assert (len(result.samples), result.steps_per_sample, prepared.workload.module.calls) == (40, 1, 50)


def test_latency_is_of_single_steps_and_enough_of_them():
    result = measured("habit_none", Budget(max_time=0), latency=True)
    ordered = sorted(result.samples)
    assert (len(ordered), result.steps_per_sample) == (459, 1)
    assert result.metrics.latency == Latency(ordered[229], ordered[413], ordered[454])


def test_percentiles_pool_the_processes_and_need_enough_steps():
    def part(times):
        return Measurement("case", times, metrics=Metrics(latency_seconds=times))

    halves = [part(list(range(1, 251))), part(list(range(251, 501)))]
    assert merge(halves).metrics.latency == Latency(250, 450, 495)
    assert merge(halves[:1]).metrics.latency == Latency(125, 225, None)
    assert "--benchmark-min-rounds 459" in warned(merge(halves[:1]))["few-samples"]
    rounds = [sampling.for_latency(Budget(), seconds).min_rounds for seconds in (0.1, 1, 10, 100)]
    assert rounds == [459, 44, 7, None]


def test_latency_in_turns_and_between_tokens():
    prepared = bench("habit_none", mode="generate", new_tokens=3, latency=True)
    raw = prepared.finish(prepared.samples(2, 3)[1:])
    assert (len(raw.metrics.latency_seconds), len(raw.metrics.token_seconds)) == (459, 2 * 459)
    metrics = merge([raw]).metrics
    assert metrics.latency.p99 in raw.metrics.latency_seconds
    assert metrics.token_latency.p99 in raw.metrics.token_seconds


@pytest.mark.parametrize(("model", "unchanged"), [("tiny", True), ("tunable_latency", False)])
def test_channels_last_says_when_it_changes_nothing(model, unchanged):
    assert ("layout-unchanged" in warned(measured(model, channels_last=True))) == unchanged
