"""The step of `_network.py` in plain torch, for the other tools and for choosing sizes."""

from __future__ import annotations

from collections.abc import Callable

import _network
import torch

WARM_UP_STEPS = 2


def warm_step(
    kind: str, mode: str, size: int, threads: int | None, device: str = "cpu", passes: int = _network.PASSES
) -> Callable[[], None]:
    if threads:
        torch.set_num_threads(threads)
    torch.manual_seed(0)
    module, (inputs,) = _network.make(kind, size, passes)
    module, inputs = module.to(device).train(mode == "train"), inputs.to(device)
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-3, momentum=0.9) if mode == "train" else None

    def step() -> None:
        if optimizer:
            optimizer.zero_grad()
            _network.loss(module(inputs)).backward()
            optimizer.step()
        else:
            with torch.inference_mode():
                module(inputs)
        if inputs.is_cuda:
            torch.cuda.synchronize()

    for _ in range(WARM_UP_STEPS):
        step()
    return step
