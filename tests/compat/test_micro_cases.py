"""How the micro-benchmark's names and flags become a case."""

import pytest
import torch
from micro_flags import parse

from stepbench import UsageError
from stepbench.catalog.registry import Catalog
from stepbench.compat.micro.layout import place
from stepbench.compat.micro.request import Request
from stepbench.core.results.environment import Environment, SeenDevice
from stepbench.worker.step import model_file

FAMILIES = {
    "": "alexnet googlenet inception_v3 maxvit_t shufflenet shufflenet_v2 xception SqueezeNet SqueezeNet1.1",
    "densenet": "121 161 169 201",
    "efficientnet_b": "0 1 2 3 4 5 6 7",
    "mnasnet": "0_5 0_75 1_0 1_3",
    "mobilenet_v": "2 3_large 3_small",
    "resnet": "18 34 50 101 152",
    "resnext": "50 50_32x4d 101 101_32x8d",
    "shufflenet_v2_x": "05 10 15 20 0_5 1_0 1_5 2_0",
    "squeezenet1_": "0 1",
    "swin_": "t s b v2_t v2_s v2_b",
    "vgg": "11 13 16 19 11_bn 13_bn 16_bn 19_bn",
    "vit_": "b_16 b_32 l_16 l_32 h_14",
    "wide_resnet": "50_2 101_2",
    "fcn_resnet": "50 101",
    "deeplabv3_": "resnet50 resnet101 mobilenet_v3_large",
    "lraspp_": "mobilenet_v3_large",
}
NETWORKS = [family + member for family, members in FAMILIES.items() for member in members.split()]


def with_gpus(count):
    return Environment(devices=[SeenDevice("cpu"), *(SeenDevice(f"cuda:{n}") for n in range(count))])


def case_of(flags, gpus=0):
    request = Request.read(parse(flags))
    placement = place(parse(flags), request.batch_size, with_gpus(gpus))
    return request.case(placement.axes), placement


def test_all_74_names_resolve(monkeypatch):
    catalog = Catalog()
    monkeypatch.setattr("stepbench.compat.micro.request.Catalog", lambda folders: catalog)
    resolved = {name: Request.read(parse(f"--network {name}")).spec.name for name in NETWORKS}
    assert len(resolved) == 74
    assert (resolved["resnext101"], resolved["SqueezeNet"]) == ("resnext101_32x8d", "squeezenet1_0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "side"),
    [
        ("inception", 299),
        ("xception", 224),
        ("efficientnet_b3", 224),
        ("swin_v2_t", 224),
        ("fcn_resnet50", 224),
    ],
)
def test_networks_have_that_scripts_size_and_one_head(network, side):
    flags = f"--network {network} --batch-size 2"
    with torch.device("meta"):
        model = model_file.build(
            Request.read(parse(flags)).spec, case_of(flags)[0], torch.device("meta"), seed=0
        )
    assert model.inputs[0].shape == (2, 3, side, side)
    output = model.module(*model.inputs)
    assert isinstance(output, torch.Tensor) or list(output) == ["out"]
    model.loss(output, *model.targets).backward()
    assert all(weight.grad is not None for weight in model.module.parameters())


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {"mode": "train", "precision": "fp32", "batch_size": 64, "backend": "eager"}),
        ("--fp16 1", {"precision": "fp16", "protocol": "rocm-micro-benchmarking"}),
        ("--amp-opt-level=1 --nhwc", {"precision": "amp", "channels_last": True}),
        ("--amp-opt-level 2 --opt-step 4", {"precision": "fp16", "accumulate": 4}),
        ("--mode Inference --opt-step 4", {"mode": "eval", "accumulate": 1}),
        ("--compile", {"backend": "inductor", "compile_options": None}),
        ("--compile --compileContext \"{'disable': 'True'}\"", {"backend": "eager"}),
        (
            "--compile --compileContext \"{'mode': 'default', 'fullgraph': 'False', 'options': None}\"",
            {"compile_options": '{"fullgraph": false, "mode": "default"}'},
        ),
    ],
)
def test_flags_make_the_case(flags, fields):
    case, _ = case_of(flags)
    assert {key: getattr(case, key) for key in fields} == fields


@pytest.mark.slow
def test_ranks_are_counted_over_invocations_and_nodes(monkeypatch):
    flags = "--distributed_dataparallel --rank 1 --world-size 3 --dist-url env:// --device_ids 3,1"
    case, placement = case_of(flags, gpus=4)
    assert (case.device, case.batch_size, case.world_size, case.parallel) == ("cuda", 32, 6, "ddp")
    assert [(member.rank, member.size, member.local_rank) for member in placement.members] == [
        (2, 6, 3),
        (3, 6, 1),
    ]
    with pytest.raises(UsageError, match="no GPU 3"):
        case_of(flags, gpus=2)
    for name, value in {"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}.items():
        monkeypatch.setenv(name, value)
    case, placement = case_of("", gpus=4)
    assert (placement.ranks, placement.members[0].local_rank, case.batch_size) == ([5], 1, 8)
