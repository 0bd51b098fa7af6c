"""What a run, a comparison and `stepbench list` print."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from stepbench.cli.main import main
from stepbench.core.cases.case import Case
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.metrics import METRICS
from stepbench.core.results.run import Outcome
from stepbench.report import blocks, escape, numbers
from stepbench.report.console.comparison_table import comparison
from stepbench.report.console.results_table import results
from stepbench.report.table import Table
from stepbench.store.format import extra_info

LONG = "fasterrcnn_mobilenet_v3_large_320_fpn"
WORDS = st.text("abc-.1\u6f22", min_size=1, max_size=12)
PHRASES = st.lists(WORDS, min_size=1, max_size=8).map(" ".join)
at_each_width = pytest.mark.parametrize("columns", [80, 100], indirect=True)


@pytest.fixture(autouse=True)
def columns(request, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width := getattr(request, "param", 100)))
    return width


def outcome(model="resnet50", seconds=0.1, judged=None, info=None, **axes):
    case = Case(model, "train", "cuda", batch_size=32, shown=tuple(axes), **axes)
    extra = case.work() | {"unit": "images/s", "items_per_step": 32, "memory_method": 2} | (info or {})
    return Outcome(case.name, "measured", "", extra_info.parse(case.name, [seconds] * 3, extra), judged)


def words_of(lines):
    return " ".join(lines).split()


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.text("ab_[", min_size=1, max_size=75), PHRASES, WORDS, PHRASES), min_size=1, max_size=4
    )
)
def test_any_table_fits_and_keeps_every_word(rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "80")
        lines = Table(("name", "first text", ">a number", "second text"), rows).text()
    assert max(map(cell_len, lines)) <= 80
    assert set(words_of(cell for row in rows for cell in row)) - {"-"} <= set(words_of(lines))


def test_lesser_columns_are_left_out_where_they_do_not_fit(monkeypatch):
    table = Table(("name", ">time", ">first", ">second"), [("a" * 10, "1", "2" * 10, "3" * 10)], essential=2)
    for width, headers in ((40, 4), (39, 3), (27, 2), (12, 2)):
        monkeypatch.setenv("COLUMNS", str(width))
        assert table.text()[0].split() == ["name", "time", "first", "second"][:headers]


@at_each_width
@pytest.mark.parametrize("group", list(dict.fromkeys(metric.group for metric in METRICS if metric.group)))
def test_a_run_with_any_group_of_metrics_fits(columns, group):
    info = {"built": "LlamaForCausalLM", "inputs": "32x512", "warnings": ["noisy: " + "far too noisy " * 12]}
    info |= {metric.name: 3 for metric in METRICS if metric.group is None}
    info[group] = {metric.name: 3 for metric in METRICS if metric.group == group}
    if group == "quantization":  # a script is never quantised by us
        del info["data_wait"]
    if group == "ranks":
        info[group] |= {"devices": ["cuda:0", "cuda:1"], "step_seconds": [0.1, 0.1]}
        info[group]["peak_memory_bytes"] = [2**30, 2**31]
    outcomes = [outcome(LONG, info=info, world_size=2, backend="inductor"), outcome(info=info)]
    lines = results(outcomes, verbose=True)
    text = " ".join(words_of(lines))
    assert max(map(len, lines)) <= columns
    assert f"test_train[{LONG}-cuda-fp32-inductor-ws2]" in text
    assert "resnet50: LlamaForCausalLM, inputs 32x512" in text
    assert ("rank 1 100 ms 2.00 GiB cuda:1" in text) == (group == "ranks")


def test_speed_ups_are_over_the_plain_twin():
    compiled = outcome(seconds=0.05, backend="inductor", info={"compile": {"seconds": 9}})
    quantised = outcome(
        seconds=0.08, quantize="int8", info={"quantization": {"weight_bytes": 9}, "parameters": 1}
    )
    ranked = outcome(seconds=0.125, world_size=2, parallel="ddp", info={"ranks": {"devices": ["a", "b"]}})
    found = words_of(results([outcome(), outcome("other", 1), compiled, quantised, ranked], verbose=True))
    assert {"2.00x", "1.25x", "80.0%"} <= set(found)


def test_twenty_skips_are_one_line_after_the_results():
    skips = [Outcome(f"test_eval[m{number}]", "skipped", "no GPU") for number in range(20)]
    assert results([*skips, outcome()])[2:] == ["", "skipped: 20 cases: no GPU", ""]


@at_each_width
def test_a_comparison_fits(columns):
    why = ["slower by +25.0% (+20.0% to +30.0%), past the gate of 5%"]
    slower = Comparison(
        "slower", 1.25, 1.2, 1.3, "0001_a.json", 0.08, failures=why, counts=["operators 120 -> 132"]
    )
    wrong = Outcome(
        "test_eval[b]", "invalid", "", None, Comparison("incomparable", failures=["the outputs differ"])
    )
    lines = comparison([outcome(LONG, judged=slower), wrong])
    text = " ".join(words_of(lines))
    assert max(map(len, lines)) <= columns
    assert "80.0 ms 100 ms 1.250 +20.0% to +30.0% slower FAILED" in text
    assert "operators 120 -> 132" in text
    assert "invalid - - incomparable FAILED" in text


@at_each_width
def test_the_list_of_models_fits(columns, capsys):
    assert main(["list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= columns
    assert {LONG, "hf_Bert"} <= set(words_of(lines))


def test_a_wrapped_command_is_still_one_command():
    words = ["printf", "%s|", *(word for number in range(9) for word in (f"--option{number}", "a 'b' $HOME"))]
    _, *lines = blocks.render([blocks.Command("run", words)])
    printed = subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True).stdout
    assert (printed.split("|")[:-1], max(map(len, lines)) <= 100) == (words[2:], True)


def test_a_traceback_keeps_its_shape_and_loses_its_escapes():
    assert escape.lines("Traceback:\r\n\tat \x1b[31mx\x1b[0m\n  Error: \x1b[2J") == [
        *("Traceback:", "        at x", "  Error:  [2J")
    ]


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0 B"), (140, "140 B"), (2560, "2.50 KiB"), (2**20, "1.00 MiB"), (3 * 2**29, "1.50 GiB")],
)
def test_a_size_has_the_unit_that_suits_it(count, text):
    assert numbers.size(count) == text
