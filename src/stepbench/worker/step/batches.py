"""Puts a model's batches on the device, and counts the items in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch, Model, is_on_host
from stepbench.core.errors import CaseFailed
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker import tensors
from stepbench.worker.step.precision import PRECISIONS


def of(model: Model) -> list[Batch]:
    more = [batch if isinstance(batch, Batch) else Batch(batch) for batch in model.more_batches]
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
    given = input_tensors(batches)
    if all_by_default and not any(tensor.requires_grad for tensor in given):
        for tensor in given:
            tensor.requires_grad_(
                (tensor.is_floating_point() or tensor.is_complex()) and not is_on_host(tensor)
            )
    return list({id(tensor): tensor for tensor in given if tensor.requires_grad}.values())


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
    leading, reference = input_tensors([batch])[:1], input_tensors([first])[:1]
    if first.items or not (leading and reference) or leading[0].dim() != reference[0].dim():
        return 0
    if unit == "tokens":
        return leading[0].numel() if leading[0].dim() <= 2 and not leading[0].is_floating_point() else 0
    sizes = {
        own for own, size in zip(leading[0].shape, reference[0].shape, strict=True) if size == case.batch_size
    }
    return sizes.pop() if len(sizes) == 1 else 0


def why_uncounted(batches: list[Batch], case: Case, unit: str, read_batch_size: bool) -> CaseWarning | None:
    """`items` follows from the case's batch size and length, which a model may lack or ignore."""
    if len(batches) > 1 or batches[0].items:
        return None
    if not _holds_batch(batches[0], case.batch_size, read_batch_size):
        return CaseWarning(
            "batch-ignored",
            f"no input holds a batch of {case.batch_size}, so there is no throughput; use case.batch_size in "
            "the model file, or set Model.items",
        )
    if unit != "tokens" or case.mode == "generate":
        return None
    sizes = {size for tensor in input_tensors(batches) if not tensor.is_nested for size in tensor.shape}
    if case.seq_len and sizes & {case.seq_len, case.seq_len * case.batch_size}:
        return None
    seen = (
        f"no input has a dimension of {case.seq_len}, the length"
        if case.seq_len
        else "the model has no seq_len"
    )
    advice = "set Model.items, or give it a seq_len and use case.seq_len"
    return CaseWarning("length-ignored", f"{seen}, so there is no throughput; {advice}")


def _holds_batch(batch: Batch, size: int, read_batch_size: bool) -> bool:
    """In a model that never asked for the size, any axis but the very first can match only by chance."""
    given = input_tensors([batch])
    if not read_batch_size:
        return any(tensors.shape(tensor)[:1] == (size,) for tensor in given[:1])
    inputs = (*batch.inputs, *batch.kwargs.values())
    in_list = any(_holds_list(value, size) for value in inputs)
    arrays = [leaf for leaf, _ in tensors.walk(inputs) if tensors.is_array(leaf)]
    in_array = any(array.shape[:1] == (size,) for array in arrays)
    return in_list or in_array or any(size in _batch_axes(tensor) for tensor in given)


def _holds_list(value: Any, size: int) -> bool:
    """Itself, or as a column of a dict or a record."""
    if isinstance(value, list | tuple):
        return len(value) == size
    columns = (
        value if isinstance(value, Mapping) else tensors.attributes(value) if is_dataclass(value) else {}
    )
    return any(_holds_list(column, size) for column in columns.values())


def _batch_axes(tensor: torch.Tensor) -> tuple[int, ...]:
    """The first, or in a sequence of vectors or of token ids the second."""
    shape = tensors.shape(tensor)
    is_sequence = len(shape) == (3 if tensor.is_floating_point() or tensor.is_complex() else 2)
    return tuple(shape[: 2 if is_sequence and shape[0] > 1 else 1])
