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
from stepbench.store.files import MAX_BYTES, MAX_VALUES, may_be_own_run, write_json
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


def holds(opened, saved):
    """Every value that was saved is there. One that is unknown may be null or absent."""
    if isinstance(saved, dict):
        return all(value is None or holds(opened[key], value) for key, value in saved.items())
    if isinstance(saved, list):
        return len(opened) == len(saved) and all(map(holds, opened, saved))
    return opened == saved


@pytest.mark.parametrize(
    "name", ["baseline-0.1", "format-1", "format-1-against", "baseline-0.2", "against-0.2"]
)
def test_a_released_run_opens_whole(name):
    path = FORMAT_1.with_stem(name)
    saved, run = json.loads(path.read_text()), read(path)
    assert [(outcome.name, outcome.status, outcome.reason) for outcome in run.outcomes] == [
        (entry["name"], entry["status"], entry["reason"]) for entry in saved["stepbench"]["outcomes"]
    ]
    for entry, measurement in zip(saved["benchmarks"], run.measurements, strict=True):
        info, comparison = entry["extra_info"], entry["extra_info"].pop("comparison", None) or {}
        assert (measurement.samples, measurement.work.unknowns) == (entry["stats"]["data"], [])
        info["peak_memory_bound_bytes"] = info.pop("peak_memory_bytes")  # all were measured on a CPU
        assert holds(extra_info.of(measurement), info)
        assert len(measurement.processes) == len(info["process_samples"])
        for key in comparison.keys() - {"environment", "code_ratio", "margin"}:
            assert holds(getattr(measurement.comparison, key), comparison[key])
    assert holds(run.environment, saved["machine_info"] | {"variables": None})
    assert (run.options, run.machine.packages["torch"]) == (saved["stepbench"]["options"], "2.14.1")


@seeded
@given(length=st.integers(0, len(FORMAT_1.read_bytes().rstrip()) - 1))
def test_a_truncated_file_is_named(scratch, length):
    scratch.write_bytes(FORMAT_1.read_bytes()[:length])
    with pytest.raises(UsageError, match=r"named\.json"):
        read(scratch)


@pytest.mark.slow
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


def test_deep_nesting_is_refused(scratch):
    scratch.write_text('{"benchmarks": [], "machine_info": {"a": ' + "[" * 100_000 + "]" * 100_000 + "}}")
    with pytest.raises(UsageError, match="nested too deeply"):
        read(scratch)


@pytest.mark.parametrize("key", ["params", "group", "counts", "comparison", "unknown", "machine_info"])
def test_nesting_that_the_parser_takes_breaks_nothing_later(scratch, key, tmp_path):
    document = copy.deepcopy(DOCUMENT)
    (document if key == "machine_info" else document["benchmarks"][0]["extra_info"])[key] = "HERE"
    scratch.write_text(json.dumps(document).replace('"HERE"', '{"a":' * 600 + "1" + "}" * 600))
    assert main(["report", str(scratch), "--share", "-o", str(tmp_path / "copy.json")]) in (0, 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(scratch, encoding):
    scratch.write_bytes(FORMAT_1.read_text().replace("\n", "\r\n").encode(encoding))
    assert read(scratch).outcomes == read(FORMAT_1).outcomes


def reopened(path, run, change=lambda document: None):
    document = json.loads(json.dumps(writer.document(run, Budget(), {})))
    change(document)
    write_json(path, document)
    return read(path)


def test_an_older_run_under_torchrun_opens(scratch):
    document = json.loads(AGAINST.read_text())
    info = document["benchmarks"][0]["extra_info"]
    info["warmup"] = info["warmup"][0]
    scratch.write_text(json.dumps(document))
    assert extra_info.of(read(scratch).measurements[0])["warmup"] == [info["warmup"]]


@pytest.mark.parametrize(
    ("method", "resident", "peaks"),
    [(None, None, (None, 100)), (2, 500, (None, 100)), (2, None, (100, None)), (3, 500, (100, None))],
)
def test_an_older_peak_is_an_upper_bound(scratch, method, resident, peaks):
    run = Run([measured("a", 0.1, peak_memory_bytes=100, memory_method=method, resident_bytes=resident)])
    for _ in range(2):  # also once it has been saved again
        run = reopened(scratch, run)
        metrics = run.measurements[0].metrics
        assert (metrics.peak_memory_bytes, metrics.peak_memory_bound_bytes) == peaks


def test_the_verdicts_and_the_commit_come_back(scratch):
    comparison = Comparison("slower", 1.5, counts=["operators 120 -> 132"])
    run = Run([measured("a", 0.1, comparison=comparison)], overall=Comparison("slower", 1.4, 1.3, 1.5))
    run = replace(run, commit=Commit("ab12" * 10, True, "00ff"))
    found = reopened(scratch, run, lambda saved: saved.update(commit_info={"id": "ab12" * 10, "dirty": True}))
    assert (found.outcomes[0].comparison, found.overall) == (comparison, run.overall)
    assert found.commit == Commit("ab12" * 10, dirty=True, changes="00ff")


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
    def spoil(saved):
        saved["benchmarks"][0]["extra_info"]["counts"] = {"operators": "many"}

    with pytest.raises(UsageError, match=r"benchmarks\[0\]\.extra_info\.counts\.operators: expected int"):
        reopened(scratch, Run([measured("a", 0.1)]), spoil)


def test_what_python_writes_and_json_lacks(scratch):
    info = {"loss": float("nan"), "remark": "NaN, or -Infinity] \ud800 \U0001f600"}
    scratch.write_text(
        json.dumps({"benchmarks": [{"name": "t", "stats": {"median": 1}, "extra_info": info}]})
    )
    assert read(scratch).measurements[0].extra == {
        "loss": None,
        "remark": "NaN, or -Infinity] \ufffd \U0001f600",
    }


def test_a_file_of_too_many_values_is_not_built(scratch):
    scratch.write_text('{"benchmarks": [%s{}]}' % ("{}," * (MAX_VALUES // 8)))
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=r"named\.json: holds more than the limit"):
            read_sources([scratch])
        assert tracemalloc.get_traced_memory()[1] < 4 * scratch.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_millions_of_samples_of_a_plain_test_open(scratch):
    samples = ",\n".join(["     1.0132789611816406e-06"] * (MAX_BYTES // 29 - 10))
    scratch.write_text(f'{{"benchmarks": [{{"name": "t", "stats": {{"data": [{samples}]}}}}]}}')
    assert len(read(scratch).measurements[0].samples) > 9_000_000
    scratch.unlink()


@pytest.mark.parametrize("emoji", ["\U0001f600", "\\ud83d\\ude00"])
def test_text_with_an_emoji_counts_toward_the_limit_and_samples_beside_it_do_not(scratch, monkeypatch, emoji):
    monkeypatch.setattr("stepbench.store.files.MAX_VALUES", 1000)
    samples = ",".join(["1.0132789611816406e-06"] * 800)
    document = f'{{"benchmarks": [{{"name": "NAME", "stats": {{"data": [{samples}]}}}}]}}'
    for name in (emoji, "a" * 2000):
        scratch.write_bytes(document.replace("NAME", name).encode())
        assert len(read(scratch).measurements[0].samples) == 800
    scratch.write_bytes(document.replace("NAME", emoji + "a" * 2000).encode())
    with pytest.raises(UsageError, match="more than the limit"):
        read(scratch)


def test_a_report_does_not_keep_the_baselines_samples(scratch):
    comparison = Comparison("same", 1.0, baseline_samples=[[0.1, 0.2]])
    run = reopened(scratch, Run([measured("a", 0.1, comparison=comparison)]))
    assert run.outcomes[0].comparison == comparison
    assert read_sources([scratch]).runs[0].outcomes[0].comparison == Comparison("same", 1.0)


def test_a_file_past_the_limit_is_left_to_our_reader_which_refuses_it(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    (tmp_path / "plain.json").write_text('{"benchmarks": []}')
    paths = [tmp_path / "huge.json", FORMAT_1, tmp_path / "plain.json", tmp_path / "absent.json"]
    assert list(map(may_be_own_run, paths)) == [True, True, False, False]
    with pytest.raises(UsageError, match="limit of 256 MiB"):
        read(paths[0])
