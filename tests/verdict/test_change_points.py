"""Steps in simulated series."""

import numpy as np
import pytest

from stepbench.verdict.change_points import find_change_points

TRIALS = 100


def drifting(chance, count):
    """Each value shares half of its luck with the one before."""
    return np.convolve(chance.normal(size=count + 19), 0.5 ** np.arange(20), "valid")


NOISES = {
    "normal": lambda chance, count: chance.normal(size=count),
    "heavy tails": lambda chance, count: chance.standard_t(3, count),
    "only slower": lambda chance, count: chance.exponential(size=count),
    "spikes": lambda chance, count: chance.normal(size=count) + 10 * (chance.random(count) < 0.08),
    "drifting": drifting,
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("count", [10, 30, 100])
def test_at_most_one_series_of_noise_in_twenty_has_a_step(noise, count):
    chance = np.random.default_rng(count)
    found = [find_change_points(np.exp(0.05 * NOISES[noise](chance, count))) for _ in range(TRIALS)]
    assert sum(map(bool, found)) <= 0.05 * TRIALS


@pytest.mark.parametrize(
    ("count", "at", "ratio", "noise"), [(8, 4, 1.3, 0.01), (60, 30, 1.05, 0.02), (100, 60, 0.8, 0.1)]
)
def test_a_step_is_found_with_its_size_and_place(count, at, ratio, noise):
    chance, right = np.random.default_rng(count), 0
    for _ in range(TRIALS):
        steps = find_change_points(
            np.exp(noise * chance.normal(size=count)) * np.where(np.arange(count) < at, 1, ratio)
        )
        right += [s.earliest <= at <= s.latest and abs(s.ratio / ratio - 1) < 2 * noise for s in steps] == [
            True
        ]
    assert right >= 0.9 * TRIALS


def test_a_step_that_was_soon_undone_is_found_in_a_long_series():
    noise = np.exp(0.02 * np.random.default_rng(0).normal(size=1000))
    assert [step.index for step in find_change_points(noise * np.repeat([1, 1.3, 1], [500, 8, 492]), 50)] == [
        500,
        508,
    ]


@pytest.mark.parametrize(
    "values",
    [[], [1], [1, 2, 4], [5] * 9, [1] * 5 + [9] * 2 + [1] * 5, [1] * 20 + [1.02] * 20, [2] * 6 + [1]],
)
def test_short_flat_spiked_and_trifling_series_have_none(values):
    assert find_change_points(values) == []
