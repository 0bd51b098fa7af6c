"""`stepbench tune` against a sweep of every setting, on one real model and an otherwise idle machine.

python benchmarks/tune_search.py [--model NAME] [OPTIONS of both commands, in place of the usual axes]

The best of a sweep is flattered by its own luck, so its leaders meet tune's choice in fresh A/B runs.
Exits 1 unless that choice is within 5% of each, and took at most a third of the sweep's time.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
sys.path.insert(0, str(SOURCE))

from stepbench.catalog.selection import Selection  # noqa: E402
from stepbench.core.cases.budget import Budget  # noqa: E402
from stepbench.core.cases.case import Case  # noqa: E402
from stepbench.launch.ab.pairs import Pairs  # noqa: E402
from stepbench.launch.task import Task  # noqa: E402
from stepbench.launch.tune.text import gain  # noqa: E402
from stepbench.launch.workers.launcher import Launcher  # noqa: E402
from stepbench.store.format.reader import read_run  # noqa: E402
from stepbench.verdict.paired import Allowance, SequentialTest  # noqa: E402

# With both layouts, 96 cases. Compiling each would take a sweep far longer, which would flatter the search.
AXES = [
    "--batch-size=1,2,4,8,16,32,64,128",
    "--precision=fp32,bf16,amp_bf16",
    "--threads=1,2",
    "--backend=eager",
    "--param=image_size=64",
]
WITHIN, TIME_SHARE = 0.05, 1 / 3
LEADERS, AB_SECONDS = 2, 10


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "stepbench", *map(str, arguments)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(SOURCE)}, check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def described(case: Case) -> str:
    return f"batch {case.batch_size}, {case.precision}, {case.threads} threads, channels-last {case.channels_last}"


def main(model: str, axes: list[str], folder: Path) -> bool:
    tuning = timed("tune", model, *axes, "-o", folder / "best.toml")
    layouts = {folder / "plain.json": [], folder / "last.json": ["--channels-last"]}
    sweeping = sum(timed("run", model, *axes, *layout, "-o", path) for path, layout in layouts.items())
    swept = [each for path in layouts for each in read_run(path).measurements]
    print(f"tune {tuning:.0f} s / sweep of {len(swept)} cases {sweeping:.0f} s = {tuning / sweeping:.2f}")
    ratios = []
    with Launcher() as launcher:
        spec, chosen = Selection.parse({"suite": folder / "best.toml"}).single(launcher.describe)
        ours = Task(launcher, spec, chosen, Budget(counts=False))
        print(f"tune chose {described(chosen)}")
        for leader in sorted(swept, key=lambda each: -(each.throughput or 0))[:LEADERS]:
            case = replace(leader.work.case, device=chosen.device)
            if case == chosen:
                print(f"  which is among the sweep's first {LEADERS}")
                continue
            with Pairs(ours, replace(ours, case=case), WITHIN) as pairs:
                found = SequentialTest(WITHIN, Allowance(AB_SECONDS)).run(pairs.take)
            print(f"  its throughput over that of {described(case)}: {gain(found)}")
            ratios.append(1 / found.ratio)
    return min(ratios, default=1) >= 1 - WITHIN and tuning <= TIME_SHARE * sweeping


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="squeezenet1_1")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(args.model, others or AXES, Path(scratch)))
