"""Which cases the options and -k select. Nothing here imports torch."""

import pytest

from harness import PLANTED, ROOT, command, python
from stepbench.catalog.registry import Catalog
from stepbench.catalog.selection import Selection
from stepbench.core.errors import UsageError


def cases(**options):
    selection = Selection.parse(options)
    return [case for _, case in selection.cases(selection.catalog())]


def names(**options):
    return [case.name for case in cases(**options)]


def collect(folder, *arguments, file="test_bench.py"):
    return python(folder, "-m", "pytest", ROOT / file, "--collect-only", "-q", *arguments)


def matrix(mode, model, devices=("cpu", "cuda")):
    return [
        f"test_{mode}[{model}-{device}-{precision}]" for device in devices for precision in ("fp32", "fp16")
    ]


def test_the_default_matrix():
    assert names(model="resnet50") == matrix("train", "resnet50") + matrix("eval", "resnet50")


def test_the_catalog_has_torchvisions_models():
    domains = [spec.domain for spec in Catalog().models.values() if spec.requires == ("torchvision",)]
    assert (domains.count("classification"), domains.count("segmentation")) == (80, 6)


@pytest.mark.parametrize(
    ("file", "expression", "expected"),
    [
        ("test_bench.py", "resnet50 and train", matrix("train", "resnet50")),
        ("test_bench.py", "test_train[resnet50-cuda]", matrix("train", "resnet50", ["cuda"])),
        ("test_bench.py", "(BERT and (not cuda)) and eval", matrix("eval", "bert", ["cpu"])),
        ("test_bench.py", "llama and generate and cpu", matrix("generate", "llama", ["cpu"])),
        ("test_bench.py", "SqueezeNet1.1 and eval", matrix("eval", "squeezenet1_1")),
        (
            "test_bench.py",
            "wide_res and eval and cpu",
            matrix("eval", "wide_resnet101_2", ["cpu"]) + matrix("eval", "wide_resnet50_2", ["cpu"]),
        ),
        ("test_sanity.py", "test_resnet50_train_cpu", matrix("train", "resnet50", ["cpu"])),
    ],
)
def test_keywords(tmp_path, file, expression, expected):
    assert collect(tmp_path, "-k", expression, file=file).expect(0).ids == expected


def test_the_header_explains_an_exact_name(tmp_path):
    result = python(tmp_path, "-m", "pytest", ROOT / "test_bench.py", "--collect-only", "-k", "resnet50")
    assert "-k resnet50 means the model resnet50 alone" in result.out


def test_collecting_and_listing_import_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    assert len(collect(tmp_path).expect(0).ids) > 800
    assert ["resnet50", "classification", "images/s"] in [
        line.split()[:3] for line in command(tmp_path, "list").expect(0).out.splitlines()
    ]


def test_torchbenchs_flags(tmp_path):
    result = collect(tmp_path, "--model=alexnet", "--mode=eval", "--cpu_only", "--ignore_machine_config")
    assert result.ids == matrix("eval", "alexnet", ["cpu"])


def test_typed_values_are_forgiven():
    found = names(
        model=" ResNet50", mode="Training", device="CPU", precision="HALF, float,fp16", batch_size="8, 16"
    )
    assert found == [f"test_train[resnet50-cpu-{p}-bs{b}]" for p in ("fp16", "fp32") for b in (8, 16)]


def test_axes_appear_in_the_id_in_order():
    asked = {"batch_size": 8, "backend": "inductor", "seq_len": 128, "new_tokens": 32, "world_size": 2}
    found = names(model="llama", mode="generate", device="hip", precision="bf16", channels_last=True, **asked)
    assert found == ["test_generate[llama-cuda-bf16-bs8-inductor-nhwc-in128-out32-ws2]"]


def test_a_generation_sweep_has_eight_cases():
    sizes = {"batch_size": "1,8", "seq_len": "128,512", "new_tokens": "32,128"}
    assert len(set(names(model="llama", mode="generate", device="cpu", precision="fp32", **sizes))) == 8


def test_a_length_applies_only_to_models_that_have_one():
    found = names(model="alexnet,bert", mode="eval", device="cpu", precision="fp32", seq_len="8,16")
    assert found == [
        "test_eval[alexnet-cpu-fp32]",
        "test_eval[bert-cpu-fp32-in8]",
        "test_eval[bert-cpu-fp32-in16]",
    ]


def test_the_last_new_token_takes_no_position():
    options = {"model": "decoder", "models_dir": PLANTED, "seq_len": 60}
    assert names(**options, new_tokens=5)
    with pytest.raises(UsageError, match="64 tokens"):
        names(**options, new_tokens=6)


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("SqueezeNet", "squeezenet1_0"),
        ("SqueezeNet1.1", "squeezenet1_1"),
        ("resnext50", "resnext50_32x4d"),
        ("resnext101", "resnext101_32x8d"),
        ("inception", "inception_v3"),
        ("shufflenet_v2", "shufflenet_v2_x1_0"),
        ("shufflenet_v2_x05", "shufflenet_v2_x0_5"),
        ("shufflenet_v2_x20", "shufflenet_v2_x2_0"),
    ],
)
def test_aliases(alias, name):
    assert {case.model for case in cases(model=alias)} == {name}


def test_a_unique_part_of_a_name():
    assert [Catalog().complete(part) for part in ("alex", "resnet50")] == ["alexnet", "resnet50"]
    with pytest.raises(UsageError, match="densenet121, densenet161"):
        Catalog().complete("densenet")


def test_the_built_in_suites():
    assert {case.precision for case in cases(suite="quick") if case.device == "cpu"} == {"fp32"}
    assert {case.precision for case in cases(suite="quick", precision="bf16")} == {"bf16"}
    compare = cases(suite="gpu-compare")
    assert len(compare) == 34 * 2 * 3
    assert {(c.batch_size, c.optimizer, c.autotune, c.protocol) for c in compare} == {
        (12, "none", True, "pytorch-gpu-benchmark")
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_file_finds_its_own_models_and_yields_to_options(tmp_path, encoding):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "mine.py").touch()
    text = 'model = ["mine"]\r\nmodels-dir = "own"\r\nmode = "eval"\r\nbatch_size = [1, 2]\r\nprecision = "bf16"\r\n'
    (tmp_path / "team.toml").write_bytes(text.encode(encoding))
    found = names(suite=tmp_path / "team.toml", device="cpu", precision="fp32")
    assert found == ["test_eval[mine-cpu-fp32-bs1]", "test_eval[mine-cpu-fp32-bs2]"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precison = 'fp32'", "unknown key 'precison'; did you mean precision"),
        ("batch_size = 1.5", "batch_size: expected a whole number"),
        ("batch_size = true", "batch_size: expected a whole number"),
        ("channels_last = 'no'", "channels_last: expected true or false"),
        ("model = 50", "model: expected text"),
        ("model = []", "model: no value"),
        ("model = [", "not valid TOML"),
        ("", "empty"),
    ],
)
def test_a_bad_suite_file_is_named(tmp_path, text, message):
    (tmp_path / "team.toml").write_text(text)
    with pytest.raises(UsageError, match=f"team.toml: .*{message}"):
        names(suite=tmp_path / "team.toml")


def test_two_of_a_users_models_cannot_share_a_name(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").touch()
    with pytest.raises(UsageError, match="is taken by"):
        Catalog([tmp_path / "a", tmp_path / "b"])


def test_compile_options_are_parsed_and_never_run(tmp_path):
    (case, *_) = cases(model="alexnet", backend="inductor", compile_options="{'max_autotune': 'False'}")
    assert case.compile_options == '{"options": {"max_autotune": false}}'
    with pytest.raises(UsageError, match="expected a literal"):
        names(backend="inductor", compile_options=f"open('{tmp_path}/made', 'w')")
    assert not (tmp_path / "made").exists()


def test_a_length_that_fills_the_context_leaves_out_generation_unless_it_is_asked_for():
    full = Selection.parse({"model": "whisper", "seq_len": 448})
    assert {case.mode for _, case in full.cases(full.catalog())} == {"train", "eval"}
    with pytest.raises(UsageError, match="beyond the context"):
        full.changed({"mode": ("generate",)}).cases(full.catalog())


def test_a_model_can_have_its_own_default_precisions():
    selection = Selection.parse({"model": "stencil"})
    assert {case.precision for _, case in selection.cases(selection.catalog())} == {"fp64"}


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f"batch_size = {list(range(1, 10**5))}", "256 KiB"),
        ("a" + ".a" * 100_000 + " = 1", "16 parts"),
        ("[a" + """ . "\\"." . '"'""" * 10_000 + "]", "16 parts"),
        (
            f"model = 'resnet50'\nbatch_size = {list(range(1, 9999))}\nthreads = {list(range(1, 9999))}",
            "20,000 cases",
        ),
    ],
    ids=["size", "key", "quoted key", "cases"],
)
def test_a_suite_past_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "suite.toml").write_text(text)
    with pytest.raises(UsageError, match=f"limit of {limit}"):
        selection = Selection.parse({"suite": tmp_path / "suite.toml"})
        selection.cases(selection.catalog())
