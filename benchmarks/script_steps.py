"""Holds `stepbench script` against a script's own clock, in processes that take turns. Use an idle machine.

python benchmarks/script_steps.py [PAIRS]
"""

from __future__ import annotations

import json
import math
import random
import statistics
import subprocess
import sys
from pathlib import Path

from stepbench.cli import script_target
from stepbench.core.cases.budget import Budget
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher
from stepbench.verdict import intervals

SCRIPT = str(Path(__file__).with_name("planted") / "_train_script.py")
ROWS = {
    "20 ms of sleep": ["paced", "0", "0"],
    "The same, and 10 ms to load a batch": ["paced", "0", "10"],
    "The same, and 70 ms in each of 2 workers": ["paced", "2", "70"],
    "A convolutional model": ["convolution", "0", "0"],
}


def compare(launcher: Launcher, arguments: list[str], pairs: int) -> str:
    task = Task(launcher, *script_target.resolve([SCRIPT, *arguments]).single(), Budget(counts=False))

    def ours() -> list[float]:
        result = task.measure()
        return [result.step_seconds, result.metrics.data_wait or 0]

    def own() -> list[float]:
        return list(json.loads(subprocess.check_output([sys.executable, SCRIPT, *arguments, "--end"])))

    taken = [{side: side() for side in random.sample([ours, own], 2)} for _ in range(pairs)]
    ratio = intervals.paired([math.log(pair[ours][0] / pair[own][0]) for pair in taken], intervals.ALPHA)
    step = statistics.fmean(pair[own][0] for pair in taken)
    waits = (statistics.fmean(pair[side][1] for pair in taken) for side in (own, ours))
    return f"{step * 1e3:.1f} ms | {ratio} | {' | '.join(f'{wait:.1%}' for wait in waits)}"


def main() -> None:
    pairs = int(sys.argv[1]) if sys.argv[1:] else 3
    print("| Script | Its own step | Ours | Its own wait | Ours |\n|---|---|---|---|---|")
    with Launcher() as launcher:
        for title, arguments in ROWS.items():
            # Its time follows the machine's speed, so it needs more pairs.
            count = pairs * (5 if arguments[0] == "convolution" else 1)
            print(f"| {title} | {compare(launcher, arguments, count)} |", flush=True)


if __name__ == "__main__":
    main()
