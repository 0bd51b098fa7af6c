"""On scripted workers whose best setting is known, the search finds it and invents no gain."""

import math
import random
from dataclasses import replace

import pytest
from scripted_tuning import MIB, MS, Scripted, linear, winner

from ab_fakes import SPEC
from stepbench.catalog.selection import Selection


def test_it_finds_each_setting_and_says_what_it_gained(tune):
    def seconds(case):
        layout, threads = 0.8 if case.channels_last else 1, {4: 1, 2: 0.9, 1: 2}[case.threads]
        return max(8, case.batch_size) * MS * layout * threads * (0.5 if case.backend == "inductor" else 1)

    result = tune(launcher := Scripted(seconds))
    case = winner(result)
    assert (case.batch_size, case.channels_last, case.threads, case.backend) == (8, True, 2, "inductor")
    gains = [line.split("  ")[-1].split()[0] for line in result.out.splitlines() if "x (" in line][1:]
    assert gains == ["4.00x", "1.25x", "1.11x", "2.00x"]
    assert "against the default (batch 2, fp32, 4 threads, eager): 11.11x" in result.out
    assert max(launcher.tried("batch_size")) == 32  # it had levelled off
    assert (launcher.tried("precision"), launcher.tried("quantize")) == ({"fp32"}, {None})


def test_a_slower_precision_wins_by_the_batch_that_it_makes_room_for(tune):
    launcher = Scripted(
        lambda case: 0.1 if case.precision == "fp32" else 0.14,
        memory=lambda case: case.batch_size * (64 if case.precision == "fp32" else 32) * MIB,
        compare_answer={"error": 0.004, "problem": None, "unchecked": None},
    )
    result = tune(launcher, "--max-memory=1GiB", "--precision=fp32,bf16")
    assert (winner(result).precision, winner(result).batch_size) == ("bf16", 32)
    assert "relative error 0.004" in result.out


def test_quantising_that_pays_only_when_compiled(tune):
    def seconds(case):
        return linear(case) * ({"eager": 3, "inductor": 0.5}[case.backend] if case.quantize == "int4" else 1)

    launcher = Scripted(
        seconds, extra=lambda case: {"quantization": {"output_error": 0.09}} if case.quantize else {}
    )
    result = tune(launcher, "--lossy", "--batch-size=4")
    assert (winner(result).quantize, winner(result).backend) == ("int4", "inductor")
    assert "moves the output by 0.09" in result.out


def test_a_lossy_setting_with_a_wrong_answer_does_not_win(tune):
    wrong = {"error": None, "problem": "output differs by 0.9 of its size", "unchecked": None}
    launcher = Scripted(lambda case: 0.01 if case.precision == "bf16" else 0.1, compare_answer=wrong)
    arguments = ["--precision=fp32,bf16", "--batch-size=4"]
    result = tune(launcher, *arguments)
    assert winner(result).precision == "fp32"
    assert "differs by 0.9" in result.out
    assert winner(tune(launcher, *arguments, "--no-check-outputs")).precision == "bf16"


def test_an_axis_that_is_given_limits_the_search(tune):
    arguments = ["--batch-size=3,5", "--threads=3", "--backend=eager", "--no-channels-last", "--mode=train"]
    launcher = Scripted(lambda case: linear(case) / (1 + case.optimizer.endswith("fused")))
    case = winner(tune(launcher, *arguments, "--optimizer=adamw,adamw_fused"))
    assert (case.mode, case.batch_size, case.optimizer) == ("train", 5, "adamw_fused")
    tried = [launcher.tried(axis) for axis in ("batch_size", "threads", "backend", "channels_last")]
    assert tried == [{3, 5}, {3}, {"eager"}, {False}]


@pytest.mark.parametrize("seed", range(6))
def test_it_comes_near_the_best_of_every_setting(tune, seed):
    chance = random.Random(seed)
    overhead, stretch = chance.uniform(1, 30) * MS, chance.uniform(1, 1.4)
    factors = {value: chance.choice([0.5, 0.8, 1, 1.2, 3]) for value in (True, "bf16", "inductor", 2)}
    p99, most = chance.uniform(50, 200) * MS, chance.uniform(200, 2000) * MIB

    def seconds(case):
        values = (case.channels_last, case.precision, case.backend, case.threads)
        return (overhead + case.batch_size * MS) * math.prod(factors.get(value, 1) for value in values)

    def memory(case):
        return case.batch_size * (8 if case.precision == "bf16" else 16) * MIB

    def speed(case):
        fits = seconds(case) * stretch <= p99 and memory(case) <= most
        return fits * case.batch_size / seconds(case)

    axes = {"precision": "fp32,bf16", "backend": "eager,inductor", "threads": "4,2"}
    every = Selection.parse(axes | {"mode": "eval", "device": "cpu", "batch_size": list(range(1, 251))})
    cases = [replace(case, channels_last=last) for case in every.cases_of(SPEC) for last in (False, True)]
    launcher = Scripted(seconds, lambda case: seconds(case) * stretch, memory)
    found = tune(launcher, f"--p99={p99}s", f"--max-memory={most}B", *(f"--{k}={v}" for k, v in axes.items()))
    assert speed(winner(found)) >= 0.95 * max(map(speed, cases))


def test_noise_invents_no_gain(tune):
    launcher = Scripted(lambda case: case.batch_size * 0.01, noise=0.1)
    for _ in range(4):
        assert "this is the default" in tune(launcher).expect(0).out


def test_a_gain_that_fresh_data_does_not_repeat_is_dropped(tune):
    def seconds(case):
        confirming = any(job["budget"]["max_time"] == 1 for job in launcher.jobs)
        return 0.01 if case.channels_last and not confirming else 0.02

    launcher = Scripted(seconds)
    result = tune(launcher, "--batch-size=2")
    assert not winner(result).channels_last
    assert "not shown to be faster than the default" in result.out


def test_a_model_that_ignores_its_batch_gains_nothing_from_a_larger_one(tune):
    launcher = Scripted(
        lambda case: 0.01, extra=lambda case: {"warnings": ["batch-ignored: no input holds it"]}
    )
    assert winner(tune(launcher)).batch_size == 2


def test_a_layout_that_changes_nothing_is_tried_once_and_never_wins(tune):
    launcher = Scripted(
        lambda case: linear(case) / (1 + case.channels_last),
        extra=lambda case: {"warnings": ["layout-unchanged: it is all text"] * case.channels_last},
    )
    assert not winner(tune(launcher)).channels_last
    assert sum(job["case"]["channels_last"] for job in launcher.jobs) == 1
