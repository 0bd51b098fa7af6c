"""Real profiles of two versions of a file. Counts have no noise, so they show exactly which line answers for what."""

import runpy
import sys
from types import SimpleNamespace

import pytest
import torch

from inline_models import squares, workload_of
from stepbench import Model
from stepbench.core import wire
from stepbench.core.messages.profile import OUTSIDE, LineProfile
from stepbench.verdict.causes.diff import Diff, Source
from stepbench.verdict.causes.explanation import Explanation
from stepbench.worker.counting import counts, lines, memory, profiler

pytestmark = pytest.mark.slow

OLD = """\
import time, torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Half(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x / 2)
    @staticmethod
    def backward(ctx, grad):
        return grad / 2

def helper(x):
    return x.tanh()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))

    def block(self, layer, x):
        x = layer(x)
        return helper(x)

    def forward(self, x):
        for layer in self.layers[:3]:
            x = self.block(layer, x)
        x = Half.apply(x)
        y = x.clone()
        y = y @ y.T @ y
        return y.float()
"""
TENSOR = 32 * 64 * 4


@pytest.fixture(autouse=True)
def as_in_a_fresh_worker():
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        dynamo.counters.clear()


def built(folder, text, **axes):
    folder.mkdir(exist_ok=True)
    (path := folder / "net.py").write_text(text)
    net = runpy.run_path(str(path))["Net"]
    workload = workload_of(lambda case: Model(net(), (torch.randn(32, 64),), squares, items=1), **axes)
    workload.step()
    return workload, str(path.resolve())


def profiled(folder, text, detailed=True, **axes):
    workload, path = built(folder, text, **axes)
    found = wire.from_json(LineProfile, wire.to_json(lines.profile(workload, 2, [path], detailed)))
    return found, {path: Source("net.py", text.splitlines(True))}


def explained(tmp_path, old, new, metric, mode):
    text = OLD.replace(old, new)
    (before, was), (after, now) = (
        profiled(tmp_path / name, each, mode=mode) for name, each in (("old", OLD), ("new", text))
    )
    rise = after.total(metric) - before.total(metric)
    found = Explanation(before, after, Diff(was, now), same_code=False).of_count(metric, rise)
    return [(text.splitlines()[cause.line - 1].strip(), cause) for cause in found]


@pytest.mark.parametrize(
    ("old", "new", "metric", "mode", "line", "what"),
    [
        ("x.tanh()", "x.tanh().neg().neg()", "operators", "eval", "return x.tanh", "aten::neg 0 -> 6 calls"),
        ("x = layer(x)", "x = layer(x)\n        x.sum().item()", "waits", "eval", "x.sum", "aten::item 0 -> 3"),
        ("y = x.clone()", "self.block(self.layers[0], x)\n        y = x.clone()", "operators", "train", "self.bl", ""),
        ("self.layers[:3]", "[*self.layers] * 2", "operators", "train", "for layer", "at net.py:20"),
        ("y = x.clone()", "y = x.double()", "allocated", "eval", "y = x.double", ""),
        ("return y.float()", "return torch.stack([y[n] for n in range(32)])", "allocated", "train", "return", "backw"),
        ("return grad / 2", "return grad.clone() / 2", "allocated", "train", "return grad", "in the backward pass"),
        ("self.block(layer, x)", "checkpoint(self.block, layer, x, use_reentrant=False)",
         "operators", "train", "x = ch", ""),
        ("y = x.clone()", "z = x.repeat(9, 1)\n        y = x.clone()", "memory", "eval", "z = ", ""),
    ],
    ids=["helper", "wait", "caller", "loop", "dtype", "backward", "own backward", "checkpoint", "peak"],
)  # fmt: skip
def test_the_changed_line_answers_for_the_whole_rise(tmp_path, old, new, metric, mode, line, what):
    (text, cause), *_ = explained(tmp_path, old, new, metric, mode)
    assert text.startswith(line) and what in cause.what and cause.touched, (text, cause)
    assert cause.share > 0.85


def test_a_new_context_answers_for_what_the_lines_within_it_now_do(tmp_path):
    new = "with torch.autocast('cpu'):\n                x = self.block(layer, x)"
    (text, cause), *_ = explained(tmp_path, "x = self.block(layer, x)", new, "operators", "eval")
    assert text.startswith("with") and cause.what.endswith("at net.py:20")


def test_rewritten_lines_answer_only_for_what_they_add(tmp_path):
    new = "z = y @ y.T\n        z = z @ y\n        y = z.clone()"
    ((text, cause),) = explained(tmp_path, "y = y @ y.T @ y", new, "allocated", "eval")
    assert (text, cause.rise) == ("y = z.clone()", TENSOR)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_the_lines_add_up_to_the_counts_of_the_gate(tmp_path, mode):
    text = OLD.replace("y = x.clone()", "y = x * x.sum().item()")
    foreign = memory.live_storages()
    counted = counts.count(built(tmp_path, text, mode=mode)[0], 1, foreign).metrics.counts
    found = profiled(tmp_path, text, mode=mode)[0]
    assert [found.total(metric) for metric in ("operators", "allocated", "waits")] == [
        counted.operators,
        counted.allocated_bytes,
        1,
    ]


def test_each_operator_falls_on_its_own_line_and_module_forward_and_backward(tmp_path):
    found = profiled(tmp_path, OLD, detailed=False, mode="train")[0]
    places = {}
    for row in (row for row in found.rows if row.site.stack):
        line = OLD.splitlines()[int(row.site.stack[0].rpartition(":")[2]) - 1].strip()
        places.setdefault(row.site.operator, set()).add((line, row.site.module))
    assert any(
        r.site.operator == OUTSIDE and r.site.forward == 0 and r.amounts["time"] > 0 for r in found.rows
    )
    assert places["aten::addmm"] == {("x = layer(x)", "Linear layers.*")}
    assert places["aten::tanh"] == places["aten::tanh_backward"] == {("return x.tanh()", "Net")}
    assert {line for line, _ in places["aten::mm"]} == {"x = layer(x)", "y = y @ y.T @ y"}


def test_a_sleep_is_its_lines_and_another_tracer_is_put_back(tmp_path):
    def other(*_):
        return None

    usual = sys.gettrace()
    sys.settrace(other)
    try:
        found = profiled(tmp_path, OLD.replace("y = x.clone()", "y = time.sleep(0.05) or x"), detailed=False)[
            0
        ]
        assert sys.gettrace() is other
    finally:
        sys.settrace(usual)
    (row,) = (r for r in found.rows if r.site.operator == OUTSIDE and "".join(r.site.stack).endswith("py:27"))
    assert row.amounts["time"] > 0.045


def test_compiled_code_gets_no_lines(tmp_path):
    found = profiled(tmp_path, OLD.replace("def helper", "@torch.compile(backend='eager')\ndef helper"))[0]
    assert found.compiled and not any(row.site.stack for row in found.rows)
    assert any(row.site.operator == "aten::tanh" for row in found.rows)


def test_a_gpus_time_is_its_kernels_and_the_hosts_counts_only_while_it_idles(tmp_path, monkeypatch):
    """A made-up kernel of the clone's runs until the sleep after it has ended."""

    def kernels(results, device):
        named = {event.name(): event for event in results.events()}
        start, end = named["aten::clone"].start_ns(), named["aten::numpy_T"].start_ns()
        link = named["aten::clone"].correlation_id
        return [SimpleNamespace(start_ns=lambda: start, end_ns=lambda: end, linked_correlation_id=link)]

    monkeypatch.setattr(profiler, "kernels", kernels)
    workload, path = built(tmp_path, OLD.replace("y = x.clone()", "y = x.clone()\n        time.sleep(0.05)"))
    rows = lines.profile(workload, 1, [path], detailed=False).rows
    seconds = {
        (row.site.operator, row.site.stack[0][-2:]): row.amounts["time"] for row in rows if row.site.stack
    }
    assert seconds["aten::clone", "27"] > 0.05 and seconds[OUTSIDE, "28"] <= 0


def test_a_clock_stands_still_once_during_overlapping_spans():
    times = lines._without(torch.tensor([5, 12, 25, 35, 60]), [(30, 40), (10, 20), (12, 15), (18, 22)])
    assert times.tolist() == [5, 10, 13, 18, 38]
