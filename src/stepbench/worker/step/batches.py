"""Puts a model's batches on the device, and counts the items in them."""

from __future__ import annotations

from dataclasses import replace

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch, Model, is_on_host
from stepbench.core.errors import CaseFailed
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import tensors
from stepbench.worker.step.precision import PRECISIONS


def of(model: Model) -> list[Batch]:
    more = [each if isinstance(each, Batch) else Batch(each) for each in model.more_batches]
    return [Batch(model.inputs, model.targets, model.kwargs, model.items), *more]


def place(batch: Batch, case: Case, device: torch.device) -> Batch:
    precision = PRECISIONS[case.precision]
    given = tensors.replaced(_as_leaf, (tuple(batch.inputs), dict(batch.kwargs)))
    inputs, kwargs = tensors.place(given, device, precision.weights, case.channels_last)
    targets = tensors.place(tuple(batch.targets), device, precision.loss)
    return replace(batch, inputs=inputs, kwargs=kwargs, targets=targets)


def _as_leaf(tensor: torch.Tensor) -> torch.Tensor:
    """Otherwise each backward pass would go on through whatever `build` did to make it."""
    return tensor if tensor.is_leaf else tensor.detach().requires_grad_()


def signature(batches: list[Batch]) -> str:
    return tensors.signature([(batch.inputs, batch.kwargs) for batch in batches])


def input_tensors(batches: list[Batch]) -> list[torch.Tensor]:
    return tensors.leaves([(batch.inputs, batch.kwargs) for batch in batches])


def differentiable(batches: list[Batch], all_by_default: bool) -> list[torch.Tensor]:
    """The inputs that ask for a gradient. With `all_by_default` and none that does, all that can have one."""
    found = input_tensors(batches)
    if all_by_default and not any(tensor.requires_grad for tensor in found):
        for tensor in found:
            tensor.requires_grad_(
                (tensor.is_floating_point() or tensor.is_complex()) and not is_on_host(tensor)
            )
    return list({id(tensor): tensor for tensor in found if tensor.requires_grad}.values())


def items(batches: list[Batch], case: Case, unit: str) -> int:
    """In all the batches. `case.batch_size` is the one that the model was built with."""
    if len(batches) == 1:
        length = case.new_tokens if case.mode == "generate" else case.seq_len
        return batches[0].items or case.batch_size * (length if length and unit == "tokens" else 1)
    counts = [batch.items or _items_by_shape(batch, batches[0], case, unit) for batch in batches]
    if not all(counts):
        raise CaseFailed(
            "error",
            f"the {unit} in batch {counts.index(0) + 1} cannot be told from its shape; set `items` in the "
            "Model and in each Batch",
        )
    return sum(counts)


def _items_by_shape(batch: Batch, first: Batch, case: Case, unit: str) -> int:
    """From its first tensor; 0 if that does not tell."""
    mine, reference = input_tensors([batch])[:1], input_tensors([first])[:1]
    if first.items or not (mine and reference) or mine[0].dim() != reference[0].dim():
        return 0
    if unit == "tokens":
        return mine[0].numel() if mine[0].dim() <= 2 and not mine[0].is_floating_point() else 0
    sizes = {
        own for own, size in zip(mine[0].shape, reference[0].shape, strict=True) if size == case.batch_size
    }
    return sizes.pop() if len(sizes) == 1 else 0


def token_warnings(batches: list[Batch], case: Case, unit: str) -> list[CaseWarning]:
    """Tokens are counted from the case's length, which a model may lack or ignore."""
    if unit != "tokens" or case.mode == "generate" or len(batches) > 1 or batches[0].items:
        return []
    sizes = {size for tensor in input_tensors(batches) if not tensor.is_nested for size in tensor.shape}
    if case.seq_len and sizes & {case.seq_len, case.seq_len * case.batch_size}:
        return []
    seen = (
        f"no input has a dimension of {case.seq_len}, the length"
        if case.seq_len
        else "the model has no seq_len, so each row counts as one token"
    )
    advice = "set Model.items, or give it a seq_len and use case.seq_len"
    return [CaseWarning("length-ignored", f"{seen}, and tokens/s may be wrong; {advice}")]
