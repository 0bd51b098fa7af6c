"""What is ranked with what, and the figures that are computed from it."""

import tempfile
from pathlib import Path

import pytest
from history_samples import commit_of, generation, label_of, stored_run
from hypothesis import given, settings
from hypothesis import strategies as st

from report_samples import (
    PUBLISHED,
    card_folder,
    parts_of,
    report_of,
    result,
    saved_run,
    timings_file,
    values,
)
from stepbench.report.page.cards import BLUE, ORANGE
from stepbench.report.page.sections.pair import pair_table

GPU_COMPARE = {"protocol": "pytorch-gpu-benchmark", "optimizer": "none", "autotune": True}


def cards(folder, **results):
    return report_of(*(saved_run(folder / f"{name}.json", own, card=name) for name, own in results.items()))


def test_throughput_and_its_spread(tmp_path):
    (chart,) = parts_of(cards(tmp_path, Slow=[result(ms=100)], Fast=[result(ms=50)]), "ranking")
    assert list(values(chart).items()) == [("Fast", 240), ("Slow", 120)]
    assert (chart.bars[1].low, chart.bars[1].high) == pytest.approx((120 / 1.02, 120 / 0.98))


def test_a_device_that_stalls_is_ranked_by_its_whole_time(tmp_path):
    stalling = result() | {"stats": {"data": [0.05] * 4 + [0.8]}}
    (chart,) = parts_of(cards(tmp_path, Stalls=[stalling], Steady=[result(ms=100)]), "ranking")
    assert [(bar.text, bar.remark) for bar in chart.bars] == [("120", ""), ("60.0", "0.50x of the Steady")]
    assert chart.bars[1].high == pytest.approx(12 / 0.05)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"batch_size": 4}, "batch 4, not 12"),
        ({"world_size": 2, "parallel": "ddp"}, "2 devices, not 1"),
        (GPU_COMPARE, "pytorch-gpu-benchmark protocol, not stepbench"),
        ({"backend": "inductor"}, "inductor, not eager"),
        ({"optimizer": "adamw"}, "optimizer adamw, not sgd"),
        ({"channels_last": True}, "channels last on, not off"),
        ({"info": {"revision": 2}}, "revision 2, not 1"),
        ({"info": {"inputs": "12x3x299x299"}}, "inputs 12x3x299x299, not 12x3x224x224"),
        ({"quantize": "int8"}, "int8, not unset"),
        ({"latency": True}, "latency on, not off"),
        ({"params": {"image_size": 384}}, "image_size 384, not unset"),
        ({"info": {"items_per_step": 24}}, "items per step 24, not 12"),
    ],
)
def test_other_work_is_apart_with_the_reason(tmp_path, other, reason):
    report = cards(tmp_path, Odd=[result(ms=1, **other)], A=[result()], B=[result()])
    for section in ("ranking", "score"):
        chart, apart = parts_of(report, section)
        assert set(values(chart)) == {"A", "B"}
        assert apart.rows[0][-1] == reason


def test_a_devices_unranked_results_are_told_apart(tmp_path):
    sweep = [result(batch_size=size, shown=("batch_size",)) for size in (1, 2)]
    (apart,) = parts_of(cards(tmp_path, A=sweep, B=[result()]), "ranking")
    assert [row[0] for row in apart.rows] == ["A, batch 1", "A, batch 2", "B"]


def test_two_unknown_batches_are_not_alike(tmp_path):
    report = report_of(*(card_folder(tmp_path, name, batch=None) for name in "AB"))
    (apart,) = parts_of(report, "ranking")
    assert [row[-1] for row in apart.rows] == ["batch size unknown"] * 2
    assert "score" not in report.sections


@pytest.mark.parametrize("gpus", [1, 2])
def test_gpu_compare_ranks_among_published_results(tmp_path, gpus):
    entry = result(ms=50, world_size=gpus, parallel="dp" if gpus > 1 else None, **GPU_COMPARE)
    report = report_of(saved_run(tmp_path / "mine.json", [entry]), card_folder(tmp_path, "Theirs", gpus=gpus))
    (chart,) = parts_of(report, "ranking")
    assert [(round(bar.value), bar.colour) for bar in chart.bars] == [
        (240 * gpus, ORANGE),
        (120 * gpus, BLUE),
    ]


def test_two_peoples_runs_of_one_card_stay_two(tmp_path):
    for name, ms in (("a", 100), ("b", 50)):
        saved_run(tmp_path / name / "run.json", [result(ms=ms)], machine={"node": f"host-{name}"})
    assert values(parts_of(report_of(tmp_path), "ranking")[0]) == {
        "Card (b/run.json)": 240,
        "Card (a/run.json)": 120,
    }


def test_a_machine_is_ranked_once_by_its_newest_run(tmp_path):
    for number, ms in enumerate((50, 200, 100), 1):
        stored_run(tmp_path, number, [result(ms=ms)])
    saved_run(tmp_path / "other.json", [result(ms=400)], card="Other")
    (chart,) = parts_of(report_of(tmp_path), "ranking")
    assert values(chart) == {"Card": 120, "Other": 30}
    assert label_of(3) in chart.bars[0].detail


@pytest.mark.parametrize(
    ("details", "devices"),
    [
        (("gfx1100", "gfx1201"), ["Card (gfx1100)", "Card (gfx1201)"]),
        ((None, "gfx1100"), ["Card", "Card"]),
        ((None, "gfx1100", "gfx1201"), ["Card", "Card (gfx1100)", "Card (gfx1201)"]),
    ],
)
def test_cards_of_one_name_are_told_apart_and_older_runs_still_match(tmp_path, details, devices):
    for number, hardware in enumerate(details, 1):
        stored_run(tmp_path, number, [result(info={"device_hardware": hardware})])
    rows = report_of(tmp_path).rows
    assert [row.device for row in rows] == devices
    assert len({row.hardware for row in rows}) == len(set(devices))


def test_a_report_opens_on_what_its_files_ask(tmp_path):
    runs = [stored_run(tmp_path, number, [result()]) for number in (1, 2, 3)]
    published = [card_folder(tmp_path, name) for name in "ABC"]
    given = (runs[:1], runs[:2], published[:2], runs, published, [runs[0], *published])
    assert [next(iter(report_of(*paths).sections)) for paths in given] == [
        *("overview", "pair", "pair", "history", "score", "score")
    ]


def test_the_devices_of_one_run_are_told_apart(tmp_path):
    cpu = result(device="cpu", threads=8, info={"device_name": "Xeon"})
    report = report_of(saved_run(tmp_path / "run.json", [result(), result(device="cuda:1"), cpu]))
    assert set(values(parts_of(report, "ranking")[0])) == {"Card (cuda)", "Card (cuda:1)", "Xeon, 8 threads"}


def test_the_score_is_over_the_cases_that_all_have(tmp_path):
    report = cards(
        tmp_path,
        Reference=[result("a", ms=100), result("b", ms=100), result("c", ms=100)],
        Full=[result("a", ms=50), result("b", ms=12.5), result("c", ms=1)],
        Partial=[result("a", ms=200), result("b", ms=200)],
    )
    (chart,) = parts_of(report, "score")
    assert values(chart) == {"Full": 4000, "Reference": 1000, "Partial": 500}
    assert "Left out, as not all have them: c." in chart.note


def test_a_short_run_does_not_narrow_everyones_score(tmp_path):
    full = {name: [result(model) for model in "abcde"] for name in "AB"}
    chart, apart = parts_of(cards(tmp_path, Short=[result("a")], **full), "score")
    assert set(values(chart)) == {"A", "B"}
    assert apart.rows == [["Short", "has only 1 of the 5 cases that the others share"]]


def test_a_dozen_models_are_scored_beside_cards_that_have_hundreds(tmp_path):
    full = {name: [result(f"m{number}") for number in range(100)] for name in "AB"}
    report = cards(tmp_path, **full, Mine=[result(f"m{number}", ms=50) for number in range(12)])
    assert [values(chart) for chart in parts_of(report, "score")] == [
        {"Mine": 2000, "A": 1000, "B": 1000},
        {"A": 1000, "B": 1000},
    ]


def test_the_score_follows_the_precision_filter(tmp_path):
    both = {name: [result(), result(precision="fp16", ms=ms)] for name, ms in (("A", 100), ("B", 25))}
    report = cards(tmp_path, **both)
    assert [values(parts_of(report, "score", precision=p)[0])["B"] for p in ("", "fp32", "fp16")] == [
        2000,
        1000,
        4000,
    ]


def test_a_gain_pairs_results_of_one_run_and_batch(tmp_path):
    results = [
        result(),
        result(precision="fp16", ms=40),
        result("b"),
        result("b", precision="fp16", batch_size=8),
    ]
    assert values(parts_of(cards(tmp_path, A=results), "gain")[0]) == {"resnet50": 2.5}
    assert "gain" not in cards(tmp_path, A=[result()], B=[result(precision="fp16")]).sections


@pytest.mark.parametrize("axis", ["batch_size", "seq_len", "world_size"])
def test_scaling_along_each_axis(tmp_path, axis):
    results = [result(ms=10 * size, shown=(axis,), **{axis: size}) for size in (4, 1, 2)]
    (chart,) = parts_of(cards(tmp_path, A=results), "scaling")
    items = {"batch_size": [100] * 3, "seq_len": [1200, 600, 300], "world_size": [1200] * 3}[axis]
    assert [(x, round(bar.value)) for x, bar in chart.lines[0].points] == list(
        zip((1, 2, 4), items, strict=True)
    )


@pytest.mark.parametrize(
    ("commits", "lines"), [((1, 1, 1), [[1, 2, 4]]), ((1, 2, 2), [[2, 4]]), ((1, 2, 3), [])]
)
def test_a_scaling_line_never_joins_commits(tmp_path, commits, lines):
    for number, (size, commit) in enumerate(zip((1, 2, 4), commits, strict=True), 1):
        results = [result(batch_size=size, shown=("batch_size",))]
        stored_run(tmp_path, number, results, commit_of(commit), machine={"node": "one"})
    report = report_of(tmp_path)
    charts = parts_of(report, "scaling") if "scaling" in report.sections else []
    assert [[x for x, _ in line.points] for chart in charts for line in chart.lines] == lines


def test_each_kind_of_parallelism_has_its_own_line(tmp_path):
    shown = ("world_size", "parallel")
    results = [result(world_size=n, parallel=kind, shown=shown) for kind in ("ddp", "fsdp") for n in (1, 2)]
    (chart,) = parts_of(cards(tmp_path, A=results), "scaling")
    assert [line.label for line in chart.lines] == ["A (ddp, A.json)", "A (fsdp, A.json)"]


def test_a_line_over_device_counts_is_named_for_one_device(tmp_path):
    for gpus in (2, 3, 4):
        timings_file(tmp_path, f"TITAN Xp_{gpus}_gpus_float_model_train_benchmark.csv", {"vgg16": gpus + 0.5})
    (chart,) = parts_of(report_of(tmp_path), "scaling")
    assert [line.label for line in chart.lines] == ["TITAN Xp"]


def test_generation_opens_on_its_two_phases_by_prompt_length(tmp_path):
    phases = {512: (40, 45), 128: (10, 50)}
    report = cards(
        tmp_path, A=[generation("llama", *phases[n], seq_len=n, shown=("seq_len",)) for n in phases]
    )
    assert next(iter(report.sections)) == "generation"
    assert "scaling" not in report.sections
    lines = parts_of(report, "generation")[:2]
    assert [(c.x_axis, c.axis, [(x, bar.value) for x, bar in c.lines[0].points]) for c in lines] == [
        ("prompt length", "ms to the first token", [(128, 10), (512, 40)]),
        ("prompt length", "decode tokens/s", [(128, 50), (512, 45)]),
    ]


@pytest.mark.parametrize(
    ("runs", "models"),
    [
        ([["t/a.py", "t/b.py"]], ["a.py::test_f", "b.py::test_f"]),
        ([["a.py::One", "a.py::Two"]], ["a.py::One::test_f", "a.py::Two::test_f"]),
        ([["x/a.py", "y/a.py"], ["y/a.py"]], ["x/a.py::test_f", "y/a.py::test_f", "y/a.py::test_f"]),
        ([["a.py"], ["b.py"]], ["a.py::test_f", "b.py::test_f"]),
        ([["a.py"], ["tests/a.py"]], ["test_f", "test_f"]),
    ],
)
def test_tests_of_one_name_are_told_apart(tmp_path, runs, models):
    for number, places in enumerate(runs):
        results = [result("test_f") | {"name": f"{place}::test_f[train-cuda-fp32]"} for place in places]
        saved_run(tmp_path / f"{number}.json", results)
    assert [row.work.case.model for row in report_of(tmp_path, model=["test_f"]).rows] == models


def test_results_that_differ_only_in_name_are_told_apart(tmp_path):
    (chart,) = parts_of(cards(tmp_path, A=[result() | {"name": name} for name in ("one", "two")]), "overview")
    assert len(values(chart)) == 2


def test_a_far_slower_device_keeps_two_digits(tmp_path):
    (chart,) = parts_of(cards(tmp_path, GPU=[result(ms=2)], CPU=[result(ms=500)]), "ranking")
    assert chart.bars[1].remark == "0.0040x of the GPU"


def test_many_cases_that_are_left_out_are_counted_as_cases(tmp_path):
    more = [result(f"m{number}", mode) for number in range(10) for mode in ("train", "eval")]
    shared = [result(), result(mode="eval")]
    report = cards(tmp_path, A=[*shared, *more], B=shared, C=[result(precision="fp16")])
    chart, apart = parts_of(report, "score")
    assert "have them: 20 cases, such as those of m0; m1;" in chart.note
    assert apart.rows[0][1].endswith("precision fp16, not fp32")


def test_timms_protocol_ranks_by_the_mean(tmp_path):
    steady, stalling = (result(mode="eval", protocol="timm", ms=ms) for ms in (100, 90))
    steady["stats"]["data"], stalling["stats"]["data"] = [0.1] * 4, [0.09, 0.09, 0.09, 0.33]
    (chart,) = parts_of(cards(tmp_path, Stalling=[stalling], Steady=[steady]), "ranking")
    assert [(bar.place, bar.label, bar.text) for bar in chart.bars] == [
        (1, "Steady", "120"),
        (2, "Stalling", "80.0"),
    ]


def test_a_pair_is_over_all_that_those_two_share(tmp_path):
    """The score, over the one case that all three have, puts them in the other order."""
    report = cards(
        tmp_path, A=[result("a"), result("b")], B=[result("a", ms=50), result("b", ms=800)], C=[result("a")]
    )
    assert list(values(parts_of(report, "score")[0]))[:2] == ["B", "A"]
    table = pair_table(*report.first_pair)
    assert table.note == "A is 2.00 times as fast as B, over the 2 cases that both have."
    assert [row[3:] for row in table.rows] == [("A", "8.00x"), ("B", "2.00x")]


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published results are not beside this checkout")
def test_the_widest_gaps_between_two_published_cards():
    report = report_of(PUBLISHED / "Nvidia/GeForce_RTX_3090", PUBLISHED / "AMD/AMD_Radeon_RX_6800")
    widest = {row[3]: (row[0], row[4]) for row in reversed(pair_table(*report.first_pair).rows)}
    assert widest == {"A": ("mnasnet1_3, eval, fp32", "2.19x"), "B": ("vgg13, eval, fp64", "2.26x")}


def test_verdicts_keep_their_intervals(tmp_path):
    comparison = {"verdict": "slower", "ratio": 1.1, "low": 1.05, "high": 1.2}
    chart, table = parts_of(cards(tmp_path, A=[result(info={"comparison": comparison})]), "verdicts")
    assert (chart.bars[0].low, chart.bars[0].value, chart.bars[0].high) == pytest.approx((5, 10, 20))
    assert table.rows[0][1:4] == ["slower", "+10.0%", "+5.0% to +20.0%"]


def test_a_wrong_answer_at_the_same_speed_reads_as_failed(tmp_path):
    comparison = {"verdict": "same", "ratio": 1.0, "failures": ["the outputs differ"]}
    _, table = parts_of(cards(tmp_path, A=[result(info={"comparison": comparison})]), "verdicts")
    assert (table.rows[0][1], table.rows[0][-1]) == ("same, FAILED", "the outputs differ")


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([None, 4, 12]), st.integers(1, 2), st.floats(1, 999)), min_size=2))
def test_every_result_appears_once_and_only_beside_its_like(folders):
    with tempfile.TemporaryDirectory() as root:
        for number, (batch, gpus, ms) in enumerate(folders):
            card_folder(Path(root), f"C{number}", batch, gpus, float={"resnet50": ms + 0.0001})
        parts = parts_of(report_of(Path(root)), "ranking")
    shown = [row[0] for part in parts for row in getattr(part, "rows", ())]
    for chart in (part for part in parts if part.kind == "bars"):
        batches, gpus, times = zip(
            *(folders[int(b.label.partition("C")[2])] for b in chart.bars), strict=True
        )
        assert len({*zip(batches, gpus, strict=True)}) == 1
        assert None not in batches
        assert list(times) == pytest.approx(sorted(times))
        shown += values(chart)
    assert sorted(int(label.partition("C")[2]) for label in shown) == list(range(len(folders)))
