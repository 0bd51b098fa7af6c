"""`stepbench tune`: its time, its failures, and what it prints and writes."""

import shlex
from pathlib import Path

import pytest
from scripted_tuning import Scripted, linear, winner

import harness
from stepbench import CaseFailed
from stepbench.catalog.toml_file import read_toml
from stepbench.cli import main as cli
from stepbench.core import wire
from stepbench.core.cases.case import Case
from stepbench.launch.tune.text import gain
from stepbench.verdict.intervals import Interval


def test_it_keeps_to_its_time(tune):
    result = tune(launcher := Scripted(linear), "--time-budget=20s")
    assert [job["budget"]["max_time"] for job in launcher.jobs].index(1) == 14  # then it confirms
    assert winner(result).batch_size > 100
    assert "the time ran out" in result.out
    assert "no time to measure it alone" in result.out


def test_ctrl_c_keeps_the_best_so_far(tune):
    def seconds(case):
        if case.batch_size == 32:
            raise KeyboardInterrupt
        return linear(case)

    result = tune(Scripted(seconds))
    assert winner(result, code=2).batch_size == 16
    assert "best so far, not confirmed" in result.out
    assert "Interrupted" in Path("best.toml").read_text()


def test_a_model_that_never_runs_shows_its_error(tune):
    def seconds(case):
        raise CaseFailed("error", "ValueError: planted", "Traceback")

    assert "no setting ran; the default: ValueError: planted" in tune(Scripted(seconds)).expect(1).err


def test_the_file_and_the_command_are_the_case_that_was_confirmed(tune, monkeypatch):
    folder = Path('our "mod\N{LATIN SMALL LETTER E WITH GRAVE}ls"')
    folder.mkdir()
    (folder / "net.py").write_text("")
    (folder / "net.toml").write_text('seq_len = 16\n[params]\nwidth = [1, 2]\nkind = ["a b"]\n')
    launcher = Scripted(lambda case: 0.01 if case.backend == "inductor" else 0.02)
    arguments = [f"--models-dir={folder}", "--param=width=7", "--mode=generate", "--new-tokens=3", "--p99=1s"]
    arguments += ["--backend=eager,inductor", "--compile-options={'a': None, 'b': True}", "--batch-size=4"]
    result = tune(launcher, *arguments, model="net")
    case = winner(result)
    proof = next(job["case"] for job in launcher.jobs if job["budget"]["min_rounds"] == 459)
    assert (case, case.backend) == (wire.from_json(Case, proof), "inductor")
    assert read_toml(Path("best.toml"))["models_dir"] == [str(folder)]

    launcher.calls.clear()
    monkeypatch.setattr(launcher, "info", lambda case: {})
    words = shlex.split(next(line for line in result.out.splitlines() if "stepbench run" in line))
    assert cli.main(words[1:]) == 0
    assert [wire.from_json(Case, job["case"]) for job in launcher.jobs] == [case]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("--p99=50", "with its unit"),
        ("--p99=0ms", "above 0"),
        ("--max-memory=1,5GiB", "1.5GB"),
        ("--time-budget=soon", "--time-budget"),
        ("--token-p99=5ms", "--mode generate"),
        ("--mode=train,eval", "one value for --mode"),
        ("--suite=gpu-compare", "own protocol"),
        ("--output=missing/best.toml", "cannot write"),
        (f"--output={harness.PLANTED / 'tiny.toml'}", "a model's own files"),
    ],
)
def test_bad_input(tune, argument, words):
    launcher = Scripted(linear)
    tune(launcher, f"--models-dir={harness.PLANTED}", argument).refused(words)
    assert launcher.jobs == []


@pytest.mark.parametrize(
    ("speeds", "text"),
    [
        ((1.254, 1.231, 1.272), "1.25x (1.23 to 1.28)"),
        ((2.137, 1.76, 2.61), "2.1x (1.7 to 2.7)"),
        ((1.137, 1.02, 1.271), "1.14x (1.02 to 1.28)"),
        ((23.4, 19.5, 28.1), "23x (19 to 29)"),
    ],
)
def test_a_gain_has_the_digits_that_its_interval_supports(speeds, text):
    ratio, high, low = (1 / each for each in speeds)
    assert gain(Interval(ratio, low, high)) == text


def test_it_names_the_values_that_it_had_no_time_to_try(tune):
    result = tune(Scripted(linear), "--mode=train", "--optimizer=sgd,adamw_fused", "--time-budget=3s")
    assert "adamw_fused" in result.out.partition("never tried: ")[2].splitlines()[0]
