"""What a workload answers, as samples of its outputs and gradients, and how far rounding alone moves that."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from stepbench.worker import seeds, tensors
from stepbench.worker.checks import values
from stepbench.worker.checks.values import distance
from stepbench.worker.step import modules
from stepbench.worker.step.updater import LOSS_SCALE
from stepbench.worker.step.workload import Workload

Answer = dict[str, torch.Tensor | None]
"""A part that cannot be read is None."""

GRADIENTS, ATTRIBUTE = "gradients", "attribute"
MOST_VALUES, MOST_OF_A_GRADIENT = 2**20, 4096


def trains_itself(workload: Workload) -> bool:
    return workload.has_own_step and workload.case.mode == "train"


@dataclass(frozen=True)
class Runs:
    """The runs of one check. They start from the same inputs and the same state of every generator."""

    workload: Workload
    tokens: list[torch.Tensor] = field(default_factory=list)
    """What the first run's prefill chose. Every run continues from these, as a near-tie can flip."""
    generators: Sequence[Any] = ()
    """They are seeded along with the global ones."""

    def answer(
        self, eager: bool = False, seed: int = 0, change: tensors.Change = lambda tensor: tensor
    ) -> Answer:
        """To every batch, after `change` to its inputs."""
        workload = self.workload
        parts: Answer = {}
        with workload.keeping_inputs():
            torch.manual_seed(seed)
            given = workload.placed_batches
            changed = tensors.replaced(change, [(batch.inputs, batch.kwargs) for batch in given])
            with seeds.seeded(seed, self.generators):
                for index, (inputs, kwargs) in enumerate(changed):
                    with workload.using(replace(given[index], inputs=inputs, kwargs=kwargs)):
                        answer = _to_one_batch(workload, self.tokens, eager)
                    suffix = f" of batch {index + 1}" if len(given) > 1 else ""
                    parts |= {name + suffix: part for name, part in answer.items()}
        return parts

    def wobble(self, usual: Answer, rounding: float, seed: int) -> dict[str, float]:
        """How far each part moves when the inputs move by one rounding. A seed but 0 adds its randomness."""
        first = usual if self.workload.case.backend == "eager" else self.answer(eager=True)
        moved = self.answer(eager=True, seed=seed, change=functools.partial(_nudged, rounding))
        # NaN must fail the comparison, not excuse it.
        return {
            name: distance(moved.get(name), part)
            for name, part in first.items()
            if part is None or not values.has_nan(part)
        }

    def draws(self) -> list[Any]:
        """After an answer: all that decides which random numbers went into it."""
        case = self.workload.case
        kernels = [case.device_type, case.backend, case.precision, case.channels_last, str(torch.__version__)]
        return [*kernels, *seeds.drawn_since(0, self.workload.device, self.generators)]


def _nudged(rounding: float, tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.dtype.itemsize == 1:
        return tensor
    with torch.no_grad():
        moved = tensor.clone()
        for part in tensors.stored(moved):
            if part.is_floating_point() or part.is_complex():
                part.add_(part * torch.randn_like(part) * rounding)
    return moved.requires_grad_(tensor.requires_grad)


def _to_one_batch(workload: Workload, tokens: list[torch.Tensor], eager: bool) -> Answer:
    workload.begin()
    forward = workload.eager if eager else workload.forward
    if trains_itself(workload):
        return _of_own_step(workload, forward)
    if workload.case.mode == "train" and workload.model.loss:
        output = workload.call(forward)
        return _parts(output) | _gradients(workload, output)
    with workload.no_grad():
        if workload.case.mode == "generate":
            return _parts(_two_tokens(workload, tokens, eager))
        before = _parts((workload.inputs, workload.kwargs))
        return _parts(workload.call(forward)) or _written(before, _parts((workload.inputs, workload.kwargs)))


def _written(before: Answer, after: Answer) -> Answer:
    """A step that returns no values answers by what it writes into its inputs, if it writes any."""
    return after if any(distance(part, before.get(name)) for name, part in after.items()) else {}


def _parts(output: Any) -> Answer:
    results = list(tensors.results(output))
    parts: Answer = {}
    for name, wanted in (("output", False), (ATTRIBUTE, True)):
        for index, tensor in enumerate(tensor for tensor, in_object in results if in_object == wanted):
            parts[f"{name} {index}" if index else name] = values.on_host(tensor, MOST_VALUES)
    return parts


def _learned(workload: Workload) -> list[torch.Tensor]:
    given = tensors.leaves((workload.inputs, workload.kwargs))
    return [
        tensor
        for tensor in (*workload.module.parameters(), *given)
        if tensor.requires_grad and tensor.is_leaf
    ]


def _gradients(workload: Workload, output: Any) -> Answer:
    learned = _learned(workload)
    for tensor in learned:
        tensor.grad = None
    scale = LOSS_SCALE if workload.precision.compute == torch.float16 else 1.0
    (workload.loss(output) * scale).backward()
    samples = [
        values.on_host(tensor.grad, MOST_OF_A_GRADIENT) for tensor in learned if tensor.grad is not None
    ]
    return _joined(samples, scale, may_overflow=scale > 1)


def _joined(gradients: list[torch.Tensor | None], scale: float, may_overflow: bool) -> Answer:
    if not gradients:
        return {}
    read = [gradient for gradient in gradients if gradient is not None]
    if len(read) < len(gradients):
        return {GRADIENTS: None}
    joined = torch.cat(read) / scale
    return {GRADIENTS: None if may_overflow and tensors.has_non_finite(joined) else joined}


def _of_own_step(workload: Workload, step: Callable[..., Any]) -> Answer:
    """The step may clear its gradients, so they are caught as they are made. Its update is undone."""
    state = [*workload.module.parameters(), *workload.module.buffers()]
    before = [tensor.detach().to("cpu", copy=True) for tensor in state]
    caught: dict[int, torch.Tensor | None] = {}
    with contextlib.ExitStack() as hooks:
        for index, tensor in enumerate(_learned(workload)):
            tensor.grad = None
            hooks.enter_context(
                tensor.register_hook(
                    lambda gradient, key=index: caught.update(
                        {key: values.on_host(gradient, MOST_OF_A_GRADIENT)}
                    )
                )
            )
        parts = _parts(workload.call(step))
    with torch.no_grad():
        for tensor, old in zip(state, before, strict=True):
            tensor.copy_(old)
    return parts | _joined([caught[key] for key in sorted(caught)], 1.0, may_overflow=True)


def _two_tokens(workload: Workload, tokens: list[torch.Tensor], eager: bool) -> Any:
    """Prefill and one decode step."""
    generation = workload.model.generation if eager else workload.generation
    assert generation is not None
    state = tensors.transform(torch.clone, workload.call(generation.prefill))
    if workload.case.new_tokens == 1:
        return state
    loose = tensors.outside_objects(state)
    chosen = [tensor for tensor in loose if not (tensor.is_floating_point() or tensor.is_complex())]
    if not tokens:
        tokens += [tensor.cpu().clone() for tensor in chosen]
    for token, first in zip(chosen, tokens, strict=True):
        token.copy_(first)
    before = [tensor.clone() for tensor in loose]
    with workload.precision.context(workload.device):
        return before, generation.decode(state)


def is_random(workload: Workload, rounding: float) -> bool:
    if workload.case.mode != "train":
        return False
    runs = []
    for seed in (0, 1):
        with workload.keeping_inputs(), seeds.seeded(seed):
            own = trains_itself(workload)
            runs.append(_of_own_step(workload, workload.eager) if own else _forward_only(workload))
    return any(distance(part, runs[1].get(name)) > rounding for name, part in runs[0].items())


def _forward_only(workload: Workload) -> Answer:
    with torch.no_grad():
        return _parts(workload.call(workload.module))


@contextlib.contextmanager
def randomness_off(workload: Workload, wanted: bool) -> Iterator[None]:
    """Dropout draws differently on each backend, so the layers that may hold it leave training mode.

    Batch norms stay, to keep the numbers sane, and so do containers, whose mode decides what they return.
    """
    roots = [m for m in (workload.module, workload.forward) if wanted and isinstance(m, torch.nn.Module)]
    switched = [
        module for root in roots for module in root.modules() if module.training and _may_drop(module)
    ]
    for module in switched:
        module.training = False
    try:
        yield
    finally:
        for module in switched:
            module.training = True


def _may_drop(module: torch.nn.Module) -> bool:
    rates = [getattr(module, name, None) for name in ("dropout", "attention_dropout")]
    if any(isinstance(rate, float) for rate in rates):
        return not isinstance(module, torch.nn.RNNBase)  # cuDNN refuses their backward pass in eval mode
    return next(module.children(), None) is None and not modules.norms(module)
