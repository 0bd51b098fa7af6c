"""A model of each domain at its default batch: it fits, it is finite, and a bare loop takes as much."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpu_checks.rig import ROOT, Lines, Rig, held, mebibytes, milliseconds, warning_kinds
from stepbench import Case, CaseFailed, Measurement
from stepbench.core import wire
from stepbench.core.cases.spec import ModelSpec

# With the file that builds each.
COMMON = {
    "resnet50": "classification",
    "gpt2": "gpt2",
    "dcgan": "dcgan",
    "unet": "unet",
    "ssd300_vgg16": "detection",
    "dlrm": "dlrm",
    "whisper": "whisper",
    "r3d_18": "video",
    "raft_small": "optical_flow",
}
RARER = {
    "clip": "clip",
    "gcn": "graph",
    "soft_actor_critic": "soft_actor_critic",
    "lennard_jones": "lennard_jones",
    "maml_omniglot": "maml",
    "cyclegan": "cyclegan",
    "demucs": "demucs",
}
MODELS = COMMON | RARER
QUICK_MODEL = "soft_actor_critic"
PRECISIONS = ("fp32", "fp16")
MEMORY_TOLERANCE = 0.02
# Where the host sets the pace, one process differs from the next by more than the GPU does.
TIME_TOLERANCE, HOST_TIME_TOLERANCE, BUSY = 0.05, 0.20, 0.9
WRONG_WARNINGS = {"leak", "uncounted", "spilled", "near-oom"}


def default_case(model: str, mode: str, device: str, precision: str) -> tuple[ModelSpec, Case]:
    """Not through the catalog, which needs a library that a stock image may lack."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    file = ROOT / "models" / f"{MODELS[model]}.py"
    family = tomllib.loads(file.with_suffix(".toml").read_text(encoding="utf-8"))
    spec = ModelSpec(model, str(file)).updated(family | family["models"][model])
    new_tokens = spec.new_tokens if mode == "generate" else None
    return spec, Case(model, mode, device, precision, spec.batch_size, spec.seq_len, new_tokens)


def training(rig: Rig) -> Lines:
    """With the two cases in which an output that the harness kept alive would show most."""
    cases = [(model, "train", precision) for model in _models(rig, COMMON) for precision in PRECISIONS]
    others = [] if rig.quick else [("gpt2", "eval", "fp32"), ("gpt2", "generate", "fp32")]
    return _against_bare_loops(rig, [*cases[:4], *others, *cases[4:]])


def rarer_domains(rig: Rig) -> Lines:
    precisions = rig.some(PRECISIONS)
    return _against_bare_loops(
        rig, [(model, "train", each) for model in _models(rig, RARER) for each in precisions]
    )


def inference(rig: Rig) -> Lines:
    precisions = rig.some(PRECISIONS[::-1])
    return _against_bare_loops(
        rig, [(model, "eval", each) for each in precisions for model in _models(rig, COMMON)]
    )


def _models(rig: Rig, names: Iterable[str]) -> list[str]:
    return [QUICK_MODEL] if rig.quick else list(names)


def _against_bare_loops(rig: Rig, cases: Sequence[tuple[str, str, str]]) -> Lines:
    for model, mode, precision in cases:
        spec, case = default_case(model, mode, rig.device, precision)
        case = replace(case, batch_size=2) if rig.quick else case
        name = f"{model} {mode} {precision}"
        try:
            result = rig.measure(case, spec)
            yield from _on_its_own(rig, name, result)
            name += ", bare loop"
            yield from _compared(rig, name, result, _bare(rig, spec, case, result))
        except CaseFailed as failure:
            yield rig.failure(name, failure)


def _on_its_own(rig: Rig, name: str, result: Measurement) -> Lines:
    kinds = warning_kinds(result)
    text = f"{name}: batch {result.work.case.batch_size} fits and is finite; warnings: {', '.join(kinds) or 'none'}"
    yield rig.on_gpu(not WRONG_WARNINGS.intersection(kinds), text, "values, and no limit to its memory")


def _bare(rig: Rig, spec: ModelSpec, case: Case, result: Measurement) -> wire.Json:
    found: wire.Json = rig.ask_outside(
        "bare",
        file=spec.path,
        case=wire.to_json(case),
        build_on_device=spec.build_on_device,
        steps=result.steps_per_sample,
        samples=len(result.samples),
        warmup=rig.budget().max_time,
    )
    return found


def _compared(rig: Rig, name: str, result: Measurement, bare: wire.Json) -> Lines:
    peak, busy = result.metrics.peak_memory_bytes, result.metrics.device_busy
    share, ratio = (peak or 0) / bare["peak"], result.median / bare["seconds"]
    memory = f"peak {mebibytes(peak)} against {mebibytes(bare['peak'])} ({share - 1:+.1%})"
    yield held(abs(share - 1) <= MEMORY_TOLERANCE, f"{name}: {memory}")
    tolerance = TIME_TOLERANCE if (busy or 0) >= BUSY else HOST_TIME_TOLERANCE
    time = f"{milliseconds(result.median)} against {milliseconds(bare['seconds'])} ({ratio - 1:+.1%})"
    load = "unknown" if busy is None else f"{busy:.0%}"
    yield rig.on_gpu(abs(ratio - 1) <= tolerance, f"{name}: {time}, GPU busy {load}", "real times")
