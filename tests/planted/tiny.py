"""The smallest model. STEP_MS makes each step sleep, and TRACE_DIR records each build."""

import json
import os
import time
from pathlib import Path

import torch

from stepbench import Model


class Tiny(torch.nn.Linear):
    def forward(self, features):
        if "STEP_MS" in os.environ:
            time.sleep(float(os.environ["STEP_MS"]) / 1000)
        return super().forward(features)


def build(case):
    if "TRACE_DIR" in os.environ:
        seen = {
            "model": case.model,
            "device": case.device,
            "pid": os.getpid(),
            "xdist": os.environ.get("PYTEST_XDIST_WORKER"),
            "time": time.time(),
            "cores": sorted(os.sched_getaffinity(0)),
        }
        (Path(os.environ["TRACE_DIR"]) / f"{os.getpid()}.json").write_text(json.dumps(seen))
    return Model(Tiny(64, 8), (torch.randn(case.batch_size, 64),), loss=lambda output: output.square().mean())
