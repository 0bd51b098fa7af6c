"""Figures from the fake GPU, each against one that is known another way."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from planted_cases import chosen, warned

from harness import FAKE_GPU, ROOT, environment, needs_fake_gpu
from stepbench.core import wire
from stepbench.core.results.measurement import Measurement

pytestmark = [needs_fake_gpu, pytest.mark.slow]

SMALL = {"batch_size": 2}
TEXT = {"batch_size": 2, "seq_len": 64}
ONE_OF_EACH_DOMAIN = {
    "squeezenet1_1": SMALL,
    "unet": SMALL,
    "ssd300_vgg16": SMALL,
    "dcgan": SMALL,
    "dlrm": SMALL,
    "gpt2": TEXT,
    "raft_small": SMALL,
    "r3d_18": SMALL,
    "whisper": TEXT,
    "maml_omniglot": {"batch_size": 1},
    "gcn": {"batch_size": 1},
    "clip": SMALL,
    "stargan": SMALL,
    "demucs": {"batch_size": 1},
    "soft_actor_critic": SMALL,
    "lennard_jones": {"batch_size": 100},
}
CATALOGUE_CASES = [
    *(
        {"model": model, "mode": mode, **options}
        for model, options in ONE_OF_EACH_DOMAIN.items()
        for mode in ("eval", "train")
    ),
    {"model": "gpt2", "mode": "generate", "new_tokens": 2, **TEXT},
]
EVAL_AND_SCALED = [{"model": "tiny"}, {"model": "tiny", "mode": "train", "precision": "fp16"}]


def replies(script, requests, **variables):
    result = subprocess.run(
        [*FAKE_GPU, sys.executable, script],
        input="".join(json.dumps(each) + "\n" for each in requests),
        env=environment(PYTHONPATH=f"{ROOT / 'src'}:{ROOT / 'tests'}", **variables),
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def ours(requests, **variables):
    found = replies(Path(__file__).with_name("on_fake_gpu.py"), requests, **variables)
    return [[wire.from_json(Measurement, each) for each in results] for results in found]


def briefly(options, rounds=5):
    return {"options": options, "rounds": [rounds]}


@pytest.fixture(scope="module")
def instant_kernels():
    """The catalogue's cases with 3 and with 12 samples, and then four planted ones."""
    planted = [
        briefly(each) for each in (*EVAL_AND_SCALED, {"model": "habit_waits"}, {"model": "habit_pools"})
    ]
    found = ours([*({"options": each, "rounds": [3, 12]} for each in CATALOGUE_CASES), *planted])
    return found[: -len(planted)], [result for (result,) in found[-len(planted) :]]


def test_peak_memory_is_a_bare_loops_whatever_the_number_of_samples(instant_kernels):
    requests = []
    for spec, case in (chosen(device="cuda", **options) for options in CATALOGUE_CASES):
        requests += [
            {"file": spec.path, "case": asdict(case), "build_on_device": True},
            {"samples": 1, "steps": 1},
        ]
    bare = [each["peak"] for each in replies(ROOT / "benchmarks" / "bare_loop.py", requests)[1::2]]
    for (few, many), peak in zip(instant_kernels[0], bare, strict=True):
        assert (len(few.samples), len(many.samples)) == (3, 12)
        # A cached block is given out whole if under 1 MiB would be left, so earlier allocations move the peak.
        close = pytest.approx(peak, rel=0.02, abs=4 * 2**20)
        assert few.metrics.peak_memory_bytes == close, few.name
        assert many.metrics.peak_memory_bytes == close, many.name
        # The allocator also holds cuBLAS's workspaces.
        assert 0.9 * peak - 2**25 < few.metrics.counts.peak_tensor_bytes <= peak, few.name
        assert few.metrics.leak_bytes_per_step == many.metrics.leak_bytes_per_step == 0, few.name
        assert not warned(many).keys() & {"leak", "batch-ignored", "uncounted", "spilled"}, many.name


def test_waits_are_counted(instant_kernels):
    evaluated, scaled, waits, _ = instant_kernels[1]
    # Every value reads as 0, so the last model leaves out the indexing that is its fourth wait on a CPU.
    assert [each.metrics.counts.waits for each in (evaluated, scaled, waits)] == [0, 1, 3]


def test_the_peak_holds_what_lies_in_a_graphs_private_pool(instant_kernels):
    plain, _, _, pooled = (each.metrics for each in instant_kernels[1])
    assert pooled.peak_memory_bytes > 2**26 > plain.peak_memory_bytes
    assert pooled.counts.peak_tensor_bytes is None


def test_a_leak_overflows_the_gpu():
    ((leaks,),) = ours([briefly({"model": "habit_leaks"}, 40)], FAKE_GPU_MEMORY_MB=48)
    assert leaks.metrics.leak_bytes_per_step == 2**20
    assert "cuda:0 grows by 1.0 MiB" in warned(leaks)["leak"]
    assert "spilled" in warned(leaks)
