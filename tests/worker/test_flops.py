"""FLOPs against hand arithmetic: each count is exact, or unknown."""

import pytest
import torch
from planted_cases import measured
from torch import nn, ones
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

from stepbench.worker.counting import flops

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
    pytest.mark.slow,
]


def counted(function):
    counter = flops.Counter()
    with counter.counting():
        function()
    return counter.total


def by_math(*operands):
    with sdpa_kernel(SDPBackend.MATH):
        return attention(*operands)


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)


def self_attention():
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    return lambda tokens: layer(tokens, tokens, tokens)[0]


HEADS = [(2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 8)]
# Each: what makes the layer, its inputs' shapes, and its multiply-adds.
LAYERS = {
    "linear": (lambda: nn.Linear(5, 7), [(2, 3, 5)], 2 * 3 * 5 * 7),
    "bilinear": (lambda: nn.Bilinear(3, 5, 7), [(2, 3), (2, 5)], 2 * 3 * 5 * 7),
    "conv1d": (lambda: nn.Conv1d(3, 4, 3, dilation=2), [(2, 3, 10)], 2 * 6 * 4 * 3 * 3),
    "conv2d": (lambda: nn.Conv2d(3, 4, 3, stride=2, padding=1), [(2, 3, 9, 8)], 2 * 5 * 4 * 4 * 3 * 9),
    "same": (lambda: nn.Conv2d(3, 4, 3, padding="same"), [(3, 6, 6)], 36 * 4 * 3 * 9),
    "depthwise": (lambda: nn.Conv2d(4, 4, 3, groups=4), [(2, 4, 6, 6)], 2 * 16 * 4 * 9),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2), [(1, 2, 3, 3, 3)], 8 * 3 * 2 * 8),
    "transposed": (lambda: nn.ConvTranspose2d(3, 4, 2, stride=2), [(2, 3, 5, 5)], 2 * 25 * 3 * 4 * 4),
    "batched": (lambda: torch.matmul, [(2, 3, 5), (2, 5, 7)], 2 * 3 * 5 * 7),
    "einsum": (lambda: lambda *both: torch.einsum("bij,bkj->bik", *both), [(2, 3, 5), (2, 7, 5)], 210),
    "attention": (lambda: attention, HEADS, 2 * 2 * 4 * 5 * 7 * 8),
    "math attention": (lambda: by_math, HEADS, 2 * 2 * 4 * 5 * 7 * 8),
    "self-attention": (self_attention, [(2, 5, 8)], 2 * 5 * (4 * 64 + 2 * 5 * 8)),
    "encoder": (lambda: encoder().eval(), [(2, 5, 8)], 2 * 5 * (4 * 64 + 2 * 5 * 8 + 2 * 8 * 12)),
}
FORWARD_ONLY = {
    "mv": (lambda: torch.mv, [(5, 7), (7,)], 35),
    "addmv": (lambda: torch.addmv, [(5,), (5, 7), (7,)], 35),
    "dot": (lambda: torch.matmul, [(7,), (7,)], 7),
    "addbmm": (lambda: torch.addbmm, [(3, 7), (2, 3, 5), (2, 5, 7)], 210),
    "gru": (lambda: nn.GRU(5, 7), [(4, 2, 5)], 4 * 2 * 3 * 7 * (5 + 7)),
    "lstm cell": (lambda: nn.LSTMCell(5, 7), [(2, 5)], 2 * 4 * 7 * (5 + 7)),
    "int8": (lambda: lambda a, b: torch._int_mm(a.char(), b.char()), [(32, 8), (8, 16)], 32 * 8 * 16),
    "grouped queries": (
        lambda: lambda *heads: attention(*heads, enable_gqa=True),
        [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)],
        2 * 2 * 4 * 5 * 7 * 8,
    ),
    "no product": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), [(1, 2, 4, 4)], 0),
}


@pytest.mark.parametrize("name", LAYERS | FORWARD_ONLY)
def test_a_forward_pass(name):
    make, shapes, products = (LAYERS | FORWARD_ONLY)[name]
    layer = make()
    with torch.inference_mode():
        assert counted(lambda: layer(*map(ones, shapes))) == 2 * products


@pytest.mark.parametrize("name", LAYERS)
def test_each_gradient_costs_one_forward_pass(name):
    make, shapes, products = LAYERS[name]
    layer, inputs = make(), [ones(shape, requires_grad=True) for shape in shapes]
    gradients = 3 if name == "bilinear" else 2
    assert counted(lambda: layer(*inputs).sum().backward()) == 2 * products * (1 + gradients)


@torch.library.custom_op("planted::opaque", mutates_args=())
def opaque(matrix: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(matrix.numpy() @ matrix.numpy())


UNKNOWN = {
    "quantised": lambda: torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))(ones(2, 8)),
    "packed int8": lambda: torch._weight_int8pack_mm(ones(2, 64), ones(8, 64).char(), ones(8)),
    "sparse": lambda: torch.eye(4).to_sparse() @ ones(4, 4),
    "complex": lambda: ones(4, 4).cfloat() @ ones(4, 4).cfloat(),
    "solve": lambda: torch.linalg.solve(torch.eye(4), ones(4, 4)),
    "distances": lambda: torch.cdist(ones(4, 4), ones(4, 4), p=1),
    "another library's": lambda: opaque(ones(4, 4)),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_cannot_be_counted_makes_the_total_unknown(name):
    assert counted(lambda: (ones(2, 2) @ ones(2, 2), UNKNOWN[name]())) is None


@pytest.mark.parametrize("options", [{}, {"backend": "aot_eager"}])
def test_work_that_the_first_step_caches_is_not_counted(options):
    assert measured("habit_caches", batch_size=2, **options).metrics.flops_per_step == 2 * 2 * 64 * 64
