"""Models that go wrong, each in the way that it is named for."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from stepbench import Model


def hang():
    child = subprocess.Popen(["sleep", "600"])
    if "TRACE_DIR" in os.environ:
        part = Path(os.environ["TRACE_DIR"]) / "part"
        part.write_text(f"{os.getpid()} {child.pid} {os.getppid()}")
        part.rename(part.with_name("hanging"))
    ctypes.PyDLL(None).sleep(600)  # holding the GIL, as a stuck driver call can


def hang_once():
    if not (Path(os.environ["TRACE_DIR"]) / "hanging").exists():
        hang()


def throw():
    raise ValueError("planted failure")


def abort():
    print("last words", flush=True)
    os.abort()


def kill_xdist_worker():
    import psutil

    ours = ("boot.py", "reaper.py")
    next(p for p in psutil.Process().parents() if not any(word.endswith(ours) for word in p.cmdline())).kill()
    time.sleep(600)


FAULTS = {
    "fault_raise": throw,
    "fault_exit": lambda: sys.exit(0),
    "fault_oom": lambda: torch.empty(2**50),
    "fault_abort": abort,
    "fault_segfault": lambda: ctypes.string_at(0),
    "fault_kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "fault_hang": hang,
    "pause": hang_once,
    "kills_xdist_worker": kill_xdist_worker,
}


class Faulty(torch.nn.Linear):
    def __init__(self, name):
        super().__init__(64, 8)
        self.name = name

    def forward(self, features):
        output = super().forward(features)
        if self.name == "fault_nan":
            return output * float("nan")
        FAULTS[self.name]()
        return output


def build(case):
    return Model(Faulty(case.model), (torch.randn(case.batch_size, 64),), loss=lambda output: output.sum())
