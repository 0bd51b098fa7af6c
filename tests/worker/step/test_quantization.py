"""Quantised cases, through torchao on the CPU."""

import copy
import importlib.util

import pytest
import torch
from torch import nn

from inline_models import kinds, squares, workload_of
from stepbench import Case, Generation, Model, Skip
from stepbench.worker.step import compiler, quantization
from stepbench.worker.step.workload import Workload

pytestmark = pytest.mark.slow
WEIGHTS, BIASES = 96 * 128 + 128 * 32, 128 + 32


def mlp(case):
    net = nn.Sequential(nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, 32))
    return Model(net, (torch.randn(4, 96),), loss=squares, generation=Generation(net, torch.neg))


@pytest.mark.parametrize(("scheme", "bits"), [("int8", 8), ("int8_weights", 8), ("int4", 4)])
@pytest.mark.parametrize("mode", ["eval", "generate"])
def test_the_saved_figures_are_those_of_the_model_that_runs(scheme, bits, mode):
    expected = workload_of(mlp).step()
    workload = workload_of(mlp, quantize=scheme, mode=mode, new_tokens=1)
    found, error = workload.metrics.quantization, float((workload.step() - expected).norm() / expected.norm())
    assert 0 < error < {8: 0.03, 4: 0.15}[bits]
    assert found.output_error == pytest.approx(error, rel=1e-4)
    assert found.converted_share == WEIGHTS / (WEIGHTS + BIASES)
    assert 1 < found.weight_bytes / (WEIGHTS * bits / 8) < 1.6  # with the scales and biases
    assert (workload.parameters, kinds(workload)) == (WEIGHTS + BIASES, [])
    assert found.torchao_version
    assert not torch.backends.cuda.matmul.allow_tf32


def test_float_weights_can_be_loaded_first():
    reference = workload_of(mlp, quantize="int8")
    workload = Workload(reference.spec, reference.case, seed=1)
    assert workload.metrics.quantization is None
    workload.module.load_state_dict(copy.deepcopy(workload_of(mlp).module.state_dict()))
    workload.inputs = reference.inputs
    compiler.apply(workload)
    assert torch.equal(workload.step(), reference.step())


def test_a_tied_head_counts_once_and_a_mostly_float_model_says_so():
    def build(case):
        net = nn.Sequential(
            nn.Embedding(32, 32), nn.Linear(32, 32, bias=False), nn.Conv1d(4, 1024, 1, bias=False)
        )
        net[1].weight = net[0].weight
        return Model(net, (torch.arange(4),))

    workload = workload_of(build, quantize="int8_weights")
    assert (workload.parameters, workload.metrics.quantization.converted_share) == (5 * 1024, 0.2)
    assert kinds(workload) == ["partly-quantized"]


def quantised(scheme):
    def build(case):
        model = mlp(case)
        quantization._convert_layers(model.module, scheme)
        return model

    return build


def unused_layer(case):
    net = nn.ReLU()
    net.spare = nn.Linear(32, 32)
    return Model(net, (torch.randn(4, 32),))


@pytest.mark.parametrize(
    ("build", "axes", "reason"),
    [
        (mlp, {"quantize": "int8", "mode": "train"}, "not training"),
        (mlp, {"quantize": "fp8"}, "has no fp8"),
        (
            lambda case: Model(nn.Conv1d(4, 4, 1), (torch.randn(4, 8),)),
            {"quantize": "int8"},
            "converts nothing",
        ),
        (lambda case: Model(nn.Linear(40, 32), (torch.randn(4, 40),)), {"quantize": "int4"}, "32 divides"),
        (quantised("int8_weights"), {"quantize": "int8"}, "quantised already"),
        (quantised("int4"), {"quantize": "int8"}, "quantised already"),
        (unused_layer, {"quantize": "int8"}, "nothing that the output depends on"),
    ],
)
def test_a_case_that_would_run_in_float_is_skipped(build, axes, reason):
    with pytest.raises(Skip, match=reason):
        workload_of(build, **axes)


def test_int8_on_a_gpu_is_compiled_and_takes_only_sizes_that_its_kernel_does():
    gpu = torch.device("cuda")
    with pytest.raises(Skip, match="--backend inductor"):
        quantization.check_supported(Case("any", quantize="int8"), gpu)
    quantization.check_supported(Case("any", quantize="int8", backend="inductor"), gpu)
    assert quantization._config("int8", torch.empty(16, 64, device="meta"))
    assert not quantization._config("int8", torch.empty(10, 64, device="meta"))


def test_an_old_torchao_is_named(monkeypatch):
    monkeypatch.setattr(quantization.model_file, "version", lambda name: "0.17.0+cpu")
    with pytest.raises(Skip, match=r"needs torchao 0\.18, and this is 0\.17"):
        workload_of(mlp, quantize="int4")


def test_a_missing_torchao_is_a_skip(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(Skip, match="pip install torchao"):
        quantization.check_supported(Case("any", quantize="int8"), torch.device("cpu"))
