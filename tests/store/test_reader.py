"""Saved runs open whole, or fail with an error that names the file."""

import copy
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from made_up import measured
from stepbench import UsageError, read
from stepbench.cli.main import main
from stepbench.core.cases.budget import Budget
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Commit, Run
from stepbench.store.files import MAX_DEPTH, write_json
from stepbench.store.format import extra_info, writer
from stepbench.store.sources import read_sources

FORMAT_1 = Path(__file__).parents[1] / "saved" / "format-1.json"
AGAINST = FORMAT_1.with_name("format-1-against.json")
DOCUMENT = json.loads(FORMAT_1.read_text())
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def places(value, path=()):
    yield path
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from places(child, (*path, key))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("reader") / "named.json"


def test_format_1_opens_whole():
    run = read(FORMAT_1)
    assert [(each.name, each.status) for each in run.outcomes] == [
        (each["name"], each["status"]) for each in DOCUMENT["stepbench"]["outcomes"]
    ]
    assert {each.status for each in run.outcomes} == {"measured", "skipped", "crashed"}
    assert [(each.samples, extra_info.of(each)) for each in run.measurements] == [
        (each["stats"]["data"], each["extra_info"]) for each in DOCUMENT["benchmarks"]
    ]
    assert all(len(each.processes) == 2 for each in run.measurements)
    assert run.environment == DOCUMENT["machine_info"]
    assert any(each.comparison and each.comparison.ratio for each in run.outcomes)


@seeded
@given(length=st.integers(0, len(FORMAT_1.read_bytes().rstrip()) - 1))
def test_a_truncated_file_is_named(scratch, length):
    scratch.write_bytes(FORMAT_1.read_bytes()[:length])
    with pytest.raises(UsageError, match=r"named\.json"):
        read(scratch)


@settings(seeded, max_examples=400)
@given(
    place=st.sampled_from(list(places(DOCUMENT))[1:]),
    value=st.sampled_from(
        [None, True, -1, 0, 1e308, 10**400, float("nan"), "text", [], [[]], ["x"], {}, {"a": {}}]
    ),
)
def test_a_mistyped_file_is_named_or_still_compares(scratch, place, value):
    document = parent = copy.deepcopy(DOCUMENT)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    scratch.write_text(json.dumps(document))
    try:
        read(scratch)
    except UsageError as error:
        assert "named.json" in str(error)
    else:
        for pair in ((scratch, FORMAT_1), (FORMAT_1, scratch)):
            assert main(["compare", *map(str, pair), "--gate=5", "--score"]) in (0, 1)


@pytest.mark.parametrize("sample", [0, -1, "0.1", None, True, float("nan"), float("inf")])
def test_a_sample_that_is_not_a_time_is_refused(scratch, sample):
    document = copy.deepcopy(DOCUMENT)
    document["benchmarks"][0]["stats"]["data"][1] = sample
    scratch.write_text(json.dumps(document))
    with pytest.raises(UsageError, match=r"named\.json.*benchmarks\[0\]\.stats\.data\[1\]"):
        read(scratch)


def test_a_newer_format_says_to_upgrade(scratch):
    scratch.write_text(json.dumps({"stepbench": {"format": 2}}))
    with pytest.raises(UsageError, match="upgrade stepbench"):
        read(scratch)


@pytest.mark.parametrize("depth", [MAX_DEPTH + 2, 100_000])
def test_deep_nesting_is_refused(scratch, depth):
    scratch.write_text(
        '{"benchmarks": [], "machine_info": {"a": ' + '["]",' * depth + "0" + "]" * depth + "}}"
    )
    with pytest.raises(UsageError, match="nested deeper"):
        read(scratch)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(scratch, encoding):
    scratch.write_bytes(FORMAT_1.read_text().replace("\n", "\r\n").encode(encoding))
    assert read(scratch).outcomes == read(FORMAT_1).outcomes


def reopened(path, run, change=lambda document: None):
    document = json.loads(json.dumps(writer.document(run, Budget(), {})))
    change(document)
    write_json(path, document)
    return read(path)


def test_an_older_ab_run_with_ranks_opens_whole():
    saved, run = json.loads(AGAINST.read_text())["benchmarks"], read(AGAINST)
    for entry, outcome in zip(saved, run.outcomes, strict=True):
        info, found = entry["extra_info"], outcome.measurement
        assert (found.samples, outcome.comparison.ratio) == (
            entry["stats"]["data"],
            info["comparison"]["ratio"],
        )
        assert extra_info.of(found) | {"comparison": None} == info | {"comparison": None}
        assert found.metrics.ranks.step_seconds == info["ranks"]["step_seconds"]
        assert (found.work.case.world_size, found.work.unknowns) == (info["world_size"], [])
    assert (len(saved), run.commit, run.overall) == (2, None, None)


def test_an_older_run_under_torchrun_opens(scratch):
    document = json.loads(AGAINST.read_text())
    info = document["benchmarks"][0]["extra_info"]
    info["warmup"] = info["warmup"][0]
    scratch.write_text(json.dumps(document))
    assert extra_info.of(read(scratch).measurements[0])["warmup"] == info["warmup"]


def test_the_verdicts_and_the_commit_come_back(scratch):
    comparison = Comparison("slower", 1.5, counts=["operators 120 -> 132"])
    run = Run([measured("a", 0.1, comparison=comparison)], overall=Comparison("slower", 1.4, 1.3, 1.5))
    found = reopened(scratch, run, lambda saved: saved.update(commit_info={"id": "ab12" * 10, "dirty": True}))
    assert (found.outcomes[0].comparison, found.overall) == (comparison, run.overall)
    assert found.commit == Commit("ab12" * 10, dirty=True)


def test_a_users_own_tests_sit_beside_ours(scratch):
    names = [f"tests/test_{file}.py::test_attention[eval-cpu-fp32]" for file in "ab"] + [
        "test_eval[a::b-cpu-fp32]"
    ]
    odd = {"model": "mine", "batch_size": "large", "comparison": "with numpy", "rows": 7}
    plain = {"name": names[2], "fullname": "t.py::other", "stats": {"data": [0.5]}, "extra_info": odd}
    run = Run([replace(measured("a", 0.1), name=name) for name in names])
    found = reopened(scratch, run, lambda saved: saved["benchmarks"].insert(0, plain))
    assert [each.name for each in found.measurements] == [*names, "t.py::other"]
    assert [each.work.case.protocol for each in found.measurements] == ["stepbench"] * 3 + [
        "pytest-benchmark"
    ]
    assert (extra_info.of(found.measurements[3])["rows"], found.outcomes[3].comparison) == (7, None)
    assert json.loads(scratch.read_text())["benchmarks"][1]["name"] == "test_attention[eval-cpu-fp32]"


def test_latency_is_a_switch_whether_or_not_its_figures_are_there(scratch):
    run = Run([measured(str(i), 0.1, latency=value) for i, value in enumerate([False, True, {"p50": 0.1}])])
    found = reopened(scratch, run).measurements
    assert [each.work.case.latency for each in found] == [False, True, True]
    assert found[2].metrics.latency.p50 == 0.1


def test_a_metric_of_the_wrong_type_is_named(scratch):
    with pytest.raises(UsageError, match=r"benchmarks\[0\]\.extra_info\.counts\.operators: expected number"):
        reopened(scratch, Run([measured("a", 0.1, counts={"operators": "many"})]))


def test_what_python_writes_and_json_lacks(scratch):
    info = {"loss": float("nan"), "remark": "NaN, or -Infinity] \ud800 \U0001f600"}
    scratch.write_text(
        json.dumps({"benchmarks": [{"name": "t", "stats": {"median": 1}, "extra_info": info}]})
    )
    assert extra_info.of(read(scratch).measurements[0]) == {
        "loss": None,
        "remark": "NaN, or -Infinity] \ufffd \U0001f600",
    }


@pytest.mark.parametrize("shape", ["[%s]", '{"benchmarks": [%s]}', '{"machine_info": {"a": [%s]}, "b": NaN}'])
def test_a_large_file_that_is_no_result_is_not_built(scratch, shape):
    scratch.write_text(shape % ("{}," * 10**6 + "{}"))
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=r"named\.json"):
            read_sources([scratch])
        assert tracemalloc.get_traced_memory()[1] < 4 * scratch.stat().st_size
    finally:
        tracemalloc.stop()
