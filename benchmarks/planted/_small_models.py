"""Four small models of ordinary PyTorch, in which line_trials.py plants its slowdowns."""

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SMALLEST = 1.0


def rms_norm(x: Tensor) -> Tensor:
    scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
    return x * scale


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        ctx.save_for_backward(x)
        return F.silu(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        gate = torch.sigmoid(x)
        return grad * gate * (1 + x * (1 - gate))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.GroupNorm(4, channels)

    def forward(self, x: Tensor) -> Any:
        y = self.first(x)
        y = Swish.apply(self.norm(y))
        y = self.second(y)
        return F.relu(x + y)


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, padding=1)
        self.stages = nn.ModuleList(Residual(32) for _ in range(4))
        self.head = nn.Linear(32, 10)

    def forward(self, images: Tensor) -> Any:
        features = self.stem(images)
        for stage in self.stages:
            features = stage(features)
        pooled = features.mean((2, 3))
        return self.head(pooled)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.project(rms_norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.up(rms_norm(x)))
        return x + self.down(hidden)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(2000, 128)
        self.blocks = nn.Sequential(*(Block(128) for _ in range(6)))
        self.head = nn.Linear(128, 2000)

    def forward(self, tokens: Tensor) -> Any:
        states = self.blocks(self.embed(tokens))
        last = rms_norm(states)[:, -1]
        return self.head(last)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(64, 32)
        self.cell = nn.Linear(64, 32)

    def forward(self, sequence: Tensor) -> Any:
        state = torch.zeros_like(sequence[0])
        for item in sequence:
            both = torch.cat([item, state], 1)
            keep = torch.sigmoid(self.gate(both))
            state = keep * state + (1 - keep) * torch.tanh(self.cell(both))
        return state


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(20_000, 64)
        self.tower = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 64))

    def forward(self, history: Tensor) -> Any:
        seen = self.items(history)
        user = self.tower(seen).mean(1)
        catalogue = self.items.weight * SMALLEST
        scores = user @ catalogue.T
        best = scores.topk(10).values
        time.sleep(0)
        return best / SMALLEST


def make(name: str, batch: int) -> tuple[nn.Module, tuple[Tensor]]:
    module, inputs = {
        "convolutional": (Convolutional(), torch.randn(batch, 3, 48, 48)),
        "transformer": (Transformer(), torch.randint(2000, (batch, 128))),
        "recurrent": (Recurrent(), torch.randn(40 * batch, 16, 32)),
        "recommender": (Recommender(), torch.randint(20_000, (16 * batch, 64))),
    }[name]
    return module, (inputs,)
