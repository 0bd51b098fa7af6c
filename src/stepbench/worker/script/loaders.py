"""What can be told of a DataLoader from its iterator and its batches."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from stepbench.worker import tensors


@dataclass(frozen=True)
class Loader:
    batch_size: int | None
    workers: int
    ahead: int
    """The batches that its workers prepare in advance."""
    length: int | None


def describe(loader: Any, batches: Any) -> Loader:
    length = None
    with contextlib.suppress(TypeError):
        length = len(batches._index_sampler)
    ahead = loader.num_workers * (loader.prefetch_factor or 0)
    size = getattr(loader.batch_sampler, "batch_size", None)
    return Loader(size if isinstance(size, int) else None, loader.num_workers, ahead, length)


def ready(batches: Any) -> int:
    """The batches that its workers have finished: those in the queue, and those that came out of order."""
    try:
        return int(batches._data_queue.qsize()) + len(batches._task_info) - int(batches._tasks_outstanding)
    except (AttributeError, NotImplementedError):  # it has no workers, or this is macOS
        return 0


def out_of_order(batches: Any) -> list[torch.Tensor]:
    """What it holds of later batches, by the chance of which worker finished first."""
    return tensors.leaves(list(getattr(batches, "_task_info", {}).values()))


def workers_cpu_seconds(batches: Any) -> float:
    """Since the last call. Linux has a clock for each process, whose id follows from the pid."""
    if sys.platform != "linux":
        return 0.0
    try:
        total = sum(time.clock_gettime(~worker.pid << 3 | 2) for worker in getattr(batches, "_workers", ()))
    except OSError:  # one has ended
        return 0.0
    before, batches.stepbench_cpu = getattr(batches, "stepbench_cpu", 0.0), total
    return total - before


def is_short(batch: Any, size: int) -> bool:
    parts = (
        batch.values()
        if isinstance(batch, Mapping)
        else batch
        if isinstance(batch, tuple | list)
        else [batch]
    )
    shapes = [part.shape[:2] for part in parts if isinstance(part, torch.Tensor) and not part.is_nested]
    # A list of as many items has not been collated.
    return any(shapes) and all(shape and shape[0] < size for shape in shapes) and len(parts) != size
