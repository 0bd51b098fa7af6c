"""Prints, as JSON, what gives each setting a step of the wanted length here. It needs only torch.

Its one argument is JSON too: `device`, `seconds`, `settings`, and more for each device.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import _network
import torch
from _bare_step import warm_step
from torch.utils.flop_counter import FlopCounterMode

FIRST_SIZE, ROUNDS, CLOSE_ENOUGH = 24, 6, 0.1
FIRST_KEYS = 100_000


def seconds_of(step: Callable[[], object], steps: int = 5) -> float:
    return statistics.median(timeit.repeat(step, number=1, repeat=steps))


def size_for(seconds: float, kind: str, mode: str, threads: int) -> int:
    size, errors = FIRST_SIZE, dict[int, float]()
    while size not in errors and len(errors) < ROUNDS:
        ratio = seconds_of(warm_step(kind, mode, size, threads)) / seconds
        errors[size] = abs(ratio - 1)
        if errors[size] > CLOSE_ENOUGH:
            size = max(2, round(size / ratio))
    return min(errors, key=errors.__getitem__)


def keys_for(seconds: float) -> int:
    """How many take that much longer to sort when they are shuffled."""
    ordered, shuffled = (seconds_of(_network.sort_keys(FIRST_KEYS, each).sort, 25) for each in (False, True))
    if shuffled < 1.5 * ordered:
        sys.exit("this torch sorts shuffled keys about as fast as ordered ones, so no data would be slower")
    return round(FIRST_KEYS * seconds / (shuffled - ordered))


def counted(kind: str, percent: int) -> tuple[int, int, list[Any]]:
    """The FLOPs of forward and of backward, and the answers."""
    torch.manual_seed(0)
    module, inputs = _network.make(kind, 2, percent=percent)
    with FlopCounterMode(display=False) as forward:
        output = module(*inputs)
    with FlopCounterMode(display=False) as backward:
        _network.loss(output).backward()
    answers = [output, *(each.grad for each in module.parameters())]
    return forward.get_total_flops(), backward.get_total_flops(), answers


def check_shares(percents: list[int]) -> None:
    for kind in _network.KINDS:
        *before, expected = counted(kind, 0)
        for percent in percents:
            *after, answers = counted(kind, percent)
            torch.testing.assert_close(answers, expected)
            if not all(before) or [each * 100 for each in after] != [
                each * (100 + percent) for each in before
            ]:
                sys.exit(f"{kind}: {percent}% was planted, but the FLOPs went from {before} to {after}")


def on_cpu(
    seconds: float, settings: dict[str, Any], percents: list[int], sort_seconds: float
) -> dict[str, int]:
    check_shares(percents)
    default = torch.get_num_threads()
    sizes = {
        name: size_for(seconds, kind, mode, threads or default)
        for name, (kind, mode, threads) in settings.items()
    }
    return sizes | {"keys": keys_for(sort_seconds)}


def on_fake_gpu(seconds: float, settings: dict[str, Any], size: int, passes: int) -> dict[str, int]:
    """Microseconds for each kernel. Those of this process are so long that the host's time does not show."""
    now = int(os.environ["FAKE_GPU_KERNEL_US"])
    steps = {
        (kind, mode): seconds_of(warm_step(kind, mode, size, None, "cuda", passes), steps=1)
        for kind, mode in {(kind, mode) for kind, mode, _ in settings.values()}
    }
    return {name: round(now * seconds / steps[kind, mode]) for name, (kind, mode, _) in settings.items()}


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    print(json.dumps(on_cpu(**asked) if asked.pop("device") == "cpu" else on_fake_gpu(**asked)))
