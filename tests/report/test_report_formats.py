import csv
import io
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from history_samples import memory
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from report_samples import card_folder, result, run_command, saved_run
from stepbench.core.errors import UsageError
from stepbench.core.results.metrics import METRICS
from stepbench.report import escape
from stepbench.report.numbers import export_name
from stepbench.store.sources import read_sources

PIECES = [*"|\\`*_[]()<>&!#~$:;=+-@\"', \n\t1a", "http://a.b", "&amp;", "<b>", "](x)", "\x1b[2J"]
NAMES = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
SEEDED = settings(derandomize=True, database=None, max_examples=400, deadline=None)


@pytest.fixture
def run(tmp_path):
    results = [result(), result(precision="fp16", ms=50, batch_size=8, shown=("batch_size",))]
    unmeasured = [("test_train[llama_7b-cuda-fp32]", "oom", "out of memory")]
    return saved_run(tmp_path / "in/run.json", results, unmeasured=unmeasured)


@SEEDED
@given(NAMES)
def test_markdown_shows_any_name_as_it_is(name):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(f"| a |\n| - |\n| {escape.markdown(name)} |")
    _, cell = (token for token in tokens if token.type == "inline")
    assert {child.type for child in cell.children} <= {"text"}
    shown = "".join(child.content for child in cell.children)
    assert shown.replace("\u200b", "") == escape.one_line(name).strip().replace("\u200b", "")


@SEEDED
@given(NAMES)
def test_no_csv_cell_is_a_formula(name):
    for part in escape.csv_cell(name).split(";"):
        assert not part.strip().startswith(tuple("=+-@")) or part.lstrip("+-").isdigit()


def test_csv_leaves_the_unknown_empty(tmp_path, run):
    card_folder(tmp_path / "in", "Old_2X", batch=None, float={"=1+1": 80.0})
    run_command(tmp_path / "in", "-o", tmp_path / "out.csv")
    old, mine, _, failed = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert list(mine.values())[:10] == [
        "run.json",
        "Card",
        "resnet50",
        "train",
        "fp32",
        "12",
        "1",
        "100",
        "120",
        "images/s",
    ]
    assert list(old.values())[:10] == ["Old_2X", "Old", "'=1+1", "train", "fp32", "", "2", "80", "", ""]
    assert (failed["status"], failed["median_ms"]) == ("oom", "")


def test_markdown_and_terminal_hold_results_failures_and_ignored_files(tmp_path, run, capsys):
    (run.parent / "notes.txt").write_text("hello")
    saved_run(run.parent / "second.json", [result(ms=200)], card="Other\x1b[2J")
    run_command(run.parent, "-o", tmp_path / "out.md")
    run_command(run.parent)
    for text in ((tmp_path / "out.md").read_text(), "".join(capsys.readouterr())):
        for expected in (
            "120 images/s",
            "60.0 images/s",
            "160 images/s",
            "500",
            "out of memory",
            "notes.txt",
        ):
            assert expected in text
        assert "\x1b" not in text


def test_images(tmp_path, run):
    other = saved_run(tmp_path / "other.json", [result(ms=200)], card="<b>$x^$")
    run_command(run, other, "-o", tmp_path / "out.svg", "-o", tmp_path / "out.PNG")
    texts = {element.text for element in ElementTree.parse(tmp_path / "out.svg").findall(".//{*}text")}
    assert {"2. <b>$x^$", "1. Card", "120", "60.0 (0.50x of the Card)", "1,000", "500"} <= texts
    assert (tmp_path / "out.PNG").read_bytes().startswith(b"\x89PNG")


def test_an_image_of_one_device_shows_its_models(tmp_path, run):
    run_command(run, "-o", tmp_path / "out.svg", "--precision", "fp16")
    assert "Card, train, fp16" in (tmp_path / "out.svg").read_text()


def test_torchbench_metrics_can_be_read_back(tmp_path, run):
    run_command(run, "-o", tmp_path / "metrics.json")
    document = json.loads((tmp_path / "metrics.json").read_text())
    assert "pytorch_git_version" in document["environ"]
    assert document["metrics"] == {
        "test_train[resnet50-cuda-eager]_latency": 100,
        "test_train[resnet50-cuda-eager-fp16-bs8]_latency": 50,
    }
    assert [m.median for m in read_sources([tmp_path / "metrics.json"]).runs[0].measurements] == [0.1, 0.05]


def test_every_metric_reaches_each_listing_and_export(tmp_path):
    info = {"memory_method": 2}
    for number, metric in enumerate(METRICS, 1):
        (info.setdefault(metric.group, {}) if metric.group else info)[metric.name] = number
    path = saved_run(tmp_path / "run.json", [result(info=info)])
    run_command(path, "-o", tmp_path / "out.csv", "-o", tmp_path / "out.html", "-o", tmp_path / "out.md")
    (line,) = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
    for number, metric in enumerate(METRICS, 1):
        assert float(line[export_name(metric)]) == number * (1000 if metric.unit == "seconds" else 1)
    assert len(set(map(export_name, METRICS))) == len(METRICS)
    for name in ("out.html", "out.md"):
        text = (tmp_path / name).read_text().lower()
        assert [metric.label for metric in METRICS if metric.label.lower() not in text] == []


def test_the_csv_keeps_its_released_columns_in_their_places(tmp_path, run):
    run_command(run, "-o", tmp_path / "out.csv")
    assert (
        (tmp_path / "out.csv")
        .read_text()
        .startswith(
            "source,device_name,model,mode,precision,batch_size,world_size,median_ms,throughput,unit,q1_ms,q3_ms,"
            "samples,protocol,device,runtime,backend,seq_len,new_tokens,threads,settings,peak_memory_bytes,"
            "share_of_peak,time_to_first_token_ms,decode_tokens_per_second,name,date,status,reason,verdict,ratio,"
            "ratio_low,ratio_high,warnings,"
        )
    )


def test_github_action_benchmark_gets_the_median_and_a_trusted_peak(tmp_path, capsys):
    results = [result("new", ms=2000, info=memory(300)), result("old", info=memory(900, trusted=False))]
    path = saved_run(tmp_path / "run.json", results)
    run_command(path, "--github-benchmark", tmp_path / "out.json")
    entries = json.loads((tmp_path / "out.json").read_text())
    assert [(each["name"], each["value"], each["unit"], each.get("range")) for each in entries] == [
        ("test_train[new-cuda-fp32] median", 2000, "ms", "\u00b1 40.0"),
        ("test_train[new-cuda-fp32] peak memory", 300, "MiB", None),
        ("test_train[old-cuda-fp32] median", 100, "ms", "\u00b1 2.00"),
    ]
    run_command(path)
    assert re.findall(r"\S+ MiB", capsys.readouterr().out) == ["300 MiB", "<=900 MiB"]
    run_command(path, "-o", tmp_path / "out.csv")
    lines = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
    peaks = [(int(line["peak_memory_bytes"]) >> 20, line["peak_memory_may_be_too_high"]) for line in lines]
    assert peaks == [(300, ""), (900, "True")]


def test_tensorboard_steps_follow_the_dates(tmp_path, run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    later = saved_run(tmp_path / "later.json", [result(ms=200)], day=2)
    for _ in range(2):
        run_command(later, run, "--tensorboard", tmp_path / "board")
    board = events.EventAccumulator(str(tmp_path / "board/Card")).Reload()
    points = board.Scalars("test_train[resnet50-cuda-fp32] (batch 12)/median_ms")
    assert [(point.step, point.value) for point in points] == [(0, 100), (1, 200)]


@pytest.mark.parametrize("below", ["", "Stated__float_model_train_benchmark.csv"])
def test_a_batch_can_be_stated_for_one_path(tmp_path, capsys, below):
    stated, _ = (card_folder(tmp_path, name, batch=None) for name in ("Stated", "Other"))
    run_command(tmp_path, "--batch-size", f"{stated / below}=16")
    output = capsys.readouterr().out
    assert (output.count("160 images/s"), output.count("batch size unknown")) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in -o out.pdf", "the ending picks the format"),
        ("in -o absent/out.md", "cannot write in the folder"),
        ("in -o in/run.json", "will not replace"),
        ("in Card -o out.json", "holds one run, and 2 were read"),
        ("in Card -o out.json --share", "copies one saved run"),
        ("in Card --github-benchmark out.json", "holds one run, and 2 were read"),
        ("in --github-benchmark in/run.json", "will not replace"),
        ("in --github-benchmark out.json -o out.json", "the same file"),
        ("in --share", "needs -o FILE.json"),
        ("in --batch-size 0", "a whole number"),
        ("in --batch-size Card=4", "not among the files"),
        ("in --model vgg*", "no result matches; there are resnet50"),
        ("in --tensorboard in/run.json", "cannot write|needs the tensorboard"),
    ],
)
def test_bad_usage(tmp_path, run, monkeypatch, arguments, cause):
    card_folder(tmp_path, "Card")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        run_command(*arguments.split())


def test_a_run_with_no_measurement_still_has_a_report(tmp_path):
    run = saved_run(tmp_path / "run.json", [], unmeasured=[("test_eval[a-cpu-fp32]", "crashed", "SIGSEGV")])
    for name in ("out.html", "out.md", "out.csv"):
        run_command(run, "-o", tmp_path / name)
        assert "SIGSEGV" in (tmp_path / name).read_text()


def test_no_torch_is_imported(tmp_path, run):
    script = "import sys, report_samples as s; s.run_command(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    arguments = [
        run,
        *(f"--output={tmp_path}/out.{ending}" for ending in ("html", "svg", "md", "csv", "json")),
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script, *arguments], env=environment).returncode == 0
