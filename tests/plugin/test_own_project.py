"""`@stepbench.benchmark` in a project's own pytest run."""

import importlib.metadata
import json

import pytest

from ab_fakes import commit
from harness import python, stored
from stepbench import read
from stepbench.store.format import extra_info

pytestmark = pytest.mark.slow

INSTALLED = any(each.name == "stepbench" for each in importlib.metadata.entry_points(group="pytest11"))
SPEED = """
import pytest, stepbench

@stepbench.benchmark(mode="eval", params={"width": [8, 16]})
def test_layer(case):
    ...

class TestGroup:
    @pytest.mark.benchmark(group="ours")
    @stepbench.benchmark(mode="train", batch_size=3)
    def test_step(self, case):
        ...
"""
PLAIN = """
import os, time
def test_plain(benchmark):
    benchmark.extra_info["batch_size"] = "any"
    benchmark.pedantic(time.sleep, (float(os.environ.get("PLAIN_MS", 1)) / 1000,), rounds=3)
"""
LAYER = "test_speed.py::test_layer[eval-cpu-fp32-width:{}]"
STEP = "test_speed.py::TestGroup::test_step[train-cpu-fp32-bs3]"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--device')\n")

    def run(*arguments, fake_workers=True, **variables):
        own = ["-p", "no:cacheprovider", *([] if INSTALLED else ["-p", "stepbench.plugin.entry"])]
        return python(tmp_path, "-m", "pytest", *own, *arguments, fake_workers=fake_workers, **variables)

    (tmp_path / "test_speed.py").write_text(SPEED)
    return run


def test_benchmarks_and_plain_tests_share_a_table_a_file_and_a_gate(project, tmp_path):
    (tmp_path / "test_plain.py").write_text(PLAIN)
    out = project("--benchmark-autosave", "--device=mine").expect(0).out
    assert "4 passed, 3 skipped" in out
    assert out.count("Name (time in") == 1  # for the plain test
    found = {each.name: each for each in read(stored(tmp_path)[0]).measurements}
    assert found.keys() >= {LAYER.format(8), LAYER.format(16), STEP}
    assert len(found) == 4
    assert extra_info.of(found[LAYER.format(16)])["params"] == {"width": 16}
    checked = ["--benchmark-compare", "--benchmark-compare-fail=min:1000%"]
    assert "machine_info" not in project(*checked).expect(0).text
    assert "test_plain: min rose" in project(*checked, PLAIN_MS=300).expect(1).out
    assert "3 failed" in project("--benchmark-compare", "--stepbench-gate=5%", STEP_MS=4).expect(1).out
    assert (
        "test_plain: slower"
        in project("--benchmark-compare", "--stepbench-gate=50%", PLAIN_MS=300).expect(1).out
    )
    project("--stepbench-against-env=A=1").refused("test_plain", "-m stepbench")
    project("--stepbench-against-env=A=1", "-m", "stepbench").expect(0)
    assert project("-kplain", *checked, PLAIN_MS=300).code == 1


def test_xdist_gives_one_file_and_options_choose_the_cases(project):
    options = ["--stepbench-device=cpu", "--stepbench-param=width=32", "--stepbench-batch-size=5"]
    result = project("-n1", "--benchmark-json=run.json", *options).expect(0)
    assert [each["extra_info"]["batch_size"] for each in result.saved["benchmarks"]] == [5, 5]
    assert "test_speed.py::test_layer[eval-cpu-fp32-bs5-width:32]" in result.statuses


SAVED, COMMIT = ["--benchmark-compare", "--benchmark-autosave"], ["--stepbench-against=git:main"]
EDITS = {
    "deleted": (SPEED.partition("class ")[0], STEP),
    "a value dropped": (SPEED.replace("[8, 16]", "[8]"), LAYER.format(16)),
    "a skip mark": (SPEED.replace('benchmark(group="ours")', "skip"), STEP),
}


@pytest.mark.parametrize("baseline", [SAVED, COMMIT], ids=["saved", "commit"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_benchmark_that_has_gone_fails_the_gate_until_that_is_accepted(project, tmp_path, edit, baseline):
    commit(tmp_path, {".gitignore": "*.json\n.benchmarks\ncache\n__pycache__"})
    if baseline is SAVED:
        project("--benchmark-autosave").expect(0)
    text, gone = EDITS[edit]
    (tmp_path / "test_speed.py").write_text(text)
    gate = [*baseline, "--stepbench-gate=50%", "--ignore=docs", "--benchmark-json=run.json"]
    result = project(*gate, *["-n1"] * (edit == "a skip mark")).expect(1)
    assert [name for name, case in result.outcomes.items() if case.get("comparison")] == [gone]
    assert "missing" in result.out.splitlines()[-1] and "add --stepbench-accept" in result.out
    project(*gate, "--stepbench-accept").expect(0)
    if baseline is SAVED:
        project(*gate).expect(0)


STACKED = """
import pytest, stepbench

def pytest_generate_tests(metafunc):
    metafunc.parametrize("place", [metafunc.config.getoption("device")])

@stepbench.benchmark(mode="eval", device="cpu")
@pytest.mark.parametrize("a", [1])
@pytest.mark.parametrize("b", [2])
def test_layer(a, b, place): ...
"""


def test_a_commit_has_the_variants_that_the_projects_options_make_in_any_order(project, tmp_path):
    commit(tmp_path, {".gitignore": "*.json\ncache\n__pycache__", "test_speed.py": STACKED})
    first, second = (line for line in STACKED.splitlines() if line.startswith("@pytest"))
    (tmp_path / "test_speed.py").write_text(STACKED.replace(f"{first}\n{second}", f"{second}\n{first}"))
    result = project(*COMMIT, "--stepbench-gate=50%", "--device", "mine", "--benchmark-json=run.json").expect(
        0
    )
    assert (len(result.outcomes), result.info["params"]) == (1, {"a": 1, "b": 2, "place": "mine"})


def test_an_xfail_mark_excuses_a_failure_but_not_from_a_gate(project, tmp_path):
    project("--benchmark-autosave").expect(0)
    (tmp_path / "test_speed.py").write_text(SPEED.replace('benchmark(group="ours")', 'xfail(reason="known")'))
    result = project("--benchmark-json=run.json", FAILS="test_step").expect(0)
    assert (result.statuses[STEP], "1 xfailed" in result.out) == ("skipped", True)
    gate = ["--benchmark-compare", "--stepbench-gate=50%", "-ktest_step"]
    assert "missing" in project(*gate, FAILS="test_step").expect(1).out
    assert "slower" in project(*gate, STEP_MS=4).expect(1).out


def test_filters_apply_to_the_id_of_a_benchmark_that_has_gone(project, tmp_path):
    project("--benchmark-autosave").expect(0)
    (tmp_path / "test_speed.py").write_text(SPEED.partition("class ")[0])
    gate = ["--benchmark-compare", "--stepbench-gate=50%", "--stepbench-gate=test_step=9%"]
    for leaving_out in (
        "-knot test_step",
        "--deselect=test_speed.py::TestGroup",
        "test_speed.py::test_layer",
    ):
        project(*gate, leaving_out).expect(0)
    project(*gate, "-kcpu").expect(1)


def test_a_gate_refuses_a_device_that_a_benchmark_names_and_the_machine_lacks(project, tmp_path):
    (tmp_path / "test_speed.py").write_text(SPEED.replace("batch_size=3", 'device="cuda"'))
    project("--benchmark-autosave").expect(0)
    project("--benchmark-compare", "--stepbench-gate=5").refused("cuda")


def test_ranks_in_a_decorator_are_refused_with_xdist_and_beyond_the_cores(project, tmp_path):
    for ranks, more, words in ((2, ["-n1"], "with -n"), (100000, [], "a core for each rank")):
        (tmp_path / "test_speed.py").write_text(SPEED.replace("batch_size=3", f"world_size={ranks}"))
        project(*more).refused(words)


def test_skipping_every_benchmark_is_exit_5_only_if_results_were_asked_for(project, tmp_path):
    assert (project("-kcuda").code, project("-kcuda", "--benchmark-autosave").code, stored(tmp_path)) == (
        0,
        5,
        [],
    )


def test_mistakes_get_one_line(project, tmp_path):
    project("--stepbench-param=widht=3").refused("widht", "width")
    project("-knothing", "--stepbench-gate=5").refused("no @stepbench.benchmark")
    project("--benchmark-cprofile=tottime").refused("--stepbench-in-process")
    (tmp_path / "test_speed.py").write_text(
        SPEED.replace("def test_layer(case)", "@pytest.mark.parametrize('width', [1])\ndef test_layer(width)")
    )
    project().refused("both in `params` and in `parametrize`")


def test_a_run_without_benchmarks_is_left_as_it_is(project, tmp_path):
    (tmp_path / "test_speed.py").write_text(
        PLAIN + "def test_light():\n"
        "    import sys\n"
        "    assert not {'torch', 'msgspec', 'stepbench.launch.sweep'} & set(sys.modules)\n"
    )
    assert "stepbench:" not in project("--benchmark-autosave", fake_workers=False).expect(0).out
    assert "stepbench" not in json.loads(stored(tmp_path)[0].read_text())
    assert [path.name for path in (tmp_path / ".benchmarks").iterdir() if path.name.startswith(".")] == []
