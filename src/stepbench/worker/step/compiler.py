"""Applies a case's backend, and counts what torch.compile did."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Generation
from stepbench.core.errors import Skip, UsageError
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import tensors
from stepbench.worker.ranks import sharding
from stepbench.worker.step import aot_inductor, modules, quantization, refusals

if TYPE_CHECKING:
    from stepbench.worker.step.workload import Workload

WITHOUT_DYNAMO = ("eager", "torchscript", "aot_inductor")
CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")
OVERWRITTEN = "CUDAGraphs that has been overwritten"
WITHOUT_GRAPHS = "use the default --compile-mode, or max-autotune-no-cudagraphs"


def check(backend: str, compile_options: str | None) -> None:
    """Let torch judge the backend, mode and options. Nothing is compiled until a first call."""
    if backend in WITHOUT_DYNAMO:
        return
    known = torch.compiler.list_backends(exclude_tags=())
    if backend not in known:
        usual = ", ".join([*WITHOUT_DYNAMO, *torch.compiler.list_backends()])
        raise UsageError(f"--backend: torch {torch.__version__} has no {backend!r}; it has {usual}")
    try:
        torch.compile(lambda: None, backend=backend, **json.loads(compile_options or "{}"))
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        reason = str(error).partition(", known options")[0].splitlines()[0]
        raise UsageError(f"torch {torch.__version__} refuses these compile settings: {reason}") from None


def apply(workload: Workload) -> None:
    """Quantise and compile, as the case asks. Weights from elsewhere must be loaded before this."""
    case = workload.case
    quantize(workload)
    if case.backend == "eager":
        return
    if workload.no_grad.undetected:  # a compiled forward pass would not show that it uses autograd
        workload.infer()
    if case.backend == "torchscript":
        workload.forward = _script(workload)
    elif case.backend == "aot_inductor":
        workload.forward = aot_inductor.compiled(workload)
    else:
        _compile(workload)


def quantize(workload: Workload) -> None:
    """Convert the weights as they are now, if the case asks and it is not done."""
    if workload.case.quantize and not workload.metrics.quantization and workload.device.type != "meta":
        converted = quantization.convert(workload.module, workload.case.quantize, workload.infer)
        workload.metrics = replace(workload.metrics, quantization=converted)
        workload.setup_warnings += quantization.warnings_about(converted)
        workload.weight_bytes = modules.weight_bytes(workload.module)


def _compile(workload: Workload) -> None:
    case = workload.case
    settings = json.loads(case.compile_options or "{}")

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        result: Callable[..., Any] = torch.compile(function, backend=case.backend, **settings)
        return result

    workload.watchers.append(_nothing_compiled)
    graphs = _uses_cuda_graphs(case)
    if graphs:
        workload.begin = torch.compiler.cudagraph_mark_step_begin
        workload.watchers.append(watch_for_skipped_graphs())
    if case.mode == "generate" and workload.generation:
        parts = [compiled(workload.generation.prefill), compiled(workload.generation.decode)]
        workload.generation = Generation(*(map(as_own_step, parts) if graphs else parts))
    elif case.mode == "train" and workload.model.stages:
        for part in workload.module.children():
            part.compile(backend=case.backend, **settings)
    elif case.parallel == "fsdp":
        sharding.compile_parts(workload.module, backend=case.backend, **settings)
        workload.eager = torch.compiler.set_stance("force_eager")(workload.module.__call__)
    else:
        workload.forward = compiled(workload.eager)


def _nothing_compiled() -> list[CaseWarning]:
    text = (
        "torch.compile made no graph of this model, so the time is eager's; TORCH_LOGS=graph_breaks shows why"
    )
    return [] if graphs_and_breaks()[0] else [CaseWarning("not-compiled", text)]


def _script(workload: Workload) -> Callable[..., Any]:
    if not hasattr(getattr(torch, "jit", None), "script"):
        raise Skip(f"torch {torch.__version__} no longer has TorchScript")
    if workload.case.mode == "generate" or workload.model.stages or workload.case.parallel:
        raise Skip("TorchScript runs a single forward pass on one device only")
    module: Any = workload.module
    is_function = isinstance(module, modules.Function) and not module.used
    with refusals.on_failure("TorchScript cannot compile this model"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its deprecation
        scripted: Callable[..., Any] = torch.jit.script(module.function if is_function else module)
    return scripted


def has_compiled() -> bool:
    """Whether Dynamo has, in this process."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["frames"]["total"])


def graphs_and_breaks() -> tuple[int, int]:
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())


def _uses_cuda_graphs(case: Case) -> bool:
    settings = json.loads(case.compile_options or "{}")
    asked = settings.get("mode") in CUDA_GRAPH_MODES or settings.get("options", {}).get("triton.cudagraphs")
    return case.device_type == "cuda" and bool(asked or case.backend == "cudagraphs")


def check_cuda_graphs(case: Case) -> None:
    if _uses_cuda_graphs(case) and case.mode == "train" and case.accumulate > 1:
        raise Skip(
            f"a CUDA graph's replay overwrites the gradients that --accumulate adds to; {WITHOUT_GRAPHS}"
        )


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
            f"a CUDA graph's replay overwrites the cache that this model makes as it generates; {WITHOUT_GRAPHS}"
        )

    return call


def watch_for_skipped_graphs() -> Callable[[], list[CaseWarning]]:
    """Returns a function that warns of the graphs that were left out since now."""
    from torch._dynamo.utils import counters

    before = counters["inductor"]["cudagraph_skips"]

    def warnings() -> list[CaseWarning]:
        if counters["inductor"]["cudagraph_skips"] == before:
            return []
        text = "torch ran some or all of this model without CUDA graphs, so the time is not theirs"
        return [CaseWarning("graphs-skipped", f"{text}; TORCH_LOGS=perf_hints,cudagraphs shows why")]

    return warnings
