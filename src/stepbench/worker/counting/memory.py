"""The host allocator, how much memory there is, and how much a case used."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import torch

from stepbench.worker import tensors
from stepbench.worker.device import Accelerator

Storages = set[tuple[str, int, int]]
"""The device type, address and size of each."""

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# With less than this share of its memory free, a GPU is full.
FULL_GPU = 0.01


class HostAllocator:
    holds = False
    """Whether `hold_freed_memory` has acted in this process. It cannot be undone."""


def hold_freed_memory() -> None:
    """Stop glibc from returning memory after each step.

    Otherwise each step faults its pages in again, at a cost that differs between processes by over 10%.
    """
    if libc := glibc():
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        HostAllocator.holds = True


def capacity(device: torch.device) -> int | None:
    if device.type in ("cuda", "xpu"):
        return int(Accelerator(device).properties.total_memory)
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory())
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for container in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(container).read_text()))
    return min(limits, default=None)


def release_freed_memory() -> None:
    """So that what building and compiling needed is no part of the peak."""
    gc.collect()
    if libc := glibc():
        libc.malloc_trim(0)


def release_device_memory() -> None:
    """So that another process has the GPU's memory to itself."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def storages() -> dict[tuple[str, int, int], torch.UntypedStorage]:
    """Of every tensor that Python can reach, so those of closures and of a user's optimizer too."""
    gc.collect()
    return storages_of([thing for thing in gc.get_objects() if issubclass(type(thing), torch.Tensor)])


def storages_of(held: list[torch.Tensor]) -> dict[tuple[str, int, int], torch.UntypedStorage]:
    found = {}
    for tensor in held:
        with contextlib.suppress(RuntimeError, TypeError):  # some subclasses have no memory of their own
            gradient = [tensor.grad] if tensor.is_leaf and tensor.grad is not None else []
            for part in [part for whole in (tensor, *gradient) for part in tensors.stored(whole)]:
                if part.is_quantized or tensors.is_plain(part):
                    storage = part.untyped_storage()
                    found[part.device.type, storage.data_ptr(), storage.nbytes()] = storage
    return found


def live_storages() -> Storages:
    return set(storages())


class Baseline:
    """What this process holds that is not the case's. It is `take`n where a case is loaded ahead of its build."""

    _taken: tuple[int, Storages] | None = None
    excluded = 0
    """The bytes that pytest itself has taken since."""
    _excluding_from = 0

    @classmethod
    def take(cls) -> None:
        cls._taken = cls.host_bytes(), cls.storages()

    @classmethod
    def forget(cls) -> None:
        cls._taken, cls.excluded = None, 0

    @classmethod
    def host_bytes(cls) -> int:
        return cls._taken[0] if cls._taken else _anonymous_bytes()

    @classmethod
    def storages(cls) -> Storages:
        return cls._taken[1] if cls._taken else live_storages()

    @classmethod
    def start_excluding(cls) -> None:
        cls._excluding_from = _anonymous_bytes()

    @classmethod
    def stop_excluding(cls) -> None:
        cls.excluded = _anonymous_bytes() - cls._excluding_from


class PeakMemory:
    """Make it before the model is built, reset it before some steps, and read it after them."""

    def __init__(self) -> None:
        self._before = Baseline.host_bytes()

    def reset(self, device: torch.device) -> None:
        if device.type in ("cuda", "xpu"):
            getattr(torch, device.type).reset_peak_memory_stats(device)
        if device.type == "mps":
            with contextlib.suppress(AttributeError, RuntimeError):
                torch.accelerator.reset_peak_memory_stats(device)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")

    def read(self, device: torch.device) -> int | None:
        if device.type in ("cuda", "xpu"):
            return int(getattr(torch, device.type).max_memory_allocated(device)) + held_by_graphs(device)
        if device.type == "mps":
            with contextlib.suppress(AttributeError, RuntimeError):  # older torch keeps no peak there
                return torch.accelerator.max_memory_allocated(device) or None
            return None
        now = _process_memory()
        if "VmHWM" not in now:
            return None
        return max(0, now["VmHWM"] - now.get("RssFile", 0) - self._before - Baseline.excluded)

    def resident(self) -> int | None:
        """The whole process at its largest, Python and torch included."""
        return _process_memory().get("VmHWM")


def held_by_graphs(device: torch.device) -> int:
    """A CUDA graph's replay allocates nothing: its activations lie in a private pool, which looks free."""
    if device.type != "cuda":
        return 0
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == device.index]
    private = [segment for segment in segments if any(segment.get("segment_pool_id", ()))]
    return sum(segment["total_size"] - segment["allocated_size"] for segment in private)


def spills(device: torch.device) -> bool:
    """Windows and WSL let a process take more than the GPU has free, and put the rest in host memory."""
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info(device)
    overcommits = sys.platform == "win32" or "microsoft" in platform.release().lower()
    return torch.cuda.max_memory_reserved(device) > total or (overcommits and free < FULL_GPU * total)


def in_use(device: torch.device) -> int | None:
    """What the device's allocator has given out and not got back."""
    if device.type in ("cuda", "xpu"):
        return int(getattr(torch, device.type).memory_allocated(device))
    if device.type == "mps":
        return int(torch.mps.current_allocated_memory())
    read = getattr(glibc(), "mallinfo2", None)
    if read is None:
        return None
    read.restype = _HeapFigures
    heap = read()
    return int(heap.uordblks + heap.hblkhd) + _small_objects()


def _small_objects() -> int:
    """Their bytes. Python keeps them outside the C heap, and reports them only on the standard error."""
    with tempfile.TemporaryFile() as report:
        usual = os.dup(2)
        try:
            os.dup2(report.fileno(), 2)
            sys._debugmallocstats()
        finally:
            os.dup2(usual, 2)
            os.close(usual)
        report.seek(0)
        total = re.search(rb"bytes in allocated blocks *= *([\d,]+)", report.read())
    return int(total[1].replace(b",", b"")) if total else 0


class _HeapFigures(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


@functools.cache
def glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _anonymous_bytes() -> int:
    return _process_memory().get("RssAnon", 0)


def _process_memory() -> dict[str, int]:
    status = Path("/proc/self/status")
    rows = [line.split() for line in status.read_text().splitlines()] if status.exists() else []
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[-1] == "kB"}
