import os
import subprocess
import sys

import pytest
import torch
import zoo
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from transformers_weights import copy_weights

pytestmark = pytest.mark.slow

llama, gpt2, bert = map(zoo.family, ("llama", "gpt2", "bert"))

TINY = {
    "grouped": ("llama", llama.Shape(2, 48, 6, 2, 80, 97, 1e4, tied=True)),
    "ungrouped": ("llama", llama.Shape(2, 32, 4, 4, 80, 97, 5e5, tied=False)),
    "gpt2": ("gpt2", gpt2.Shape(2, 32, 4, vocabulary=97, context=32)),
    "bert": ("bert", bert.Shape(2, 32, 4, vocabulary=97, context=32)),
}
DECODERS = ["grouped", "ungrouped", "gpt2"]
SIZES = [(name, model) for name in ("llama", "gpt2", "bert") for model in zoo.catalog(name)]


def scramble(module):
    """Large weights, and norms and biases off their defaults, so that any mistake shows in the logits."""
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=0.3)


@pytest.fixture
def tiny(monkeypatch):
    def build(key, mode="eval", seq_len=7, batch_size=3, **fields):
        name, shape = TINY[key]
        monkeypatch.setitem(zoo.family(name).SHAPES, key, shape)
        model = zoo.build(name, key, mode, batch_size=batch_size, seq_len=seq_len, **fields)
        scramble(model.module)
        return model

    return build


def reference(shape):
    pytest.importorskip("transformers")
    return zoo.family("_transformers").untrained(*zoo.family("language_models").reference_config(shape)[:2])


@pytest.mark.parametrize("key", TINY)
def test_logits_match_transformers(tiny, key):
    ours, theirs = tiny(key), reference(TINY[key][1]).eval()
    scramble(theirs)
    copy_weights(theirs, ours.module)
    inputs = dict(zip(("input_ids", "token_type_ids"), ours.inputs, strict=False))
    assert_close(ours.module(*ours.inputs), theirs(**inputs).logits, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("name", "model"), SIZES)
def test_parameter_counts_match_transformers_and_the_catalog(name, model):
    with torch.device("meta"):
        ours = zoo.build(name, model, seq_len=8).module
        theirs = reference(zoo.family(name).SHAPES[model])
    assert zoo.parameters(ours) == zoo.parameters(theirs) == zoo.catalog(name)[model]["parameters"]


@pytest.mark.parametrize("key", TINY)
def test_training_reaches_every_parameter(tiny, key):
    assert zoo.without_gradient(tiny(key, "train")) == []


def test_a_decoder_is_scored_on_the_next_token(tiny):
    model = tiny("grouped", "train")
    assert torch.equal(model.inputs[0][:, 1:], model.targets[0][:, :-1])


@pytest.mark.parametrize(("seq_len", "scored"), [(1, 1), (20, 3)])
def test_bert_is_scored_on_15_percent_of_positions_and_never_none(tiny, seq_len, scored):
    (labels,) = tiny("bert", "train", seq_len).targets
    assert (labels >= 0).sum(dim=1).tolist() == [scored] * 3


@pytest.mark.parametrize("key", DECODERS)
@pytest.mark.parametrize(("prompt", "new"), [(7, 1), (7, 2), (7, 12), (1, 1), (1, 4), (30, 3)])
def test_cached_decoding_matches_uncached(tiny, key, prompt, new):
    model = tiny(key, "generate", prompt, new_tokens=new)
    cached = zoo.generate(model, new)
    text = torch.cat([model.inputs[0], cached.argmax(dim=-1)[:, :-1]], dim=1)
    assert_close(cached, model.module.decoder(text)[:, prompt - 1 :], atol=1e-5, rtol=1e-4)
    assert model.module.caches[0].keys.shape[2] == prompt + new - 1
    assert torch.equal(zoo.generate(model, new), cached), "a second generation must start afresh"


@pytest.mark.parametrize("key", ["grouped", "gpt2"])
def test_generation_compiles_to_two_whole_graphs(tiny, key):
    torch.compiler.reset()
    model = tiny(key, "generate", batch_size=1 if key == "gpt2" else 3, new_tokens=12)
    counter = CompileCounterWithBackend("aot_eager")
    steps = [torch.compile(step, backend=counter, fullgraph=True) for step in vars(model.generation).values()]
    expected = zoo.generate(model, 12)
    for _ in range(2):
        assert_close(zoo.generate(model, 12, *steps), expected, atol=1e-5, rtol=1e-4)
    assert counter.frame_count == 2


@pytest.mark.parametrize("key", ["grouped", "gpt2", "bert"])
def test_training_compiles_to_one_whole_graph(tiny, key):
    torch.compiler.reset()
    model, counter = tiny(key, "train"), CompileCounterWithBackend("eager")
    compiled = torch.compile(model.module, backend=counter, fullgraph=True)
    for _ in range(2):
        model.loss(compiled(*model.inputs), *model.targets).backward()
    assert counter.frame_count == 1


@pytest.mark.parametrize("key", ["grouped", "gpt2"])
def test_a_lone_token_goes_through_plain_linear_layers(tiny, key):
    model = tiny(key, "generate", batch_size=1, new_tokens=2)
    with torch.profiler.profile() as profile:
        zoo.generate(model, 2)
    calls = [event.name for event in profile.events()]
    assert calls.count("aten::linear") == 2 * (2 * 4 + 1)
    assert "aten::bmm" not in calls


@pytest.mark.parametrize(
    ("changes", "revision"),
    [
        ({}, 2),
        ({"new_tokens": 1}, 2),  # the head sees only the prompt's last token
        ({"mode": "eval", "seq_len": 1}, 2),
        ({"mode": "train", "seq_len": 1}, 2),
        ({"mode": "eval"}, None),
        ({"mode": "train"}, None),
        ({"batch_size": 2}, None),
        ({"device": "cuda"}, None),
        ({"precision": "bf16"}, None),
        ({"precision": "fp64"}, None),
        ({"precision": "amp_bf16"}, None),
        ({"backend": "inductor"}, None),
    ],
)
def test_only_cases_that_once_split_their_products_have_a_new_revision(tiny, changes, revision):
    fields = {"mode": "generate", "batch_size": 1, "new_tokens": 2} | changes
    assert [tiny(key, **fields).revision for key in ("grouped", "gpt2")] == [revision] * 2


def test_under_autocast_the_cache_stays_in_half_precision(tiny):
    model = tiny("grouped", "generate", new_tokens=3, precision="amp_bf16")
    model.module.to(torch.float32, memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        assert zoo.generate(model, 3).isfinite().all()
    keys = model.module.caches[0].keys
    assert (keys.dtype, keys.is_contiguous()) == (torch.bfloat16, True)


def test_rotary_angles_stay_exact_when_built_in_half_precision():
    exact, _ = llama.rotary_tables(2048, 64, 1e4)
    torch.set_default_dtype(torch.bfloat16)
    try:
        rounded, _ = llama.rotary_tables(2048, 64, 1e4)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(rounded, exact.bfloat16())


WAITS = """
import torch, zoo
zoo.family("llama").SHAPES["llama"] = zoo.family("llama").Shape(2, 128, 4, 2, 64, 96, 1e4, tied=True)
zoo.family("gpt2").SHAPES["gpt2"] = zoo.family("gpt2").Shape(2, 128, 4, vocabulary=96)
for name in ("llama", "gpt2"):
    for dtype in (torch.float32, torch.float16):
        with torch.device("cuda"):
            model = zoo.build(name, mode="generate", seq_len=8, new_tokens=4)
        model.module.to(dtype)
        torch.cuda.set_sync_debug_mode("error")
        logits = zoo.generate(model, 4)
        try:
            logits[0, 0, 0].item()
        except RuntimeError:
            print("only the planted wait")
        torch.cuda.set_sync_debug_mode("default")
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not (torch.version.cuda or "").startswith("13"),
    reason="the fake GPU needs Linux and a CUDA 13 wheel of torch",
)
def test_generation_never_waits_for_the_device():
    path = os.pathsep.join(str(zoo.ROOT / folder) for folder in ("src", "tests/models"))
    command = [zoo.ROOT / "tests/fake-gpu/run", sys.executable, "-c", WAITS]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["only the planted wait"] * 4, done.stderr


def test_smollm2_generates_the_same_tokens_as_transformers():
    transformers = pytest.importorskip("transformers")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    chat = [{"role": "user", "content": "Explain in detail why the sky is blue."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    length = prompt["input_ids"].shape[1]
    ours = zoo.build("llama", mode="generate", seq_len=length, new_tokens=32)
    copy_weights(theirs, ours.module.decoder)
    ours.inputs[0].copy_(prompt["input_ids"])
    expected = theirs.generate(**prompt, max_new_tokens=32, do_sample=False)[:, length:]
    assert torch.equal(zoo.generate(ours, 32).argmax(dim=-1), expected)
