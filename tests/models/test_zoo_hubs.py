"""`hf:` and `timm:`. The Hub here is a server of the tests' own."""

import http.server
import json
import threading

import pytest
import torch
import zoo

from stepbench import Skip, UsageError

pytestmark = pytest.mark.slow

huggingface_hub = pytest.importorskip("huggingface_hub")
transformers = pytest.importorskip("transformers")
pytest.importorskip("timm")
hub, hub_timm = zoo.family("hub_transformers"), zoo.family("hub_timm")

LAYERS = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = LAYERS | {"vocab_size": 50, "max_position_embeddings": 40}
TWO_STACKS = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_layerdrop": 1.0}
TWO_STACKS |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
LLAMA = TEXT | {"model_type": "llama", "dtype": "bfloat16"}
# A configuration, then the unit, longest length and whether it generates.
KINDS = {
    "llama": (LLAMA, "tokens", 40, True),
    "bert": (TEXT | {"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "tokens", 40, False),
    "roberta": (TEXT | {"model_type": "roberta"}, "tokens", 38, False),
    "t5": ({"model_type": "t5", "d_model": 16, "num_layers": 1, "vocab_size": 50}, "tokens", None, True),
    "bart": (TWO_STACKS | {"model_type": "bart", "max_position_embeddings": 40}, "tokens", 40, False),
    "vit": (LAYERS | {"model_type": "vit", "image_size": 32}, "images", None, False),
    "whisper": (TWO_STACKS | {"model_type": "whisper", "max_target_positions": 20}, "clips", 20, False),
}


def folder(path, config):
    (path / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return f"hf:{path}"


def refusal(describe, name):
    with pytest.raises(UsageError) as caught:
        describe(name)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_trains_at_its_longest_length(tmp_path, kind):
    config, unit, limit, generates = KINDS[kind]
    name = folder(tmp_path, config)
    spec = hub.describe(name)
    assert (spec.get("unit", "tokens"), spec.get("max_seq_len")) == (unit, limit)
    assert ("generate" in spec.get("modes", ())) == generates
    model = zoo.build("hub_transformers", name, "train", batch_size=2, seq_len=limit or spec.get("seq_len"))
    assert zoo.without_gradient(model) == []
    assert zoo.parameters(model.module) == spec["parameters"]
    assert {p.dtype for p in model.module.parameters()} == {torch.float32}


BERT = TEXT | {"model_type": "bert"}
VISION = LAYERS | {"image_size": 24, "patch_size": 8}
CLIP = {"model_type": "clip", "text_config": TEXT, "vision_config": VISION}
WAV2VEC2 = LAYERS | {"model_type": "wav2vec2", "conv_dim": [4, 4], "conv_stride": [20, 16]}
WAV2VEC2 |= {"conv_kernel": [20, 16], "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
RESNET = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}
DETR = TWO_STACKS | {"model_type": "detr", "num_queries": 3, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
DETR |= {"backbone_config": RESNET | {"hidden_sizes": [8] * 4, "depths": [1] * 4, "out_features": ["stage4"]}}
GPT2 = TEXT | {"model_type": "gpt2"}
# A configuration that names this class, the shapes of the inputs, and whether revision 1 built the same class.
HEADS = {
    "BertModel": (BERT, "2x40", False),
    "BertForMaskedLM": (BERT, "2x40", True),
    "BertForPreTraining": (BERT, "2x40", False),
    "BertForSequenceClassification": (BERT | {"num_labels": 1}, "2x40", False),
    "BertForTokenClassification": (BERT, "2x40", False),
    "BertForQuestionAnswering": (BERT, "2x40", False),
    "GPT2LMHeadModel": (GPT2, "2x20", True),
    "GPT2Model": (GPT2, "2x20", False),  # with as many parameters as the last, whose head is tied
    "GPT2ForSequenceClassification": (GPT2, "2x20", False),
    "BartForSequenceClassification": (KINDS["bart"][0] | {"vocab_size": 5}, "2x40", False),
    "T5EncoderModel": (KINDS["t5"][0], "2x512", False),
    "T5ForConditionalGeneration": (KINDS["t5"][0], "2x512 2x512", True),
    "ViTForImageClassification": (VISION | {"model_type": "vit"}, "2x3x24x24", True),
    "Dinov2Model": (VISION | {"model_type": "dinov2"}, "2x3x24x24", False),
    "ResNetBackbone": (RESNET, "2x3x224x224", False),
    "CLIPModel": (CLIP, "2x3x24x24 2x40", False),
    "CLIPVisionModel": (CLIP, "2x3x24x24", False),
    "Wav2Vec2ForCTC": (WAV2VEC2, "2x80000", False),
    "Wav2Vec2Model": (WAV2VEC2, "2x80000", False),
    "DetrForObjectDetection": (DETR, "2x3x800x800", False),
}


def named(tmp_path, class_name, mode="eval", **params):
    name = folder(tmp_path, HEADS[class_name][0] | {"architectures": [class_name]})
    length = hub.describe(name).get("seq_len")
    return zoo.build(
        "hub_transformers", name, mode, batch_size=2, seq_len=length, new_tokens=2, params=params
    )


@pytest.mark.parametrize("class_name", HEADS)
def test_the_named_class_is_built_and_trains(tmp_path, class_name):
    _, shapes, as_before = HEADS[class_name]
    model = named(tmp_path, class_name, "train")
    assert model.built == type(model.module.model).__name__ == class_name
    assert " ".join("x".join(map(str, each.shape)) for each in model.inputs) == shapes
    assert model.revision == (None if as_before else 2)
    assert zoo.without_gradient(model) == []
    assert any(p.grad.any() for p in model.module.parameters() if p.requires_grad)


def test_task_chooses_another_head(tmp_path):
    model = named(tmp_path, "BertModel", task="fill-mask")
    assert (model.built, model.revision) == ("BertForMaskedLM", None)
    assert zoo.generate(named(tmp_path, "GPT2Model", "generate", task="text-generation"), 2).shape == (
        2,
        2,
        50,
    )
    with pytest.raises(Skip, match="GPT2Model does not generate"):
        named(tmp_path, "GPT2Model", "generate")
    with pytest.raises(UsageError, match=r"has no 'mlm'; it has fill-mask, .*text-classification"):
        named(tmp_path, "BertModel", task="mlm")


@pytest.mark.parametrize(
    ("given", "built"),
    [("BertWithAName", "BertForMaskedLM"), ("RobertaModel", "BertModel"), ("pipeline", "BertForMaskedLM")],
)
def test_a_class_that_cannot_be_built_is_replaced_openly(tmp_path, given, built):
    model = zoo.build("hub_transformers", folder(tmp_path, BERT | {"architectures": [given]}), seq_len=4)
    assert model.built == f"{built}, in place of {given}"


def test_image_size_rebuilds_a_transformers_model(tmp_path):
    model = named(tmp_path, "CLIPModel", image_size=40)
    assert model.inputs[0].shape == (2, 3, 40, 40)
    assert model.module(*model.inputs).shape == (2, 2)
    with pytest.raises(Skip, match="takes no image"):
        named(tmp_path, "BertModel", image_size=40)


@pytest.mark.parametrize("kind", ["t5", "whisper"])
def test_cached_decoding_after_an_encoder_matches_uncached(tmp_path, kind):
    config = KINDS[kind][0] | {"max_source_positions": 8}
    model = zoo.build("hub_transformers", folder(tmp_path, config), "generate", seq_len=5, new_tokens=4)
    zoo.generate(model, 4)
    cached = zoo.generate(model, 4)
    source, prompt = model.inputs
    text = torch.cat([prompt, cached.argmax(dim=-1)[:, :-1]], dim=1)
    whole = model.module.model(source, decoder_input_ids=text).logits
    torch.testing.assert_close(cached, whole[:, -4:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("config", [LLAMA, TEXT | {"model_type": "gpt2"}, LAYERS | {"model_type": "mamba"}])
def test_cached_decoding_matches_uncached(tmp_path, config):
    model = zoo.build("hub_transformers", folder(tmp_path, config), "generate", seq_len=5, new_tokens=4)
    zoo.generate(model, 4)
    cached = zoo.generate(model, 4)
    text = torch.cat([model.inputs[0], cached.argmax(dim=-1)[:, :-1]], dim=1)
    torch.testing.assert_close(cached, model.module.model(text).logits[:, 4:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ({"model_type": "videomae"}, "--models-dir"),
        ({"model_type": "from_the_future"}, "upgrade transformers"),
        ({"architecture": "resnet18"}, "use timm:resnet18"),
        ({}, "no model_type"),
        (LLAMA | {"hidden_size": "wide"}, "config.json"),
        ("{", "not a JSON object"),
        ("3", "not a JSON object"),
    ],
)
def test_an_unusable_configuration_gets_one_line(tmp_path, config, remedy):
    assert remedy in refusal(hub.describe, folder(tmp_path, config))


def test_a_saved_configuration_may_hold_infinity(tmp_path):
    transformers.Mamba2Config().save_pretrained(tmp_path)
    assert hub.read_config(f"hf:{tmp_path}").time_step_limit[1] == float("inf")


def test_code_that_comes_with_a_model_never_runs(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    code = {"auto_map": {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}}
    assert "remote code" in refusal(hub.describe, folder(tmp_path, code | {"model_type": "custom"}))
    assert hub.describe(folder(tmp_path, code | LLAMA))["max_seq_len"] == 40
    assert not (tmp_path / "ran").exists()


def test_a_wrong_folder_gets_one_line(tmp_path):
    assert "has no config.json" in refusal(hub.describe, f"hf:{tmp_path}")
    assert "neither a folder nor a name" in refusal(hub.describe, f"hf:{tmp_path / 'absent'}")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves a tiny Llama as acme/llama. Any other acme/CODE is refused with that error code."""

    def do_HEAD(self):
        self.server.paths.append(self.path)
        repository = self.path.split("/")[2]
        self.body = json.dumps(LLAMA).encode() if repository == "llama" else b""
        self.send_response(200 if self.body else 404 if repository.endswith("NotFound") else 403)
        self.send_header("X-Error-Code", repository)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", "b" * 40)
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture
def requested_paths(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server.paths
        server.shutdown()


def test_only_the_configuration_is_downloaded_and_cases_need_no_network(requested_paths):
    hub.describe("hf:acme/llama")
    assert set(requested_paths) == {"/acme/llama/resolve/main/config.json"}
    requested_paths.clear()
    zoo.build("hub_transformers", "hf:acme/llama", seq_len=4)
    assert requested_paths == []


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("RepoNotFound", "check the name"),
        ("GatedRepo", "accept its terms"),
        ("EntryNotFound", "no config.json"),
        ("Forbidden", "answered 403"),
    ],
)
def test_a_refusal_by_the_hub_gets_one_line(requested_paths, code, remedy):
    assert remedy in refusal(hub.describe, f"hf:acme/{code}")


def test_offline_works_from_the_cache_and_otherwise_says_so(requested_paths, monkeypatch):
    online = hub.describe("hf:acme/llama")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert hub.describe("hf:acme/llama") == online
    assert "cannot be reached" in refusal(hub.describe, "hf:acme/other")


@pytest.mark.parametrize("name", ["timm:test_resnet.r160_in1k", "timm:test_vit", "timm:resnet10t"])
def test_a_timm_model_trains_at_its_own_size(name):
    model = zoo.build("hub_timm", name, "train", batch_size=2)
    assert model.inputs[0].shape[1:] == model.module.pretrained_cfg["input_size"]
    assert zoo.without_gradient(model) == []
    assert zoo.parameters(model.module) == hub_timm.describe(name)["parameters"]


@pytest.mark.parametrize(("name", "grows"), [("timm:test_resnet", False), ("timm:test_vit.r160_in1k", True)])
def test_a_timm_model_takes_another_size(name, grows):
    model = zoo.build("hub_timm", name, params={"image_size": 192})
    assert model.inputs[0].shape == (1, 3, 192, 192)
    assert model.module(*model.inputs).shape == (1, 1000)
    assert (zoo.parameters(model.module) > hub_timm.describe(name)["parameters"]) == grows


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("timm:convnext_tinny", "did you mean convnext_tiny"),
        ("timm:resnet18.nothing", "use timm:resnet18"),
        ("timm:hf-hub:acme/llama", "list_models"),
    ],
)
def test_an_unknown_timm_name_gets_one_line(name, remedy):
    assert remedy in refusal(hub_timm.describe, name)
