"""The model file of the small models that the checks run."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from stepbench import Case, Model

ROOT = Path(__file__).resolve().parents[2]
WIDTH = 4096


class Mutating(nn.Linear):
    """CUDA graphs are not used where an input is changed in place."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return super().forward(rows.clamp_(-1, 1))


class Leaking(nn.Linear):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        vars(self).setdefault("kept", []).append(rows.new_empty(2**18))
        return super().forward(rows)


def small_llama(case: Case) -> Model:
    sys.path.append(str(ROOT / "models"))
    file = runpy.run_path(str(ROOT / "models/llama.py"))
    file["SHAPES"][case.model] = file["SHAPES"]["llama"]._replace(layers=2, vocabulary=1024)
    model: Model = file["build"](case)
    return model


class Blocks(nn.Sequential):
    """Twenty equal blocks, each long enough to keep a GPU busy, and `extra` more whose results are dropped."""

    def __init__(self, extra: int) -> None:
        super().__init__(*(nn.Sequential(*stage(64)) for _ in range(20)))
        self.extra = extra

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for index, block in enumerate(self):
            if index < self.extra:
                block(features)
            features = block(features)
        return features


def stage(channels: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()]


def cnn(case: Case) -> Model:
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1000))
    module = nn.Sequential(*stage(3), *stage(64), *stage(64), *head)
    labels = torch.randint(1000, (case.batch_size,))
    return Model(module, (torch.randn(case.batch_size, 3, 112, 112),), cross_entropy, (labels,))


def build(case: Case) -> Model:
    def batch(*shape: int) -> tuple[torch.Tensor]:
        return (torch.randn(case.batch_size, *shape),)

    return {
        "small_llama": lambda: small_llama(case),
        "blocks": lambda: Model(Blocks(case.params["extra"]), batch(64, 56, 56)),
        "cnn": lambda: cnn(case),
        "linear": lambda: Model(nn.Linear(WIDTH, WIDTH), batch(WIDTH)),
        "mlp": lambda: Model(
            nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1024)), batch(1024)
        ),
        "convolution": lambda: Model(nn.Conv2d(256, 256, 3), batch(256, 32, 32)),
        "attention": lambda: Model(scaled_dot_product_attention, batch(8, 256, 64) * 3),
        "mutating": lambda: Model(Mutating(256, 256), batch(256)),
        "leaking": lambda: Model(Leaking(WIDTH, WIDTH), batch(WIDTH)),
        "hog": lambda: Model(nn.Upsample(scale_factor=2**10), batch(1, 2**11, 2**11)),  # 16 TiB of output
    }[case.model]()
