"""The intervals, by seeded simulation."""

import math
import random

import pytest

from stepbench.verdict import intervals, paired, stalls

NOISES = {
    "normal": lambda rng, size: rng.gauss(0, size),
    "heavy-tailed": lambda rng, size: rng.gauss(0, size * (4 if rng.random() < 0.1 else 1)),
}


def ab_run(rng, change, noise, threshold, cases=1, pairs=12):
    test = paired.SequentialTest(threshold, paired.Allowance(pairs), cases)
    return test.run(lambda: paired.PairResult(math.log(change) + noise(rng), seconds=1))


def processes(rng, count, median, spread):
    centres = [median * math.exp(rng.gauss(0, spread)) for _ in range(count)]
    return [[centre * math.exp(rng.gauss(0, 0.01)) for _ in range(5)] for centre in centres]


def test_same_takes_the_same_evidence_however_many_cases_there_are():
    def runs(change, cases):
        return [ab_run(random.Random(n), change, lambda r: r.gauss(0, 0.02), 0.05, cases) for n in range(400)]

    alike = [
        one == many for one, many in zip(runs(1, 1), runs(1, 10), strict=True) if one.verdict(0.05) == "same"
    ]
    assert len(alike) > 390 and all(alike)
    assert sum(each.verdict(0.05) == "same" for each in runs(1.05, 10)) <= 0.025 * 400


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("size", [0.01, 0.05, 0.2])
def test_coverage_with_repeated_looks(noise, size):
    rng = random.Random(1)
    found = [ab_run(rng, 1.03, lambda r: NOISES[noise](r, size), 0.03, pairs=24) for _ in range(400)]
    assert sum(each.low <= 1.03 <= each.high for each in found) / len(found) >= 0.945


@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_in_runs_of_25_cases(noise):
    """With a gate far below the noise, only the interval guards against a false alarm."""
    rng = random.Random(2)

    def alarm():
        found = (
            ab_run(rng, 1, lambda r: NOISES[noise](r, 0.05), 0.001, cases=25, pairs=10) for _ in range(25)
        )
        return any(each.verdict(0.001) == "slower" for each in found)

    assert sum(alarm() for _ in range(100)) <= 5


@pytest.mark.parametrize("pairs", [4, 10, 14, 30, 200])
def test_the_looks_of_an_unsure_run_spend_alpha_exactly(pairs):
    spent = []

    def unsure(interval, alpha):
        spent.append(alpha)
        return False

    paired.SequentialTest(0.03, paired.Allowance(pairs), cases=7).run(lambda: paired.PairResult(0, 1), unsure)
    assert min(spent) > 0
    assert sum(spent) == pytest.approx(intervals.ALPHA / 7)


def test_a_small_slowdown_is_found_and_the_same_code_is_cleared():
    rng = random.Random(3)
    for change, verdict in ((1.05, "slower"), (1, "same"), (0.95, "faster")):
        found = [ab_run(rng, change, lambda r: r.gauss(0, 0.015), 0.03).verdict(0.03) for _ in range(200)]
        assert found.count(verdict) >= 190


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (5, 1), (3, 8), (5, 5)])
def test_coverage_against_a_saved_baseline(counts):
    rng = random.Random(4)
    sides = [(processes(rng, counts[0], 1.1, 0.05), processes(rng, counts[1], 1, 0.05)) for _ in range(1000)]
    found = [intervals.unpaired(new, old, 1) for new, old in sides]
    assert sum(each.low <= 1.1 <= each.high for each in found) / len(found) >= 0.94


def test_false_alarms_against_saved_baselines_of_100_cases():
    rng = random.Random(5)

    def verdict():
        return intervals.unpaired(processes(rng, 3, 1, 0.05), processes(rng, 3, 1, 0.05), 100).verdict(0.05)

    assert sum(any(verdict() == "slower" for _ in range(100)) for _ in range(100)) <= 5


def test_time_that_settled_cases_leave_goes_to_an_undecided_one():
    def seconds(allowance, settles, pair_seconds=1):
        taken = []
        paired.SequentialTest(0.05, allowance).run(
            lambda: taken.append(1) or paired.PairResult(0, pair_seconds), lambda *_: settles
        )
        return len(taken) * pair_seconds

    shared, fixed = paired.Allowance(), paired.Allowance(10)
    assert [seconds(shared, settles) for settles in (False, False, True, True, False)] == [120, 30, 4, 4, 82]
    assert seconds(shared, False, pair_seconds=15) == 105  # slow pairs are not left at four
    assert [seconds(fixed, settles) for settles in (True, False)] == [4, 10]


def test_a_change_of_the_machines_speed_is_no_stall():
    steps = [1.0] * 20 + [1.8] * 20 + [1.0] * 20
    assert stalls.share_alone(steps) == 0
    assert not stalls.are_uneven([1.1 * each for each in steps], steps, 0.01)
    assert stalls.share_alone([1.0] * 9 + [11.0] + [1.0] * 10) == pytest.approx(1 / 3)


@pytest.mark.parametrize(("threshold", "uneven"), [(0.03, True), (0.1, False)])
def test_a_small_stall_shows_beside_the_other_side(threshold, uneven):
    rng = random.Random(6)
    machine = [rng.uniform(1, 1.4) for _ in range(20)]
    candidate = [each * rng.gauss(1, 0.01) * (1.3 if n % 10 == 9 else 1) for n, each in enumerate(machine)]
    assert stalls.share_alone(candidate) == 0
    assert stalls.are_uneven(candidate, machine, threshold) == uneven


@pytest.mark.parametrize(
    ("places", "period"),
    [(range(4, 60, 10), 10), ([4, 14, 30, 44, 54], None), ([4, 14, 24], None), ([20, 50], None)],
    ids=["regular", "irregular", "it stops", "too few to tell"],
)
def test_the_period_of_stalls(places, period):
    assert stalls.period([3.0 if n in places else 1.0 for n in range(60)], [1.0] * 60) == period
