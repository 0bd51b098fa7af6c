"""CUDA graphs, AOTInductor and quantisation."""

from __future__ import annotations

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu_checks.pitfalls import GENERATION, activation_bytes
from gpu_checks.rig import ROOT, Lines, Rig, held, mebibytes, milliseconds, skipped, warning_kinds
from stepbench import Case, CaseFailed, Measurement
from stepbench.core.cases.axes import SCHEMES
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.results.metrics import Compilation, Quantization

GRAPHS: dict[str, Any] = {"backend": "inductor", "compile_options": json.dumps({"mode": "reduce-overhead"})}
# Over twice what each scheme's rounding gives the planted `mlp`.
LARGEST_ERRORS = {"int8": 0.05, "int8_weights": 0.03, "int4": 0.25, "fp8": 0.12}
SMALL_HF_LLAMA = {
    **{"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 1024},
    **{"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4},
}


def _compiled(rig: Rig, case: Case, settings: dict[str, Any] = GRAPHS) -> Case:
    """The fake GPU runs no generated kernel. A backend without any still runs the rest of the check."""
    if rig.simulated:
        return replace(case, backend="eager" if rig.quick else "aot_eager")
    return replace(case, **settings)


def _against_eager(rig: Rig, result: Measurement, eager: Measurement) -> Lines:
    found = result.metrics.compile or Compilation()
    times = f"{milliseconds(result.median)} against eager's {milliseconds(eager.median)}"
    compiling = f"{found.seconds or 0:.0f} s to compile, {found.recompiles or 0} recompiles"
    yield rig.on_gpu(found.seconds and not found.recompiles, f"{times}; {compiling}", "Inductor")
    yield rig.on_gpu(found.output_error is not None, f"error against eager: {found.output_error}", "values")


def _with_graphs(rig: Rig, case: Case, spec: ModelSpec | None = None) -> tuple[Measurement, float]:
    """Also the graphs that a step launches."""
    with rig.measured(_compiled(rig, case), spec) as (result, worker):
        table = worker.call("operators", steps=2)
    return result, sum(row["calls"] for name, row in table.items() if "GraphLaunch" in name)


def _graphs(rig: Rig, case: Case, least_peak: int = 0) -> Lines:
    eager = rig.measure(case, budget=rig.budget(counts=False))
    result, launches = _with_graphs(rig, case)
    yield from _against_eager(rig, result, eager)
    kinds = warning_kinds(result)
    replayed = launches >= (case.new_tokens or 1) and "graphs-skipped" not in kinds
    yield rig.on_gpu(replayed, f"{launches:g} graph launches a step; warnings: {kinds}", "CUDA graphs")
    peak = result.metrics.peak_memory_bytes
    text = f"peak {mebibytes(peak)} against eager's {mebibytes(eager.metrics.peak_memory_bytes)}"
    if least_peak:  # a replay allocates nothing, so a naive peak would be the weights and inputs alone
        yield rig.on_gpu(peak is None or peak >= least_peak, text, "CUDA graphs")


def graphs_in_eval(rig: Rig) -> Lines:
    case = rig.case(mode="eval")
    return _graphs(rig, case, activation_bytes(case.batch_size))


def graphs_in_training(rig: Rig) -> Lines:
    case = rig.case(precision="amp")
    return _graphs(rig, case, 3 * activation_bytes(case.batch_size, 2))


def graphs_in_generation(rig: Rig) -> Lines:
    return _graphs(rig, rig.case("small_llama", "generate", **GENERATION))


def limits_of_graphs(rig: Rig) -> Lines:
    """What graphs cannot do is right, or is refused with the reason."""
    try:
        rig.measure(rig.case(accumulate=2, **GRAPHS))
        yield held(True, "--accumulate 2 was measured")
    except CaseFailed as failure:
        yield held(failure.status == "skipped", f"--accumulate 2: {failure.status}: {failure.reason}")
    result, launches = _with_graphs(rig, rig.case("mutating", "eval"))
    warned = "graphs-skipped" in warning_kinds(result)
    text = f"a model that changes its input: {launches:g} graph launches, {'a' if warned else 'no'} warning"
    yield rig.on_gpu(warned == (not launches), text, "CUDA graphs")
    yield from () if rig.quick else _hub_generation(rig)


def _hub_generation(rig: Rig) -> Lines:
    with tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        Path(folder, "config.json").write_text(json.dumps(SMALL_HF_LLAMA))
        file = str(ROOT / "models/hub_transformers.py")
        spec = ModelSpec(f"hf:{folder}", file, unit="tokens", requires=("transformers",))
        try:
            _, launches = _with_graphs(rig, rig.case(spec.name, "generate", **GENERATION), spec)
            yield rig.on_gpu(True, f"hf: generation ran, with {launches:g} graph launches", "CUDA graphs")
        except CaseFailed as failure:
            refused = failure.status == "skipped" and "CUDA graph" in failure.reason
            yield held(True, f"hf: generation: {failure.reason}") if refused else rig.failure("hf:", failure)


def ahead_of_time(rig: Rig) -> Lines:
    case, budget = rig.case(mode="eval"), rig.budget(counts=False)
    try:
        result = rig.measure(_compiled(rig, case, {"backend": "aot_inductor"}), budget=budget)
    except CaseFailed as failure:  # this model exports, so even a skip is a fault
        raise CaseFailed("error", failure.reason, failure.detail) from None
    yield from _against_eager(rig, result, rig.measure(case, budget=budget))


def quantized(rig: Rig) -> Lines:
    for scheme in SCHEMES:
        try:
            result = rig.measure(rig.case("mlp", "eval", precision="bf16", quantize=scheme))
        except CaseFailed as failure:
            if failure.status == "skipped" and not failure.reason.startswith(("torchao cannot", scheme)):
                yield skipped(f"{scheme}: {failure.reason}")  # the GPU or the image lacks it
            else:
                line = rig.on_gpu(False, f"{scheme}: {failure.status}: {failure.reason}", "such kernels")
                yield replace(line, detail=failure.detail)
            continue
        found = result.metrics.quantization or Quantization()
        share, error = found.converted_share or 0, found.output_error
        size = (found.weight_bytes or 0) / (2 * (result.work.parameters or 1))
        text = f"{scheme}: {share:.0%} of the weights converted, to {size:.0%} of their size"
        yield held(share > 0.99 and size < 0.6, text)
        text = f"{scheme}: {milliseconds(result.median)}, error {error}"
        yield rig.on_gpu(0 < (error or 0) < LARGEST_ERRORS[scheme], text, "values")
