"""`stepbench compare`, and the choice of baselines, on runs with chosen numbers."""

from dataclasses import replace
from pathlib import Path

import pytest

import stepbench
from harness import command
from made_up import measured, save
from stepbench.cli.main import main
from stepbench.core.results.run import Outcome
from stepbench.store.format import extra_info

STEADY = (1.0, 1.01, 0.99, 1.0, 1.0)


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *options):
        paths = [
            str(save(tmp_path / name, *outcomes)) for name, outcomes in (("old.json", old), ("new.json", new))
        ]
        return main(["compare", *paths, *options]), " ".join(capsys.readouterr().out.split())

    return run


def times(factor):
    return [each * factor for each in STEADY]


@pytest.mark.parametrize(
    ("factor", "verdict", "code"),
    [(1.0, "same", 0), (1.25, "slower", 1), (0.7, "faster", 0), (1.095, "unsure", 0)],
)
def test_verdicts_with_replicates(compare, factor, verdict, code):
    found, out = compare([measured("a", *STEADY)], [measured("a", *times(factor))], "--gate=10")
    assert (found, f"] is {verdict}" in out) == (code, True)


def test_an_unsure_fails_if_its_estimate_is_past_the_gate_unless_nothing_has_changed(compare):
    code, out = compare([measured("a", 1)], [measured("a", 1.12)], "--gate=10%")
    assert (code, "to settle it, use --replicates" in out) == (1, True)
    assert compare([measured("a", 1)], [measured("a", 1.08)], "--gate=10%")[0] == 0
    old, new = ([measured("a", seconds, counts={"operators": 3})] for seconds in (1, 1.12))
    assert [compare(old, new, "--gate=10%", *more)[0] for more in ([], ["--fail-unsure"])] == [0, 1]


@pytest.mark.parametrize(("gate", "code"), [("0.05", 4), ("a=0.5", 4), ("0.05%", 0), ("1", 0)])
def test_a_bare_fraction_is_refused(compare, gate, code):
    assert compare([measured("a", 1)], [measured("a", 1)], f"--gate={gate}")[0] == code


def test_the_last_line_names_a_slowdown_that_is_not_gated(compare):
    old, new = ([measured("a", seconds, counts={"waits": 0})] for seconds in (1, 3))
    code, out = compare(old, new, "--gate=waits:0")
    assert code == 0 and "PASSED: test_eval[a-cpu-fp32] is slower, not gated, +200.0%" in out


def test_markdown_hides_home_folders_and_hosts(compare):
    failed = Outcome("test_eval[a-cpu-fp32]", "error", f"no file {Path.home()}/alice/data.bin")
    out = compare([measured("a", 1)], [failed], "--markdown", "--gate=5%")[1]
    assert "missing" in out and f"{Path.home()}/" not in out


def test_twice_the_time_fails_in_a_run_of_any_size(compare):
    many = [measured(f"m{n}", 1) for n in range(500)]
    assert compare([*many, measured("a", 1)], [*many, measured("a", 2)], "--gate=10%")[0] == 1


def test_two_replicates_are_no_blinder_than_one(compare):
    assert compare([measured("a", 1, 1.1)], [measured("a", 2, 2.3)], "--gate=10%")[0] == 1


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ([measured("a", 1)], "missing"),
        ([measured("a", 1), Outcome("test_eval[b-cpu-fp32]", "skipped", "why")], "skipped: why"),
        ([measured("a", 1), measured("b", 1, batch_size=4)], "batch_size 1 -> 4"),
        ([measured("a", 1), measured("b", 1), Outcome("test_eval[c-cpu-fp32]", "oom", "full")], "oom"),
    ],
)
def test_what_else_fails_a_gate(compare, new, words):
    old = [measured("a", 1), measured("b", 1)]
    code, out = compare(old, new, "--gate=10%")
    assert (code, words in out) == (1, True)
    assert compare(old, new)[0] == 0


def test_nothing_to_compare_fails_a_gate(compare):
    nothing = [Outcome("test_eval[a-cpu-fp32]", "skipped", "why")]
    assert compare(nothing, [measured("a", 1)], "--gate=10%")[0] == 1
    assert compare([measured("a", 1)], nothing, "--gate=10%")[0] == 1


def test_the_score_names_what_it_leaves_out(compare):
    old = [measured("a", 1), measured("b", 8), measured("c", 1)]
    _, out = compare(old, [measured("a", 2), measured("b", 1)], "--score")
    assert "score: 2000.0" in out
    assert "left out of the score: test_eval[c-cpu-fp32]" in out


def test_the_same_case_on_another_card_is_matched(compare):
    old, new = measured("a", 1, device="cuda"), measured("a", 3, device="cuda:1", device_name="Other")
    code, out = compare([old], [new], "--gate=10")
    assert (code, "is slower" in out, "Chip -> Other" in out) == (1, True, True)


def test_markdown_keeps_names_as_text(compare):
    runs = [measured("<b>|x", 1)]
    _, out = compare(runs, runs, "--markdown")
    assert "| case | baseline | now |" in out
    assert "&lt;b&gt;\\|x" in out


def test_it_imports_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    old = save(tmp_path / "old.json", measured("a", *STEADY), pytorch_version="2.13.0", python_version="3.11")
    new = save(
        tmp_path / "new.json", measured("a", *times(2)), pytorch_version="2.14.1", python_version="3.11"
    )
    result = command(tmp_path, "compare", old, new, "--gate=5").expect(1)
    assert "torch 2.13.0 -> 2.14.1" in result.out
    assert "Python" not in result.out


def test_a_suite_that_is_slower_throughout_fails_and_an_equal_one_passes(compare):
    old = [measured(f"m{n}", 1) for n in range(200)]
    code, out = compare(old, [measured(f"m{n}", 1.35) for n in range(200)], "--gate=5%")
    assert (code, "200 unsure" in out, "FAILED overall" in out) == (1, True, True)
    assert compare(old, old, "--gate=5%")[0] == 0


def test_a_row_and_its_score_agree():
    (outcome,) = stepbench.compare(
        [measured("a", 1, 1, 1).measurement], [measured("a", 1, 1.1, 3).measurement]
    )
    assert outcome.comparison.ratio == pytest.approx(
        outcome.measurement.median / outcome.comparison.baseline_median
    )


@pytest.mark.parametrize("every", [3, 4, 10])
def test_stalls_that_double_the_total_are_slower_although_the_median_is_the_same(every):
    def run(stall):
        samples = [k * (1 + stall * (n % every == 0)) for k in STEADY for n in range(60)]
        return [extra_info.parse("test_eval[a-cpu-fp32]", samples, {"process_samples": [60] * 5})]

    (outcome,) = stepbench.compare(run(0), run(every), gate="10%")
    assert (outcome.comparison.verdict, outcome.comparison.ratio, outcome.failed) == (
        "slower",
        pytest.approx(2),
        True,
    )


def counted(model="a", operators=100, waits=0, **more):
    counts = {"operators": operators, "waits": waits, "by_operator": {"aten::mm 2x3, 3x4": operators}}
    return measured(model, 1, counts=counts | {"peak_tensor_bytes": 1000, "allocated_bytes": 1000} | more)


@pytest.mark.parametrize(
    ("gate", "new", "code", "words"),
    [
        ("operators:5%", counted(operators=105), 0, "aten::mm 2x3, 3x4: 100 -> 105"),
        ("operators:5%", counted(operators=106), 1, "operators 100 -> 106"),
        ("waits:0", counted(), 0, ""),
        ("waits:0", counted(waits=1), 1, "waits 0 -> 1"),
        ("memory:10%", counted(peak_tensor_bytes=1101), 1, "1,101 bytes"),
        ("allocated:10%", counted(peak_tensor_bytes=5000), 0, "5,000 bytes"),
        ("memory:10%", measured("a", 1, peak_memory_bytes=1), 1, "this run lacks"),
        ("compile:50%", counted(), 1, "both sides lack"),
    ],
)
def test_gates_on_metrics(compare, gate, new, code, words):
    found, out = compare([counted()], [new], f"--gate={gate}", "-v")
    assert (found, words in out) == (code, True)


def test_a_gate_on_the_first_token(compare):
    def generating(seconds):
        return measured(
            "a", 9, first_token_seconds=[seconds] * 5, generation={"time_to_first_token": seconds}
        )

    codes = [compare([generating(1)], [generating(each)], "--gate=first-token:10%")[0] for each in (1, 2)]
    assert codes == [0, 1]


def test_a_limit_for_some_models_replaces_that_for_all(compare):
    old, new = [measured("a", 1), measured("big", 1)], [measured("a", 1), measured("big", 2)]
    assert compare(old, new, "--gate=5%")[0] == 1
    assert compare(old, new, "--gate=5%", "--gate=b*=300%")[0] == 0
    assert compare(old, new, "--gate=a=5%")[0] == 0
    assert compare(old, new, "--gate=typo=5%")[0] == 4


def test_cases_can_be_chosen(compare):
    old = [measured("net", 1), measured("wide_net", 1), measured("gone", 1)]
    new = [measured("net", 1), measured("wide_net", 4)]
    for choice, code in (
        ("-knet", 0),
        ("-kwide and eval", 1),
        ("--model=net", 0),
        ("--model=*net", 1),
        ("-knothing", 4),
    ):
        assert compare(old, new, "--gate=5", choice)[0] == code


def test_one_sides_unknown_batch_is_incomparable():
    known = measured("a", 1).measurement
    unknown = replace(known, work=replace(known.work.changed(batch_size=0), unrecorded=("batch_size",)))
    (outcome,) = stepbench.compare([known], [unknown], gate="5%")
    assert (outcome.comparison.verdict, outcome.failed) == ("incomparable", True)


@pytest.mark.parametrize("fault", ["damaged", "interrupted"])
def test_a_gate_refuses_a_folder_that_may_lack_a_case(tmp_path, capsys, fault):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        save(tmp_path / side / "a.json", measured("a", 1))
    text = (
        other := save(tmp_path / "old" / "b.json", Outcome("test_eval[b-cpu-fp32]", "not-run"))
    ).read_text()
    other.write_text(
        text[:99] if fault == "damaged" else text.replace('"complete": true', '"complete": false')
    )
    folders = [str(tmp_path / "old"), str(tmp_path / "new")]
    assert (main(["compare", *folders]), main(["compare", *folders, "--gate=5"])) == (0, 4)
    assert fault in capsys.readouterr().err


def test_runs_can_be_named_by_their_numbers(tmp_path, monkeypatch):
    (folder := tmp_path / ".benchmarks" / "Linux").mkdir(parents=True)
    save(folder / "0001_a.json", measured("a", 1))
    save(folder / "0004_b.json", measured("a", 4))
    monkeypatch.chdir(tmp_path)
    assert (main(["compare", "0001", "0004", "--gate=5"]), main(["compare", "4", "1", "--gate=5"])) == (1, 0)
