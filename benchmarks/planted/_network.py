"""Equal passes through a small network, and the slowdown that a commit plants in them. It needs only torch.

More passes are an exact share of more work. Their results are stacked with the others and then cut off, so
backward runs through them too, and neither the output nor a gradient changes.
"""

from __future__ import annotations

import itertools
import time

import torch
from torch import Tensor, nn

PASSES = 50
FAULT = "work"
PERCENT = 0
SECONDS_PER_PERCENT = 0.0006
KEYS = 0
STALL_EVERY = 10
CHANNELS, WIDTH = 32, 64


class Convolution(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.shape = (1, 3, rows, 16)
        self.stem = nn.Conv2d(3, CHANNELS, 3, padding=1)
        self.block = nn.Sequential(
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.GroupNorm(4, CHANNELS), nn.SiLU()
        )

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        return torch.mean(features + self.block(features), (2, 3))


class Transformer(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.shape = (1, tokens, WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.project(tokens).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        tokens = tokens + nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return torch.mean(tokens + self.feed(tokens), 1)


class SmallOperators(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.shape = (length, 4, 16)
        self.cell = nn.Linear(16, 16)

    def forward(self, sequence: Tensor) -> Tensor:
        state = torch.zeros_like(sequence[0])
        for item in sequence.unbind():
            state = 0.9 * state + 0.1 * torch.tanh(self.cell(state + item))
        return state


KINDS: dict[str, type[Convolution | Transformer | SmallOperators]] = {
    "convolution": Convolution,
    "transformer": Transformer,
    "small_operators": SmallOperators,
}


def sort_keys(count: int, shuffled: bool) -> Tensor:
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return (order if shuffled else torch.arange(count)).float()


class Passes(nn.Module):
    def __init__(self, network: nn.Module, percent: int) -> None:
        super().__init__()
        self.network, self.percent, self.steps = network, percent, 0
        self.keys = sort_keys(KEYS, shuffled=percent > 0)

    def forward(self, inputs: Tensor) -> Tensor:
        self.steps += 1
        percent = self.percent
        if FAULT in ("stall", "sleeping-stall"):
            percent *= 0 if self.steps % STALL_EVERY else STALL_EVERY
        if FAULT == "data":
            self.keys.sort()
        if FAULT in ("sleep", "sleeping-stall") and percent:
            time.sleep(percent * SECONDS_PER_PERCENT)
        extra = len(inputs) * percent // 100 if FAULT in ("work", "stall") else 0
        chosen = itertools.islice(itertools.cycle(inputs.unbind()), len(inputs) + extra)
        return torch.stack([self.network(each) for each in chosen])[: len(inputs)]


def make(kind: str, size: int, passes: int = PASSES, percent: int = PERCENT) -> tuple[Passes, tuple[Tensor]]:
    network = KINDS[kind](size)
    return Passes(network, percent), (torch.randn(passes, *network.shape),)


def loss(output: Tensor) -> Tensor:
    return output.square().mean()
