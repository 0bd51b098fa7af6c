"""A search keeps to its bounds on latency and memory."""

from pathlib import Path

import pytest
from scripted_tuning import MIB, MS, Scripted, linear, only_batch, winner

from stepbench import CaseFailed
from stepbench.core import values


def test_the_steps_of_p99_go_to_the_winner_alone(tune):
    result = tune(launcher := Scripted(only_batch), "--p99", "50ms")
    case = winner(result)
    assert (case.batch_size, case.latency) == (24, True)
    assert [job["case"]["batch_size"] for job in launcher.jobs if job["budget"]["min_rounds"] > 7] == [24]
    assert "p99 44.0 ms, within 50.0 ms" in result.out


def test_a_leader_whose_tail_fails_gives_way_to_the_next_best(tune):
    launcher = Scripted(only_batch, tail=lambda case: 1.0 if case.batch_size > 8 else only_batch(case))
    result = tune(launcher, "--p99=50ms", "--batch-size=4,8,16,64")
    assert winner(result).batch_size == 8
    assert "failed its confirmation: batch 16" in result.out


def test_a_faster_setting_with_a_bad_tail_at_every_batch_loses(tune):
    def seconds(case):
        return linear(case) / (1.5 if case.channels_last else 1)

    launcher = Scripted(seconds, tail=lambda case: 1.0 if case.channels_last else seconds(case))
    case = winner(tune(launcher, "--p99=50ms", "--batch-size=8,16", "--backend=eager"))
    assert (case.batch_size, case.channels_last) == (16, False)


def test_a_bound_that_only_two_changes_together_meet(tune):
    def seconds(case):
        return (100 + case.batch_size) * MS / (1 + case.channels_last) / (1 + (case.backend != "eager"))

    result = tune(Scripted(seconds), "--p99=30ms")
    assert (winner(result).channels_last, winner(result).backend) == (True, "inductor")
    assert "the default is ruled out" in result.out
    assert result.out.count("2.00x (") == 2


def test_a_change_that_only_luck_brought_within_the_bounds_is_taken_out(tune):
    def seconds(case):
        lucky = case.channels_last and len(launcher.jobs) < 3
        return (0.08 if lucky else 0.1) / (4 if case.backend == "inductor" else 1)

    launcher = Scripted(seconds)
    case = winner(tune(launcher, "--p99=30ms", "--batch-size=1", "--threads=1"))
    assert any(job["case"]["channels_last"] and job["case"]["backend"] == "inductor" for job in launcher.jobs)
    assert (case.channels_last, case.backend) == (False, "inductor")


def test_when_nothing_meets_the_bounds_it_says_how_near_it_came(tune):
    result = tune(Scripted(only_batch), "--p99=10ms").expect(1)
    assert "nearest: batch 1," in result.out
    assert "p50 21.0 ms, which is 110.0% over the bound of 10.0 ms" in result.out
    assert not Path("best.toml").exists()


def test_a_metric_that_is_unknown_meets_no_bound(tune):
    assert "resident memory is unknown" in tune(Scripted(linear), "--max-memory=2GiB").expect(1).out
    slow = tune(Scripted(lambda case: 5.0), "--p99=10s", "--batch-size=1").expect(1)
    assert "p99 is unknown" in slow.out
    assert "raise --time-budget" in slow.out


@pytest.mark.parametrize(("device", "best"), [("cpu", 20), ("cuda", 18)])
def test_a_memory_bound_has_headroom_on_a_gpu(tune, device, best):
    launcher = Scripted(linear, memory=lambda case: case.batch_size * 100 * MIB)
    assert winner(tune(launcher, f"--device={device}", "--max-memory=2GiB")).batch_size == best


def test_running_out_of_memory_costs_a_trial_and_the_gpu_keeps_headroom(tune):
    def seconds(case):
        if case.batch_size > 81:
            raise CaseFailed("oom", "out of memory")
        return 0.1

    result = tune(Scripted(seconds, memory=lambda case: case.batch_size * 100 * MIB), "--device=cuda")
    assert winner(result).batch_size == 72
    assert "batch 128, fp32, eager: out of memory" in result.err


def test_units_as_people_type_them():
    times = ["50ms", " 50 MS ", "0.05s", ".05 sec", "50000us", "50000\N{MICRO SIGN}s"]
    assert [values.latency(each, "") for each in times] == pytest.approx([0.05] * 6)
    assert {values.size(each, "") for each in ("2GiB", "2 gib", "2Gi", "2048MiB")} == {2**31}
    assert {values.size(each, "") for each in ("2GB", "2g", "2000 MB")} == {2e9}
    assert {values.seconds(each, "") for each in ("120", "120s", "2m", "2 min")} == {120}
