"""What a step must do, and cannot do, when torch.compile replays CUDA graphs."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.errors import Skip
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import tensors

MODES = ("reduce-overhead", "max-autotune")
OVERWRITTEN = "CUDAGraphs that has been overwritten"
WITHOUT = "use the default --compile-mode, or max-autotune-no-cudagraphs"


def are_used(case: Case) -> bool:
    settings = json.loads(case.compile_options or "{}")
    asked = settings.get("mode") in MODES or settings.get("options", {}).get("triton.cudagraphs")
    return case.device_type == "cuda" and bool(asked or case.backend == "cudagraphs")


def check(case: Case) -> None:
    if are_used(case) and case.mode == "train" and case.accumulate > 1:
        raise Skip(f"a CUDA graph's replay overwrites the gradients that --accumulate adds to; {WITHOUT}")


def as_own_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A CUDA graph's next replay overwrites its outputs, and in generation those are the next call's inputs."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        try:
            return tensors.transform(torch.clone, function(*arguments, **keywords))
        except RuntimeError as error:
            if OVERWRITTEN not in str(error):
                raise
        raise Skip(
            f"a CUDA graph's replay overwrites the cache that this model makes as it generates; {WITHOUT}"
        )

    return call


def watch_for_skips() -> Callable[[], list[CaseWarning]]:
    """Returns a function that warns of the graphs that were left out since now."""
    from torch._dynamo.utils import counters

    before = counters["inductor"]["cudagraph_skips"]

    def warnings() -> list[CaseWarning]:
        if counters["inductor"]["cudagraph_skips"] == before:
            return []
        text = "torch ran some or all of this model without CUDA graphs, so the time is not theirs"
        return [CaseWarning("graphs-skipped", f"{text}; TORCH_LOGS=perf_hints,cudagraphs shows why")]

    return warnings
