"""All that release 0.1 offered still works. tests/saved holds what that release itself wrote."""

import itertools
import json
import shutil

import stepbench
from harness import ROOT, suite
from stepbench.catalog.selection import Selection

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


def test_its_run_is_still_the_baseline_of_the_same_work(tmp_path):
    """It was saved on another machine, so it is named."""
    shutil.copy(SAVED / "baseline-0.1.json", tmp_path / "old.json")
    cases = [
        "--model=squeezenet1_1,tiny,decoder",
        "--device=cpu",
        "--precision=fp32",
        "--threads=1",
        "--new-tokens=2",
    ]
    result = suite(tmp_path, *cases, "--benchmark-compare=old.json", "--gate=100000%", "--no-replay").expect(
        0
    )
    ratios = {name: each["extra_info"]["comparison"]["ratio"] for name, each in result.benchmarks.items()}
    assert list(ratios) == [each.name for each in stepbench.read(tmp_path / "old.json").measurements]
    assert all(ratios.values())
