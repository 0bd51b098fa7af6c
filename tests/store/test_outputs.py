"""An output replaces only a file of its own kind, and a saved run loses no result."""

import gzip
import json
from dataclasses import replace

import pytest

from made_up import measured
from report_samples import result, run_command, saved_run
from stepbench import UsageError, read
from stepbench.core.cases.budget import Budget
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome, Run
from stepbench.store.format import writer
from stepbench.store.outputs import Kind, check_output, write_output
from stepbench.store.runs.saver import Outputs, Saver
from stepbench.store.runs.storage import Storage

USERS_FILES = [
    b"import stepbench\n",
    b'{"benchmarks": ["mine"]}',
    b'{"devices": [], "findings": []}',
    b"# Notes\n\nRun stepbench report\n",
    b"<!doctype html><title>Mine</title>",
    b"model = ['resnet50']\n",
    b"\x89PNG\r\n\x1a\n\xff\xfe",
]


@pytest.mark.parametrize("kind", Kind)
def test_no_output_replaces_a_users_file(tmp_path, kind):
    for content in USERS_FILES:
        (tmp_path / "mine").write_bytes(content)
        with pytest.raises(UsageError, match="will not replace"):
            write_output(tmp_path / "mine", kind, b"new")
        assert (tmp_path / "mine").read_bytes() == content


@pytest.mark.parametrize(
    "output",
    [
        "-o a.html",
        "-o a.svg",
        "-o a.png",
        "-o a.md",
        "-o a.csv",
        "-o a.json",
        "--share -o a.json",
        "--github-benchmark a",
        "--comment a.md",
    ],
)
def test_a_report_replaces_its_like_with_its_mode_and_never_a_run(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / output.split()[-1]
    run_command(saved_run(tmp_path / "run.json", [result()]), *output.split())
    first = path.read_bytes()
    path.chmod(0o600)
    run_command(saved_run(tmp_path / "run.json", [result(ms=7)]), *output.split())
    assert (path.read_bytes() != first, path.stat().st_mode & 0o777) == (True, 0o600)
    saved_run(path, [result()])
    with pytest.raises(UsageError, match="will not replace"):
        run_command("run.json", *output.split())


def test_a_tuned_suite_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "a.toml"
    for size in (b"1", b"2"):
        write_output(path, Kind.TUNED_SUITE, b"batch_size = %s\n" % size)
    path.write_text(path.read_text().replace("= 2", "= 3"))
    with pytest.raises(UsageError, match="not an unedited suite file"):
        check_output(path, Kind.TUNED_SUITE)


@pytest.mark.parametrize(("name", "packed"), [("a.json", bytes), ("a.json.gz", gzip.compress)])
def test_a_trace_replaces_a_trace(tmp_path, name, packed):
    (tmp_path / name).write_bytes(packed(b'\n{\n  "schemaVersion": 1,\n  "traceEvents": []}'))
    write_output(tmp_path / name, Kind.TRACE, b"new")
    assert (tmp_path / name).read_bytes() == b"new"


def save(path, *outcomes, commit="a", is_baseline=True, plain=(), **flags):
    run = Run(list(outcomes), {"pytorch_version": commit}, **flags)
    document = writer.document(run, Budget(), {}) | {"commit_info": {"id": commit * 40}}
    document["benchmarks"] += [{"name": "t", "fullname": name, "stats": {"data": [1.0]}} for name in plain]
    saver = Saver(Outputs(Storage(str(path.parent / "storage")), json_path=path), {}, {})
    assert saver.finish(run, document, [path] if is_baseline and path.exists() else [])
    return read(path)


def medians(run):
    return {measurement.work.case.model: measurement.median for measurement in run.measurements}


def test_a_baseline_keeps_the_cases_that_did_not_run_with_their_own_commits(tmp_path):
    path, verdict = tmp_path / "base.json", Comparison("faster", 0.5)
    save(path, measured("a", 1), measured("b", 2), measured("c", 3, comparison=verdict), measured("d", 4))
    save(path, measured("a", 5), measured("b", 6), commit="b")
    run = save(path, measured("a", 7), Outcome(measured("d", 1).name, "skipped", "no GPU"), commit="c")
    assert medians(run) == {"a": 7, "b": 6, "c": 3, "d": 4}
    origins = [run.origin_of(outcome.name) for outcome in run.outcomes]
    assert [origin.commit.id[0] + origin.machine.pytorch_version for origin in origins] == [
        "cc",
        "bb",
        "aa",
        "aa",
    ]
    assert not any(outcome.comparison for outcome in run.outcomes)
    assert [entry["name"] for entry in json.loads(path.read_text())["benchmarks"]] == [
        o.name for o in run.outcomes
    ]


def test_a_baseline_keeps_plain_tests_too(tmp_path):
    save(tmp_path / "base.json", measured("a", 1), plain=["x.py::t", "y.py::t"])
    run = save(tmp_path / "base.json", commit="b", plain=["x.py::t"])
    commits = {outcome.name: run.origin_of(outcome.name).commit.id[0] for outcome in run.outcomes}
    assert commits == {"test_eval[a-cpu-fp32]": "a", "x.py::t": "b", "y.py::t": "a"}


def test_a_missing_case_goes_once_that_is_accepted(tmp_path):
    save(tmp_path / "base.json", measured("a", 1), measured("b", 2), measured("c", 3))
    gone = replace(measured("b", 2), status="skipped", measurement=None, comparison=Comparison("missing"))
    assert medians(save(tmp_path / "base.json", measured("a", 4), gone, accepted=True)) == {"a": 4, "c": 3}


@pytest.mark.parametrize("is_baseline", [False, True])
@pytest.mark.parametrize("status", ["skipped", "error"])
def test_a_run_that_measured_nothing_replaces_no_result(tmp_path, is_baseline, status):
    save(tmp_path / "run.json", measured("a", 1))
    assert medians(save(tmp_path / "run.json", Outcome("b", status), is_baseline=is_baseline)) == {"a": 1}
    assert read(tmp_path / "run.failed.json").outcomes == [Outcome("b", status)]


def test_a_test_file_is_refused_before_anything_is_measured(tmp_path):
    (tmp_path / "test_speed.py").write_text("import torch\n")
    with pytest.raises(UsageError, match="not a saved run"):
        Saver(Outputs(Storage(str(tmp_path)), json_path=tmp_path / "test_speed.py"), {}, {})
