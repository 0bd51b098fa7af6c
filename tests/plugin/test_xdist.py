"""`-n N` measures for real, and no two cases share a core or a GPU."""

import os
import subprocess
from itertools import combinations

import pytest

from harness import CPU_EVAL, builds, eval_name, gone, needs_fake_gpu, stored, suite
from stepbench.core.cases.case import Case
from stepbench.launch.workers.slots import Slots, physical_cores

pytestmark = pytest.mark.slow

two_cores = pytest.mark.skipif(len(physical_cores()) < 2, reason="needs two cores")


@two_cores
def test_each_worker_has_its_own_cores_and_there_is_one_file(tmp_path):
    (trace := tmp_path / "trace").mkdir()
    arguments = ["--model=tiny*", *CPU_EVAL, "-n2", "--benchmark-autosave", "--benchmark-only"]
    result = suite(tmp_path, *arguments, TRACE_DIR=trace, STEP_MS=100, OMP_NUM_THREADS=None).expect(0)
    assert len(result.benchmarks) == 3
    assert len(stored(tmp_path)) == 1
    assert "disabled" not in result.text
    assert {each["extra_info"]["threads"] for each in result.saved["benchmarks"]} == {
        len(physical_cores()) // 2
    }
    traced = builds(trace)
    assert len({build["xdist"] for build in traced}) == 2
    assert all(len(build["cores"]) < len(os.sched_getaffinity(0)) for build in traced)
    overlapping = [(a, b) for a, b in combinations(traced, 2) if b["time"] - a["time"] < 0.1]
    assert not any(set(a["cores"]) & set(b["cores"]) for a, b in overlapping)
    assert len({tuple(build["cores"]) for build in traced}) == 2
    on_all = suite(
        tmp_path, "--model=tiny", *CPU_EVAL, "--benchmark-compare", "--gate=5", OMP_NUM_THREADS=None
    )
    assert "threads" in on_all.expect(1).info["comparison"]["failures"][0]


@needs_fake_gpu
@two_cores
def test_two_cases_never_share_a_gpu_even_after_a_crash(tmp_path):
    (trace := tmp_path / "trace").mkdir()
    arguments = [
        "--model=kills_xdist_worker,tiny*",
        "--mode=eval",
        "--device=cuda",
        "--precision=fp32",
        "-n2",
    ]
    result = suite(tmp_path, *arguments, fake_gpu=True, TRACE_DIR=trace, STEP_MS=200).expect(1)
    assert list(result.statuses.values()) == ["crashed", "measured", "measured", "measured"]
    for a, b in combinations(builds(trace), 2):
        apart = a["model"] == b["model"] or b["time"] - a["time"] >= 0.2
        assert a["device"] != b["device"] or apart
    assert {each["device"] for each in builds(trace)} <= {"cuda:0", "cuda:1"}
    assert {each["extra_info"]["device"] for each in result.saved["benchmarks"]} == {"cuda"}


@two_cores
def test_slots_hand_out_free_gpus_and_clear_a_crashed_holders_worker(tmp_path):
    slots, case = Slots(tmp_path, 2), Case("m", device="cuda")
    orphan = subprocess.Popen(["sleep", "60"], start_new_session=True)
    with slots.hold(case, 2, 1) as first:
        with slots.hold(case, 2, 1) as second:
            assert (first.device, second.device) == ("cuda:0", "cuda:1")
            second.occupy(orphan.pid)
        with slots.hold(case, 2, 1) as third:
            assert third.device == "cuda:1"
            assert gone(orphan.pid)
    orphan.wait()


def test_a_fault_under_xdist_costs_one_case(tmp_path):
    result = suite(tmp_path, "--model=fault_segfault,tiny", *CPU_EVAL, "-n1").expect(1)
    assert result.statuses == {eval_name("fault_segfault"): "crashed", eval_name("tiny"): "measured"}
