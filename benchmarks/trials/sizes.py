"""The sizes that give a step of STEP_SECONDS on this machine. They are measured once for a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from trials import commands
from trials.trial import FAULT_PERCENT, SETTINGS, STEP_SECONDS, Setting, Trial

# Few launches, so that the fake GPU's queue and not the host sets the time.
GPU_SIZE, GPU_PASSES = 8, 10
LONG_KERNEL_US = 400
CHECKED_PERCENTS = [2, 8, 10]
# glibc keeps freed memory, as it does in stepbench's workers.
STEADY_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def size(trial: Trial, setting: Setting) -> int:
    return GPU_SIZE if trial.row.fake_gpu else _on_cpu(trial.shared)[setting.name]


def keys(trial: Trial) -> int:
    return _on_cpu(trial.shared)["keys"] if trial.row.fault == "data" else 0


def kernel_us(trial: Trial) -> int | None:
    if not trial.row.fake_gpu:
        return None
    return _measured(trial.shared, "fake-gpu", LONG_KERNEL_US, size=GPU_SIZE, passes=GPU_PASSES)[
        trial.settings[0].name
    ]


def _on_cpu(shared: Path) -> dict[str, int]:
    return _measured(
        shared, "cpu", None, percents=CHECKED_PERCENTS, sort_seconds=STEP_SECONDS * FAULT_PERCENT / 100
    )


def _measured(shared: Path, device: str, kernel_us: int | None, **more: Any) -> dict[str, int]:
    path = shared / f"sizes-{device}.json"
    if not path.exists():
        settings = {each.name: (each.kind, each.mode, each.threads) for each in SETTINGS}
        asked = json.dumps({"device": device, "seconds": STEP_SECONDS, "settings": settings, **more})
        words = [str(commands.PLANTED / "_calibrate.py"), asked]
        done = commands.python(words, shared, path.with_suffix(".txt"), STEADY_ALLOCATOR, kernel_us).check()
        path.write_text(next(line for line in done.printed.splitlines() if line.startswith("{")))
    return dict(json.loads(path.read_text()))
