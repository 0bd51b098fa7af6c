"""Measures `stepbench merge` on many shards, and how well `--outliers` finds the slow nodes of a simulated fleet.

python benchmarks/many_machines.py [--only merge|fleet]
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome, Run, Shard
from stepbench.store.format import reader, writer
from stepbench.verdict.fleet import Fleet
from stepbench.verdict.gate import Gate

EXAMPLE_RUN = Path(__file__).resolve().parents[1] / "tests" / "saved" / "baseline-0.2.json"
SHARDS, CASES, MOST_SECONDS, MOST_GROWTH = 256, 5_000, 10.0, 12.0
# A second of sampling, and about the operators and shapes of a ResNet's step.
SAMPLES, OPERATORS, PACKAGES = 50, 60, 150
NODES, SLOW_NODES, SLOWER, NOISE, LIMIT = 1_000, 10, 1.15, 0.03, 0.10


def make_shards(folder: Path, cases: int) -> list[Path]:
    """Copies of a real run's case, as from a gated run on a host for each shard."""
    example, generator = json.loads(EXAMPLE_RUN.read_text()), random.Random(0)
    options = {"gate": asdict(Gate.parse(["5%"]))}
    packages = {f"package-{number}": "1.2.3" for number in range(PACKAGES)}
    folder.mkdir()
    for index in range(1, SHARDS + 1):
        numbers = range(index - 1, cases, SHARDS)
        entries = [_entry(example["benchmarks"][0], number, generator) for number in numbers]
        places = {entry["name"]: number for entry, number in zip(entries, numbers, strict=True)}
        outcomes = [Outcome(name, "measured", seconds=5.0) for name in places]
        document = example | writer.own_part(
            Run(outcomes, shard=Shard(index, SHARDS, cases, places, {})), options
        )
        machine = example["machine_info"] | {"node": f"node{index}", "packages": packages}
        document |= {"benchmarks": entries, "machine_info": machine}
        (folder / f"{index}.json").write_text(json.dumps(document, indent=1))
    return sorted(folder.iterdir())


def _entry(example: dict[str, Any], number: int, generator: random.Random) -> dict[str, Any]:
    name, ratio = f"test_eval[model{number}-cpu-fp32]", generator.gauss(1, 0.01)
    samples = [generator.gauss(0.01, 0.0003) for _ in range(SAMPLES)]
    verdict = Comparison("same", ratio, ratio - 0.02, ratio + 0.02, "old.json", 0.01, "saved", 0.05, True)
    calls = {f"aten::convolution 8x{size}x56x56, 64x{size}x3x3": 2 for size in range(OPERATORS)}
    info = example["extra_info"] | {
        "model": f"model{number}",
        "process_samples": [SAMPLES],
        "counts": {"operators": 2 * OPERATORS, "by_operator": calls},
        "comparison": asdict(replace(verdict, time_gated=True)),
    }
    stats = example["stats"] | {"data": samples, "median": statistics.median(samples), "rounds": SAMPLES}
    return example | {"name": name, "fullname": f"test_bench.py::{name}", "extra_info": info, "stats": stats}


def merge_once(shards: list[Path], cases: int) -> float:
    """The whole command, with the interpreter's start."""
    output = shards[0].parent.with_suffix(".json")
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    command = [sys.executable, "-m", "stepbench", "merge", *map(str, shards), "-o", str(output)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=output.parent)
    seconds = time.perf_counter() - start
    if len(json.loads(output.read_bytes())["benchmarks"]) != cases:
        sys.exit("the merged run lacks cases")
    return seconds


def merging(repeats: int) -> bool:
    """A run holds 20,000 cases at most, so ten times the cases is measured from 500 and from 2,000."""
    sizes = (CASES // 10, 2_000, CASES, 20_000)
    with tempfile.TemporaryDirectory() as name:
        shards = {cases: make_shards(Path(name, str(cases)), cases) for cases in sizes}
        turns = [{cases: merge_once(shards[cases], cases) for cases in sizes} for _ in range(repeats)]
        seconds = {cases: statistics.median(turn[cases] for turn in turns) for cases in sizes}
        for cases in sizes:
            mebibytes = sum(path.stat().st_size for path in shards[cases]) / 2**20
            print(f"{SHARDS} shards, {cases:6,} cases, {mebibytes:4.0f} MiB: {seconds[cases]:6.2f} s")
    growth = [seconds[10 * cases] / seconds[cases] for cases in sizes[:2]]
    print(
        f"ten times the cases: {growth[0]:.1f} and {growth[1]:.1f} times as long; load {os.getloadavg()[0]:.1f}"
    )
    return seconds[CASES] < MOST_SECONDS and max(growth) <= MOST_GROWTH


def simulated(cases: int, seed: int) -> tuple[int, int]:
    """How many slow nodes were missed, and how many healthy ones named. Each result has its own noise."""
    generator, example = random.Random(seed), reader.read_run(EXAMPLE_RUN).measurements[0]
    slow = {f"node{number}" for number in generator.sample(range(NODES), SLOW_NODES)}
    runs = []
    for node in (f"node{number}" for number in range(NODES)):
        times = [0.01 * (SLOWER if node in slow else 1) * generator.gauss(1, NOISE) for _ in range(cases)]
        results = [replace(example, name=f"case{n}", samples=[seconds]) for n, seconds in enumerate(times)]
        runs.append(
            Run([Outcome(each.name, "measured", measurement=each) for each in results], {"node": node})
        )
    named = {member.name for member in Fleet.of(runs, LIMIT).named}
    return len(slow - named), len(named - slow)


def fleets(seeds: int) -> bool:
    print(
        f"{seeds} fleets of {NODES:,} nodes with {NOISE:.0%} noise, {SLOW_NODES} of them {SLOWER - 1:.0%} slower"
    )
    for cases in (1, 2, 3, 5, 10):
        errors = [simulated(cases, seed) for seed in range(seeds)]
        missed, wrong = map(sum, zip(*errors, strict=True))
        exact = errors.count((0, 0))
        print(f"{cases:3} cases a node: {exact} exactly right; {missed} slow missed, {wrong} healthy named")
    return exact == seeds


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["merge", "fleet"])
    parser.add_argument("--repeats", type=int, default=3, help="of each merge")
    parser.add_argument("--seeds", type=int, default=100, help="fleets of each size")
    args = parser.parse_args()
    passed = args.only == "fleet" or merging(args.repeats)
    passed &= args.only == "merge" or fleets(args.seeds)
    print(f"{'within' if passed else 'BEYOND'} the limits")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
