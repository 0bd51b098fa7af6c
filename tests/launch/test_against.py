"""A/B runs with real workers."""

import sys
import venv

import pytest

from harness import CPU_EVAL, SITE, eval_name, suite

pytestmark = pytest.mark.slow

BRIEF = [*CPU_EVAL, "--against-time=1"]


def test_extra_work_is_slower_and_a_wrong_answer_is_invalid(tmp_path):
    other = ["--against-env=SORTS=1", "--against-env=FACTOR=1", "--against-env=STEP_MS=30"]
    result = suite(tmp_path, "--model=sorts,scaled", *BRIEF, *other, "--gate=3%", SORTS=12, FACTOR=1.01)
    comparison = result.expect(1).info["comparison"]
    assert (comparison["verdict"], comparison["method"]) == ("slower", "interleaved")
    assert 1 < comparison["low"] < comparison["ratio"] < comparison["high"]
    first = comparison["operators"][0]
    assert (first["name"], first["calls_after"] / first["calls_before"]) == ("aten::sort", 12)
    assert comparison["causes"][0]["what"].startswith("aten::sort ") and "aten::sort" in result.out
    assert len(result.info["process_samples"]) >= 4
    assert result.statuses[eval_name("scaled")] == "invalid"
    assert "different answers" in result.out


def test_another_interpreter_needs_only_torch(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    site = tmp_path / "other" / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    ours = ("stepbench", "pytest", "_pytest", "scipy", "rich", "psutil", "torchvision", "numpy", "msgspec")
    for package in SITE.iterdir():
        if not package.name.startswith(ours) and package.suffix != ".pth":
            (site / package.name).symlink_to(package)
    arguments = ["--model=tiny,alexnet", *BRIEF, f"--against={tmp_path}/other/bin/python", "--gate=500%"]
    result = suite(tmp_path, *arguments, "--against-args=--precision bf16", PYTHONPATH=None).expect(0)
    tiny, alexnet = (each["extra_info"]["comparison"] for each in result.saved["benchmarks"])
    assert any(line.startswith("torchvision none -> ") for line in tiny["environment"])
    assert "precision bf16 -> fp32" in tiny["environment"]
    assert any("outputs agree" in note for note in tiny["notes"])
    assert alexnet["verdict"] == "new"
