"""When one process may be forked into the workers of several sides or pairs."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.machinery
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from stepbench.worker.timing import pinning
from stepbench.worker.timing.sliceable import has_children

DESCRIPTORS = Path("/proc/self/fd")
# Imported once, in the server, for the models that need it. Other libraries may touch the driver on import.
SAFE_TO_PRELOAD = ("torchvision",)
RUN_AT_START = ("sitecustomize", "usercustomize")
OMP_PAUSE_HARD = 2


def enter(python_path: str, cwd: str | None) -> bool:
    """Becomes what a process with that PYTHONPATH and folder would be, if its imports so far would be the same."""
    old, before = _folders(os.environ.get("PYTHONPATH", "")), list(sys.path)
    if cwd:
        os.chdir(cwd)
        os.environ["PWD"] = cwd
    os.environ["PYTHONPATH"] = python_path
    new = _folders(python_path)
    sys.path[:] = dict.fromkeys([*new, *(folder for folder in before if folder not in old)])
    loaded = {name.partition(".")[0] for name in sys.modules} - {"stepbench", "__main__"}
    find = importlib.machinery.PathFinder.find_spec

    def origin(name: str, folders: list[str]) -> str | None:
        return spec.origin if (spec := find(name, folders)) else None

    names = (*loaded, *SAFE_TO_PRELOAD, *RUN_AT_START)
    return all(origin(name, before) == origin(name, sys.path) for name in names)


def _folders(python_path: str) -> list[str]:
    folders = python_path.split(os.pathsep) if python_path else []
    return [os.path.abspath(folder) for folder in folders]  # noqa: PTH100 - as Python does it, keeping links


def stays_forkable(load: Callable[[], None], device_type: str) -> bool:
    """Calls `load`. A fork has no other thread, cannot use its parent's GPU, and shares each file's position."""
    threads, files = pinning.threads(), _readable_files()
    load()
    with contextlib.suppress(AttributeError, OSError):  # ends torch's threads; they start again when needed
        ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(OMP_PAUSE_HARD)
    started = pinning.threads() - threads or _readable_files() - files or has_children()
    return not started and (device_type == "cpu" or _fork_may_use(device_type))


def _readable_files() -> set[tuple[int, int]]:
    """Files, pipes and sockets, by what they are, so that a further descriptor of the log does not count."""
    import fcntl

    found = set()
    for number in [int(path.name) for path in DESCRIPTORS.iterdir()]:
        with contextlib.suppress(OSError):  # the listing's own
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                status = os.fstat(number)
                found.add((status.st_dev, status.st_ino))
    return found


def _fork_may_use(device_type: str) -> bool:
    if not (pid := os.fork()):
        try:
            os._exit(torch.get_device_module(device_type)._is_in_bad_fork())
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0
