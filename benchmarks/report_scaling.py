"""Measures `stepbench report` on a long history, and on a folder of published results and ten copies of it.

python benchmarks/report_scaling.py [FOLDER] [--against CHECKOUT]

Without FOLDER it makes one of the size of pytorch-gpu-benchmark's published results. With --against, another
checkout of stepbench takes turns at the same history, which gives the ratios. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE_RUN = ROOT / "tests" / "saved" / "format-1.json"
COPIES, MOST_SECONDS, MOST_GROWTH = 10, 5.0, 12.0
GPUS, MODELS, STEPS = 12, 34, 50
CASES, SAMPLES, NOISE = 50, 20, 0.03
# The page of a history this many times as long must stay this small.
LONGER, LARGEST_PAGE = 3, 25e6


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float
    page_bytes: float

    def __str__(self) -> str:
        times = f"{self.seconds:6.2f} s  {self.cpu_seconds:6.2f} s of CPU"
        return f"{times}  {self.mebibytes:5.0f} MiB  page of {self.page_bytes / 1e6:.1f} MB"


def make_results(root: Path) -> None:
    generator = random.Random(0)
    for gpu in range(GPUS):
        folder = root / f"GPU_{gpu}"
        folder.mkdir(parents=True)
        (folder / "config.json").write_text('{"BATCH_SIZE": 12, "NUM_GPU": 1}')
        for case in (f"{p}_model_{m}" for p in ("half", "float", "double") for m in ("train", "inference")):
            with (folder / f"{folder.name}__{case}_benchmark.csv").open("w", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(f"model{number}" for number in range(MODELS))
                writer.writerows([generator.uniform(50, 60) for _ in range(MODELS)] for _ in range(STEPS))


def make_history(folder: Path, numbers: range) -> None:
    """Copies of a real run, each of its own commit and host. Every tenth case is slower from some run on."""
    run, generator = json.loads(EXAMPLE_RUN.read_text()), random.Random(numbers.start)
    example = run["benchmarks"][0]
    folder.mkdir(exist_ok=True)
    for number in numbers:
        commit = f"{generator.getrandbits(160):040x}"
        when = datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=number)
        run["benchmarks"] = [_entry(example, case, number, generator) for case in range(CASES)]
        run["stepbench"]["outcomes"] = [{"name": e["name"], "status": "measured"} for e in run["benchmarks"]]
        run["datetime"], run["commit_info"]["id"] = when.isoformat(), commit
        run["machine_info"]["node"] = f"runner-{number}"
        (folder / f"{number:04}_{commit}_{when:%Y%m%d_%H%M%S}.json").write_text(json.dumps(run))


def _entry(example: dict[str, Any], case: int, number: int, generator: random.Random) -> dict[str, Any]:
    slower = case % 10 == 0 and number > 20 * case + 10
    seconds = 0.01 * (case + 1) * (1.2 if slower else 1) * generator.gauss(1, NOISE)
    samples = [seconds * generator.gauss(1, NOISE) for _ in range(SAMPLES)]
    peak = (case + 1) * 10**7 + generator.randrange(10**5)
    counts = {
        "operators": 100 + case,
        "allocated_bytes": case * 12345678,
        "peak_tensor_bytes": case * 7654321,
    }
    info = {key: value for key, value in example["extra_info"].items() if key != "comparison"}
    info |= {"model": f"model{case}", "process_samples": [SAMPLES], "counts": counts | {"waits": 0}}
    info |= {"peak_memory_bytes": peak, "memory_method": 2}
    name = f"test_eval[model{case}-cpu-fp32]"
    stats = example["stats"] | {"data": samples, "median": statistics.median(samples), "rounds": SAMPLES}
    return example | {"name": name, "fullname": f"test_bench.py::{name}", "extra_info": info, "stats": stats}


def report_once(folder: Path, checkout: Path) -> Cost:
    """The whole command, with the interpreter's start."""
    with tempfile.TemporaryFile("w+") as messages, tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch) / "page.html"
        command = [sys.executable, "-m", "stepbench", "report", str(folder), "-o", str(page)]
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stderr=messages, env=os.environ | {"PYTHONPATH": f"{checkout}/src"}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            messages.seek(0)
            sys.exit(messages.read())
        memory = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Cost(seconds, usage.ru_utime + usage.ru_stime, memory, page.stat().st_size)


def measure(what: str, folder: Path, repeats: int, checkouts: tuple[Path, ...] = (ROOT,)) -> list[Cost]:
    turns = [[report_once(folder, checkout) for checkout in checkouts] for _ in range(repeats)]
    costs = [Cost(*map(statistics.median, zip(*own, strict=True))) for own in zip(*turns, strict=True)]
    for label, cost in zip((what, "  the other checkout"), costs, strict=False):
        print(f"{label:24}{cost}", flush=True)
    return costs


def published(scratch: Path, folder: Path | None, repeats: int) -> bool:
    if not folder:
        make_results(folder := scratch / "one")
    (small,) = measure("published results", folder, repeats)
    for copy in range(COPIES):
        shutil.copytree(folder, scratch / "many" / str(copy))
    (large,) = measure(f"{COPIES} copies of them", scratch / "many", repeats)
    slower, larger = large.cpu_seconds / small.cpu_seconds, large.mebibytes / small.mebibytes
    print(f"{COPIES} times the input: {slower:.1f} times the CPU time, {larger:.1f} times the memory")
    return small.cpu_seconds < MOST_SECONDS and max(slower, larger) <= MOST_GROWTH


def history(folder: Path, runs: int, repeats: int, other: Path | None) -> bool:
    make_history(folder, range(1, runs + 1))
    candidate, *baselines = measure(
        f"{runs:,} runs of {CASES} cases", folder, repeats, (ROOT, other) if other else (ROOT,)
    )
    for cost in baselines:
        wall, cpu, memory, page = (new / old for new, old in zip(candidate, cost, strict=True))
        print(f"over the other's: time {wall:.2f}, CPU time {cpu:.2f}, memory {memory:.2f}, page {page:.2f}")
    make_history(folder, range(runs + 1, LONGER * runs + 1))
    (longer,) = measure(f"{LONGER * runs:,} runs of {CASES} cases", folder, 1)
    return longer.page_bytes < LARGEST_PAGE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--runs", type=int, default=1000, help="the length of the history")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.against and not (args.against / "src" / "stepbench").is_dir():
        parser.error(f"{args.against} is no checkout of stepbench")
    with tempfile.TemporaryDirectory() as name:
        passed = published(Path(name), args.folder, args.repeats)
        passed &= history(Path(name) / "history", args.runs, args.repeats, args.against)
    limits = f"{MOST_SECONDS:g} s, {MOST_GROWTH:g} times and {LARGEST_PAGE / 1e6:g} MB"
    print(f"{'within' if passed else 'BEYOND'} the limits of {limits}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
