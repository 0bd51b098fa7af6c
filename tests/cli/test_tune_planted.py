"""`stepbench tune` with real workers, on models whose best setting is known."""

import pytest
from scripted_tuning import winner

import harness

pytestmark = pytest.mark.slow

REAL = [f"--models-dir={harness.PLANTED}", "--backend=eager", "--max-time=0.02", "-o", "best.toml"]


def test_a_planted_model_under_a_latency_bound(tmp_path):
    arguments = ["tunable_latency", "--p99=500ms", "--batch-size=16,32", *REAL]
    case = winner(harness.command(tmp_path, "tune", *arguments))
    assert (case.batch_size, case.channels_last) == (16, True)
    again = harness.command(tmp_path, "suite", "--suite=best.toml", "--collect-only", "-q")
    assert again.expect(0).ids == [case.name]


@harness.needs_fake_gpu
def test_a_planted_model_under_a_memory_bound_on_the_fake_gpu(tmp_path):
    arguments = [
        "tunable_memory",
        "--device=cuda",
        "--max-memory=750MiB",
        "--no-channels-last",
        "--no-autotune",
    ]
    result = harness.command(tmp_path, "tune", *arguments, *REAL, fake_gpu=True, FAKE_GPU_MEMORY_MB=750)
    assert winner(result).batch_size == 6
    assert "batch 8, fp32, eager: out of memory" in result.err
