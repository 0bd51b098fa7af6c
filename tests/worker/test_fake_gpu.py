"""The CUDA and ROCm paths, on two simulated devices."""

import pytest

from harness import builds, needs_fake_gpu, python, suite

pytestmark = [needs_fake_gpu, pytest.mark.slow]


def test_the_timer_waits_for_the_cases_own_device(tmp_path):
    arguments = ["--model=kernels", "--mode=eval", "--precision=fp32", "--device=cuda:0,cuda:1"]
    result = suite(tmp_path, *arguments, fake_gpu=True, FAKE_GPU_KERNEL_US=1000).expect(0)
    assert [each["extra_info"]["device_index"] for each in result.saved["benchmarks"]] == [0, 1]
    assert all(min(each["stats"]["data"]) >= 0.0195 for each in result.saved["benchmarks"])
    first, second = (each["extra_info"]["counts"] for each in result.saved["benchmarks"])
    assert first == second
    assert first["by_operator"] == {"aten::add 32x64": 20}


def test_the_public_timer_waits_for_any_device_in_a_users_marker(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import pytest, torch, stepbench\n"
        "@pytest.mark.benchmark(timer=stepbench.synchronized_timer, max_time=0.1)\n"
        "def test_own(benchmark):\n"
        "    x = torch.ones(4, device='cuda:1')\n"
        "    benchmark(lambda: [x + 1 for _ in range(20)])\n"
    )
    result = python(
        tmp_path, "-m", "pytest", "--benchmark-json=run.json", fake_gpu=True, FAKE_GPU_KERNEL_US=1000
    )
    assert result.expect(0).saved["benchmarks"][0]["stats"]["min"] >= 0.0195


def test_every_precision_runs_and_out_of_memory_costs_one_case(tmp_path):
    precisions = "--precision=fp32,tf32,fp64,fp16,bf16,amp,amp_bf16"
    arguments = ["--model=huge,squeezenet1_1", "--device=cuda", "--batch-size=4", precisions]
    result = suite(tmp_path, *arguments, "-k", "not huge or fp32", fake_gpu=True).expect(1)
    assert sorted(result.statuses.values()) == ["measured"] * 14 + ["oom"] * 2
    assert "--batch-size 2" in result.outcomes["test_eval[huge-cuda-fp32-bs4]"]["reason"]
    info = result.benchmarks["test_train[squeezenet1_1-cuda-fp16-bs4]"]["extra_info"]
    assert (info["runtime"], info["device_name"], info["threads"]) == ("cuda", "Fake GPU", None)
    assert info["peak_memory_bytes"] > 2 * info["parameters"]


def test_sanity_passes_on_the_second_device(tmp_path):
    arguments = ["--model=resnet18", "--device=cuda:1", "--precision=fp16,amp", "--batch-size=2"]
    assert "4 passed" in suite(tmp_path, *arguments, file="test_sanity.py", fake_gpu=True).expect(0).out


def test_rocm(tmp_path):
    arguments = ["--model=tiny", "-k", "hip and eval and fp32", "--channels-last"]
    result = suite(tmp_path, *arguments, fake_gpu=True, FAKE_GPU_HIP=1).expect(0)
    assert list(result.statuses) == ["test_eval[tiny-cuda-fp32-nhwc]"]
    assert result.info["runtime"] == "hip"
    assert any("PYTORCH_MIOPEN_SUGGEST_NHWC" in each for each in result.info["warnings"])
    assert result.saved["machine_info"]["hip_version"] == "7.0.0"


def test_hip_selects_nothing_on_cuda(tmp_path):
    assert "not a ROCm build" in suite(tmp_path, "-k", "hip", fake_gpu=True).expect(5).out


@pytest.mark.parametrize(
    ("argument", "word"), [("--device=cuda:2", "cuda:1"), ("--world-size=3", "needs 3 GPUs")]
)
def test_too_few_devices(tmp_path, argument, word):
    suite(tmp_path, "--model=tiny", argument, fake_gpu=True).refused(word)


def test_each_rank_takes_its_own_device(tmp_path):
    (trace := tmp_path / "trace").mkdir()
    arguments = ["--model=tiny", "--mode=train", "--device=cuda", "--precision=fp32", "--world-size=2"]
    result = suite(
        tmp_path, *arguments, "--dist-backend=gloo", fake_gpu=True, FAKE_GPU_COPY=1, TRACE_DIR=trace
    )
    assert result.expect(0).info["ranks"]["devices"] == ["cuda:0 Fake GPU", "cuda:1 Fake GPU"]
    assert {build["device"] for build in builds(trace)} == {"cuda:0", "cuda:1"}


def test_gpu_compare_keeps_that_tools_protocol(tmp_path):
    arguments = ["--suite=gpu-compare", "--model=squeezenet1_1", "--precision=fp16", "--mode=train"]
    result = suite(tmp_path, *arguments, "--world-size=1", fake_gpu=True).expect(0)
    stats = result.saved["benchmarks"][0]["stats"]
    assert (stats["rounds"], stats["iterations"], result.info["warmup"][0]["steps"]) == (50, 1, 5)
    assert (result.info["inputs"], result.info["optimizer"]) == ("12x3x224x224", "none")


def test_a_gpu_that_has_vanished_fails_the_gate(tmp_path):
    arguments = ["--model=tiny", "--mode=eval", "--precision=fp32"]
    suite(tmp_path, *arguments, "--benchmark-autosave", fake_gpu=True).expect(0)
    result = suite(
        tmp_path, *arguments, "--benchmark-compare", "--gate=10000%", CUDA_VISIBLE_DEVICES=""
    ).expect(1)
    assert result.outcomes["test_eval[tiny-cuda-fp32]"]["comparison"]["verdict"] == "missing"
