"""Notices operators that run in a model's own threads, where the counted step's profile does not see them."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

import torch
from torch._C._profiler import _ExperimentalConfig

from stepbench.worker.counting.trace import SCOPE, profiling
from stepbench.worker.step.workload import Workload


@contextlib.contextmanager
def starts() -> Iterator[list[int]]:
    """Yields a list that gains each Python thread that starts."""
    started: list[int] = []
    usual = threading.getprofile()

    def note(*_: object) -> None:
        started.append(threading.get_ident())
        sys.setprofile(usual)

    threading.setprofile(note)
    try:
        yield started
    finally:
        threading.setprofile(usual)


def run_operators(workload: Workload, steps: int) -> bool:
    """They cannot be counted this way, since it also shows what torch's own threads do within an operator."""
    everywhere = _ExperimentalConfig(profile_all_threads=True)
    with profiling(
        torch.autograd.profiler.profile(use_kineto=True, experimental_config=everywhere)
    ) as profile:
        for _ in range(steps):
            workload.step()
    roots = profile.kineto_results.experimental_event_tree()
    own = next(event.start_tid for event in roots if event.name == SCOPE)
    return any(event.name.startswith("aten::") for event in roots if event.start_tid != own)
