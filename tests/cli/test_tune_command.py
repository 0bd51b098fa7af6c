"""`stepbench tune`, on scripted workers whose best setting is known, and on two planted models."""

import math
import random
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from tune_results import winner

import harness
from ab_fakes import SPEC
from fake_worker import FakeLauncher
from stepbench import CaseFailed
from stepbench.catalog.selection import Selection
from stepbench.catalog.toml_file import read_toml
from stepbench.cli import main as cli
from stepbench.cli import tune as front
from stepbench.core import values, wire
from stepbench.core.cases.case import Case
from stepbench.launch import sweep
from stepbench.launch.ab import pairs
from stepbench.launch.tune.text import gain
from stepbench.launch.tune.trials import Clock
from stepbench.verdict.intervals import Interval

MS, MIB = 1e-3, 2**20
MACHINE = {
    "pytorch_version": "2.14.1",
    "threads": 4,
    "devices": [
        {"device": "cpu", "name": "Chip"},
        {"device": "cuda:0", "name": "Card", "memory_bytes": 8192 * MIB},
    ],
}


class Scripted(FakeLauncher):
    """`seconds(case)` is a step, and `tail(case)` every 50th. Each process takes a second of the search's time."""

    def __init__(self, seconds, tail=None, memory=None, noise=0.0, extra=lambda case: {}, **answers):
        super().__init__(self._step, self._info, environment=MACHINE, **answers)
        self.seconds, self.tail, self.memory, self.extra = seconds, tail or seconds, memory, extra
        self.noise, self.chance, self.luck = noise, random.Random(0), {}

    @property
    def jobs(self):
        return [arguments["job"] for name, arguments in self.calls if name == "prepare"]

    def tried(self, axis):
        return {job["case"][axis] for job in self.jobs}

    def _step(self, case, n):
        if n == 0:
            self.luck[case] = self.chance.lognormvariate(0, self.noise)
        return self.seconds(case) * self.luck[case]

    def _info(self, case):
        info = dict(self.extra(case))
        if self.memory:
            key = "resident_bytes" if case.device == "cpu" else "peak_memory_bytes"
            info |= {key: self.memory(case), "memory_method": 2}
        if case.latency:
            steps = range(1, self.jobs[-1]["budget"]["min_rounds"] + 1)
            info["latency_seconds"] = [(self.seconds if n % 50 else self.tail)(case) for n in steps]
        return info


@pytest.fixture
def tune(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.setattr(pairs, "CHANCE", random.Random(0))

    def run(launcher, *arguments, model="resnet18"):
        Path("best.toml").unlink(missing_ok=True)
        for module in (front, sweep):
            monkeypatch.setattr(module, "Launcher", lambda **_: launcher)
        monkeypatch.setattr(front, "Clock", lambda seconds: Clock(seconds, lambda: len(launcher.jobs)))
        code = cli.main(["tune", model, "-o", "best.toml", *arguments])
        return harness.Result(code, *capsys.readouterr(), tmp_path)

    return run


def linear(case):
    return (20 + case.batch_size) * MS


def only_batch(case):
    return linear(case) * (
        1 if (case.threads, case.backend, case.channels_last) == (4, "eager", False) else 1.5
    )


def test_it_finds_each_setting_and_says_what_it_gained(tune):
    def seconds(case):
        layout, threads = 0.8 if case.channels_last else 1, {4: 1, 2: 0.9, 1: 2}[case.threads]
        return max(8, case.batch_size) * MS * layout * threads * (0.5 if case.backend == "inductor" else 1)

    result = tune(launcher := Scripted(seconds))
    case = winner(result)
    assert (case.batch_size, case.channels_last, case.threads, case.backend) == (8, True, 2, "inductor")
    gains = [line.split("  ")[-1].split()[0] for line in result.out.splitlines() if "x (" in line][1:]
    assert gains == ["4.00x", "1.25x", "1.11x", "2.00x"]
    assert "against the default (batch 2, fp32, 4 threads, eager): 11.11x" in result.out
    assert max(launcher.tried("batch_size")) == 32  # it had levelled off
    assert (launcher.tried("precision"), launcher.tried("quantize")) == ({"fp32"}, {None})


def test_the_steps_of_p99_go_to_the_winner_alone(tune):
    result = tune(launcher := Scripted(only_batch), "--p99", "50ms")
    case = winner(result)
    assert (case.batch_size, case.latency) == (24, True)
    assert [job["case"]["batch_size"] for job in launcher.jobs if job["budget"]["min_rounds"] > 7] == [24]
    assert "p99 44.0 ms, within 50.0 ms" in result.out


def test_a_leader_whose_tail_fails_gives_way_to_the_next_best(tune):
    launcher = Scripted(only_batch, tail=lambda case: 1.0 if case.batch_size > 8 else only_batch(case))
    result = tune(launcher, "--p99=50ms", "--batch-size=4,8,16,64")
    assert winner(result).batch_size == 8
    assert "failed its confirmation: batch 16" in result.out


def test_a_faster_setting_with_a_bad_tail_at_every_batch_loses(tune):
    def seconds(case):
        return linear(case) / (1.5 if case.channels_last else 1)

    launcher = Scripted(seconds, tail=lambda case: 1.0 if case.channels_last else seconds(case))
    case = winner(tune(launcher, "--p99=50ms", "--batch-size=8,16", "--backend=eager"))
    assert (case.batch_size, case.channels_last) == (16, False)


def test_a_bound_that_only_two_changes_together_meet(tune):
    def seconds(case):
        return (100 + case.batch_size) * MS / (1 + case.channels_last) / (1 + (case.backend != "eager"))

    result = tune(Scripted(seconds), "--p99=30ms")
    assert (winner(result).channels_last, winner(result).backend) == (True, "inductor")
    assert "the default is ruled out" in result.out
    assert result.out.count("2.00x (") == 2


def test_a_change_that_only_luck_brought_within_the_bounds_is_taken_out(tune):
    def seconds(case):
        lucky = case.channels_last and len(launcher.jobs) < 3
        return (0.08 if lucky else 0.1) / (4 if case.backend == "inductor" else 1)

    launcher = Scripted(seconds)
    case = winner(tune(launcher, "--p99=30ms", "--batch-size=1", "--threads=1"))
    assert any(job["case"]["channels_last"] and job["case"]["backend"] == "inductor" for job in launcher.jobs)
    assert (case.channels_last, case.backend) == (False, "inductor")


def test_when_nothing_meets_the_bounds_it_says_how_near_it_came(tune):
    result = tune(Scripted(only_batch), "--p99=10ms").expect(1)
    assert "nearest: batch 1," in result.out
    assert "p50 21.0 ms, which is 110.0% over the bound of 10.0 ms" in result.out
    assert not Path("best.toml").exists()


def test_a_figure_that_is_unknown_meets_no_bound(tune):
    assert "resident memory is unknown" in tune(Scripted(linear), "--max-memory=2GiB").expect(1).out
    slow = tune(Scripted(lambda case: 5.0), "--p99=10s", "--batch-size=1").expect(1)
    assert "p99 is unknown" in slow.out
    assert "raise --time-budget" in slow.out


@pytest.mark.parametrize(("device", "best"), [("cpu", 20), ("cuda", 18)])
def test_a_memory_bound_has_headroom_on_a_gpu(tune, device, best):
    launcher = Scripted(linear, memory=lambda case: case.batch_size * 100 * MIB)
    assert winner(tune(launcher, f"--device={device}", "--max-memory=2GiB")).batch_size == best


def test_running_out_of_memory_costs_a_trial_and_the_card_keeps_headroom(tune):
    def seconds(case):
        if case.batch_size > 81:
            raise CaseFailed("oom", "out of memory")
        return 0.1

    result = tune(Scripted(seconds, memory=lambda case: case.batch_size * 100 * MIB), "--device=cuda")
    assert winner(result).batch_size == 72
    assert "batch 128, fp32, eager: out of memory" in result.err


def test_a_slower_precision_wins_by_the_batch_that_it_makes_room_for(tune):
    launcher = Scripted(
        lambda case: 0.1 if case.precision == "fp32" else 0.14,
        memory=lambda case: case.batch_size * (64 if case.precision == "fp32" else 32) * MIB,
        compare_answer={"error": 0.004, "problem": None, "unchecked": None},
    )
    result = tune(launcher, "--max-memory=1GiB", "--precision=fp32,bf16")
    assert (winner(result).precision, winner(result).batch_size) == ("bf16", 32)
    assert "relative error 0.004" in result.out


def test_quantising_that_pays_only_when_compiled(tune):
    def seconds(case):
        return linear(case) * ({"eager": 3, "inductor": 0.5}[case.backend] if case.quantize == "int4" else 1)

    launcher = Scripted(
        seconds, extra=lambda case: {"quantization": {"output_error": 0.09}} if case.quantize else {}
    )
    result = tune(launcher, "--lossy", "--batch-size=4")
    assert (winner(result).quantize, winner(result).backend) == ("int4", "inductor")
    assert "moves the output by 0.09" in result.out


def test_a_lossy_setting_with_a_wrong_answer_does_not_win(tune):
    wrong = {"error": None, "problem": "output differs by 0.9 of its size", "unchecked": None}
    launcher = Scripted(lambda case: 0.01 if case.precision == "bf16" else 0.1, compare_answer=wrong)
    arguments = ["--precision=fp32,bf16", "--batch-size=4"]
    result = tune(launcher, *arguments)
    assert winner(result).precision == "fp32"
    assert "differs by 0.9" in result.out
    assert winner(tune(launcher, *arguments, "--no-check-outputs")).precision == "bf16"


def test_an_axis_that_is_given_limits_the_search(tune):
    arguments = ["--batch-size=3,5", "--threads=3", "--backend=eager", "--no-channels-last", "--mode=train"]
    launcher = Scripted(lambda case: linear(case) / (1 + case.optimizer.endswith("fused")))
    case = winner(tune(launcher, *arguments, "--optimizer=adamw,adamw_fused"))
    assert (case.mode, case.batch_size, case.optimizer) == ("train", 5, "adamw_fused")
    tried = [launcher.tried(axis) for axis in ("batch_size", "threads", "backend", "channels_last")]
    assert tried == [{3, 5}, {3}, {"eager"}, {False}]


@pytest.mark.parametrize("seed", range(6))
def test_it_comes_near_the_best_of_every_setting(tune, seed):
    chance = random.Random(seed)
    overhead, stretch = chance.uniform(1, 30) * MS, chance.uniform(1, 1.4)
    factors = {value: chance.choice([0.5, 0.8, 1, 1.2, 3]) for value in (True, "bf16", "inductor", 2)}
    p99, most = chance.uniform(50, 200) * MS, chance.uniform(200, 2000) * MIB

    def seconds(case):
        values = (case.channels_last, case.precision, case.backend, case.threads)
        return (overhead + case.batch_size * MS) * math.prod(factors.get(value, 1) for value in values)

    def memory(case):
        return case.batch_size * (8 if case.precision == "bf16" else 16) * MIB

    def speed(case):
        fits = seconds(case) * stretch <= p99 and memory(case) <= most
        return fits * case.batch_size / seconds(case)

    axes = {"precision": "fp32,bf16", "backend": "eager,inductor", "threads": "4,2"}
    every = Selection.parse(axes | {"mode": "eval", "device": "cpu", "batch_size": list(range(1, 251))})
    cases = [replace(case, channels_last=last) for case in every.cases_of(SPEC) for last in (False, True)]
    launcher = Scripted(seconds, lambda case: seconds(case) * stretch, memory)
    found = tune(launcher, f"--p99={p99}s", f"--max-memory={most}B", *(f"--{k}={v}" for k, v in axes.items()))
    assert speed(winner(found)) >= 0.95 * max(map(speed, cases))


def test_noise_invents_no_gain(tune):
    launcher = Scripted(lambda case: case.batch_size * 0.01, noise=0.1)
    for _ in range(4):
        assert "this is the default" in tune(launcher).expect(0).out


def test_a_gain_that_fresh_data_does_not_repeat_is_dropped(tune):
    def seconds(case):
        confirming = any(job["budget"]["max_time"] == 1 for job in launcher.jobs)
        return 0.01 if case.channels_last and not confirming else 0.02

    launcher = Scripted(seconds)
    result = tune(launcher, "--batch-size=2")
    assert not winner(result).channels_last
    assert "not shown to be faster than the default" in result.out


def test_a_model_that_ignores_its_batch_gains_nothing_from_a_larger_one(tune):
    launcher = Scripted(
        lambda case: 0.01, extra=lambda case: {"warnings": ["batch-ignored: no input holds it"]}
    )
    assert winner(tune(launcher)).batch_size == 2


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


def test_units_as_people_type_them():
    times = ["50ms", " 50 MS ", "0.05s", ".05 sec", "50000us", "50000\N{MICRO SIGN}s"]
    assert [values.latency(each, "") for each in times] == pytest.approx([0.05] * 6)
    assert {values.size(each, "") for each in ("2GiB", "2 gib", "2Gi", "2048MiB")} == {2**31}
    assert {values.size(each, "") for each in ("2GB", "2g", "2000 MB")} == {2e9}
    assert {values.seconds(each, "") for each in ("120", "120s", "2m", "2 min")} == {120}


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


def test_a_layout_that_changes_nothing_is_tried_once_and_never_wins(tune):
    launcher = Scripted(
        lambda case: linear(case) / (1 + case.channels_last),
        extra=lambda case: {"warnings": ["layout-unchanged: it is all text"] * case.channels_last},
    )
    assert not winner(tune(launcher)).channels_last
    assert sum(job["case"]["channels_last"] for job in launcher.jobs) == 1


def test_it_names_the_values_that_it_had_no_time_to_try(tune):
    result = tune(Scripted(linear), "--mode=train", "--optimizer=sgd,adamw_fused", "--time-budget=3s")
    assert "adamw_fused" in result.out.partition("never tried: ")[2].splitlines()[0]
