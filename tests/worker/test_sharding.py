"""FSDP on two real ranks over gloo, and the build that never holds a whole model."""

import copy
import gc

import pytest
import torch
from torch import nn

from harness import suite
from stepbench.worker.ranks.partial_weights import PartialWeights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    axes = ["--device=cpu", "--precision=fp32,fp16", "--world-size=2", "--parallel=ddp,fsdp"]
    axes += ["--backend=eager,aot_eager", "-k", "not aot_eager or (fsdp and fp32)"]
    arguments = ["--model=sharded", "--mode=train", "--optimizer=adamw", *axes]
    return suite(folder, *arguments, TRACE_DIR=folder, GLOO_SOCKET_IFNAME="lo").expect(0)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-3)])
def test_the_loss_follows_ddps(sweep, precision, tolerance):
    def losses(parallel, rank):
        return list(
            map(float, (sweep.folder / f"{parallel}-{precision}-eager-{rank}.loss").read_text().split()[:5])
        )

    for rank in (0, 1):
        assert losses("fsdp", rank) == pytest.approx(losses("ddp", rank), rel=tolerance)
        assert losses("fsdp", rank)[4] < 0.97 * losses("fsdp", rank)[0]
    assert losses("fsdp", 0) != losses("fsdp", 1)


def test_each_rank_holds_half_of_the_weights_and_the_work_is_the_same(sweep):
    whole, sharded = (
        sweep.benchmarks[f"test_train[sharded-cpu-fp32-eager-ws2-{name}]"]["extra_info"]
        for name in ("ddp", "fsdp")
    )
    size, halves = 4 * whole["parameters"], sharded["ranks"]["weight_bytes"]
    assert whole["ranks"]["weight_bytes"] == [size, size]
    assert sum(halves) == size
    assert halves == pytest.approx([size / 2] * 2, rel=0.01)
    assert all(peak >= held for peak, held in zip(sharded["ranks"]["peak_memory_bytes"], halves, strict=True))
    for key in ("parameters", "items_per_step"):
        assert sharded[key] == whole[key] > 0


def test_a_sharded_model_is_really_compiled(sweep):
    found = sweep.benchmarks["test_train[sharded-cpu-fp32-aot_eager-ws2-fsdp]"]["extra_info"]["compile"]
    assert found["graphs"] >= 1
    assert found["recompiles"] == 0
    assert found["output_error"] < 1e-5


def held_bytes():
    found = [each for each in gc.get_objects() if type(each) in (torch.Tensor, nn.Parameter)]
    return sum({each.untyped_storage()._cdata: each.untyped_storage().nbytes() for each in found}.values())


@pytest.mark.parametrize("rank", [0, 2])
def test_a_build_holds_its_share_and_gives_it_the_usual_values(rank):
    def build(note=lambda: None):
        torch.manual_seed(0)
        layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(12))
        note()
        layers.extend(copy.deepcopy(layers))
        note()
        for layer in layers:
            nn.init.trunc_normal_(layer.weight)
            layer.weight.data[-1] = 0
        return layers.double()

    held, before, weights = [], held_bytes(), PartialWeights(rank, 3)
    with weights.building():
        partial = build(lambda: held.append(held_bytes() - before))
    one = 4 * 256 * 256
    assert held[0] < (12 / 3 + 2) * one
    assert held[1] < (24 / 3 + 3) * one
    assert held_bytes() - before < (24 / 3 + 3) * 2 * one
    weights.restore_all()
    for mine, usual in zip(partial.parameters(), build().parameters(), strict=True):
        assert torch.equal(mine.chunk(3)[rank], usual.chunk(3)[rank])
