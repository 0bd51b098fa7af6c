"""Checks on a real GPU what a simulated one cannot show, in groups that each end within nine minutes.

    python benchmarks/real_gpu.py [GROUP | CHECK ...] [--device cuda:1] [--output FILE]

It needs a checkout, torch and torchvision, and no install or network. A check that lacks a library is skipped with
the reason. Each line also goes to the file at once. Exits 1 if a check fails, 2 if one ran out of time, and 4
without a GPU.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from gpu_checks import catalogue, compiled, instruments, pitfalls, slowdowns  # noqa: E402
from gpu_checks.rig import FAILED, LATE, PASSED, SIMULATED, SKIPPED, Line, Lines, Rig  # noqa: E402
from stepbench import CaseFailed, UsageError  # noqa: E402
from stepbench.cli.main import BAD_USAGE, INTERRUPTED, Parser  # noqa: E402
from stepbench.core import values  # noqa: E402
from stepbench.launch.workers.launcher import Launcher  # noqa: E402
from stepbench.report.escape import lines, one_line  # noqa: E402

# Of nine minutes, it leaves time to start Python and to end the last worker.
GROUP_SECONDS = 510.0
LEAST_SECONDS = 5.0
DETAIL_LINES = 20


@dataclass(frozen=True)
class Check:
    run: Callable[[Rig], Lines]
    seconds: float
    """Its share of the time, so that it cannot use up that of the rest. It also gets what they do not need."""


# The most telling first, among the groups and within each.
GROUPS = {
    "timing": {
        "profiler": Check(instruments.profiler_effect, 90),
        "timer": Check(instruments.timer, 25),
        "host-bound": Check(pitfalls.host_bound, 60),
        "ab-same": Check(slowdowns.equal_code, 60),
        "ab-slower": Check(slowdowns.more_work, 60),
        "profile": Check(instruments.profile, 20),
        "leaks": Check(pitfalls.leaks, 15),
        "oom": Check(pitfalls.out_of_memory, 20),
        "tf32": Check(instruments.tf32, 25),
        "attention": Check(pitfalls.attention, 25),
        "gpus": Check(pitfalls.gpus, 25),
        "telemetry": Check(instruments.telemetry, 20),
        "nccl": Check(instruments.nccl, 50),
    },
    "training": {
        "models": Check(catalogue.training, 380),
        "sanity": Check(instruments.sanity, 40),
        "norms": Check(pitfalls.norms, 20),
    },
    "compiled": {
        "graphs-eval": Check(compiled.graphs_in_eval, 80),
        "graphs-train": Check(compiled.graphs_in_training, 100),
        "graphs-generate": Check(compiled.graphs_in_generation, 130),
        "aot-inductor": Check(compiled.ahead_of_time, 90),
        "quantize": Check(compiled.quantized, 100),
    },
    "inference": {
        "models-eval": Check(catalogue.inference, 320),
        "peaks": Check(instruments.peaks, 100),
    },
    "rare": {
        "models-more": Check(catalogue.rarer_domains, 280),
        "graphs-limits": Check(compiled.limits_of_graphs, 200),
    },
}
CHECKS = {name: check for group in GROUPS.values() for name, check in group.items()}


class OutOfTime(KeyboardInterrupt):
    """It ends workers as Ctrl-C does."""


class Log:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.checks: dict[str, list[str]] = collections.defaultdict(list)
        """For each status, the check of each line that had it."""

    def write(self, text: str) -> None:
        for stream in (self._file, sys.stdout):
            print(text, file=stream, flush=True)

    def add(self, check: str, line: Line) -> None:
        self.checks[line.status].append(check)
        detail = [f"        {each}" for each in lines(line.detail)[-DETAIL_LINES:]]
        self.write("\n".join([f"  {line.status}  {one_line(line.text)}", *detail]))

    def names(self, status: str) -> str:
        return " ".join(dict.fromkeys(self.checks[status]))


def _out_of_time(*_: object) -> None:
    raise OutOfTime


def run_check(name: str, rig: Rig, seconds: float, log: Log) -> None:
    log.write(name)
    start = time.monotonic()
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            for line in CHECKS[name].run(rig):
                log.add(name, line)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except OutOfTime:
        rig.launcher.close()
        log.add(name, Line(LATE, f"stopped after its {seconds:.0f} s"))
    except ModuleNotFoundError as error:
        ours = str(error.name).startswith(("stepbench", "gpu_checks"))
        log.add(name, Line(FAILED if ours else SKIPPED, f"it needs {error.name}, which is not installed"))
    except CaseFailed as failure:
        log.add(name, rig.failure(name, failure))
    except Exception as error:  # one check's end must not be the others'
        log.add(name, Line(FAILED, f"{type(error).__name__}: {error}", traceback.format_exc()))
    log.write(f"  ({time.monotonic() - start:.0f} s)")


def run_checks(names: list[str], rig: Rig, deadline: float, log: Log) -> int:
    signal.signal(signal.SIGALRM, _out_of_time)
    for place, name in enumerate(names):
        left = deadline - time.monotonic()
        spare = left - sum(CHECKS[later].seconds for later in names[place + 1 :])
        if left < LEAST_SECONDS:
            log.checks[LATE].append(name)
        else:
            run_check(name, rig, min(left, max(CHECKS[name].seconds, spare)), log)
    words = {
        PASSED: "passed",
        FAILED: "failed",
        SKIPPED: "skipped",
        SIMULATED: "not shown by a simulated GPU",
    }
    log.write(", ".join(f"{len(log.checks[status])} {word}" for status, word in words.items()))
    if log.checks[LATE]:
        log.write(f"out of time; for the rest, run: python benchmarks/real_gpu.py {log.names(LATE)}")
    if log.checks[FAILED]:
        log.write(f"FAILED: {log.names(FAILED)}")
    return 1 if log.checks[FAILED] else INTERRUPTED if log.checks[LATE] else 0


def start(args: argparse.Namespace) -> int:
    names = [name for asked in args.checks for name in GROUPS.get(asked, [asked])]
    if unknown := [name for name in names if name not in CHECKS]:
        raise UsageError(
            f"no check or group is called {unknown[0]!r}; choose from {', '.join([*GROUPS, *CHECKS])}"
        )
    deadline = time.monotonic() + values.seconds(args.seconds, "--seconds")
    with Launcher() as launcher:
        rig = Rig(launcher, "cuda:0" if args.device == "cuda" else args.device, args.quick)
        try:
            file = args.output.open("a", encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {args.output}: {error.strerror}") from None
        with file, contextlib.closing(rig):
            log = Log(file)
            log.write(f"{time.strftime('%Y-%m-%d %H:%M')}, {rig.description}")
            return run_checks(names, rig, deadline, log)


def main() -> int:
    parser = Parser("real_gpu.py", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    groups = "; ".join(f"{name} ({', '.join(checks)})" for name, checks in GROUPS.items())
    add(
        "checks",
        nargs="*",
        default=list(GROUPS)[:1],
        metavar="GROUP",
        help=f"by default the first of: {groups}",
    )
    add("--device", default="cuda:0", metavar="cuda:N")
    add("--output", type=Path, default=Path("real_gpu.log"), metavar="FILE", help="default: real_gpu.log")
    add("--seconds", default=GROUP_SECONDS, help=f"the time for all checks (default: {GROUP_SECONDS:g})")
    add("--quick", action="store_true", help="few and small cases, which test this script and not the GPU")
    try:
        return start(parser.parse_args())
    except UsageError as error:
        print(f"real_gpu.py: error: {error}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
