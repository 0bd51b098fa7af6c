"""What follows from a case's samples and diagnostics, on made-up times."""

from dataclasses import replace

import pytest

from fake_worker import FakeLauncher
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import Budget
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.merge import merge
from stepbench.core.results.metrics import Metrics
from stepbench.launch.task import Task
from stepbench.store.format import extra_info


def timed(samples, **info):
    stated = {"model": "m", "mode": "eval", "batch_size": 2, "items_per_step": 2}
    return extra_info.parse("case", samples, stated | info)


def test_rates_are_over_the_whole_time_of_the_samples():
    result = merge([timed([1, 1, 1, 1, 6], flops_per_step=10)])
    assert (result.median, result.throughput, result.metrics.throughput) == (1, 1, 1)
    assert result.flops_per_second == 5


def test_a_stall_lowers_the_rates_of_generation_and_not_its_typical_times():
    asked = {"mode": "generate", "seq_len": 10, "new_tokens": 5}
    generation = merge([timed([3, 3, 12], first_token_seconds=[1, 1, 4], **asked)]).metrics.generation
    assert (generation.time_to_first_token, generation.time_per_output_token) == (1, 0.5)
    assert (generation.prefill_tokens_per_second, generation.decode_tokens_per_second) == (10, 2)


@pytest.mark.parametrize(
    ("device_seconds", "busy", "warns"), [(1, 0.25, True), (3, 0.75, False), (5, 1, False)]
)
def test_the_busy_share_is_the_kernels_time_over_the_undisturbed_steps(device_seconds, busy, warns):
    result = merge([timed([4, 4, 4])], Diagnostics(device_seconds=device_seconds))
    assert result.metrics.device_busy == busy
    assert [warning.kind for warning in result.warnings] == ["host-bound"] * warns


def test_flops_are_those_of_all_ranks():
    assert (
        merge([timed([1], world_size=4)], Diagnostics(Metrics(flops_per_step=5))).metrics.flops_per_step == 20
    )


def test_a_task_is_diagnosed_once_and_each_side_for_itself():
    def side(operators):
        return FakeLauncher(diagnose={"metrics": {"counts": {"operators": operators}}})

    single = Selection.parse(
        {"model": "resnet18", "mode": "eval", "device": "cpu", "precision": "fp32"}
    ).single()
    candidate = Task(side(3), *single, Budget())
    assert [candidate.measure(2).metrics.counts.operators for _ in range(2)] == [3, 3]
    assert [name for name, _ in candidate.launcher.calls].count("diagnose") == 1
    assert replace(candidate, launcher=side(5)).measure().metrics.counts.operators == 5
    assert replace(candidate, budget=Budget(counts=False)).measure().metrics.counts is None
