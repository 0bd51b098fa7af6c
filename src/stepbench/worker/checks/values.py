"""Copies of a tensor's values that can be compared, whatever its kind."""

from __future__ import annotations

import math

import torch

from stepbench.worker import tensors

# A sparse tensor of up to this many places is read as a dense one, so that the two kinds compare.
MOST_TO_FILL = 2**24


def sample(tensor: torch.Tensor, most: int) -> torch.Tensor | None:
    """Up to `most` of its values, on the tensor's device. None if its kind cannot be read."""
    try:
        with torch.no_grad():
            picked = tensors.subsample(_dense(tensor, most), most)
    except (RuntimeError, TypeError):
        return None
    return picked.as_subclass(torch.Tensor) if tensors.is_plain(picked) else None


def on_host(tensor: torch.Tensor, most: int) -> torch.Tensor | None:
    """A sample as int64 if its values are whole, else as float64."""
    if (picked := sample(tensor, most)) is None:
        return None
    picked = picked.cpu()
    if picked.is_complex():
        picked = torch.view_as_real(picked.resolve_conj()).flatten()
    return picked.to(torch.float64 if picked.is_floating_point() else torch.int64)


def has_nan(tensor: torch.Tensor) -> bool:
    return tensors.has_non_finite(tensor) and any((part != part).any() for part in tensors.stored(tensor))


def distance(value: torch.Tensor | None, expected: torch.Tensor | None) -> float:
    """Relative to its size, or for whole numbers the share that differ: an index that is near is still wrong.

    Where there are masks, it is at least the share of unmasked values that the other has masked.
    """
    if value is None or expected is None or value.shape != expected.shape:
        return math.inf
    if not (value.is_floating_point() or expected.is_floating_point()):
        return int((value != expected).sum()) / max(1, value.numel())
    masked = value.isinf() | expected.isinf()
    moved = int((masked & (value != expected)).sum())
    value, expected = value.masked_fill(masked, 0), expected.masked_fill(masked, 0)
    error = float((value - expected).norm() / expected.double().norm().clamp(min=1e-300))
    return max(error, moved / max(1, moved + int((~masked).sum()))) if math.isfinite(error) else math.inf


def _dense(tensor: torch.Tensor, most: int) -> torch.Tensor:
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        fits = tensor.is_mkldnn or tensor.numel() <= MOST_TO_FILL
        return tensor.to_dense() if fits else _folded(tensor.to_sparse().coalesce(), most)
    if tensors.is_plain(tensor):
        return tensor
    # A shard gives this rank's part, and a quantised subclass the numbers that it stands for.
    for method in ("to_local", "dequantize"):
        if getattr(type(tensor), method, None) is not getattr(torch.Tensor, method, None):
            return _dense(getattr(tensor, method)(), most)
    parts = [part for part in tensors.stored(tensor) if part is not tensor]
    return (
        torch.cat([tensors.subsample(_dense(part, most), most).cpu().double() for part in parts])
        if parts
        else tensor
    )


def _folded(sparse: torch.Tensor, most: int) -> torch.Tensor:
    """Adds each value to a place that follows from its index. Sampled places would all be empty."""
    indices, values = sparse.indices(), sparse.values().reshape(sparse._nnz(), -1)
    places = max(1, most // max(1, values.shape[1])) | 1
    place = torch.zeros_like(indices[0])
    for index, size in zip(indices, sparse.shape, strict=False):
        place = (place * size + index) % places
    return values.new_zeros(places, values.shape[1]).index_add_(0, place, values)
