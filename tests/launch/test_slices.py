"""Slices, with real processes: which steps get them, what they count, and what they leave behind."""

import os
import signal
import sys

import psutil
import pytest

from harness import CPU_EVAL, finish, gone, pytest_arguments, start, wait_for
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.launch.ab.pair import BaselineFailed, Pair
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="slices need Linux")]

MODEL = """
import hashlib, os, signal, subprocess, threading, time
from pathlib import Path
import torch, stepbench

def hash_for_ever():
    while True:
        hashlib.sha256(bytes(2**22))

def spin():
    end = time.perf_counter() + 0.005
    while time.perf_counter() < end:
        pass

def build(case):
    habit, x = case.params.get("habit"), torch.ones(64, 64)
    with open(Path(__file__).with_name("builds"), "a") as file:
        print(os.getpid(), torch.empty(5000).data_ptr(), file=file)
    if habit == "child":
        subprocess.Popen(["sleep", "60"])
    if habit == "thread":
        threading.Thread(target=hash_for_ever, daemon=True).start()
    continued = []
    signal.signal(signal.SIGCONT, lambda *_: continued.append(1))

    def step(x):
        continued.clear()
        start = time.time()
        torch.rand(200_000).sort()
        if habit == "sleep":
            time.sleep(0.05)
        if habit == "spin":
            spin()
        if continued:  # it was stopped in the middle of this step
            Path(__file__).with_name("sliced").touch()
            if habit == "crash":
                os.abort()
            while habit == "hang":
                pass
        return x + (time.time() < start)

    return stepbench.Model(step, (x,), calibrate=False)
"""


@pytest.fixture(scope="module")
def launcher():
    with Launcher() as made:
        yield made


@pytest.fixture
def task(launcher, tmp_path):
    (tmp_path / "habit.py").write_text(MODEL)
    spec = ModelSpec("habit", str(tmp_path / "habit.py"))

    def make(habit=None, threads=1):
        case = Case("habit", threads=threads, params={"habit": habit})
        return Task(launcher, spec, case, Budget(max_time=0.05, counts=False))

    return make


def builds(folder):
    return [tuple(map(int, line.split())) for line in (folder / "builds").read_text().splitlines()]


@pytest.mark.parametrize(
    ("habit", "threads", "why"),
    [
        (None, 1, None),
        (None, min(2, os.cpu_count()), None),
        ("sleep", 1, "sleeps or waits"),
        ("spin", 1, "reads the clock"),
        ("child", 1, "has child processes"),
        ("thread", 1, ""),
    ],
)
def test_what_slices_would_hide_gets_whole_steps(task, tmp_path, habit, threads, why):
    with Pairs(task(None, threads), task(habit, threads), None) as pairs:
        pairs.take()
    assert pairs.method == ("sliced" if why is None else "interleaved")
    assert (tmp_path / "sliced").exists() or why is not None
    assert why is None or f"the baseline's step {why}" in pairs.why


def test_a_sleep_that_was_not_foreseen_counts_in_slices(task):
    with Pair([task("sleep"), task()]) as pair:
        pair.start()
        pair.whole_rounds(1)
        pair.sliced_rounds(3)
    assert max(pair.timed[0].rounds) > 0.045


def test_each_process_has_a_layout_of_its_own(task, tmp_path):
    with (one := task()).preloaded():
        for _ in range(6):
            one.measure_once()
    assert len({address % 4096 for _, address in builds(tmp_path)}) > 2


@pytest.mark.parametrize(("habit", "status"), [("crash", "crashed"), ("hang", "timeout")])
@pytest.mark.parametrize("side", [0, 1])
def test_a_side_that_fails_in_a_slice_is_blamed_and_both_end(task, tmp_path, habit, status, side):
    tasks = [task(habit if each == side else None) for each in (0, 1)]
    with pytest.raises(BaselineFailed if side else CaseFailed) as raised, Pair(tasks) as pair:
        pair.start()
        pair.whole_rounds(1)
        pair._workers[side]._left = 0.5 if habit == "hang" else 60
        pair.sliced_rounds(50)
    assert (raised.value.failure if side else raised.value).status == status
    assert all(gone(pid) for pid, _ in builds(tmp_path))


@pytest.mark.parametrize("signals", [["INT"], ["STOP", "KILL"]], ids=["Ctrl-C", "Ctrl-Z and a kill"])
def test_no_stopped_process_outlives_a_run(task, tmp_path, signals):
    options = [
        f"--models-dir={tmp_path}",
        "--model=habit",
        "--against-env=PYTHONHASHSEED=0",
        "--replicates=100",
    ]
    run = start(tmp_path, pytest_arguments(*options, *CPU_EVAL, "--benchmark-max-time=4"))
    wait_for((tmp_path / "sliced").exists)
    family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    for name in signals:
        run.send_signal(getattr(signal, f"SIG{name}"))
    assert finish(run, tmp_path).code != 0 and len(family) >= 4
    wait_for(lambda: all(map(gone, family)))
