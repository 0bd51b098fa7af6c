"""Leaks, peak tensor memory and FLOPs by module, for steps whose right values are known."""

import collections
import contextlib
import random
from dataclasses import replace

import pytest
import torch
from planted_cases import BRIEF, bench, diagnosed, warned, workload
from torch import nn

from stepbench import CaseFailed
from stepbench.worker.counting import counts, profiler
from stepbench.worker.step.workload import Workload

pytestmark = pytest.mark.slow

MIB = 2**20
TWELVE_SAMPLES = replace(BRIEF, min_rounds=12)


def block(size=MIB):
    return torch.ones(size, dtype=torch.uint8)


def keeping(size, every=1, most=None):
    kept, calls = collections.deque(maxlen=most), iter(range(10**9))
    return lambda: kept.append(block(size)) if next(calls) % every == 0 else None


def keeping_floats():
    chain = [None]

    def habit():
        for number in range(2000):
            chain[0] = (chain[0], number + 0.5)

    return habit


def littering():
    cycle = [block()]
    cycle.append(cycle)


def varying():
    kept, chance = [None], random.Random(0)
    return lambda: kept.__setitem__(0, block(chance.randint(1, 8) * MIB))


def with_habit(habit, budget):
    runner = bench("habit_none", budget)
    runner.workload.module.register_forward_pre_hook(lambda *_: habit())
    return runner


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("habit", "budget", "rate"),
    [
        (lambda: keeping(MIB), replace(BRIEF, min_rounds=1), MIB),
        (lambda: keeping(2**17), TWELVE_SAMPLES, 2**17),
        (lambda: keeping(MIB, every=4), TWELVE_SAMPLES, MIB / 4),
        (keeping_floats, TWELVE_SAMPLES, 2000 * (64 + 32)),
        (lambda: keeping(MIB, most=15), TWELVE_SAMPLES, 0),
        (lambda: littering, TWELVE_SAMPLES, 0),
        (varying, TWELVE_SAMPLES, 0),
        (lambda: lambda: None, TWELVE_SAMPLES, 0),
    ],
    ids=["one sample", "small", "periodic", "Python objects", "bounded cache", "garbage", "varying", "none"],
)
def test_a_leak_is_what_each_step_keeps_for_good(habit, budget, rate, interleaved):
    runner = with_habit(habit(), budget)
    result = runner.finish(runner.samples(1, budget.min_rounds)) if interleaved else runner.measure()
    assert result.metrics.leak_bytes_per_step == pytest.approx(rate, rel=0.1)
    assert ("leak" in warned(result)) == bool(rate)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("window", [10**9, 8])
def test_a_growing_cache_is_refused_where_noise_hides_its_time(window, interleaved, monkeypatch):
    monkeypatch.setattr(Workload, "timer", lambda self: self.batches_run + max(0, self.batches_run - 5))
    cache = [torch.ones(0, 64)]
    runner = with_habit(
        lambda: cache.append(torch.cat([cache.pop()[-window:], torch.ones(4, 64)])), TWELVE_SAMPLES
    )
    with contextlib.nullcontext() if window == 8 else pytest.raises(CaseFailed, match="keeps growing"):
        runner.finish(runner.samples(1, 12)) if interleaved else runner.measure()


@pytest.mark.parametrize(("frees_first", "blocks"), [(False, 2), (True, 1)])
def test_peak_tensor_memory_holds_what_the_step_before_left_until_it_is_freed(frees_first, blocks):
    foreign, kept = counts.live_storages(), {}

    def replace_kept(*_):
        if frees_first:
            kept.clear()
        kept["last"] = block()

    live = workload("habit_none", batch_size=1)
    live.module.register_forward_pre_hook(replace_kept)
    live.step()
    peak = counts.count(live, 1, foreign).metrics.counts.peak_tensor_bytes
    assert 0 < peak - blocks * MIB - live.weight_bytes <= 2 * 64 * 4


def test_the_spare_copy_of_an_input_that_the_step_changes_is_no_part_of_its_memory():
    def peak(habit):
        foreign, live = counts.live_storages(), workload("habit_none", batch_size=512)
        live.module.register_forward_pre_hook(lambda _, inputs: habit(*inputs))
        live.step()
        return counts.count(live, 1, foreign).metrics.counts.peak_tensor_bytes

    assert peak(torch.neg_) == peak(lambda rows: rows)


def test_counts_do_not_depend_on_the_allocator_or_on_earlier_cases():
    first, second = (diagnosed("habit_copies", allocator=name) for name in ("system", "steady"))
    assert first.metrics.counts == second.metrics.counts is not None


class Nested(nn.Module):
    """As nanoGPT has them: a table of parts, which holds a list of blocks. One layer is used twice."""

    def __init__(self):
        super().__init__()
        blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 64, bias=False), nn.ReLU()) for _ in range(3))
        self.body = nn.ModuleDict({"blocks": blocks, "last": nn.Linear(64, 64, bias=False)})
        self.head = nn.Linear(64, 64, bias=False)
        self.mixer = nn.Parameter(torch.ones(64, 64))

    def forward(self, rows):
        for layer in self.body["blocks"]:
            rows = layer(rows)
        return self.head(self.head(self.body["last"](rows))) @ self.mixer


def by_module(module):
    """In products of 64 by 64."""
    live = workload("habit_none", batch_size=1)
    live.module = module
    return {
        row["name"]: (row["parameters"] / 64**2, row["flops"] and row["flops"] / (2 * 64**2))
        for row in profiler.modules(live)
    }


def test_the_rows_of_modules_add_up_through_containers():
    assert by_module(Nested()) == {
        "": (6, 7),
        "body": (4, 4),
        "body.blocks": (3, 3),
        "body.last": (1, 1),
        "head": (1, 2),
        profiler.OWN: (1, 1),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_module_has_flops_and_its_parts_have_none():
    scripted = torch.jit.script(nn.Sequential(nn.Linear(64, 64, bias=False)))
    assert by_module(scripted) == {"": (1, 1), "0": (1, None)}
    whole = nn.Sequential(scripted, nn.Linear(64, 64, bias=False))
    assert by_module(whole) == {"": (2, 2), "0": (1, 1), "0.0": (1, None), "1": (1, 1)}
