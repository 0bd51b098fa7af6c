"""TorchBench's names, and a user's model with a name that the catalog also has."""

import re

import pytest

from harness import ROOT, python
from stepbench import UsageError
from stepbench.catalog.registry import Catalog
from stepbench.catalog.selection import Selection
from stepbench.plugin import keywords

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/switching.md").read_text()


def listed(label):
    return PAGE.partition(f"**{label}")[2].partition("\n\n")[0]


ROWS = [
    *((name, name) for name in re.findall(r"`(\w+)`", listed("Under the same name"))),
    *re.findall(r"`(\w+)` → `(.+?)`", listed("Under another")),
    *((name, None) for name in re.findall(r"(?<!\()`(\w+)`", listed("With no counterpart"))),
]


def refuse_to_describe(spec):
    raise AssertionError(f"{spec.name} would import torch")


def test_every_name_on_the_page_selects_what_the_page_says():
    catalog = Catalog(describe=refuse_to_describe)
    assert len(dict(ROWS)) == 104
    for theirs, ours in ROWS:
        if ours:
            assert [spec.name for spec in catalog.match(theirs)] == [ours]
            assert keywords.exact_words(theirs, catalog) == {theirs: ours}
        else:
            with pytest.raises(UsageError, match="unknown model"):
                catalog.match(theirs)


def test_torchbenchs_filters_take_its_names(tmp_path):
    words = ["test_train[hf_Bert-cuda]", "test_pytorch_stargan_eval_cpu", "timm_nfnet and eval and cpu"]
    words += ["hf_T5-cpu and generate", "test_eval[tts_angular and cuda"]
    expression = f"fp32 and ({' or '.join(words)})"
    found = python(
        tmp_path, "-m", "pytest", ROOT / "test_sanity.py", "--collect-only", "-q", "-k", expression
    )
    assert set(found.expect(0).ids) == {
        "test_train[bert-cuda-fp32]",
        "test_eval[stargan-cpu-fp32]",
        "test_eval[timm:dm_nfnet_f0-cpu-fp32]",
        "test_generate[t5-cpu-fp32]",
        "test_eval[speaker_encoder-cuda-fp32]",
    }


def test_a_users_model_takes_the_place_of_ours(tmp_path):
    (tmp_path / "clip.py").touch()
    assert [spec.path for spec in Catalog([tmp_path]).match("clip")] == [str(tmp_path / "clip.py")]


def test_the_kernels_suite_names_models_of_the_catalog():
    selection = Selection.parse({"suite": "kernels", "device": "cpu"})
    cases = [case for _, case in selection.cases(selection.catalog(refuse_to_describe))]
    assert {case.model for case in cases} == set(selection.axis("model"))
    assert {case.precision for case in cases} == {"fp32"}
