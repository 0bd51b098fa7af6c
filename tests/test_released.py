"""The ids and baselines of each release still serve. tests/saved holds what those releases wrote."""

import itertools
import json
import shutil

import pytest

import stepbench
from harness import ROOT, suite
from stepbench.catalog.selection import Selection
from stepbench.store.runs.baselines import Baselines
from stepbench.store.runs.storage import Storage

SAVED = ROOT / "tests" / "saved"
RELEASED = json.loads((SAVED / "interface-0.1.json").read_text())


def names(**given):
    selection = Selection.parse(given)
    return [case.name for _, case in selection.cases(selection.catalog())]


def test_ids_and_aliases():
    expected = {
        f"test_{mode}[{model}-{device}-{precision}]"
        for modes, models in RELEASED["models"].items()
        for mode, model, device, precision in itertools.product(
            modes.split(), models.split(), ("cpu", "cuda"), ("fp32", "fp16")
        )
    }
    assert len(expected) == 1100
    assert expected - set(names()) == set()
    assert sorted(names(**RELEASED["axes"])) == sorted(RELEASED["ids"])
    catalog = Selection().catalog()
    assert {alias: catalog.match(alias)[0].name for alias in RELEASED["aliases"]} == RELEASED["aliases"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "cases"),
    [("0.1", ["--model=squeezenet1_1,tiny,decoder", "--new-tokens=2"]), ("0.2", ["--model=tiny,tiny_b"])],
)
def test_its_run_is_still_the_baseline_of_the_same_work(tmp_path, release, cases):
    """It was saved on another machine, so it is named."""
    shutil.copy(SAVED / f"baseline-{release}.json", tmp_path / "old.json")
    options = [
        "--device=cpu",
        "--precision=fp32",
        "--threads=1",
        "--no-replay",
        "--benchmark-compare=old.json",
    ]
    result = suite(tmp_path, *cases, *options, "--gate=1000000%").expect(0)
    ratios = {name: entry["extra_info"]["comparison"]["ratio"] for name, entry in result.benchmarks.items()}
    assert list(ratios) == [saved.name for saved in stepbench.read(tmp_path / "old.json").measurements]
    assert all(ratios.values())


def test_its_note_of_a_failed_gate_still_holds_the_baseline(tmp_path):
    storage = Storage(str(tmp_path))
    storage.notes.mkdir()
    shutil.copy(SAVED / "baseline-0.2.json", tmp_path / "0001_good.json")
    shutil.copy(SAVED / "failed-0.2.gate", storage.notes / "0001_1.gate")
    shutil.copy(SAVED / "baseline-0.2.json", tmp_path / "0002_ungated.json")
    labels = {saved.name: saved.load().label for saved in Baselines.load(storage, None).saved}
    assert labels["test_eval[tiny-cpu-fp32]"] == "0001_good.json"
    assert labels["test_eval[tiny_b-cpu-fp32]"] == "0002_ungated.json"
