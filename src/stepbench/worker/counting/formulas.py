"""The multiply-adds of each operator that is counted. Each formula takes the operator's own arguments."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from stepbench.worker.counting.trace import Tensor

ATTENTION = {
    "flash_attention": "flash",
    "flash_attention_for_cpu": "flash",
    "efficient_attention": "efficient",
    "cudnn_attention": "cudnn",
    "fused_attention_overrideable": "fused",
    "attention_math_for_mps": "mps",
}
PRODUCT_WORD = re.compile(
    r"(add|badd|addb|b|s|h|sp|sspadd)?mm|(add)?mv|(v|vec)?dot|q?(matmul|linear|gem[mv]|conv(olution)?(\dd)?)"
    r"|trilinear|attention|attn|transformer|rnn|lstm|gru|[cp]dist"
)
FACTORISATION = re.compile(
    r"svd|qr|geqrf|or[gm]qr|householder|eigh?|eigvalsh?|lu|ldl|cholesky|solve|lstsq|inv|inverse|(slog)?det"
)
# Their operators say by name what they do. Another library's may hide any amount of work.
TORCH_LIBRARIES = ("aten", "prims", "c10d", "_c10d_functional", "fsdp", "torchvision", "quantized", "torchao")


@functools.cache
def may_multiply(name: str) -> bool:
    library, _, operator = name.partition("::")
    words = operator.split("_")
    if library not in TORCH_LIBRARIES:
        return True
    is_pointwise = "thnn_fused" in operator or "flatten" in words or "prepack" in words
    return any(map(PRODUCT_WORD.fullmatch, words)) and not is_pointwise


@functools.cache
def factorises(name: str) -> bool:
    return any(map(FACTORISATION.fullmatch, name.partition("::")[2].split("_")))


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.sizes)


def _product(left: Tensor, right: Tensor, *_: Any) -> int:
    return _size(left) * (right.sizes[-1] if len(right.sizes) > 1 else 1)


def _added_product(_: Tensor, left: Tensor, right: Tensor, *__: Any) -> int:
    return _product(left, right)


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """Both products in full, causal or not."""
    return math.prod(query.sizes[:-1]) * key.sizes[-2] * (query.sizes[-1] + value.sizes[-1])


def _attention_backward(_: Tensor, query: Tensor, key: Tensor, value: Tensor, *__: Any) -> int:
    """Without the recomputation that fused kernels do, so that the count is the same on every device."""
    return 2 * _attention(query, key, value)


def _attention_layer(tokens: Tensor, *_: Any) -> int:
    """Four projections, and the attention between them."""
    length, width = tokens.sizes[-2:]
    return _size(tokens) * (4 * width + 2 * length)


def _encoder_layer(tokens: Tensor, *rest: Any) -> int:
    feed_forward = _size(rest[13]) + _size(rest[15])
    return _attention_layer(tokens) + math.prod(tokens.sizes[:-1]) * feed_forward


def _convolution(image: Tensor, weight: Tensor, _: Any, *rest: Any) -> int:
    sides, transposed = image.sizes[2:], rest[3]
    if not transposed:
        # One value may stand for all.
        strides, paddings, dilations = (option * len(sides) for option in rest[:3])
        axes = zip(sides, weight.sizes[2:], strides, paddings, dilations, strict=False)
        sides = [
            (side + 2 * pad - gap * (taps - 1) - 1) // stride + 1 for side, taps, stride, pad, gap in axes
        ]
    return image.sizes[0] * math.prod(sides) * _size(weight)


def _convolution_backward(output: Tensor, image: Tensor, weight: Tensor, *rest: Any) -> int:
    """Each gradient costs one forward pass."""
    transposed, wanted = rest[4], rest[7]
    positions = output.sizes[0] * math.prod((image if transposed else output).sizes[2:])
    return int(positions * _size(weight) * sum(wanted[:2]))


def _trilinear(*arguments: Any) -> int:
    """`nn.Bilinear` and each of its gradients: one for each combination of the indices."""
    shapes = []
    for tensor, added in zip(arguments[:3], arguments[3:6], strict=True):
        sizes = iter(tensor.sizes)
        shapes.append([1 if axis in added else next(sizes) for axis in range(len(tensor.sizes) + len(added))])
    return math.prod(map(max, *shapes))


_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm"), _product),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv"), _added_product),
    **dict.fromkeys(("addmm_", "baddbmm_", "addbmm_", "addmv_", "_addmm_activation"), _added_product),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **{f"_scaled_dot_product_{kernel}": _attention for kernel in ATTENTION},
    **{f"_scaled_dot_product_{kernel}_backward": _attention_backward for kernel in ATTENTION},
    "convolution_backward": _convolution_backward,
    "_trilinear": _trilinear,
    "_native_multi_head_attention": _attention_layer,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
FORMULAS = {f"aten::{name}": formula for name, formula in _FORMULAS.items()}
TAKE_LISTS = (_convolution, _convolution_backward, _trilinear)
