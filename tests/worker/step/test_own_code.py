"""Functions, a user's own step, several batches, and mistakes in a user's code."""

import copy
import functools

import pytest
import torch
from torch import nn

from harness import needs_fake_gpu, suite
from inline_models import kinds, squares, workload_of
from stepbench import CaseFailed, Model, Skip
from stepbench.core.cases.model import Batch, on_host
from stepbench.core.messages import failures
from stepbench.worker.checks import sanity
from stepbench.worker.timing import description

pytestmark = pytest.mark.slow


def of(module, **fields):
    return lambda case: Model(module, (torch.randn(case.batch_size, 8),), **fields)


def test_a_bare_function_is_timed_in_the_precision_asked_for():
    workload = workload_of(of(torch.tanh), precision="bf16")
    assert torch.equal(workload.step(), workload.inputs[0].tanh())
    assert (workload.step().dtype, workload.parameters) == (torch.bfloat16, 0)


@pytest.mark.parametrize(
    "function_of",
    [
        lambda net: net.forward,
        lambda net: lambda x: net(x),
        lambda net: functools.partial(nn.Module.__call__, net),
    ],
    ids=["method", "closure", "partial"],
)
def test_a_module_that_a_function_names_is_cast_and_leaves_training_mode(function_of):
    net = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
    workload = workload_of(of(function_of(net)), precision="fp64")
    assert torch.equal(workload.step(), net[0](workload.inputs[0]))
    assert workload.parameters == 72


@pytest.mark.parametrize("precision", ["fp32", "fp64"])
@pytest.mark.parametrize("marked", [True, False])
def test_training_without_parameters_is_one_backward_pass_to_the_inputs(precision, marked):
    def build(case):
        return Model(torch.mul, (torch.randn(4, 8, requires_grad=marked), torch.randn(4, 8)), loss=torch.sum)

    workload = workload_of(build, mode="train", precision=precision)
    workload.step(), workload.step()
    first, second = workload.inputs
    assert torch.equal(first.grad, second)
    assert (second.grad is None) == marked
    assert workload.case.optimizer == "none"


def forces(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(x.sin().sum(), x)[0]


@pytest.mark.parametrize(
    "derivative",
    [
        forces,
        torch.enable_grad()(forces),
        lambda x: torch.autograd.functional.jacobian(lambda y: y.sin().sum(), x),
        torch.func.grad(lambda x: x.sin().sum()),
    ],
    ids=["bare", "enable_grad", "jacobian", "func.grad"],
)
@pytest.mark.parametrize("counted_first", [False, True])
def test_a_forward_pass_may_use_autograd(derivative, counted_first):
    workload = workload_of(of(derivative))
    if counted_first:
        with workload.without_inference_mode():
            workload.step()
    for _ in range(2):
        assert torch.allclose(workload.step(), workload.inputs[0].cos())


def test_other_forward_passes_run_once_a_step_in_inference_mode():
    modes = []
    workload = workload_of(of(lambda x: modes.append(torch.is_inference_mode_enabled())))
    workload.step(), workload.step()
    assert modes == [True, True]
    assert workload_of(of(torch.enable_grad()(lambda x: x + 1))).no_grad().__class__ is torch.inference_mode


class Trainer:
    """Two updates in a step, with clipping, a scheduler and a moving average."""

    def __init__(self, net):
        self.net, self.average = net, copy.deepcopy(net)
        self.optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def step(self, x, *, cast=None):
        for _ in range(2):
            self.optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16) if cast else torch.enable_grad():
                self.output = self.net(x)
            loss = squares(self.output.float())
            loss.backward()
            nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
            self.optimizer.step()
        self.schedule.step()
        self.average.weight.data.lerp_(self.net.weight.data, 0.1)
        return loss


def trained(case):
    trainer = Trainer(nn.Linear(8, 8))
    return Model(trainer.net, (torch.randn(case.batch_size, 8),), step=trainer.step)


@pytest.mark.parametrize("precision", ["fp32", "amp_bf16"])
def test_an_own_step_does_just_what_it_does_alone(precision):
    workload = workload_of(trained, mode="train", precision=precision)
    trainer, twin = workload.model.step.__self__, Trainer(copy.deepcopy(workload.module))
    for _ in range(3):
        loss = workload.step()
        assert loss == twin.step(*workload.inputs, cast=precision != "fp32")
    assert not loss.requires_grad
    assert trainer.output.dtype == workload.precision.compute
    assert torch.equal(trainer.average.weight, twin.average.weight)


def test_an_own_step_is_other_work_than_the_harness_step():
    saved = workload_of(trained, mode="train").case.work()
    assert (saved["protocol"], saved["optimizer"]) == ("own-step", "own")
    workload = workload_of(of(torch.sin, step=torch.cos))
    assert torch.equal(workload.step(), workload.inputs[0].cos())
    assert workload.case.work()["protocol"] == "own-step"


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"backend": "inductor"}, "--backend inductor"),
        ({"optimizer": "adamw"}, "--optimizer adamw"),
        ({"accumulate": 2}, "--accumulate"),
        ({"parallel": "ddp"}, "--world-size"),
        ({"precision": "bf16"}, "--precision bf16"),
        ({"protocol": "timm"}, "timm protocol"),
        ({"mode": "eval", "quantize": "int8"}, "--quantize"),
        ({"mode": "eval"}, "only in train"),
    ],
)
def test_an_axis_that_cannot_apply_to_an_own_step_is_refused(axes, reason):
    with pytest.raises(Skip, match=reason):
        workload_of(trained, **{"mode": "train", **axes}).step()


def test_a_step_passes_over_every_batch_and_counts_them_all():
    seen = []

    def loss(output, target):
        seen.append(len(target))
        return squares(output - target)

    def build(case):
        first, *more = [Batch((torch.randn(rows, 8),), (torch.randn(rows, 2),)) for rows in (4, 3, 16)]
        return Model(nn.Linear(8, 2), first.inputs, loss, first.targets, more_batches=more)

    workload = workload_of(build, mode="train", precision="fp64")
    workload.step(), workload.step()
    assert seen == [4, 3, 16] * 2
    assert (workload.items, workload.signature) == (23, "4x8, 3x8, 16x8")
    with pytest.raises(Skip, match="latency"):
        workload_of(build, latency=True)


def test_the_tokens_of_several_batches_are_counted_or_asked_for():
    def build(dtype):
        first, second = torch.ones(4, 5, dtype=dtype), torch.ones(2, 7, dtype=dtype)
        return lambda case: Model(torch.neg, (first,), unit="tokens", more_batches=[(second,)])

    assert workload_of(build(torch.long)).items == 34
    with pytest.raises(CaseFailed, match="set `items`"):
        workload_of(build(torch.float32))


def test_a_bad_output_of_any_batch_is_invalid():
    with pytest.raises(CaseFailed, match="batch 1 is not finite"):
        workload_of(lambda case: Model(torch.log, (-torch.ones(4),), more_batches=[(torch.ones(4),)])).step()


@pytest.mark.parametrize(("length", "items"), [(None, None), (5, None), (8, 32)])
def test_tokens_that_cannot_be_counted_give_no_throughput(length, items):
    workload = workload_of(of(torch.neg, unit="tokens"), seq_len=length)
    assert description.work_of(workload, 1).items_per_step == items
    assert kinds(workload) == ["length-ignored"] * (items is None)


@pytest.mark.parametrize(
    ("build", "items"),
    [
        (lambda case: Model(torch.neg, (torch.ones(1, 8),)), None),
        (lambda case: Model(torch.neg, (torch.ones(2, 64, 8),)), None),
        (lambda case: Model(torch.mm, (torch.ones(1, 64), torch.ones(64, 64))), None),
        (lambda case: Model(torch.neg, (torch.ones(min(case.batch_size, 8), 64),)), None),
        (lambda case: Model(torch.neg, (torch.ones(1, 8),), items=1), 1),
        (lambda case: Model(torch.neg, (torch.ones(64, 8),)), 64),
        (lambda case: Model(torch.neg, (torch.ones(2, case.batch_size, 8),)), 64),
        (lambda case: Model(torch.stack, ([torch.ones(8)] * case.batch_size,)), 64),
        (lambda case: Model(len, ({"text": ["a"] * case.batch_size},)), 64),
        (lambda case: Model(len, ({"text": ["a"] * min(case.batch_size, 8)},)), None),
    ],
)
def test_a_model_that_ignores_the_batch_size_has_no_throughput(build, items):
    workload = workload_of(build, batch_size=64)
    assert description.work_of(workload, 1).items_per_step == items
    assert kinds(workload) == ["batch-ignored"] * (items is None)


@pytest.mark.parametrize("axes", [{}, {"mode": "train"}, {"precision": "bf16", "channels_last": True}])
def test_lazy_layers_take_their_shapes_before_they_are_counted(axes):
    def build(case):
        net = nn.Sequential(nn.LazyConv2d(2, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(3))
        net[2].unused = nn.LazyLinear(5)
        return Model(net, (torch.randn(4, 3, 4, 4),), loss=squares)

    workload = workload_of(build, **axes)
    sanity.check(workload)
    assert workload.parameters == (2 * 27 + 2) + 4 + 27
    assert workload.module[0].weight.is_contiguous() != workload.case.channels_last


def test_an_input_on_the_host_is_neither_moved_nor_cast():
    def build(case):
        return Model(
            torch.mul,
            (torch.ones(4), on_host(torch.tensor(2.0, device="cpu", dtype=torch.float))),
            revision=7,
        )

    workload = workload_of(build, device="meta", precision="fp16")
    moved, kept = workload.inputs
    assert (moved.device.type, moved.dtype, kept.device.type, kept.dtype) == (
        "meta",
        torch.half,
        "cpu",
        torch.float,
    )
    assert workload.spec.revision == 7


def failure_of(action):
    with pytest.raises(Exception) as caught:
        action()
    return failures.classify(caught.value, None)


@pytest.mark.parametrize(
    ("build", "spec", "words"),
    [
        (lambda case: nn.ReLU(), {}, "return stepbench.Model("),
        (of(nn.ReLU), {}, "such as Net()"),
        (of(nn.ReLU(), step=torch.ones(1)), {}, "not the result"),
        (of(nn.ReLU(), revision="2"), {}, "a whole number"),
        (of(nn.ReLU(), more_batches=[torch.ones(1)]), {}, "[(tensor,)]"),
        (None, {}, "no build(case) function"),
    ],
)
def test_a_misuse_gets_one_line_that_says_what_to_write(build, spec, words):
    failure = failure_of(lambda: workload_of(build, spec))
    assert (failure.status, failure.detail) == ("error", "")
    assert words in failure.reason
    assert "\n" not in failure.reason


def mistaken(x):
    return x.view(3, 3)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    "build", [of(mistaken), of(torch.enable_grad()(mistaken)), lambda case: mistaken(torch.ones(2))]
)
def test_a_mistake_shows_the_users_frames_once(build, device):
    failure = failure_of(lambda: workload_of(build, device=device).step())
    shown = f"{failure.reason}\n{failure.detail}"
    assert shown.count("return x.view(3, 3)") == shown.count("is invalid for input") == 1
    assert "workload.py" not in shown
    assert "_call_impl" not in shown


@needs_fake_gpu
def test_an_own_step_and_host_inputs_are_measured_on_a_gpu(tmp_path):
    arguments = ["--model=own_step,packs", "--mode=train", "--device=cuda:1", "--precision=fp32,amp"]
    result = suite(tmp_path, *arguments, fake_gpu=True).expect(0)
    saved = [
        (each["extra_info"]["protocol"], each["extra_info"]["optimizer"])
        for each in result.benchmarks.values()
    ]
    assert sorted(saved) == [("own-step", "own")] * 2 + [("stepbench", "none")] * 2
