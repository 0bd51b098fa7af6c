"""A run on the CPU: what it measures, prints and saves."""

import os
import pty
import subprocess
import sys
from statistics import fmean

import pytest

from harness import CPU_EVAL, command, environment, eval_name, pytest_arguments, python, stored, suite
from stepbench import read

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    arguments = [
        "--model=tiny,lossless,half_missing,giant,extra",
        "--benchmark-autosave",
        "--benchmark-histogram=h",
    ]
    variables = {
        "STEP_MS": 3,
        "MIOPEN_FIND_MODE": "FAST",
        "TORCH_INDEX_URL": "https://me:hunter2@host",
        "TORCH_API_TOKEN": "hunter2",
        "OTHER": "hunter2",
    }
    return suite(folder, *arguments, "--benchmark-min-rounds=7", CUDA_VISIBLE_DEVICES="", **variables).expect(
        0
    )


def test_a_result_explains_itself(run):
    benchmark = run.benchmarks["test_train[tiny-cpu-fp32]"]
    info, stats = benchmark["extra_info"], benchmark["stats"]
    assert benchmark["fullname"] == "test_bench.py::test_train[tiny-cpu-fp32]"
    expected = {"model": "tiny", "mode": "train", "device": "cpu", "runtime": "cpu", "precision": "fp32"}
    expected |= {"batch_size": 2, "unit": "samples/s", "parameters": 520, "threads": 1, "optimizer": "sgd"}
    assert info.items() >= expected.items()
    assert info["flops_per_step"] == 2 * (2 * 2 * 64 * 8)  # forward, and the weights' gradient
    assert info["throughput"] == pytest.approx(2 / stats["mean"])
    assert info["peak_memory_bytes"] > 0
    assert len(stats["data"]) == stats["rounds"] == 7
    assert min(stats["data"]) >= 0.003


def test_every_test_that_passed_has_a_measurement(run):
    measured = [name for name, status in run.statuses.items() if status == "measured"]
    assert sorted(measured) == sorted(run.benchmarks)
    assert f"{len(measured)} passed" in run.out
    assert f"40 cases: {len(measured)} measured, {40 - len(measured)} skipped" in run.out


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("test_eval[tiny-cuda-fp16]", "no CUDA or ROCm device"),
        ("test_train[lossless-cpu-fp32]", "no loss"),
        ("test_eval[half_missing-cpu-fp16]", "--precision amp"),
        ("test_eval[giant-cpu-fp16]", "needs at least 1862.6 GiB"),
        ("test_eval[extra-cpu-fp32]", "pip install not_a_library"),
    ],
)
def test_a_skip_has_its_reason(run, name, reason):
    assert run.outcomes[name]["status"] == "skipped"
    assert reason in run.outcomes[name]["reason"]


def test_the_environment_is_saved_without_secrets(run):
    machine = run.saved["machine_info"]
    assert {"pytorch_version", "pytorch_git_version", "torchvision_version", "cuda_version"} <= machine.keys()
    assert machine["variables"]["MIOPEN_FIND_MODE"] == "FAST"
    assert "hunter2" not in str(run.saved) + run.text


def test_emulated_fp16_is_flagged(run):
    import torch

    warnings = run.benchmarks["test_eval[tiny-cpu-fp16]"]["extra_info"]["warnings"]
    assert any("emulated" in each for each in warnings) != torch.ops.mkldnn._is_mkldnn_fp16_supported()


def test_our_table_follows_pytest_benchmarks_and_the_log_is_clean(run):
    assert run.out.index("Name (time in") < run.out.index("peak memory")
    assert "\x1b" not in run.text
    assert "\r" not in run.text
    assert list(run.folder.glob("h*.svg"))


def test_the_autosave_has_samples_and_pytest_benchmark_reads_it(run):
    (path,) = stored(run.folder)
    assert all(len(each.samples) == 7 for each in read(path).measurements)
    assert "test_eval[tiny-cpu-fp32]" in python(run.folder, "-m", "pytest_benchmark", "compare").expect(0).out


def test_a_terminal_shows_progress_and_time_left(tmp_path):
    ours, theirs = pty.openpty()
    arguments = map(str, pytest_arguments("--model=tiny*", *CPU_EVAL))
    process = subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=environment(), stdout=theirs)
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 65536)
    assert process.wait() == 0
    assert b"1/3 done, about" in screen


def test_generation_is_one_prefill_and_the_rest_decode_steps(tmp_path):
    result = suite(
        tmp_path, "--model=decoder", "--device=cpu", "--precision=fp32", "--new-tokens=1,2,4"
    ).expect(0)
    one, two, four = (each["extra_info"] for each in result.saved["benchmarks"])
    step_flops = 2 * 2 * 64 * 64
    assert [each["flops_per_step"] for each in (one, two, four)] == [
        step_flops,
        2 * step_flops,
        4 * step_flops,
    ]
    assert [each["items_per_step"] for each in (one, two, four)] == [2, 4, 8]
    assert one["generation"]["time_per_output_token"] is one["generation"]["decode_tokens_per_second"] is None
    for steps, saved in zip((1, 3), result.saved["benchmarks"][1:], strict=True):
        generation, first = (
            saved["extra_info"]["generation"],
            fmean(saved["extra_info"]["first_token_seconds"]),
        )
        assert generation["time_to_first_token"] >= 0.01
        assert generation["time_per_output_token"] >= 0.03
        assert generation["decode_tokens_per_second"] == pytest.approx(
            2 * steps / (saved["stats"]["mean"] - first)
        )
        assert generation["prefill_tokens_per_second"] == pytest.approx(32 / first)
    assert "first token" in result.out


def test_replicates_keep_their_boundaries(tmp_path):
    result = suite(tmp_path, "--model=tiny", *CPU_EVAL, "--replicates=3", STEPBENCH_START=None).expect(0)
    assert result.info["process_samples"] == [5, 5, 5]


def test_workers_can_be_spawned(tmp_path):
    result = suite(tmp_path, "--model=fault_abort,tiny", *CPU_EVAL, STEPBENCH_START="spawn").expect(1)
    assert result.statuses == {eval_name("fault_abort"): "crashed", eval_name("tiny"): "measured"}


def test_in_process(tmp_path):
    result = suite(tmp_path, "--model=fault_raise,tiny", *CPU_EVAL, "--in-process").expect(1)
    assert result.statuses == {eval_name("fault_raise"): "error", eval_name("tiny"): "measured"}


def test_disabled_timing_passes_nothing(tmp_path):
    result = suite(
        tmp_path, "--model=tiny,fault_nan", *CPU_EVAL, "--benchmark-disable", "--benchmark-autosave"
    ).expect(1)
    assert result.statuses == {eval_name("tiny"): "skipped", eval_name("fault_nan"): "invalid"}
    assert not stored(tmp_path)


def test_sanity_finds_each_fault(tmp_path):
    models = "--model=tiny,zeros,frozen,drifts,fault_nan,mobilenet_v3_small"
    result = suite(
        tmp_path, models, "--device=cpu", "--precision=fp32", "-n2", "-rfp", file="test_sanity.py"
    ).expect(1)
    for name, problem in {
        "test_eval[zeros": "all zero",
        "test_train[frozen": "left the weights unchanged",
        "test_eval[drifts": "changed the weights",
        "test_eval[fault_nan": "not finite",
    }.items():
        assert any(
            line.startswith("FAILED") and name in line and problem in line for line in result.out.splitlines()
        )
    passed = [line for line in result.out.splitlines() if line.startswith("PASSED")]
    assert sum("[tiny-" in line or "[mobilenet" in line for line in passed) == 4


def test_run_takes_torchbenchs_flags_and_profiles_apart(tmp_path):
    flags = [
        "-d",
        "cpu",
        "-t",
        "train",
        "--bs",
        "2",
        "--channels-last",
        "--profile",
        "--flops",
        "--max-time=0",
    ]
    result = command(tmp_path, "run", "x0_5", *flags, "-o", "run.json").expect(0)
    assert list(result.benchmarks) == ["test_train[shufflenet_v2_x0_5-cpu-fp32-bs2-nhwc]"]
    assert result.info["process_samples"] == [5]
    for word in (
        "images/s",
        "forward",
        "backward",
        "optimizer",
        "aten::convolution_backward",
        "1,366,792",
        "stage2",
    ):
        assert word in result.out
    (trace,) = tmp_path.glob("*.trace.json")
    assert '"traceEvents"' in trace.read_text()
