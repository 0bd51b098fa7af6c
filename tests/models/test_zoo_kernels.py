"""Each model calls the kernels that it is there for, and the unusual ones compute what they claim."""

import copy

import pytest
import torch
import zoo
from torch.nn.functional import conv3d, cross_entropy
from torch.testing import assert_close

import stepbench
from kernel_families import counting

pytestmark = pytest.mark.slow

GRAPHS = ("gcn", "graphsage", "gin", "edgecnn")
# A file, what to shrink in it, and the families of kernels that its training step must call.
PURPOSES = {
    "speaker_encoder": ("speaker_encoder", {"HIDDEN": 8}, ["recurrence"]),
    "demucs": (
        "demucs",
        {"WIDTHS": (4, 8), "SAMPLES": 84},
        ["recurrence", "1-D convolution", "transposed convolution"],
    ),
    **dict.fromkeys(GRAPHS, ("graph", {"NODES": 20, "EDGES": 60}, ["scatter"])),
    "soft_actor_critic": ("soft_actor_critic", {}, ["matrix product"]),
    "lennard_jones": ("lennard_jones", {}, ["vmap", "double backward"]),
    "maml_omniglot": (
        "maml",
        {"WIDTH": 4, "INNER_STEPS": 1},
        ["vmap", "double backward", "grouped convolution"],
    ),
    "dp_sgd": ("dp_sgd", {}, ["vmap", "group norm"]),
    "cyclegan": ("cyclegan", {"WIDTHS": (4, 8, 8), "BLOCKS": 1}, ["instance norm", "transposed convolution"]),
    "stargan": (
        "stargan",
        {"WIDTHS": (4, 8, 8), "CRITIC_WIDTHS": (4,) * 6},
        ["double backward", "instance norm"],
    ),
    "esrgan": ("esrgan", {"BLOCKS": 1, "SIDE": 8}, ["2-D convolution", "resampling"]),
    "dit_small": ("dit", {"SHAPES": {"dit_small": (1, 16, 2)}}, ["attention", "layer norm"]),
    "bart": ("bart", {"EACH_STACK": {"layers": 1, "attention_heads": 2, "ffn_dim": 8}}, ["causal attention"]),
    "moe": ("moe", {"SHAPES": {"moe": (1, 32, 2)}, "VOCABULARY": 64}, ["expert products", "sorting"]),
}
# These have no sizes to shrink, so they run on the meta device.
OUTLINED = {
    "wav2vec2": ("wav2vec2", ["1-D convolution", "CTC"]),
    "sd_vae": ("sd_vae", ["group norm", "attention", "resampling"]),
    "clip": ("clip", ["2-D convolution", "attention", "embedding"]),
    "sam_base": ("sam", ["masked attention", "transposed convolution"]),
    "distilbert": ("distilbert", ["attention", "embedding"]),
    "albert": ("albert", ["attention", "embedding"]),
}


@pytest.fixture
def small(monkeypatch):
    def build(model, mode="train", **fields):
        name, sizes, _ = PURPOSES[model]
        if name in ("bart", "moe"):
            pytest.importorskip("transformers")
        for key, value in sizes.items():
            monkeypatch.setattr(zoo.family(name), key, value)
        params = {"image_size": 64} if name.endswith("cyclegan") else {}
        return zoo.build(name, model, mode, **{"batch_size": 2, "seq_len": 8, "params": params} | fields)

    return build


def train(model):
    """One step. Returns the parameters that it did not reach."""
    if not model.stages:
        return zoo.without_gradient(model)
    for part, loss in model.stages(*model.inputs):
        part.zero_grad()
        loss.backward()
        assert loss.isfinite()
        torch.optim.SGD(part.parameters(), lr=1e-4).step()
    return [name for name, p in model.module.named_parameters() if p.requires_grad and p.grad is None]


@pytest.mark.parametrize("name", PURPOSES)
def test_training_calls_its_kernels_and_reaches_every_parameter(small, name):
    model = small(name)
    with counting() as called:
        assert train(model) == []
    assert set(called) >= set(PURPOSES[name][2])


@pytest.mark.parametrize("name", OUTLINED)
def test_a_model_from_a_library_calls_its_kernels(name):
    pytest.importorskip("diffusers" if name == "sd_vae" else "transformers")
    file, expected = OUTLINED[name]
    with torch.device("meta"):
        model = zoo.build(file, name, "train", seq_len=8)
    with counting() as called:
        output = model.module(*model.inputs)
        if "CTC" in expected:  # it has no meta kernel
            model.loss(torch.randn(output.shape), torch.ones(model.targets[0].shape, dtype=torch.long))
    assert set(called) >= set(expected)


def test_plain_training_is_not_taken_for_a_rare_family(small):
    model = small("esrgan")
    with counting() as called:
        train(model)
    assert set(called) == {"2-D convolution", "resampling"}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_layer_equals_its_dense_formula(small, name):
    model = small(name, batch_size=1)
    layer, x, (source, target) = model.module.layers[0], model.inputs[0][0], model.inputs[1][0]
    links = torch.zeros(20, 20).index_put_((target, source), torch.tensor(1.0), accumulate=True)
    if name == "gcn":
        scale = torch.diag((links.sum(dim=1) + 1).rsqrt())
        expected = scale @ (links + torch.eye(20)) @ scale @ layer.linear(x) + layer.bias
    elif name == "graphsage":
        expected = layer.own(x) + layer.neighbours(links @ x / links.sum(dim=1, keepdim=True).clamp(min=1))
    elif name == "gin":
        expected = layer.mlp(x + links @ x)
    else:
        pairs = layer.mlp(torch.cat([x[:, None].expand(-1, 20, -1), x[None] - x[:, None]], dim=2))
        expected = pairs.masked_fill(links[..., None] == 0, -torch.inf).amax(dim=1).nan_to_num(neginf=0)
    assert_close(layer(x, source, target), expected, atol=1e-5, rtol=1e-4)


def test_the_graphs_of_a_batch_stay_apart(small):
    model = small("gin")
    alone = model.module(*(each[1:] for each in model.inputs))
    assert_close(model.module(*model.inputs)[20:], alone)


def test_forces_in_eval_are_the_energys_gradient():
    workload = stepbench.load("lennard_jones", batch_size=5)
    workload.step()
    module, (offsets,) = workload.get_module()
    offsets = offsets.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(module(offsets)[0].sum(), offsets)
    assert_close(workload.step()[1], -slopes, atol=1e-7, rtol=1e-4)


def test_maml_adapts_in_eval_as_a_plain_loop_does():
    workload = stepbench.load("maml_omniglot", batch_size=1, precision="fp64")
    workload.step()
    module, ((examples,), (labels,), (queries,)) = workload.get_module()
    network = copy.deepcopy(module.network)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        cross_entropy(network(examples), labels).backward()
        optimizer.step()
    assert_close(workload.step()[0], network(queries), atol=1e-6, rtol=1e-6)


def test_private_training_averages_each_images_clipped_gradient(monkeypatch):
    dp_sgd = zoo.family("dp_sgd")
    monkeypatch.setattr(dp_sgd, "NOISE", 0.0)
    network, images, labels = (
        torch.nn.Linear(4, 3),
        torch.randn(2, 4) * torch.tensor([[0.01], [9]]),
        torch.arange(2),
    )
    loss = dp_sgd.Private(network)(images, labels)
    clipped = []
    for image, label in zip(images, labels, strict=True):
        network.zero_grad()
        cross_entropy(network(image), label).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        clipped.append(network.weight.grad)
    assert_close(loss, cross_entropy(network(images), labels))
    assert_close(torch.autograd.grad(loss, network.weight)[0], torch.stack(clipped).mean(dim=0))


def test_soft_actor_critic_moves_its_targets_towards_its_critics(small):
    model = small("soft_actor_critic")
    target, critic = (next(part.parameters()) for part in (model.module.targets, model.module.critics))
    target.zero_()
    train(model)
    assert_close(target, 0.005 * critic)


def test_the_stencil_is_a_laplacian_in_fp64(monkeypatch):
    stencil = zoo.family("stencil")
    monkeypatch.setattr(stencil, "SIDE", 6)
    model = zoo.build("stencil", precision="fp64")
    distance = (torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)).abs().sum(dim=1).view(1, 1, 3, 3, 3)
    kernel, field = (distance == 1).double() - 6 * (distance == 0), model.inputs[0]
    for _ in range(stencil.STEPS):
        field = field + stencil.RATE * conv3d(field, kernel, padding=1)
    assert_close(model.module(*model.inputs), field, atol=1e-14, rtol=1e-12)
    with pytest.raises(stepbench.Skip, match="try fp64"):
        zoo.build("stencil", precision="amp")
