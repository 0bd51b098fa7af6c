"""The rows of the table, by the names that --only takes."""

from __future__ import annotations

from dataclasses import replace

from trials import rivals
from trials.ours import COMMITS, against_commit, against_saved, bisection
from trials.sizes import GPU_PASSES
from trials.trial import FAULT_PERCENT, Row

SAME = Row("No change, 5% gate, commit", against_commit, start=0)
SLOWER = Row("10% slower, 5% gate, saved run", against_saved, start=4, percent=10)
SLIGHT = Row("2% slower, 1% gate, commit", against_commit, start=6, percent=2, gate=1)


def _busy(row: Row, start: int) -> Row:
    return replace(row, title=f"{row.title}, beside a busy process", start=start, busy=True)


def _on_gpu(row: Row, start: int) -> Row:
    return replace(row, title=f"{row.title}, fake GPU", start=start, fake_gpu=True, passes=GPU_PASSES)


def _fault(title: str, fault: str, start: int) -> Row:
    title = f"{title}, about {FAULT_PERCENT}% slower, 5% gate"
    return Row(title, against_commit, start, percent=FAULT_PERCENT, fault=fault, times=3)


ROWS = {
    "same": SAME,
    "same-saved": Row("No change, 5% gate, saved run", against_saved, start=2),
    "slower": SLOWER,
    "slight": SLIGHT,
    "busy-same": _busy(SAME, start=8),
    "busy-slower": _busy(SLOWER, start=10),
    "gpu-same": _on_gpu(SAME, start=1),
    "gpu-slower": _on_gpu(SLOWER, start=3),
    "ten-cases": Row(
        "Ten unchanged cases, 5% gate", against_commit, start=5, times=2, cases=10, may_be_unsure=True
    ),
    "equal": Row(
        "Equal code, small model, 2% gate",
        against_commit,
        start=7,
        gate=2,
        times=100,
        passes=3,
        may_be_unsure=True,
    ),
    "data": _fault("Equal operators on slower data", "data", start=0),
    "sleep": _fault("An added sleep", "sleep", start=3),
    "stall": _fault("More work in every 10th step", "stall", start=6),
    "sleeping-stall": _fault("A sleep in every 10th step", "sleeping-stall", start=9),
    "bisection": Row(f"Bisection of {COMMITS} commits, 8% slower", bisection, start=11, percent=8, times=5),
} | {
    f"{tool}-{name}": replace(row, title=f"{tool}: {row.title.rpartition(',')[0]}", run=run)
    for tool, run in {"pytest-benchmark": rivals.pytest_benchmark, "asv": rivals.asv}.items()
    for name, row in {"same": SAME, "slower": SLOWER, "slight": SLIGHT}.items()
}
GROUPS = {
    group: [name for name in ROWS if name.startswith(f"{group}-")]
    for group in ("busy", "gpu", "pytest-benchmark", "asv")
} | {
    "stepbench": [name for name, row in ROWS.items() if row.run in (against_commit, against_saved, bisection)]
}
