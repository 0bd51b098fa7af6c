"""Detectors must do the same, realistic work whatever their weights are."""

import pytest
import torch
import zoo
from torchvision.ops import boxes as box_ops

pytestmark = pytest.mark.slow

SMALL = "fasterrcnn_mobilenet_v3_large_320_fpn"


def detector(name, mode="eval", **fields):
    """At a small resolution, with batch norms that use the batch's statistics, as calibration makes them."""
    model = zoo.build("detection", name, mode, **fields)
    inner = model.module.detector
    inner.transform.min_size = (128,)
    for layer in inner.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train()
    return model, inner


@pytest.fixture
def suppression_sizes(monkeypatch):
    sizes, suppress = [], box_ops.batched_nms

    def spy(boxes, *arguments):
        assert boxes.dtype == torch.float32
        sizes.append(len(boxes))
        return suppress(boxes, *arguments)

    monkeypatch.setattr(box_ops, "batched_nms", spy)
    return sizes


@pytest.mark.parametrize(
    ("name", "batch_size", "candidates", "detections"),
    [
        (SMALL, 2, 150, 100),
        ("ssdlite320_mobilenet_v3_large", 2, 1000, 300),
        ("retinanet_resnet50_fpn", 1, 1000, 300),
    ],
)
def test_eval_finds_a_fixed_number_of_boxes(suppression_sizes, name, batch_size, candidates, detections):
    model, _ = detector(name, batch_size=batch_size)
    with torch.no_grad():
        found = model.module(*model.inputs)
    assert [len(image["boxes"]) for image in found] == [detections] * batch_size
    assert suppression_sizes[-batch_size:] == pytest.approx([candidates] * batch_size, rel=0.02)


def test_the_keypoint_head_runs_on_20_people():
    model, inner = detector("keypointrcnn_resnet50_fpn")
    inner.rpn._post_nms_top_n["testing"] = 200
    with torch.no_grad():
        (found,) = model.module(*model.inputs)
    assert found["keypoints"].shape == (20, 17, 3)


def test_training_samples_a_full_quota_of_positive_regions():
    model, inner = detector("maskrcnn_resnet50_fpn", "train")
    regions = []
    for head in (inner.roi_heads.box_head, inner.roi_heads.mask_head):
        head.register_forward_pre_hook(lambda _, inputs: regions.append(len(inputs[0])))
    assert zoo.without_gradient(model) == []
    assert regions == [512, 128]


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_half_precision_keeps_boxes_in_fp32(suppression_sizes, mode):
    model, inner = detector(SMALL, mode, precision="bf16")
    model.module.bfloat16()
    computed = []
    inner.roi_heads.box_head.fc6.register_forward_hook(lambda _, __, output: computed.append(output.dtype))
    output = model.module(model.inputs[0].bfloat16(), *model.inputs[1:])
    assert computed == [torch.bfloat16]
    assert suppression_sizes
    assert model.loss(output).isfinite() if mode == "train" else len(output[0]["boxes"]) == 100


def test_masks_and_keypoints_lie_inside_their_boxes():
    detection = zoo.family("detection")
    target = detection.objects("maskrcnn", *detection.SIZE)
    assert (box_ops.masks_to_boxes(target["masks"]) - target["boxes"]).abs().max() <= 1
    target = detection.objects("keypointrcnn", *detection.SIZE)
    points, boxes = target["keypoints"][..., :2], target["boxes"][:, None]
    assert ((boxes[..., :2] <= points) & (points < boxes[..., 2:])).all()
