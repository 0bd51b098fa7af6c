"""Holds `stepbench script` against a script's own clock, without stepbench. Use an idle Linux machine.

python benchmarks/script_steps.py [PAIRS]
"""

from __future__ import annotations

import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepbench.cli import script_target
from stepbench.core.cases.budget import Budget
from stepbench.core.results.measurement import Measurement
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.verdict import intervals

SCRIPT = str(Path(__file__).with_name("planted") / "_train_script.py")
BARE = [sys.executable, "-Wignore", SCRIPT]
ROWS = {
    "20 ms of sleep": ["paced", "0", "0"],
    "The same, and 10 ms to load a batch": ["paced", "0", "10"],
    "The same, and 70 ms in each of 2 workers": ["paced", "2", "70"],
    "The same, and 200 ms in each of 8 workers": ["paced", "8", "200"],
}
COMPUTING = ["convolution", "0", "0"]


def measure(launcher: Launcher, arguments: list[str], *writable: str) -> Measurement:
    target = script_target.resolve([SCRIPT, *arguments], writable)
    return Task(launcher, *target.single(), Budget(counts=False)).measure()


def in_turn(launcher: Launcher, arguments: list[str], pairs: int) -> str:
    def ours() -> list[float]:
        result = measure(launcher, arguments)
        return [result.step_seconds, result.metrics.data_wait or 0]

    def own() -> list[float]:
        return list(json.loads(subprocess.check_output([*BARE, *arguments, "--end"])))

    taken = [{side: side() for side in random.sample([ours, own], 2)} for _ in range(pairs)]
    ratio = intervals.paired([math.log(pair[ours][0] / pair[own][0]) for pair in taken], intervals.ALPHA)
    step = statistics.fmean(pair[own][0] for pair in taken)
    waits = (statistics.fmean(pair[side][1] for pair in taken) for side in (own, ours))
    return f"{step * 1e3:.1f} ms | {ratio} | {' | '.join(f'{wait:.1%}' for wait in waits)}"


def at_once(launcher: Launcher) -> tuple[float, float]:
    """Its own step and ours, on one core in the same seconds, so that both meet the machine's changing speed."""
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder, "own"), Path(folder, "ours")
        with subprocess.Popen([*BARE, *COMPUTING, "--log", logs[0]]) as bare:
            try:
                while not logs[0].exists() and bare.poll() is None:
                    time.sleep(0.1)
                result = measure(launcher, [*COMPUTING, "--log", str(logs[1])], folder)
            finally:
                bare.kill()
        own, ours = ([float(end) for end in log.read_text().split()] for log in logs)
    start = ours[-len(result.samples) * result.steps_per_sample]
    ends = [end for end in own if start <= end <= ours[-1]]
    return (ends[-1] - ends[0]) / (len(ends) - 1), result.step_seconds


def computing(launcher: Launcher, pairs: int) -> str:
    taken = [at_once(launcher) for _ in range(pairs)]
    ratio = intervals.paired([math.log(ours / own) for own, ours in taken], intervals.ALPHA)
    return f"{statistics.fmean(own for own, _ in taken) * 1e3:.1f} ms | {ratio} | |"


def main() -> None:
    pairs = int(sys.argv[1]) if sys.argv[1:] else 3
    print("| Script | Its own step | Ours | Its own wait | Ours |\n|---|---|---|---|---|")
    with Launcher() as launcher:
        for title, arguments in ROWS.items():
            print(f"| {title} | {in_turn(launcher, arguments, pairs)} |", flush=True)
        # Page faults cost each process differently, so it needs more pairs.
        print(f"| A convolutional model, on a shared core | {computing(launcher, 5 * pairs)} |")


if __name__ == "__main__":
    main()
