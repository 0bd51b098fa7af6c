from pathlib import Path

import pytest
import torch
import torchvision
import zoo
from torch.utils.flop_counter import FlopCounterMode

from stepbench import Skip
from stepbench.catalog.registry import Catalog

pytestmark = pytest.mark.slow


def size_of(name, model=None):
    """Parameters, and multiply-adds for one item."""
    with torch.device("meta"):
        built = zoo.build(name, model)
    with FlopCounterMode(display=False) as counter:
        built.module(*built.inputs)
    return zoo.parameters(built.module), counter.get_total_flops() / 2


@pytest.mark.parametrize("name", ["detection", "video", "optical_flow"])
def test_the_catalog_names_all_of_torchvisions_models(name):
    assert set(zoo.catalog(name)) == set(torchvision.models.list_models(getattr(torchvision.models, name)))


def test_a_model_that_torchvision_lacks_is_skipped():
    with pytest.raises(Skip, match="has no r9d_18"):
        zoo.build("video", "r9d_18")


@pytest.mark.parametrize("model", ["r3d_18", "s3d", "swin3d_t", "mvit_v1_b"])
def test_video_clips_have_the_published_size(model):
    published = next(iter(torchvision.models.get_model_weights(model))).meta
    assert size_of("video", model) == (
        published["num_params"],
        pytest.approx(published["_ops"] * 1e9, rel=0.02),
    )


def test_shufflenet_has_the_papers_operations():
    assert size_of("shufflenet")[1] == pytest.approx(137e6, rel=0.02)


def test_shufflenet_deals_channels_among_groups():
    shuffled = zoo.family("shufflenet").shuffle(torch.arange(6).view(1, 6, 1, 1))
    assert shuffled.flatten().tolist() == [0, 2, 4, 1, 3, 5]


def test_xception_matches_timms():
    theirs = pytest.importorskip("timm").create_model("legacy_xception")
    ours = zoo.build("xception", mode="train", batch_size=2).module

    def layers(module):
        kinds = (torch.nn.Conv2d, torch.nn.Linear)
        found = [layer for layer in module.modules() if isinstance(layer, kinds)]
        # They differ only in where a block lists its shortcut, which is its one strided 1x1 convolution.
        return sorted(found, key=lambda layer: getattr(layer, "stride", None) == (2, 2))

    for mine, other in zip(layers(ours), layers(theirs), strict=True):
        mine.load_state_dict(other.state_dict())
    images = torch.randn(2, 3, 96, 96)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-3, rtol=1e-3)
    assert zoo.parameters(ours) == 22_855_952


@pytest.mark.parametrize(
    ("name", "model"), [("shufflenet", None), ("unet", None), ("dlrm", None), ("optical_flow", "raft_small")]
)
def test_training_reaches_every_parameter(name, model):
    assert zoo.without_gradient(zoo.build(name, model, "train")) == []


def test_dlrm_reads_each_feature_from_its_own_table():
    dlrm = zoo.family("dlrm")
    _, rows = zoo.build("dlrm", batch_size=4).inputs
    assert (rows // dlrm.ROWS == torch.arange(dlrm.TABLES)[:, None]).all()


def test_dcgan_trains_the_discriminator_and_then_the_generator():
    model = zoo.build("dcgan", mode="train", batch_size=4)
    generator, discriminator = model.module.generator, model.module.discriminator
    reached = []
    for part, loss in model.stages(*model.inputs):
        part.zero_grad()
        loss.backward()
        torch.optim.SGD(part.parameters(), lr=1e-4).step()
        reached.append((part, all(p.grad is not None for p in generator.parameters())))
    assert reached == [(discriminator, False), (generator, True)]
    assert model.module(*model.inputs).shape == model.inputs[1].shape


COUNTED = [
    s
    for s in Catalog().models.values()
    if s.parameters and Path(s.path).stem not in ("llama", "gpt2", "bert")
]
# Of the generator, which is all that eval builds, or of a model that trains only a part.
UNLISTED = {"cyclegan": 11_378_179, "stargan": 8_430_528, "sam_base": 93_735_728, "sam": 641_090_864}


@pytest.mark.parametrize("name", [*(spec.name for spec in COUNTED), *UNLISTED])
def test_the_catalog_has_the_right_parameter_count(name):
    (spec,) = Catalog().match(name)
    for library in spec.requires:
        pytest.importorskip(library)
    # RegNet reads a tensor as it is built.
    with torch.device("cpu" if "regnet" in name else "meta"):
        module = zoo.build(Path(spec.path).stem, name, seq_len=spec.seq_len).module
    assert zoo.parameters(module) == (spec.parameters or UNLISTED[name])
