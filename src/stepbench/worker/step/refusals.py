"""The cases that cannot do what their name says, or cannot fit. Each is skipped with the reason."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Model
from stepbench.core.cases.protocol import OWN
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import Skip
from stepbench.core.messages import failures
from stepbench.worker.counting import memory
from stepbench.worker.step import modules
from stepbench.worker.step.precision import PRECISIONS

# Momentum; or the means of the gradient and of its square.
OPTIMIZER_STATES = {"none": 0, "sgd": 1, "adam": 2, "adamw": 2}


@contextlib.contextmanager
def on_failure(what: str) -> Iterator[None]:
    """Around a conversion of the model. What fails there is the tool's limit, not the model's mistake."""
    try:
        yield
    except Exception as error:
        if failures.is_out_of_memory(error):
            raise
        raise Skip(f"{what}: {type(error).__name__}: {failures.first_line(error)}") from None


def check_fits(spec: ModelSpec, case: Case, device: torch.device) -> None:
    """Before the model is built."""
    have = memory.capacity(device)
    if spec.parameters is None or have is None:
        return
    share_host = device.type == "cpu" and case.has_ranks
    need = weights_need(spec.parameters, case) * (
        int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if share_host else 1
    )
    if need <= have:
        return
    reason = (
        f"needs at least {need / 2**30:.1f} GiB of memory to {case.mode} in {case.precision}, "
        f"and {device} has {have / 2**30:.1f} GiB"
    )
    if device.type != "cpu" and case.mode != "generate":
        ranks = -(-need * (case.world_size if case.parallel == "fsdp" else 1) // have)
        reason += f"; --parallel fsdp needs a --world-size of {ranks} or more"
    raise Skip(reason)


def weights_need(parameters: int, case: Case) -> int:
    """Bytes on each rank for weights, gradients and optimizer state. Activations come on top.

    A quantised model counts as float, since it is built so.
    """
    size = PRECISIONS[case.precision].weights.itemsize
    if case.mode == "train":
        states = OPTIMIZER_STATES[case.optimizer.partition("_")[0]]
        masters = 2 * 4 if size < 4 and states else 0
        size = 2 * size + masters + states * max(size, 4)
    return parameters * size // (case.world_size if case.parallel == "fsdp" else 1)


def check_case(case: Case) -> None:
    if case.quantize and case.mode == "train":
        raise Skip("--quantize is for eval and generation, not training")
    if case.quantize and case.parallel in ("dp", "fsdp"):
        raise Skip("quantised weights cannot be sharded, or copied by DataParallel")
    if case.parallel in ("dp", "fsdp") and case.mode == "generate":
        raise Skip(f"{'DataParallel' if case.parallel == 'dp' else 'FSDP'} cannot generate")
    if case.parallel == "fsdp" and case.channels_last:
        raise Skip("FSDP shards only contiguous weights, so it cannot take --channels-last")
    if case.parallel == "fsdp" and case.mode == "train" and case.optimizer == "sgd_fused":
        raise Skip("torch has no fused SGD for sharded weights; use --optimizer sgd_foreach")
    if case.backend == "aot_inductor" and (case.mode != "eval" or case.parallel in ("dp", "fsdp")):
        raise Skip("aot_inductor compiles one whole forward pass, so it runs only in eval, without sharding")
    if case.backend == "torchscript" and case.quantize:
        raise Skip("TorchScript cannot run torchao's quantised weights")


def check_model(model: Model, module: torch.nn.Module, case: Case) -> None:
    """Before the module is cast."""
    if model.step and case.mode != "generate":
        _check_own_step(module, case)
    elif case.mode == "train" and not (model.loss or model.stages):
        raise Skip("the model has no loss, so it cannot train")
    elif case.mode == "train" and model.stages and (case.parallel or case.accumulate > 1):
        raise Skip("a model with several optimizers trains on one device, without accumulation")
    if case.parallel == "fsdp" and modules.unshaped(module):
        raise Skip("FSDP cannot shard lazy layers; give them their sizes")
    if case.mode == "generate" and not model.generation:
        raise Skip("the model has no Generation, so it cannot generate")
    if model.more_batches and case.latency:
        raise Skip(
            "a step is a pass over all of the model's batches, so it is no request's latency; give it one"
        )
    if model.more_batches and (case.rules != OWN or case.mode == "generate"):
        raise Skip("several batches are for train and eval, under stepbench's own protocol")
    if model.more_batches and case.backend == "aot_inductor":
        raise Skip("aot_inductor compiles for the shapes of one batch, and the model has several")


def _check_own_step(module: torch.nn.Module, case: Case) -> None:
    training = case.mode == "train"
    asked = {
        f"--backend {case.backend}": case.backend != "eager",
        f"--optimizer {case.optimizer}": training
        and (case.optimizer != Case.optimizer or "optimizer" in case.shown)
        and case.device != "meta",
        "--accumulate": training and case.accumulate > 1,
        "--world-size": case.parallel,
        "--quantize": case.quantize,
        f"the {case.protocol} protocol": case.rules != OWN,
    }
    for option in filter(asked.get, asked):
        raise Skip(
            f"{option} cannot apply to a model's own step; leave it out, or give a loss instead of a step"
        )
    dtype = PRECISIONS[case.precision].weights
    if any(weight.is_floating_point() and weight.dtype != dtype for weight in module.parameters()):
        raise Skip(
            f"--precision {case.precision} needs {dtype} weights, and the harness does not cast those of a "
            "model's own step; build them so, or use fp32, amp or amp_bf16"
        )
