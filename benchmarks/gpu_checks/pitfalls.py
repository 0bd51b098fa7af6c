"""Ways in which a GPU result can be other than it seems."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpu_checks.rig import Lines, Rig, held, mebibytes, milliseconds, warning_kinds
from stepbench import CaseFailed
from stepbench.core.cases.protocol import OWN, ROCM
from stepbench.launch.preflight import DEVICE_NODES, unseen_gpus
from stepbench.launch.workers.launcher import Launcher

GENERATION: dict[str, Any] = {"precision": "fp16", "batch_size": 1, "seq_len": 64, "new_tokens": 16}


def activation_bytes(batch_size: int, item_size: int = 4) -> int:
    """Of one layer of the planted `cnn`."""
    return batch_size * 64 * 112**2 * item_size


def host_bound(rig: Rig) -> Lines:
    """A loss scaler waits for the GPU in each step, which must mislead neither way."""
    cases = [
        (rig.case("small_llama", "generate", **GENERATION), True),
        (rig.case("linear", "eval", 8192), False),
        (rig.case(precision="fp16", batch_size=1), True),
        (rig.case(precision="fp16", batch_size=256), False),
    ]
    for case, expected in rig.some(cases):
        result = rig.measure(case)
        warned, busy = "host-bound" in warning_kinds(result), result.metrics.device_busy
        what = f"{case.model} {case.mode} {case.precision}, batch {case.batch_size}: {milliseconds(result.median)}"
        seen = (
            f"GPU busy {'unknown' if busy is None else f'{busy:.0%}'}, {'' if warned else 'not '}host-bound"
        )
        yield rig.on_gpu(busy is not None and warned == expected, f"{what}, {seen}", "real times")


def gpus(rig: Rig) -> Lines:
    listed, usable = (
        sum(each.device != "cpu" for each in rig.machine.devices),
        rig.ask_outside("usable_gpus"),
    )
    yield held(listed == usable, f"{listed} GPUs are listed, and the started runtime has {usable}")
    setup = rig.measure(rig.case("mlp", "eval"), budget=rig.budget(0, counts=False)).setup
    yield held(setup.device_hardware == rig.gpu.hardware, f"a result names its GPU: {setup.device_hardware}")
    machine = replace(rig.machine, devices=rig.machine.devices[:1])
    if not (rig.quick or rig.simulated):  # the fake GPU cannot be hidden
        with Launcher(variables={"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}) as blind:
            machine = blind.machine
    said = unseen_gpus(machine)
    nothing = f"nothing is said; is there no {' or '.join(map(str, DEVICE_NODES.values()))}?"
    yield rig.on_gpu(said, f"with the GPUs hidden: {'; '.join(said) or nothing}", "driver")


def attention(rig: Rig) -> Lines:
    """No fused kernel takes fp64."""
    for precision in rig.some(("fp64", "fp16")):
        with rig.measured(rig.case("attention", "eval", 8, precision=precision)) as (result, worker):
            ran_math = any("attention_math" in name for name in worker.call("operators", steps=1))
        kernels, warned = result.metrics.attention_kernels or [], "math-attention" in warning_kinds(result)
        agree = kernels and ("math" in kernels) == warned == ran_math >= (precision == "fp64")
        yield held(
            agree, f"{precision}: the kernel is {', '.join(kernels)}, with {'a' if warned else 'no'} warning"
        )


def norms(rig: Rig) -> Lines:
    """cuDNN and MIOpen take only fp32 weights, which ROCm's script gives them and the suite's fp16 does not."""
    for protocol in rig.some((ROCM, OWN)):
        case = rig.case(precision="fp16", protocol=protocol.name)
        with rig.measured(case, budget=rig.budget(counts=False)) as (result, worker):
            names = [name for name in worker.call("operators", steps=1) if name.endswith("_batch_norm")]
        vendors = any("cudnn" in name or "miopen" in name for name in names)
        text = f"fp16 under {protocol.name}: {milliseconds(result.median)}, {', '.join(names)}"
        yield rig.on_gpu(vendors == protocol.norms_in_fp32, text, "cuDNN")


def leaks(rig: Rig) -> Lines:
    for model, expected in (("leaking", 2**20), ("cnn", 0)):
        leak = rig.measure(
            rig.case(model, "eval"), budget=rig.budget(0.1, counts=False)
        ).metrics.leak_bytes_per_step
        yield held(leak == expected, f"{model} keeps {leak} bytes a step")


def out_of_memory(rig: Rig) -> Lines:
    try:
        rig.ask("prepare", rig.case("hog", "eval", 1))
    except CaseFailed as failure:
        yield held(failure.status == "oom", f"16 TiB of output: {failure.status}: {failure.reason}")
    else:
        yield held(False, "16 TiB of output did not run out of memory")
    case = rig.case()
    peak = rig.measure(case, budget=rig.budget(0, counts=False)).metrics.peak_memory_bytes
    least = 6 * activation_bytes(case.batch_size)  # each of three stages keeps two for the backward pass
    yield held(
        (peak or 0) >= least,
        f"the next case ran, with a peak of {mebibytes(peak)} (at least {mebibytes(least)})",
    )
