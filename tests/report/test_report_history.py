"""What the history finds in a series of saved runs."""

import json
import shlex

import pytest
from history_samples import commit_of, eventful_history, label_of, memory, stored_run

from report_samples import report_of, result, run_command
from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import bisect
from stepbench.cli.main import Parser
from stepbench.report.page.history import bisect_command
from stepbench.verdict.limits import Limit

CRASH = ("test_train[resnet50-cuda-fp32]", "crashed", "SIGSEGV")


def events_in(folder, runs):
    """Each run is its results, or None for a crash."""
    for number, results in enumerate(runs, 1):
        machine = {"devices": [{"device": "cuda:0", "name": "Card"}]}
        stored_run(folder, number, results or [], machine=machine, unmeasured=[] if results else [CRASH])
    return report_of(folder).history.events


def told(events):
    return [(event.what, event.source.number) for event in events]


def test_the_page_the_terminal_and_markdown_list_the_same_events(tmp_path, capsys):
    folder = eventful_history(tmp_path / "runs")
    events = report_of(folder).history.events
    assert [(e.row.work.case.model, e.source.number) for e in events] == [
        *(("crashes", 29), ("slows", 21), ("grows", 11), ("reworked", 16), ("mends", 8))
    ]
    assert [e.step.ratio for e in events if e.step] == pytest.approx([1.25, 1.5, 0.5], rel=0.02)
    run_command(folder, "-o", tmp_path / "out.md", "-o", tmp_path / "out.html")
    run_command(folder)
    terminal = capsys.readouterr().out
    for text in (terminal, (tmp_path / "out.md").read_text(), (tmp_path / "out.html").read_text()):
        assert all(event.what in text and event.commits in text for event in events)
        assert f"stepbench bisect {commit_of(20)[:12]} {commit_of(21)[:12]} --model slows" in text
    assert max(map(len, terminal.splitlines())) <= 100


@pytest.mark.parametrize("rebased", [False, True])
def test_history_follows_the_commits_whenever_they_were_measured(tmp_path, rebased):
    for number, day in enumerate((5, 6, 7, 8, 1, 2, 3, 4), 1):
        written = f"2024-01-0{day}T12:00:00+00:00"
        time = "2024-02-01T12:00:00Z" if rebased else written
        info = {"id": commit_of(day), "dirty": False, "time": time, "author_time": written}
        stored_run(tmp_path, number, [result(ms=500 if day >= 5 else 100)], commit_of(day), commit_info=info)
    report = report_of(tmp_path)
    (event,) = report.history.events
    assert (event.what, event.commits) == ("slower +400.0%", f"{commit_of(4)[:7]}..{commit_of(5)[:7]}")
    assert event.source.day == ("2024-02-01" if rebased else "2024-01-05")
    assert [row.source.run.commit.id for row in report.current] == [commit_of(8)]


def test_a_case_carried_over_from_an_earlier_run_is_no_point_of_the_history(tmp_path):
    stored_run(tmp_path, 1, [result()])
    path = stored_run(tmp_path, 2, [result()])
    assert report_of(tmp_path).history.runs == 2
    document = json.loads(path.read_text())
    document["stepbench"]["earlier"] = [{"names": [result()["name"]], "machine_info": {}}]
    path.write_text(json.dumps(document))
    assert "history" not in report_of(tmp_path).sections


def test_a_crash_is_a_break_and_a_step_is_found_across_it(tmp_path):
    events = events_in(tmp_path, [[result()]] * 4 + [None] * 2 + [[result(ms=150)]] * 4)
    assert told(events) == [("slower +50.0%", 7), ("crashed", 5)]
    assert events[0].commits == f"{commit_of(4)[:7]}..{commit_of(7)[:7]}"
    assert [event.state for event in events] == ["open", "mended"]
    assert events[1].detail == f"SIGSEGV; 2 runs; measured again in {label_of(7)}"


@pytest.mark.parametrize("shown", [(), ("batch_size",)])
def test_a_change_of_work_is_a_break_and_no_step(tmp_path, shown):
    runs = [[result(batch_size=size, ms=size * 10, shown=shown)] for size in (8, 8, 8, 8, 16, 16, 16, 16)]
    (event,) = events_in(tmp_path, runs)
    assert (event.what, event.detail) == ("work changed", "batch 8 -> 16; 80.0 ms -> 160 ms (+100.0%)")


def test_a_default_batch_that_is_spelt_out_continues_the_series(tmp_path):
    runs = [[result()]] * 3 + [[result(ms=200, shown=("batch_size",))]] * 3
    assert told(events_in(tmp_path, runs)) == [("slower +100.0%", 4)]


def test_an_older_peak_makes_no_step(tmp_path):
    runs = [[result(info=memory(size, trusted=size == 100))] for size in (500,) * 4 + (900,) * 4 + (100,) * 4]
    assert events_in(tmp_path, runs) == []


def test_a_jump_in_the_newest_run_is_not_called_lasting(tmp_path):
    assert told(events_in(tmp_path, [[result()]] * 5 + [[result(ms=200)]])) == [("maybe slower +100.0%", 6)]


@pytest.mark.parametrize(
    ("levels", "states"),
    [
        ({100: 8, 150: 8, 101: 8}, [(9, "mended")]),
        ({100: 8, 200: 8, 140: 8}, [(9, "partly mended")]),
        ({100: 8, 150: 8, 101: 1}, [(9, "maybe mended")]),
        ({100: 8, 150: 8, 101: 8, 151: 8}, [(25, "open"), (9, "mended")]),
        ({100: 8, 120: 8, 180: 8, 121: 8}, [(9, "open"), (17, "mended")]),
    ],
)
def test_a_slowdown_says_what_became_of_it(tmp_path, levels, states):
    events = events_in(tmp_path, [[result(ms=ms)] for ms, runs in levels.items() for _ in range(runs)])
    rises = [event for event in events if event.step.ratio > 1]
    assert [(event.source.number, event.state) for event in rises] == states
    assert [bool(bisect_command(event)) for event in rises] == [state != "mended" for _, state in states]


def test_other_work_does_not_mend_a_slowdown(tmp_path):
    runs = [[result()]] * 4 + [[result(ms=200)]] * 4 + [[result(batch_size=4)]] * 4
    assert [event.state for event in events_in(tmp_path, runs)] == ["unknown", ""]


def test_the_order_of_saving_outranks_a_wrong_clock(tmp_path):
    paths = [stored_run(tmp_path, number, [result(ms=100 if number < 4 else 200)]) for number in range(1, 7)]
    paths[0].write_text(json.dumps(json.loads(paths[0].read_text()) | {"datetime": "2031-01-01T00:00:00"}))
    assert told(report_of(tmp_path).history.events) == [("slower +100.0%", 4)]


def test_a_step_within_one_commit_names_the_software_and_has_no_command(tmp_path):
    for number in range(1, 7):
        machine = {"pytorch_version": "2.13.0" if number < 4 else "2.14.1"}
        stored_run(tmp_path, number, [result(ms=100 if number < 4 else 200)], commit_of(0), machine)
    (event,) = report_of(tmp_path).history.events
    assert (event.detail, bisect_command(event)) == ("100 ms -> 200 ms; torch 2.13.0 -> 2.14.1", [])


@pytest.mark.parametrize(
    ("later", "limit"),
    [({"ms": 200}, None), ({"ms": 106}, ("time", 0.03)), ({"info": memory(200)}, ("memory", 0.05))],
)
def test_the_bisect_command_selects_the_very_case(tmp_path, later, limit):
    axes = {"precision": "bf16", "backend": "inductor", "channels_last": True, "optimizer": "adamw"}
    axes |= {"compile_options": '{"fullgraph": true, "mode": "max-autotune"}', "params": {"image_size": 96}}
    runs = [[result(**axes, info=memory(100))]] * 8 + [[result(**axes | {"info": memory(100)} | later)]] * 8
    (event,) = events_in(tmp_path, runs)
    parser = Parser()
    bisect.add_arguments(parser)
    args = parser.parse_args(shlex.split(shlex.join(bisect_command(event)))[2:])
    _, case = Selection.parse(options.given(args)).single()
    assert event.row.work.changed(device="cuda").case == case
    assert [(each.metric, each.rise) for each in map(Limit.parse, args.gate or ())] == [limit] * bool(limit)
