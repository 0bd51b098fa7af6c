"""The A/B scheduler and the other side's options, against scripted workers."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from ab_fakes import GATE, SPEC, steady, task, through_options
from fake_worker import FakeLauncher, FakeWorker
from stepbench.catalog.selection import Selection
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.launch.ab import pair
from stepbench.launch.ab.abtest import ABTest
from stepbench.launch.ab.options import AgainstOptions
from stepbench.launch.builds.build import BuildEnvironment
from stepbench.verdict.gate import Gate
from stepbench.verdict.paired import Allowance

CPU = {"device": "cpu", "precision": "fp32", "mode": "eval"}
SLICED_AWAY = {"cpu_seconds": 0.02, "start": 0, "end": 0}


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(pair, "CHANCE", random.Random(0))


def compare(ours, theirs, seconds=None, gate=GATE, **settings):
    return gate.decide(ABTest("other", gate, Allowance(seconds), **settings).run(task(ours), task(theirs)))


def calls(launcher, name):
    return [arguments for called, arguments in launcher.calls if called == name]


def failing(status, reason):
    def fail(*_, **__):
        raise CaseFailed(status, reason)

    return fail


def stalling(period, total):
    return lambda case, n: 0.01 * (1 + period * (total - 1) * (n % period == period - 1))


@pytest.mark.parametrize("obstacle", [None, "sleeps or waits"])
@pytest.mark.parametrize("period", [2, 3, 4, 10, 40])
def test_a_stall_that_doubles_the_total_is_slower_and_its_row_agrees(period, obstacle):
    outcome = compare(FakeLauncher(stalling(period, 2), obstacle=obstacle), FakeLauncher())
    found = outcome.comparison
    assert found.verdict == "slower" and found.failures
    assert found.ratio == pytest.approx(2, rel=0.12)
    shown = getattr(outcome.measurement, found.statistic)
    assert shown / found.baseline_median == pytest.approx(found.ratio)
    assert found.baseline_median == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("period", [2, 3, 4, 10, 40])
def test_a_small_stall_is_never_same_unless_both_sides_have_it(period):
    assert compare(FakeLauncher(stalling(period, 1.15)), FakeLauncher()).comparison.verdict == "slower"
    both = compare(*(FakeLauncher(stalling(period, 1.15)) for _ in range(2)))
    assert both.comparison.verdict == "same"


def test_faster_steps_do_not_excuse_a_stall():
    found = compare(FakeLauncher(stalling(10, 3)), FakeLauncher(steady(0.015))).comparison
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(2, rel=0.1))


@pytest.mark.parametrize(("seconds", "steps"), [(0.025, 128), (0.05, 100), (0.15, 48), (2, 5)])
def test_same_says_how_many_steps_in_a_row_it_saw(seconds, steps):
    found = compare(FakeLauncher(steady(seconds)), FakeLauncher(steady(seconds))).comparison
    assert found.verdict == "same" and steps <= found.steps_in_a_row <= steps + 4


def test_a_long_stall_in_every_hundredth_step_is_slower():
    found = compare(
        FakeLauncher(lambda case, n: 0.025 + 4 * (n % 100 == 99)), FakeLauncher(steady(0.025))
    ).comparison
    assert (found.verdict, found.statistic) == ("slower", "mean")


def test_an_unsure_estimate_past_the_gate_gets_as_many_pairs_again_and_then_fails():
    speeds = itertools.cycle([0.008, 0.016])
    unsteady = FakeLauncher(
        lambda case, n: unsteady.speed if n else setattr(unsteady, "speed", next(speeds)) or 0.01
    )
    found = compare(unsteady, FakeLauncher(), seconds=0).comparison
    assert (found.verdict, len(found.baseline_samples)) == ("unsure", 8)
    assert "raise --against-time" in found.failures[0]


def test_the_counts_and_the_answer_take_one_process_each():
    ours, theirs = FakeLauncher(steady(0.02)), FakeLauncher()
    started = []
    theirs._new_worker = lambda case, *_: started.append(case) or FakeWorker(theirs)
    assert compare(ours, theirs).comparison.verdict == "slower"
    assert [each["job"]["budget"]["counts"] for each in calls(ours, "prepare")] == [
        True,
        False,
        False,
        False,
    ]
    assert len(list(filter(None, started))) == 4 + 2
    assert calls(theirs, "compare_answer") and calls(theirs, "lines")


@pytest.mark.parametrize("side", [0, 1])
def test_a_side_that_slices_would_misjudge_gets_whole_steps(side):
    sides = [FakeLauncher(), FakeLauncher()]
    assert compare(*sides).comparison.method == "sliced"
    sides[side] = FakeLauncher(obstacle="reads the clock")
    found = compare(*sides).comparison
    assert found.method == "interleaved" and not calls(sides[side], "sliced_sample")
    assert f"as the {pair.NAMES[side]}'s step reads the clock" in found.notes[0]


def test_a_wait_that_shows_late_voids_the_slices_so_far():
    answers = iter([None, "sleeps or waits"])
    ours = FakeLauncher(
        steady(0.02), obstacle=lambda steps: next(answers), sliced_sample=lambda steps: SLICED_AWAY
    )
    found = compare(ours, FakeLauncher()).comparison
    assert (found.method, found.ratio) == ("interleaved", pytest.approx(2))


def test_slices_give_the_ratio_and_whole_steps_the_time():
    def lengthened(launcher, by):
        launcher.answers["sliced_sample"] = lambda steps: {"cpu_seconds": steps * by, "start": 0, "end": 0}
        return launcher

    outcome = compare(lengthened(FakeLauncher(steady(0.02)), 0.033), lengthened(FakeLauncher(), 0.03))
    assert outcome.comparison.ratio == pytest.approx(1.1) and set(outcome.measurement.samples) == {0.02}
    assert {sample for each in outcome.comparison.baseline_samples for sample in each} == {0.01}


def test_a_check_of_a_statistic_has_as_many_samples_on_each_side():
    outcome = compare(FakeLauncher(), FakeLauncher(), gate=Gate.parse([], ["min:5%"]))
    assert len(outcome.measurement.samples) == sum(map(len, outcome.comparison.baseline_samples))


def test_one_stall_of_the_machines_costs_one_long_pair():
    clock = itertools.count()
    found = compare(FakeLauncher(lambda case, n: 0.01 + 0.1 * (next(clock) == 80)), FakeLauncher()).comparison
    assert (found.verdict, found.statistic, len(found.baseline_samples)) == ("same", "median", 4)


def test_progress_has_the_estimate_and_its_interval():
    lines = []
    compare(FakeLauncher(steady(0.011)), FakeLauncher(), status=lines.append)
    assert lines == [f"+10.0% (+10.0% to +10.0%) after {count} pairs" for count in (2, 3, 4)]


def test_a_wrong_answer_is_invalid_however_fast_unless_it_is_meant():
    wrong = {"error": None, "problem": "output differs", "unchecked": None}
    sides = FakeLauncher(), FakeLauncher(steady(0.03), compare_answer=wrong)
    outcome = compare(*sides)
    assert (outcome.status, outcome.measurement, outcome.comparison.verdict) == (
        "invalid",
        None,
        "incomparable",
    )
    assert "--no-check-outputs" in outcome.reason
    meant = compare(*sides, check_outputs=False)
    assert (meant.failed, meant.comparison.verdict) == (False, "faster")
    assert "the outputs were not compared (--no-check-outputs)" in meant.comparison.notes


@pytest.mark.parametrize("status", ["error", "oom", "crashed"])
def test_a_check_that_cannot_be_made_is_a_note(status):
    outcome = compare(FakeLauncher(export_answer=failing(status, "no way")), FakeLauncher())
    assert (outcome.failed, outcome.comparison.verdict) == (False, "same")
    assert "the outputs were not compared: no way" in outcome.comparison.notes


@pytest.mark.parametrize(
    ("status", "reason", "note"),
    [
        ("oom", "out of memory", "do not fit in memory"),
        ("error", "CUDA error: CUDA-capable device(s) is/are busy or unavailable", "one process at a time"),
    ],
)
def test_sides_that_cannot_be_alive_together_alternate(status, reason, note):
    holders = set()

    class Jealous(FakeWorker):
        def prepare(self, job):
            if holders:
                raise CaseFailed(status, reason)
            holders.add(self)
            return super().prepare(job)

        def close(self):
            holders.discard(self)

    sides = FakeLauncher(stalling(4, 2)), FakeLauncher()
    for side in sides:
        side._new_worker = lambda *_, side=side: Jealous(side)
    found = compare(*sides).comparison
    assert (found.method, found.verdict, found.ratio) == ("alternated", "slower", pytest.approx(2))
    assert note in " ".join(found.notes) and "the profile failed" not in " ".join(found.notes)


def test_a_side_that_does_not_run_cannot_pass():
    broken = compare(FakeLauncher(), FakeLauncher(failing("invalid", "NaN")))
    assert (broken.comparison.verdict, broken.failed) == ("incomparable", True)
    gone = compare(FakeLauncher(failing("skipped", "no such operator")), FakeLauncher())
    assert (gone.comparison.verdict, gone.failed) == ("missing", True)


def test_steps_of_other_sizes_are_compared_by_the_item():
    launcher = FakeLauncher(lambda case, n: 0.01 * case.batch_size)
    outcome = GATE.decide(
        ABTest("other", GATE).run(task(launcher, batch_size=2), task(launcher, batch_size=4))
    )
    assert (outcome.comparison.verdict, outcome.comparison.baseline_median) == ("same", pytest.approx(0.02))
    assert any("4 items and takes 40 ms" in note for note in outcome.comparison.notes)


def their_case(arguments, options, **own):
    selection = Selection.parse(CPU | options)
    ours = replace(task(FakeLauncher()), case=replace(next(selection.cases_of(SPEC)), **own))
    return AgainstOptions.read({"against_args": arguments}, selection).counterpart(ours, selection).case


@pytest.mark.parametrize(
    ("arguments", "ours", "same_as"),
    [
        ("--world-size 2", {}, {"world_size": 2}),
        ("--world-size 2", {"world_size": 2}, {"world_size": 2}),
        ("--backend eager", {"backend": "inductor", "compile_mode": "max-autotune"}, {}),
        ("--quantize none", {"quantize": "int8"}, {}),
        ("--no-channels-last", {"channels_last": True, "threads": 2}, {"threads": 2}),
    ],
)
def test_the_other_side_is_the_case_that_its_options_would_select(arguments, ours, same_as):
    assert their_case(arguments, ours) == next(Selection.parse(CPU | same_as).cases_of(SPEC))


def test_the_other_side_keeps_the_axes_that_a_benchmark_set_itself():
    assert their_case("--precision bf16", {}, backend="inductor").backend == "inductor"
    assert their_case("--backend eager", {}, backend="inductor").backend == "eager"


def test_a_models_dir_that_lacks_the_model_is_new(tmp_path):
    (tmp_path / "renamed.py").touch()
    launcher = FakeLauncher()
    outcome = through_options({"against_args": f"--models-dir {tmp_path}"}, task(launcher))
    assert outcome.comparison.verdict == "new" and "no model called probe" in outcome.comparison.notes[0]
    assert len(calls(launcher, "prepare")) == 1


@pytest.mark.parametrize(("theirs", "verdict"), [("/new/net.py", "incomparable"), ("/old/net.py", "same")])
def test_a_baseline_that_runs_the_candidates_files_cannot_pass(monkeypatch, theirs, verdict):
    monkeypatch.setattr(BuildEnvironment, "launcher", lambda *_: FakeLauncher(imports=[SPEC.path, theirs]))
    ours = task(FakeLauncher(imports=[SPEC.path, "/new/net.py"]))
    found = through_options({"against_env": "PYTHONPATH=/hunter2"}, ours).comparison
    assert (found.verdict, bool(found.failures)) == (verdict, verdict != "same")
    assert ("the candidate imported /new/net.py; the baseline /old/net.py" in found.notes) == (
        verdict == "same"
    )
    assert "hunter2" not in repr(found)


def test_the_identity_follows_a_value_and_holds_no_secret():
    sides = [
        AgainstOptions.read({"against": f"pip:x @ https://me:{each}@host.invalid/x.whl", **more}, Selection())
        for each, more in (("hunter2", {}), ("hunter3", {}), ("hunter2", {"against_env": "A=hunter2"}))
    ]
    sides.append(replace(sides[-1], variables={"A": "hunter3"}))
    identities = {json.dumps(side.identity) for side in sides}
    assert len(identities) == 4 and "hunter" not in str(identities)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"against": "main"}, "git:REF"),
        ({"against": "git:"}, "git:main"),
        ({"against": "pip:--index-url=x"}, "PIP_INDEX_URL"),
        ({"against": "pip:./absent.whl"}, "no such file"),
        ({"against_env": "A=1", "against_build": "make"}, "needs --against git:REF"),
        ({"against_args": "--batch-size 1,2"}, "one value"),
    ],
)
def test_bad_options_are_refused(given, words):
    with pytest.raises(UsageError, match=words):
        AgainstOptions.read(given, Selection())
