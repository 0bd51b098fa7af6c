"""Every kind of tensor is placed, checked and compared, or is said not to be."""

import pytest
import torch
from planted_cases import measured, warned, workload
from torch.nn.utils.rnn import pack_sequence

from inline_models import workload_of
from stepbench import CaseFailed, Model
from stepbench.core.cases.model import on_host
from stepbench.worker import tensors
from stepbench.worker.checks import agreement, sanity

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]
CPU, META = torch.device("cpu"), torch.device("meta")
HOLD_NAN = "complex coo csr huge_sparse fp8 expanded jagged nested subclass boxed slotted array".split()  # noqa: SIM905
KINDS = [*HOLD_NAN, "quantised", "integer", "boolean"]


def compared(tmp_path, candidate, baseline, precision="fp32"):
    agreement.export(candidate, str(tmp_path / "answer.pt"), precision)
    return agreement.against_export(baseline, str(tmp_path / "answer.pt"), precision)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_measured_and_compared(tmp_path, monkeypatch, kind):
    model = f"kind_{kind}"
    assert "unchecked" not in warned(measured(model))
    sanity.check(workload(model))
    assert compared(tmp_path, workload(model), workload(model)) == agreement.Agreement(error=0)
    right = workload(model)
    monkeypatch.setenv("FLAW", "20")
    assert "differs" in compared(tmp_path, right, workload(model)).problem


@pytest.mark.parametrize("kind", HOLD_NAN)
def test_one_nan_makes_it_invalid(monkeypatch, kind):
    monkeypatch.setenv("FLAW", "nan")
    with pytest.raises(CaseFailed, match="not finite"):
        measured(f"kind_{kind}")


@pytest.mark.parametrize("kind", sorted({*KINDS} - {"array", "quantised", "fp8", "integer", "boolean"}))
def test_it_is_cast(kind):
    (tensor,) = tensors.leaves(workload(f"kind_{kind}", precision="fp64").inputs)
    assert tensor.dtype in (torch.float64, torch.complex128)


def test_what_cannot_be_read_is_a_note_and_never_an_agreement(tmp_path):
    assert "Sealed" in warned(measured("kind_sealed"))["unchecked"]
    result = compared(tmp_path, workload("kind_sealed"), workload("kind_sealed"))
    assert (result.error, result.problem) == (None, None)
    assert result.unchecked.startswith("output 1 could not be checked")


def test_a_model_quantised_by_its_own_file_is_compared(tmp_path):
    sides = [workload("tiny"), workload("tiny")]
    for side in sides:
        net = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(64, 8)))
        side.module = side.forward = side.eager = net
    assert compared(tmp_path, *sides) == agreement.Agreement(error=0)


def test_placing_keeps_strides_sharing_and_what_belongs_on_the_host():
    expanded, sliced = torch.randn(1, 16).expand(4, 16), torch.randn(6, 16)[1::2, 3:9]
    learned, lengths = torch.randn(3, requires_grad=True), on_host(torch.ones(2))
    placed = tensors.place([expanded, sliced, learned, learned, lengths], CPU, torch.float64)
    for old, new in zip((expanded, sliced), placed, strict=False):
        assert (new.stride(), new.tolist()) == (old.stride(), old.tolist())
    assert placed[2] is placed[3] and placed[2].is_leaf and placed[2].requires_grad
    assert placed[4] is lengths
    packed = tensors.place(pack_sequence([torch.ones(2, 3)]), META, torch.float32)
    assert (packed.data.device, packed.batch_sizes.device) == (META, CPU)


def test_a_flipped_tie_is_unchecked_only_where_rounding_explains_it():
    def judged(logits, flips):
        candidate = {"output": torch.tensor([1.0, 1.0]), "output 1": torch.tensor([0])}
        baseline = {"output": torch.tensor(logits), "output 1": torch.tensor([1])}
        return agreement._compare(candidate, baseline, {}, 0.02, flips)

    assert judged([1.0, 1.001], flips=True).unchecked
    assert judged([1.0, 1.001], flips=False).problem
    assert judged([1.0, 1.0], flips=True).problem


def trainer(gradient_factor=1.0, second_batch_factor=1.0):
    """Its own step clears the gradients, and returns nothing."""

    def build(case):
        net = torch.nn.Linear(8, 8)
        optimizer = torch.optim.Adam(net.parameters())

        def step(rows):
            factor = second_batch_factor if len(rows) == 3 else gradient_factor
            (net(rows).square().mean() * factor).backward()
            optimizer.step()
            optimizer.zero_grad()

        return Model(net, (torch.randn(4, 8),), step=step, more_batches=[(torch.randn(3, 8),)])

    return workload_of(build, mode="train")


def test_a_models_own_step_is_compared_in_every_batch(tmp_path):
    sanity.check(trainer())
    assert compared(tmp_path, trainer(), trainer()) == agreement.Agreement(error=0)
    assert "gradients of batch 1" in compared(tmp_path, trainer(), trainer(1.1)).problem
    assert "gradients of batch 2" in compared(tmp_path, trainer(), trainer(1, 1.1)).problem


def test_a_quantised_case_is_compared_with_the_float_one_and_has_its_flops(tmp_path):
    pytest.importorskip("torchao")
    quantised = {"quantize": "int8"}
    assert 0 < compared(tmp_path, workload("tiny", **quantised), workload("tiny")).error < 0.05
    assert compared(tmp_path, workload("tiny", **quantised), workload("tiny", **quantised)).error == 0
    sanity.check(workload("tiny", **quantised))
    metrics = measured("tiny", batch_size=2, **quantised).metrics
    assert metrics.flops_per_step == 2 * 2 * 64 * 8
    assert any(name.startswith("aten::_int_mm") for name in metrics.counts.by_operator)
