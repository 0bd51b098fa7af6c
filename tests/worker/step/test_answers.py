"""The check that two sides give the same answer."""

import collections
import random

import numpy as np
import pytest
import torch
from torch import nn

from inline_models import workload_of
from stepbench import Case, CaseFailed, Model
from stepbench.core.cases.spec import ModelSpec
from stepbench.worker import tensors
from stepbench.worker.checks import agreement
from stepbench.worker.step.workload import Workload

pytestmark = pytest.mark.slow
SAME = agreement.Agreement(error=0)


@pytest.fixture
def compare(tmp_path):
    def compare(candidate, baseline, shape=(4, 8)):
        """Each side is a function that makes the module."""

        def side(make):
            return workload_of(lambda case: Model(make(), (torch.randn(shape),)))

        agreement.export(side(candidate), str(tmp_path / "answer"), "fp32")
        return agreement.against_export(side(baseline), str(tmp_path / "answer"), "fp32")

    return compare


@pytest.mark.parametrize(
    "draw",
    [
        "np.random.rand()",
        "np.random.default_rng().random()",
        "np.random.RandomState().rand()",
        "random.random()",
        "random.Random().random()",
        "torch.rand(1).item()",
    ],
)
def test_random_constants_are_the_same_in_every_build(tmp_path, draw):
    (tmp_path / "net.py").write_text(
        f"import random, numpy as np, torch, stepbench\nFIRST = {draw}\n"
        f"def build(case):\n    return stepbench.Model(torch.neg, (torch.tensor([FIRST, {draw}, {draw}]),))\n"
    )
    spec = ModelSpec("net", str(tmp_path / "net.py"))
    first, second = (Workload(spec, Case("net")).inputs[0].tolist() for _ in range(2))
    assert first == second
    assert len(set(first)) == 3
    assert random.Random().random() != random.Random().random()


def noise_from(kind):
    generator, numpy_generator = torch.Generator(), np.random.default_rng()
    return {
        "torch": lambda: torch.randn(8),
        "python": lambda: random.gauss(0, 9),
        "numpy": lambda: float(np.random.normal(scale=9)),
        "torch's own": lambda: torch.randn(8, generator=generator),
        "numpy's own": lambda: float(numpy_generator.normal(scale=9)),
    }[kind]


@pytest.mark.parametrize("kind", ["torch", "python", "numpy", "torch's own", "numpy's own"])
def test_a_random_step_that_changes_its_input_is_compared(compare, kind):
    def step(update, wasted=0):
        def make():
            noise = noise_from(kind)
            return lambda x: update(x, [noise() for _ in range(1 + wasted)][-1])

        return make

    assert compare(step(torch.Tensor.add_), step(torch.add)) == SAME
    assert compare(step(torch.Tensor.sub_), step(torch.Tensor.add_)).problem
    assert compare(step(torch.add, wasted=1), step(torch.add)).error != 0


def test_a_step_that_returns_nothing_answers_by_what_it_writes(compare):
    def adding(value):
        return lambda: lambda x: (x.add_(value), None)[1]

    assert compare(adding(1), adding(1)) == SAME
    assert compare(adding(2), adding(1)).problem
    assert compare(adding(0), adding(0)).unchecked


def test_a_step_that_draws_otherwise_is_not_wrong(compare):
    result = compare(lambda: lambda x: torch.randn(64)[32:].view(4, 8), lambda: torch.randn_like)
    assert result.unchecked and not result.problem


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.register_buffer("factor", torch.tensor(factor) + 0 * torch.rand(()))

    def forward(self, x):
        return x * self.factor


def layers(**named):
    """Built in the order given, and applied in the order of the names."""

    class Net(nn.ModuleDict):
        def forward(self, x):
            for name in sorted(self):
                x = self[name](x)
            return x

    return lambda: Net(collections.OrderedDict((name, make()) for name, make in named.items()))


def linear():
    return nn.Linear(8, 8)


@pytest.mark.parametrize(
    ("candidate", "outcome"),
    [
        (layers(a=linear, renamed=linear), "error"),
        (layers(renamed=linear, a=linear), "error"),
        (layers(a0=lambda: Scale(1.0), a=linear, b=linear), "error"),
        (lambda: nn.Sequential(linear(), nn.Identity(), linear()), "error"),
        (layers(a=linear, renamed=linear, z=nn.ReLU), "problem"),
        (layers(a=linear, b=linear, c=lambda: Scale(2.0)), "problem"),
        (layers(a=linear, b=linear, c=linear), "unchecked"),
        (layers(a=lambda: nn.Linear(8, 4), b=lambda: nn.Linear(4, 8)), "unchecked"),
    ],
)
def test_weights_are_matched_where_names_differ(compare, candidate, outcome):
    for sides in ((candidate, layers(a=linear, b=linear)), (layers(a=linear, b=linear), candidate)):
        assert [key for key, value in vars(compare(*sides)).items() if value is not None] == [outcome]


def test_a_layer_without_weights_may_shift_the_others(compare):
    def shifted():
        torch.rand(1)
        return nn.Sequential(nn.Identity(), linear(), linear())

    assert compare(shifted, lambda: nn.Sequential(linear(), linear())) == SAME


@pytest.mark.parametrize("period", [2, 3, 5, 6, 7, 15])
def test_a_sample_reads_every_channel(period):
    channels = torch.arange(period).repeat(1000)
    assert set(tensors.subsample(channels, 1000).tolist()) == set(range(period))


def test_masks_are_compared(compare):
    def top(count):
        return lambda: lambda x: x.masked_fill(x < x.topk(count).values[:, -1:], -torch.inf)

    assert compare(top(2), top(2)) == SAME
    assert compare(top(2), top(3)).problem


def test_a_check_that_runs_out_of_memory_fails_as_oom_unless_a_time_would_be_lost(compare):
    def hungry():
        return lambda x: torch.empty(2**50)

    for sides in ((hungry, nn.Identity), (nn.Identity, hungry)):
        with pytest.raises(CaseFailed) as caught:
            compare(*sides)
        assert caught.value.status == "oom"
    workload = workload_of(lambda case: Model(hungry(), (torch.ones(4),)))
    assert "out of memory" in agreement.against_eager(workload).unchecked
