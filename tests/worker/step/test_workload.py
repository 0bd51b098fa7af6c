"""The step itself, in this process."""

import json

import pytest
import torch
import torchvision

import stepbench
from harness import PLANTED, command
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import Budget
from stepbench.store.format import extra_info
from stepbench.worker import tensors
from stepbench.worker.checks import agreement
from stepbench.worker.counting import flops
from stepbench.worker.step import compiler
from stepbench.worker.timing.runner import BenchmarkRunner

pytestmark = pytest.mark.slow


def load(model="tiny", test="train", **options):
    return stepbench.load(model, test=test, models_dir=PLANTED, threads=1, **options)


def bench(model, **options):
    defaults = {"device": "cpu", "precision": "fp32", "mode": "train", "allocator": "system", "threads": 1}
    selection = Selection.parse({"model": model, "models_dir": PLANTED, **defaults, **options})
    return BenchmarkRunner(*selection.single(), Budget(max_time=0))


def test_get_module_is_as_in_torchbench():
    module, inputs = stepbench.load("squeezenet1_1", test="eval", device="cpu", batch_size=1).get_module()
    assert module(*inputs).shape == (1, 1000)
    assert not module.training


def test_a_train_step_is_one_forward_pass_and_one_plain_update():
    workload = load()
    twin = torch.nn.Linear(64, 8)
    twin.load_state_dict(workload.module.state_dict())
    optimizer = torch.optim.SGD(twin.parameters(), lr=1e-4, momentum=0.9)
    calls = []
    workload.module.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(3):
        workload.step()
        optimizer.zero_grad()
        twin(*workload.inputs).square().mean().backward()
        optimizer.step()
    assert len(calls) == 3
    assert torch.equal(workload.module.weight, twin.weight)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "amp", "amp_bf16"])
def test_half_precision_trains_as_fp32_does(precision):
    def movement(name):
        workload = load(precision=name)
        before = workload.module.weight.detach().float().clone()
        for _ in range(20):
            workload.step()
        master = workload.updaters[workload.module].masters[0]
        assert master.dtype == torch.float32
        assert torch.equal(workload.module.weight, master.to(workload.module.weight.dtype))
        return master.detach() - before

    expected = movement("fp32")
    assert (movement(precision) - expected).norm() < 0.05 * expected.norm()


def test_accumulation_updates_on_every_nth_step():
    workload, moved = load(accumulate=3), []
    for _ in range(6):
        before = workload.module.weight.clone()
        workload.step()
        moved.append(not torch.equal(before, workload.module.weight))
    assert moved == [False, False, True] * 2


def test_gradients_that_never_fit_are_invalid_not_fast():
    prepared = bench("tiny", precision="fp16")
    prepared.workload.module.weight.register_hook(lambda gradient: gradient * float("inf"))
    with pytest.raises(stepbench.CaseFailed, match="gradients are not finite"):
        prepared.measure()


def test_a_skipped_update_is_counted():
    prepared, factors = bench("tiny", precision="fp16"), [float("inf")]
    prepared.workload.module.weight.register_hook(
        lambda gradient: gradient * (factors.pop() if factors else 1)
    )
    measurement = prepared.finish(prepared.samples(5, 1))
    assert extra_info.of(measurement)["skipped_updates"] == 1
    assert any(each.kind == "skipped-updates" for each in measurement.warnings)


def test_fp32_switches_tf32_off():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    load()
    assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
    with pytest.raises(stepbench.Skip, match="no TF32"):
        load(precision="tf32")


@pytest.mark.parametrize("model", ["resnet101", "efficientnet_b0"])
def test_calibration_keeps_outputs_within_fp16(model):
    assert 0.01 < load(model, "eval", batch_size=1).step().abs().max() < 100


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
def test_one_bad_value_is_found(bad):
    values = torch.zeros(1001, dtype=torch.float16)
    assert not tensors.has_non_finite({"a": [values]})
    values[777] = bad
    assert tensors.has_non_finite({"a": [values]})


@pytest.mark.parametrize("model", ["mobilenet_v2", "vit_b_32"])
def test_flops_on_the_cpu_match_the_published_figure(model):
    published = next(iter(torchvision.models.get_model_weights(model))).meta["_ops"] * 2e9
    counted = {mode: flops.count_step(load(model, mode, batch_size=1)).total for mode in ("eval", "train")}
    assert counted["eval"] == pytest.approx(published, rel=0.02)
    assert counted["train"] / counted["eval"] == pytest.approx(3, rel=0.03)


def test_flops_that_cannot_be_counted_are_unknown_not_low():
    counter = flops.Counter()
    with counter.counting():
        torch.nn.LSTM(8, 8)(torch.randn(4, 2, 8))
    assert counter.total in (None, 2 * 4 * 2 * 4 * 8 * 16)


def test_info_agrees_with_torchvision(tmp_path):
    models = ["mobilenet_v2", "vit_b_16", "regnet_y_400mf", "googlenet", "fcn_resnet50"]
    rows = json.loads(command(tmp_path, "info", *models, "--json").expect(0).out)
    assert [row["model"] for row in rows] == models
    for row in rows:
        published = next(iter(torchvision.models.get_model_weights(row["model"]))).meta
        assert row["parameters"] == published["num_params"]
        assert row["flops_per_item"]["eval"] == pytest.approx(published["_ops"] * 2e9, rel=0.02)
        assert row["flops_per_item"]["train"] / row["flops_per_item"]["eval"] == pytest.approx(3, rel=0.05)


def test_a_wrong_backward_pass_is_a_wrong_answer(tmp_path):
    agreement.export(load("net"), str(tmp_path / "answer"), "fp32")
    other = load("net")
    assert agreement.against_export(other, str(tmp_path / "answer"), "fp32") == agreement.Agreement(error=0)
    other.module.layers[0].weight.register_hook(lambda gradient: gradient * 1.1)
    assert "gradients" in agreement.against_export(other, str(tmp_path / "answer"), "fp32").problem


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_precisions_agree_within_their_tolerance(tmp_path, mode):
    agreement.export(load("resnet18", mode, precision="bf16"), str(tmp_path / "answer"), "bf16")
    result = agreement.against_export(load("resnet18", mode), str(tmp_path / "answer"), "bf16")
    assert result.problem is None
    # At this batch size, bf16's rounding alone can move a deep network's gradients beyond any useful check.
    assert result.unchecked is None or (mode == "train" and result.unchecked.startswith("gradients"))


def test_a_recompile_among_the_samples_is_a_warning():
    prepared = bench("recompiles", mode="eval", backend="aot_eager")
    prepared.workload.module.mode = "ab"
    measurement = prepared.finish(prepared.samples(1, 1))
    assert extra_info.of(measurement)["compile"]["recompiles"] == 1
    assert any(each.kind == "recompiled" for each in measurement.warnings)
    assert compiler.graphs_and_breaks()[0] >= 2


def test_the_library_runs_cases_and_keeps_the_good_ones():
    options = {"mode": "eval", "device": "cpu", "precision": "fp32", "models_dir": PLANTED, "threads": 1}
    with pytest.raises(stepbench.CaseFailed, match="SIGSEGV") as caught:
        stepbench.run(["fault_segfault", "tiny"], batch_size=[1, 4], max_time=0, **options)
    assert [extra_info.of(each)["batch_size"] for each in caught.value.measurements] == [1, 4]
    assert all(
        each.throughput == pytest.approx(extra_info.of(each)["batch_size"] / each.mean)
        for each in caught.value.measurements
    )
