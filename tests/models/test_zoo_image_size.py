import pytest
import torch
import zoo

from stepbench import Skip, UsageError

pytestmark = pytest.mark.slow


def sized(name, model, side, mode="eval", **fields):
    with torch.device("meta"):
        return zoo.build(name, model, mode, params={"image_size": side}, **fields)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("classification", "resnet18"),
        ("classification", "vit_b_32"),
        ("segmentation", "lraspp_mobilenet_v3_large"),
        ("video", "r3d_18"),
        ("unet", None),
        ("shufflenet", None),
        ("cyclegan", None),
    ],
)
def test_a_model_trains_at_the_size_that_is_asked_for(name, model):
    built = sized(name, model, 96, "train", batch_size=2)
    assert built.inputs[0].shape[-2:] == (96, 96)
    assert all(target.shape[1:] in ((), (96, 96)) for target in built.targets)


@pytest.mark.parametrize(
    ("name", "model", "side", "mode", "reason"),
    [
        ("classification", "vit_b_16", 100, "eval", "vit_b_16 cannot eval at image_size=100: .* patch size"),
        ("classification", "alexnet", 16, "eval", "alexnet cannot eval at image_size=16: .*too small"),
        ("classification", "resnet18", 32, "train", "more than 1 value per channel"),
        ("unet", None, 100, "eval", "unet cannot eval at image_size=100"),
        ("optical_flow", "raft_small", 130, "eval", "divisible by 8"),
        ("stargan", None, 96, "train", "multiple of 64"),
        ("detection", "ssdlite320_mobilenet_v3_large", 300, "eval", "only image_size=320"),
    ],
)
def test_a_size_that_a_model_cannot_take_is_skipped_with_the_reason(name, model, side, mode, reason):
    with pytest.raises(Skip, match=reason):
        sized(name, model, side, mode)


@pytest.mark.parametrize("side", [0, -224, 22.4, "224x224", True, 10**9])
def test_what_is_no_size_is_refused(side):
    with pytest.raises(UsageError, match="--param image_size: expected a square's side"):
        sized("unet", None, side)


def test_the_rehearsal_leaves_the_model_as_it_was():
    usual = zoo.build("shufflenet", mode="train").module.state_dict()
    rehearsed = zoo.build("shufflenet", mode="train", params={"image_size": 64}).module.state_dict()
    torch.testing.assert_close(rehearsed, usual, atol=0, rtol=0)


def test_a_detector_works_at_that_size_and_does_not_resize_it_away():
    built = zoo.build(
        "detection", "fasterrcnn_mobilenet_v3_large_320_fpn", "train", params={"image_size": 96}
    )
    seen = []
    built.module.detector.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    assert built.loss(built.module(*built.inputs)).isfinite()
    assert seen == [(1, 3, 96, 96)]
