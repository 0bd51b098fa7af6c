"""What stepbench itself costs, as ratios measured in one run on an otherwise idle machine.

python benchmarks/overhead.py [step] [counts] [timer] [collect] [sweep] [memory]
"""

from __future__ import annotations

import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from scipy.special import stdtrit

from stepbench.catalog.selection import Selection
from stepbench.core import wire
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.results.measurement import Measurement
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

ROOT = Path(__file__).resolve().parents[1]
# Short, since a shared machine's speed changes within a second.
TURN = Budget(min_rounds=1, max_time=0.1)
SECONDS_A_CASE, LEAST_TURNS = float(os.environ.get("SECONDS_A_CASE", "14")), 3
# A median's standard error is this many times a mean's.
MEDIAN_ERROR = 1.2533
# What `--allocator steady` asks of glibc.
STEADY_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62)}
PYTEST = [sys.executable, "-m", "pytest", "test_bench.py", "-q", "--models-dir=tests/planted"]
TINY = ["--model=tiny", "--mode=eval", "--device=cpu", "--precision=fp32", "--benchmark-max-time=0"]
ALONE = """
import time, torch
module, batch = torch.nn.Linear(64, 8), torch.randn({size}, 64)
with torch.inference_mode():
    for _ in range(5):
        end = time.perf_counter() + 0.02
        while time.perf_counter() < end:
            module(batch)
"""


def wall(command: list[str], **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def _quick_cases() -> list[tuple[ModelSpec, Case]]:
    selection = Selection.parse({"suite": "quick", "device": "cpu", "precision": "fp32"})
    return list(selection.cases(selection.catalog()))


def _large_output() -> tuple[ModelSpec, Case]:
    asked = {"model": "large_output", "models_dir": ROOT / "benchmarks" / "planted", "mode": "eval"}
    return Selection.parse(asked | {"device": "cpu", "precision": "fp32"}).single()


def step() -> Iterator[str]:
    """Our worker against benchmarks/bare_loop.py, each in its own process, in turn and in random order."""
    centres = []
    with Launcher() as launcher:
        for spec, case in [*_quick_cases(), _large_output()]:
            logs, ours, theirs = _against_bare_loop(Task(launcher, spec, case, TURN))
            centres.append(statistics.median(logs))
            yield (
                f"{case.name}: reported / bare loop = {math.exp(centres[-1]):.3f} +- {MEDIAN_ERROR * _margin(logs):.3f}"
                f" in {len(logs)} turns; peak memory {ours / 2**20:.0f} MiB, bare {theirs / 2**20:.0f} MiB"
            )
    # Between cases, so that it also holds what differs from one process to the next.
    yield f"all cases: reported / bare loop = {math.exp(statistics.fmean(centres)):.3f} +- {_margin(centres):.3f}"


def _margin(values: list[float]) -> float:
    """Of their mean, at 95% confidence."""
    return float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))


def _against_bare_loop(task: Task) -> tuple[list[float], float, float]:
    """The log ratio in each pair of turns, and each side's peak memory."""
    command = [sys.executable, str(ROOT / "benchmarks" / "bare_loop.py")]
    variables = os.environ | STEADY_ALLOCATOR | {"PYTHONPATH": str(ROOT / "src")}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # In a session of its own, as a worker is: Linux shares a busy machine out by session.
    with (
        subprocess.Popen(command, env=variables, start_new_session=True, **pipes) as bare,
        task.worker() as worker,
    ):

        def ask(**request: Any) -> Any:
            assert bare.stdin and bare.stdout
            print(json.dumps(request), file=bare.stdin, flush=True)
            return json.loads(bare.stdout.readline())

        task.prepare(worker)
        ask(file=task.spec.path, case=wire.to_json(task.case), build_on_device=task.spec.build_on_device)
        ours = wire.from_json(Measurement, worker.call("measure"))
        shape = {"samples": len(ours.samples), "steps": ours.steps_per_sample}
        logs: list[float] = []
        end = time.monotonic() + SECONDS_A_CASE
        while len(logs) < LEAST_TURNS or time.monotonic() < end:
            for side in random.sample(["ours", "bare"], 2):
                if side == "ours":
                    ours = wire.from_json(Measurement, worker.call("measure"))
                else:
                    theirs = ask(**shape)
            logs.append(math.log(ours.median / statistics.median(theirs["seconds"])))
    return logs, ours.metrics.peak_memory_bytes or math.nan, theirs["peak"]


def counts() -> Iterator[str]:
    """The quick suite's cases, with and without the untimed step that counts FLOPs and operators."""
    seconds = {True: 0.0, False: 0.0}
    with Launcher() as launcher:
        cases = _quick_cases()
        with Task(launcher, *cases[0], Budget()).worker():
            pass  # the server's imports are neither side's
        for spec, case in cases:
            for wanted in random.sample([True, False], 2):
                start = time.perf_counter()
                Task(launcher, spec, case, Budget(counts=wanted)).measure()
                seconds[wanted] += time.perf_counter() - start
    counted, plain = seconds[True], seconds[False]
    yield f"with counts / without = {counted / plain:.2f} ({counted:.0f} s / {plain:.0f} s)"


def timer() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.json"
        case = ["--model=kernels", "--mode=eval", "--precision=fp32", "--device=cuda:0,cuda:1"]
        wall(["tests/fake-gpu/run", *PYTEST, *case, f"--benchmark-json={path}"], FAKE_GPU_KERNEL_US="1000")
        for each in json.loads(path.read_text())["benchmarks"]:
            device, median = each["extra_info"]["device"], each["stats"]["median"]
            yield f"20 simulated kernels of 1 ms on {device}: {median * 1e3:.2f} ms"


def collect() -> Iterator[str]:
    commands = [*PYTEST[:5], "--collect-only"], [sys.executable, "-c", "import torchvision"]
    ours, theirs = map(
        statistics.median, zip(*([wall(each) for each in commands] for _ in range(5)), strict=True)
    )
    yield f"--collect-only / import torchvision = {ours / theirs:.2f} ({ours:.2f} s / {theirs:.2f} s)"


def _sizes(count: int) -> str:
    return "--batch-size=" + ",".join(map(str, range(1, count + 1)))


def sweep() -> Iterator[str]:
    """Against the same sweep with a new interpreter for each case, and against the barest script that could do it."""
    command = [*PYTEST, *TINY, _sizes(24)]
    ours = wall(command)
    separate = {
        "new interpreters": wall(command, STEPBENCH_START="spawn"),
        "bare torch scripts": sum(
            wall([sys.executable, "-c", ALONE.format(size=size)]) for size in range(1, 25)
        ),
    }
    for name, seconds in separate.items():
        yield f"24 {name} / one sweep = {seconds / ours:.1f} ({seconds:.1f} s / {ours:.1f} s)"


def memory() -> Iterator[str]:
    peaks = []
    for count in (20, 200):
        process = psutil.Popen([*PYTEST, *TINY, _sizes(count)], cwd=ROOT, stdout=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.wait():
            sys.exit("the sweep failed")
        peaks.append(peak / 2**20)
    yield f"pytest's peak memory, 200 cases / 20 = {peaks[1] / peaks[0]:.2f} ({peaks[1]:.1f} MiB / {peaks[0]:.1f} MiB)"


PARTS = {part.__name__: part for part in (timer, collect, sweep, memory, counts, step)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        for line in PARTS[name]():
            print(line, flush=True)
