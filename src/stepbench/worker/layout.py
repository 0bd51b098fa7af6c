"""Gives a forked process a memory layout of its own.

Where things lie changes a step's time by a percent or more. One parent's layout would be a bias in all its workers.
"""

from __future__ import annotations

import random
from typing import Any

import torch

from stepbench.worker import tensors

BLOCKS, LARGEST_BYTES = 20, 80_000
# Python keeps objects of up to this size in pools of its own, one for each multiple of 16 bytes.
SMALL_BYTES, MOST_SMALL = 512, 32

_padding: list[object] = []


def pad() -> None:
    """Before anything is built. The padding stays for the life of the process."""
    chance = random.SystemRandom()
    _padding.extend(
        torch.empty(chance.randrange(LARGEST_BYTES), dtype=torch.uint8, device="cpu") for _ in range(BLOCKS)
    )
    for size in range(16, SMALL_BYTES, 16):
        _padding.extend(bytes(size) for _ in range(chance.randrange(MOST_SMALL)))


def own_pages(nest: Any) -> None:
    """Tensors that the parent made still lie in its pages, until they are written to."""
    for tensor in tensors.leaves(nest):
        if tensors.is_plain(tensor) and tensor.is_cpu and (storage := tensor.untyped_storage()).resizable():
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).bitwise_or_(0)
