"""A step is timed to its end, does the same work each time, and may mask its output."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import io
import itertools
import types

import numpy as np
import pytest
import torch
from torch import nn

from inline_models import squares, workload_of
from stepbench import CaseFailed, Generation, Model
from stepbench.worker.checks import sanity
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.timing.sampler import Sampler

pytestmark = pytest.mark.slow


def sampled(function, *inputs, steps=3, fields=None, **axes):
    workload = workload_of(lambda case: Model(function, inputs, items=1, **(fields or {})), **axes)
    sampler = Sampler(workload, Ranks(), disable_gc=False)
    sampler.take(1), sampler.take(steps)
    return workload


async def awaited(work):
    await asyncio.sleep(0)
    return work()


async def streamed(work):
    yield work()


async def with_a_task(work):
    return {"later": asyncio.ensure_future(awaited(work))}


class Deferred(concurrent.futures.Future):
    """Does its work only when asked, so that no test depends on a thread's speed."""

    def __init__(self, work):
        super().__init__()
        self.result = work


@dataclasses.dataclass(frozen=True)
class Reply:
    body: object


class Stream:
    def __init__(self, work):
        self.work = work

    def __iter__(self):
        yield self.work()


class AsyncStream:
    def __init__(self, work):
        self.work = work

    def __aiter__(self):
        return streamed(self.work)


LAZY = {
    "iterable": Stream,
    "async iterable": lambda work: {"reply": AsyncStream(work)},
    "awaited iterable": lambda work: awaited(lambda: Stream(work)),
    "coroutine": awaited,
    "async generator": streamed,
    "task": with_a_task,
    "generator": lambda work: (work() for _ in range(1)),
    "map": lambda work: map(lambda _: work(), [0]),  # noqa: C417
    "future": Deferred,
    "nested": lambda work: {"a": [1, (awaited(work) for _ in range(1))]},
    "record": lambda work: Reply(awaited(work)),
    "object": lambda work: types.SimpleNamespace(ids=itertools.count(), body=Deferred(work)),
}


@pytest.mark.parametrize("own_step", [False, True])
@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_result_is_run_within_its_step(kind, own_step):
    modes = []

    def step(x):
        return LAZY[kind](lambda: modes.append(torch.is_grad_enabled()) or x + 1)

    workload = sampled(step, torch.ones(4), fields={"step": step if own_step else None})
    assert modes == [False] * 4
    sanity.check(workload)


def test_a_lazy_result_is_checked_and_trained_on():
    with pytest.raises(CaseFailed, match="not finite"):
        sampled(lambda x: awaited(x.log), -torch.ones(4))
    net = nn.Linear(4, 4)
    sanity.check(
        sampled(lambda x: awaited(lambda: net(x)), torch.ones(4), fields={"loss": squares}, mode="train")
    )


def test_a_loss_gets_an_iterable_output_as_it_is():
    net, calls = nn.Linear(4, 4), []
    fields = {"loss": lambda stream: squares(stream.work())}
    sampled(lambda x: Stream(lambda: calls.append(1) or net(x)), torch.ones(4), fields=fields, mode="train")
    assert len(calls) == 4


def test_what_cannot_be_run_to_its_end_is_refused():
    with pytest.raises(CaseFailed, match="has not ended"):
        sampled(itertools.repeat, torch.ones(1))
    results = iter([torch.ones(1)])
    with pytest.raises(CaseFailed, match="not timed"):
        sampled(lambda: next(results, iter([])))
    with pytest.raises(CaseFailed, match="not timed"):
        sampled(
            torch.neg,
            torch.ones(1),
            fields={"generation": Generation(torch.neg, iter)},
            mode="generate",
            new_tokens=2,
        )


class Cache:
    def __init__(self):
        self.layers, self.length = [types.SimpleNamespace(keys=torch.ones(2))], 2

    def extend(self):
        self.layers[0].keys, self.length = torch.cat([self.layers[0].keys, torch.ones(1)]), self.length + 1


class Slotted:
    __slots__ = ("added", "length")


def buffered():
    module = nn.Module()
    module.register_buffer("keys", torch.ones(2))
    return module


# For each: the input, what a step does to it, and what shows that.
CHANGES = {
    "object": (Cache, Cache.extend, lambda x: (x.length, len(x.layers[0].keys))),
    "list": (lambda: [1], lambda x: x.append(1), len),
    "dict": (lambda: {"a": 1, "b": 2}, lambda x: x.pop("a"), list),
    "set": (lambda: {1}, set.pop, len),
    "deque": (lambda: collections.deque([1, 2]), collections.deque.rotate, list),
    "slots": (Slotted, lambda x: setattr(x, "added", 1), lambda x: hasattr(x, "added")),
    "module": (buffered, lambda x: setattr(x, "keys", x.keys.repeat(2)), lambda x: len(x.keys)),
    "values": (lambda: torch.ones(4), lambda x: x.mul_(2), torch.Tensor.tolist),
    "strided": (lambda: torch.ones(4, 4)[1:, ::2], lambda x: x.mul_(2), torch.Tensor.tolist),
    "complex": (lambda: torch.ones(4, dtype=torch.cfloat), lambda x: x.mul_(1j), torch.Tensor.tolist),
    "unversioned": (lambda: torch.ones(4), lambda x: x.numpy().fill(0), torch.Tensor.tolist),
    "shape": (lambda: torch.ones(4), lambda x: x.unsqueeze_(0), torch.Tensor.size),
    "one row": (lambda: torch.ones(2**10, 2**9), lambda x: x[7].add_(1), lambda x: x.sum().item()),
    "buffer": (lambda: io.BytesIO(b"image"), io.BytesIO.read, io.BytesIO.tell),
    "array": (lambda: np.ones(4), lambda x: x.fill(0), np.ndarray.tolist),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_each_step_gets_the_inputs_that_were_built(kind):
    make, change, show = CHANGES[kind]
    seen = []
    workload = sampled(lambda x: (seen.append(show(x)), change(x))[0], make())
    workload.step(), workload.step()
    assert seen == [show(make())] * 6
    assert workload.spare_bytes < 2**13


@pytest.mark.parametrize(
    "make", [iter, enumerate, lambda rows: (row for row in rows), lambda rows: map(abs, rows)]
)
def test_a_step_that_uses_up_an_input_is_refused(make):
    with pytest.raises(CaseFailed, match="used up an iterator"):
        sampled(list, make([torch.ones(1)]))
    sampled(next, make(itertools.cycle([torch.ones(1)])))


def test_values_that_only_a_later_step_changes_are_refused():
    steps = itertools.count()
    workload = sampled(lambda x: x.neg_() if next(steps) == 2 else x, torch.ones(4))
    with pytest.raises(CaseFailed, match="first step left alone"):
        Sampler(workload, Ranks(), disable_gc=False).take(1)


def test_the_refresh_is_outside_the_timed_span_and_only_where_it_is_needed():
    for function, expected in ((torch.neg, "r[..]"), (torch.Tensor.neg_, "r[.]r[.]")):
        workload, log, marks = sampled(function, torch.ones(4)), [], itertools.cycle("[]")
        refresh, forward = workload.refresh, workload.forward
        workload.timer = lambda log=log, marks=marks: log.append(next(marks)) or 0.0
        workload.refresh = lambda log=log, refresh=refresh: log.append("r") or refresh()
        workload.forward = lambda x, log=log, forward=forward: log.append(".") or forward(x)
        Sampler(workload, Ranks(), disable_gc=False).take(2)
        assert "".join(log) == expected


def test_the_refresh_is_not_profiled():
    workload = sampled(torch.Tensor.neg_, torch.ones(4))
    with torch.profiler.profile() as profile:
        workload.step(), workload.step()
    assert [event.name for event in profile.events() if "aten" in event.name] == ["aten::neg_"] * 2


def test_an_input_that_joins_the_graph_leaves_it_again():
    net = nn.Linear(4, 4)
    workload = sampled(lambda x: x.add_(net.bias), torch.ones(4), fields={"loss": squares}, mode="train")
    assert workload.changes_inputs


def test_a_trainers_state_is_no_input_to_put_back():
    net = nn.Linear(4, 4)
    trainer = Cache()
    trainer.optimizer, trainer.batches = torch.optim.Adam(net.parameters()), iter(range(9))

    def step(net, trainer):
        net(torch.ones(4)).sum().backward()
        trainer.optimizer.step()
        trainer.length = next(trainer.batches)

    workload = sampled(net, net, trainer, fields={"step": step}, mode="train")
    assert (trainer.length, trainer.optimizer.state[net.bias]["step"], workload.changes_inputs) == (
        3,
        4,
        False,
    )


def top_two(logits):
    return logits.masked_fill(logits < logits.topk(2).values[:, -1:], -torch.inf)


def assigned(logits):
    logits[logits < 3] = -torch.inf
    return logits


LOGITS = torch.arange(8.0).view(2, 4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "function", [top_two, assigned, lambda x: top_two(x).log_softmax(-1), lambda x: -top_two(x)]
)
def test_a_mask_is_measured(function, precision):
    sanity.check(sampled(function, LOGITS.clone(), precision=precision))


@pytest.mark.parametrize(
    ("function", "scale", "axes"),
    [
        (lambda x: x * -1e4, 1, {"precision": "fp16"}),
        (lambda x: top_two(x) * 1e4, 1, {"precision": "fp16"}),
        (lambda x: top_two(x * -1e4), 1, {"precision": "fp16"}),
        (lambda x: x @ torch.eye(4).mul(-1e4), 1, {"precision": "amp"}),
        (torch.neg, 1e4, {"precision": "fp16"}),
        (lambda x: top_two(x) * 0, 1, {}),
        (lambda x: 1 / x, 1, {}),
        (lambda x: (x, top_two(x).sum()), 1, {}),
        (top_two, 1, {"mode": "train"}),
    ],
)
def test_an_overflow_a_nan_or_an_infinite_loss_is_invalid(function, scale, axes):
    with pytest.raises(CaseFailed, match="not finite"):
        sampled(function, LOGITS * scale, fields={"loss": torch.sum}, **axes)


def test_an_overflow_after_a_mask_was_accepted_is_invalid():
    factors = itertools.chain([1, 1], itertools.repeat(1e4))
    with pytest.raises(CaseFailed, match="not finite"):
        sampled(lambda x: top_two(x) * next(factors), LOGITS, precision="fp16")
