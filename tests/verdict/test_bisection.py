"""The search, by seeded simulation."""

import math
import random

import pytest

from stepbench.verdict import bisection
from stepbench.verdict.paired import PairResult


def search(rng, levels, noise=0.02, wild=0.0, broken=(), threshold=0.05):
    """`levels` is each build's time. A `wild` pair has five times the noise."""
    taken = []

    def take(base, probe):
        for index in {base, probe} & set(broken):
            raise bisection.Broken(index)
        taken.append(probe)
        error = rng.gauss(0, noise * (5 if rng.random() < wild else 1))
        value = math.log(levels[probe] / levels[base]) + error
        return PairResult(value, seconds=3)

    return bisection.Search(take, threshold, 120).run(len(levels))[1], len(taken)


def steps(count, **factors):
    return [math.prod(f for at, f in factors.items() if index >= int(at[2:])) for index in range(count)]


@pytest.mark.parametrize(
    ("noise", "wild", "least_right"), [(0.02, 0.0, 97), (0.03, 0.1, 95), (0.06, 0.1, 85)]
)
def test_the_named_commit_is_wrong_at_most_one_time_in_twenty(noise, wild, least_right):
    rng, right, wrong = random.Random(1), 0, 0
    for _ in range(100):
        culprit = rng.randint(1, 32)
        broken = rng.sample([i for i in range(1, 32) if i not in (culprit - 1, culprit)], 3)
        # Each build has a little luck of its own, which no number of pairs averages out.
        levels = [(1.08 if i >= culprit else 1) * math.exp(rng.gauss(0, 0.003)) for i in range(33)]
        found, _ = search(rng, levels, noise, wild, broken)
        if found and found[0].is_culprit:
            right, wrong = right + (found[0].bad == culprit), wrong + (found[0].bad != culprit)
    assert right >= least_right and wrong <= 0.05 * (right + wrong)


def test_ends_that_do_not_differ_name_nothing():
    rng = random.Random(2)
    assert not any(search(rng, [1] * 33, 0.03, 0.1)[0] for _ in range(100))


def test_a_change_among_broken_builds_gives_their_range():
    (found,), _ = search(random.Random(3), steps(20, at8=1.2), broken=(7, 8))
    assert (found.good, found.bad, found.is_culprit) == (6, 9, False)
    assert found.probability >= 0.95


def test_two_steps_are_both_found_and_the_larger_is_first():
    rng = random.Random(4)
    runs = [search(rng, steps(33, at5=1.08, at21=1.12), 0.01)[0] for _ in range(40)]
    assert [[each.bad for each in found if each.is_culprit] for found in runs].count([21, 5]) >= 38


def test_a_steady_drift_has_no_culprit():
    rng = random.Random(5)
    for _ in range(10):
        found, _ = search(rng, [1.003**index for index in range(33)], 0.01)
        assert found and not any(each.is_culprit for each in found)


def test_an_exact_figure_is_searched_around_broken_builds():
    def is_bad(index):
        if index in (3, 4, 10):
            raise bisection.Broken(index)
        return index >= first

    found = {}
    for first in range(1, 16):
        found[first] = bisection.exact(16, is_bad, lambda good, bad: None)
    apart = {3: (2, 5), 4: (2, 5), 5: (2, 5), 10: (9, 11), 11: (9, 11)}
    assert found == {first: (first - 1, first) for first in range(1, 16)} | apart
