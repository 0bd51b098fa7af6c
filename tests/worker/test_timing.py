"""Warm-up and sampling, on made-up step times."""

import itertools
import random

import pytest

from stepbench import CaseFailed
from stepbench.core.cases.budget import Budget
from stepbench.worker.ranks.watchdog import Progress
from stepbench.worker.timing import growth, sampling


def steps(times):
    times = iter(times)
    return lambda count: sum(next(times) for _ in range(count)) / count


def test_warm_up_waits_for_the_time_to_settle():
    result = sampling.warm_up(steps(0.03 + 0.2 * 0.8**n for n in itertools.count()), Budget())
    assert result.settled
    assert result.step_seconds == pytest.approx(0.03, rel=0.05)


def test_warm_up_has_a_limit_that_a_slow_first_step_does_not_use_up():
    result = sampling.warm_up(steps(itertools.chain([780], itertools.cycle([1, 2]))), Budget())
    assert not result.settled
    assert 790 <= result.seconds <= 792


def test_warm_up_goes_past_skipped_updates():
    skipped = itertools.chain(range(10), itertools.repeat(9))
    assert sampling.warm_up(lambda _: 1.0, Budget(max_time=0), lambda: next(skipped)).steps == 10


@pytest.mark.parametrize("seconds", [1e-6, 0.003, 0.0199, 0.5])
def test_a_sample_lasts_20_ms_and_holds_whole_updates(seconds):
    size = sampling.steps_per_sample(seconds, Budget(), multiple=3)
    assert size * seconds >= 0.02
    assert size % 3 == 0


@pytest.mark.parametrize(
    ("seconds", "budget", "count"),
    [
        (0.125, Budget(), 8),
        (0.125, Budget(max_time=3), 24),
        (0.125, Budget(min_rounds=30), 30),
        (0.125, Budget(min_rounds=2, max_time=0), 2),
        (0.125, Budget(max_time=60, precision=0.01), 5),
        (2, Budget(), 5),
        (43, Budget(), 1),
        (43, Budget(min_rounds=5), 5),
    ],
)
def test_the_number_of_samples(seconds, budget, count):
    assert len(sampling.collect(lambda _: seconds, budget, 1)) == count


def is_refused(seconds_of_step, seed, loads):
    """On a machine whose load comes and goes, for a hundred steps at a time."""
    chance, numbers, times = random.Random(seed), itertools.count(), []

    def noisy(number):
        load = random.Random(1000 * seed + number // 100).choice(loads)
        return seconds_of_step(number) * (1 + load * chance.expovariate(1))

    def take(count):
        times.append(steps(map(noisy, numbers))(count))
        return times[-1]

    warmup = sampling.warm_up(take, Budget())
    samples = sampling.collect(take, Budget(), sampling.steps_per_sample(warmup.step_seconds, Budget()))
    try:
        growth.check(take, samples, min(times), next(numbers))
    except CaseFailed:
        return True
    return False


@pytest.mark.parametrize(
    ("seconds_of_step", "refused"),
    [
        (lambda n: 1e-3 + 5e-5 * n, True),
        (lambda n: 0.01 + 3e-4 * n, True),
        (lambda n: 0.005, False),
        (lambda n: 0.005 * (1 + (n > 150)), False),
        (lambda n: 0.005 * (2 - 0.998**n), False),
        (lambda n: 1e-3 + 5e-5 * min(n, 64), False),
        (lambda n: 1e-3 * (1 + n % 16), False),
        (lambda n: random.Random(n).uniform(1e-3, 0.1), False),
    ],
    ids=["cache", "slow cache", "steady", "new neighbour", "throttling", "sliding window", "cycle", "random"],
)
def test_only_a_step_that_keeps_growing_is_refused(seconds_of_step, refused):
    loads = [0, 0.1] if refused else [0, 0, 0.3, 1]
    assert {is_refused(seconds_of_step, seed, loads) for seed in range(10)} == {refused}


def watch(posts, seconds, lenient=False):
    progress = Progress(2, 0)
    verdicts = (progress.update(posts(now), now, lenient, out_of_time=False) for now in range(1, seconds))
    return next(filter(None, verdicts), None)


def test_the_watchdog_names_a_rank_that_lags_or_falls_silent():
    assert watch(lambda now: [[now, 8], [now, 7]], 60).startswith("rank 1 hung")
    assert watch(lambda now: [[1, 8], [now, 8]], 60).startswith("rank 0 hung")


def test_the_watchdog_bears_with_slow_steps_and_compiling():
    assert watch(lambda now: [[now, 8], [now, 8]], 600) is None
    assert watch(lambda now: [[now, now // 25 + 1], [now, now // 25]], 600) is None
    assert watch(lambda now: [[now, 8], [now, 7]], 600, lenient=True) is None
