"""How often are the verdicts right, and how soon? Runs whole commands on commits with planted slowdowns.

    python benchmarks/verdict_trials.py FOLDER
    python benchmarks/verdict_trials.py FOLDER --only asv pytest-benchmark --times 5

pytest-benchmark and asv judge the same commits. Passing is their right answer to unchanged code, while
stepbench must say `same`. asv must run as `python -m asv`; PYTHONPATH is kept for it.

Use an otherwise idle machine. Each trial is logged in FOLDER as it ends, and a second run with the same FOLDER
goes on from there. What a trial printed and saved is in FOLDER/ROW/NUMBER.
"""

from __future__ import annotations

import argparse
import compileall
import json
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

from trials import rivals
from trials.commands import ROOT
from trials.rows import GROUPS, ROWS
from trials.table import Entry, line, table
from trials.trial import Trial


def run(name: str, number: int, folder: Path, options: list[str]) -> Entry:
    row = ROWS[name]
    trial = Trial(row, row.settings(number - 1), folder / name / str(number), folder, options)
    if trial.folder.exists():
        shutil.rmtree(trial.folder)  # an interrupted trial left it
    return {
        "row": name,
        "number": number,
        "settings": [each.name for each in trial.settings],
        "form": "test" if trial.is_test else "model file",
        "options": options,
        **asdict(row.run(trial)),
    }


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="for the log, the sizes and the trials, outside the checkout")
    add(
        "--only",
        nargs="+",
        choices=[*ROWS, *GROUPS],
        default=list(ROWS),
        metavar="ROW",
        help="of %(choices)s",
    )
    add("--times", type=int, help="bring each row to this many trials; 0 only prints the table")
    add(
        "--options",
        type=shlex.split,
        default=[],
        help="for stepbench's gates, as in --options='--against-time 3s'",
    )
    return parser.parse_args()


def main() -> None:
    args = arguments()
    folder = args.folder.resolve()
    log = folder / "log.jsonl"
    entries = [json.loads(each) for each in log.read_text().splitlines()] if log.exists() else []
    logged = {(entry["row"], entry["number"]) for entry in entries}
    waiting = [
        (name, number)
        for name in dict.fromkeys(name for word in args.only for name in GROUPS.get(word, [word]))
        for number in range(1, 1 + (ROWS[name].times if args.times is None else args.times))
        if (name, number) not in logged
    ]
    if any(name in GROUPS["asv"] for name, _ in waiting):
        rivals.require_asv()
    compileall.compile_dir(ROOT / "src", quiet=1)  # as installing it does
    for name, number in waiting:
        entries.append(run(name, number, folder, args.options))
        with log.open("a") as file:
            print(json.dumps(entries[-1]), file=file)
        print(line(entries[-1]), flush=True)
    print("", *table(entries), sep="\n")


if __name__ == "__main__":
    main()
