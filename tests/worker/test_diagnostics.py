"""What is found out besides the time neither touches it nor can lose it."""

import json
import subprocess
import sys
import textwrap
from dataclasses import asdict

import pytest
from planted_cases import BRIEF, chosen, warned

from harness import PLANTED, ROOT, environment, needs_fake_gpu, python
from stepbench.launch.profiling import Profile
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

pytestmark = pytest.mark.slow

PROBE = """
import os, time, torch
from stepbench import Model

profiled = torch._C._autograd._profiler_enabled

class Probe(torch.nn.Linear):
    def forward(self, rows):
{}
        return super().forward(rows)

def build(case):
    return Model(Probe(4, 4), (torch.ones(case.batch_size, 4),), loss=torch.sum)
"""
# The planted model `kernels` launches 20, and each takes this much longer once a profile has run.
PROFILED_US, PROFILED_STEP_SECONDS = 10_000, 0.195
ON_GPU = ["kernels", f"--models-dir={PLANTED}", "--device=cuda", "--max-time=0", "-o", "run.json"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1"]


@pytest.fixture(scope="module")
def launcher():
    with Launcher(variables={"OMP_NUM_THREADS": "1"}) as shared:
        yield shared


def probe(launcher, folder, body, **options):
    (folder / "probe.py").write_text(PROBE.format(textwrap.indent(body, " " * 8)))
    return Task(launcher, *chosen("probe", models_dir=folder, **options), BRIEF)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if profiled(): raise ValueError('watched')", "watched"),
        ("if profiled(): os.abort()", "SIGABRT"),
        ("if profiled(): raise torch.OutOfMemoryError()", "out of memory"),
        ("with torch.profiler.profile(): rows = rows + 1", "profiler"),
    ],
)
def test_a_step_that_cannot_be_watched_keeps_its_time(launcher, tmp_path, body, reason):
    task, lines = probe(launcher, tmp_path, body), []
    profile = Profile(operators=True, modules=True)
    result = task.merged([task.measure_once(lambda worker: lines.extend(profile.take(worker, task.case)))])
    assert len(result.samples) == 5
    assert (result.metrics.counts, result.metrics.flops_per_step) == (None, None)
    assert reason in warned(result)["uncounted"]
    failed = [line.partition(":")[0] for line in lines if line.startswith("no table")]
    assert failed == ["no table of operators", "no table of modules"]


@pytest.mark.parametrize(("work", "operators"), [("rows.neg", None), ("rows.dim", 3)])
def test_operators_in_the_steps_own_threads_make_its_counts_unknown(launcher, tmp_path, work, operators):
    body = f"with __import__('concurrent.futures').futures.ThreadPoolExecutor() as pool: pool.submit({work})"
    counts = probe(launcher, tmp_path, body).measure().metrics.counts
    assert (counts and counts.operators) == operators


def test_counting_that_hangs_keeps_the_time(launcher, tmp_path, monkeypatch):
    task = probe(launcher, tmp_path, "if profiled(): time.sleep(600)")
    timed = task.measure_once()
    monkeypatch.setattr(launcher, "timeout", 1)
    result = task.merged([timed])
    assert result.samples == timed.samples
    assert "no result within 1 s" in warned(result)["uncounted"]


def test_ranks_say_what_they_imported_and_outlive_a_failure_to_count(launcher, tmp_path):
    (tmp_path / "_last_rank.py").touch()
    body = "if os.environ['RANK'] == '1':\n    import _last_rank\n    assert not profiled()"
    task = probe(launcher, tmp_path, body, mode="train", world_size=2)
    assert "rank 1" in warned(task.measure())["uncounted"]
    assert {str(tmp_path / name) for name in ("probe.py", "_last_rank.py")} <= task.imported


def test_peak_memory_on_a_cpu_is_a_bare_processs_under_either_allocator(launcher, tmp_path):
    """Blocks this large are mapped one by one by the system's allocator, and leave holes in the steady one's heap."""
    body = "for size in (48, 64, 80, 96):\n    self.kept = torch.ones(size * 2**18)\ndel self.kept"
    tasks = [probe(launcher, tmp_path, body, allocator=allocator) for allocator in ("steady", "system")]
    requests = [
        {"file": tasks[0].spec.path, "case": asdict(tasks[0].case), "build_on_device": False},
        {"samples": 1, "steps": 2},
    ]
    replies = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/bare_loop.py"],
        input="".join(f"{json.dumps(request)}\n" for request in requests),
        env=environment(),
        text=True,
    )
    bare = json.loads(replies.splitlines()[-1])["peak"]
    for task in tasks:
        assert task.measure().metrics.peak_memory_bytes == pytest.approx(bare, rel=0.1)


@needs_fake_gpu
@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "stepbench", "run", *ON_GPU, "--mode=eval", "--profile"],
        ["-m", "stepbench", "run", *ON_GPU, "--mode=eval", "--in-process", "--precision=fp32,fp16"],
        ["-m", "stepbench", "run", *ON_GPU, "--mode=eval", "--world-size=2", "--dist-backend=gloo"],
        [*TORCHRUN, "-m", "stepbench", "run", *ON_GPU, "--mode=eval", "--dist-backend=gloo"],
    ],
    ids=["worker", "in-process", "ranks", "torchrun"],
)
def test_no_profile_comes_before_a_timed_gpu_step(tmp_path, arguments):
    result = python(tmp_path, *arguments, fake_gpu=True, FAKE_GPU_PROFILED_US=PROFILED_US, FAKE_GPU_COPY=1)
    assert result.expect(0).benchmarks
    for saved in result.benchmarks.values():
        assert saved["stats"]["min"] < PROFILED_STEP_SECONDS
        assert saved["extra_info"]["counts"]["operators"] == 20
    assert ("the profile has no device time" in result.out) == ("--profile" in arguments)


@needs_fake_gpu
def test_no_profile_comes_before_an_ab_runs_latencies_or_after_a_profile(tmp_path):
    script = f"""
from planted_cases import bench
from stepbench import UsageError
from stepbench.worker.counting import profiler
runner = bench("kernels", device="cuda", latency=True)
assert min(runner.finish(runner.samples(1, 2)).metrics.latency_seconds) < {PROFILED_STEP_SECONDS}
profiler.operators(runner.workload, 1)
assert sum(profiler.phases(runner.workload, 1).values()) >= {PROFILED_STEP_SECONDS}
try:
    runner.samples(1, 1)
except UsageError as refusal:
    print(refusal)
"""
    paths = ":".join(str(ROOT / folder) for folder in ("src", "tests", "tests/worker"))
    result = python(tmp_path, "-c", script, fake_gpu=True, FAKE_GPU_PROFILED_US=PROFILED_US, PYTHONPATH=paths)
    assert "has run a profile" in result.expect(0).out
