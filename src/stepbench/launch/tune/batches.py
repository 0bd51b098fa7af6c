"""Finds the batch sizes that are worth comparing, with the other settings held still."""

from __future__ import annotations

import math

from stepbench.launch.tune.space import Setting
from stepbench.launch.tune.trials import LEAST_GAIN, Trial, Trials

# Throughput has levelled off when a batch this many times as large has not added this much.
LEVEL_SPAN, LEVEL_GAIN = 4, 1.05
# Sizes between two powers of two come in this many steps, since kernels favour round ones.
STEPS_PER_DOUBLING = 8


def best_batches(trials: Trials, start: Setting) -> list[Trial]:
    """Those that fit, fastest first. If none does, the one that came nearest."""
    first = trials.screen(start)
    if first is None:
        return []
    if first.too_heavy or _upwards(trials, first) is first:
        _downwards(trials, first)
    if trials.space.any_batch:
        _up_to_the_bound(trials, start)
    family = _family(trials, start)
    fitting = sorted(filter(trials.fits, family), key=lambda trial: -trial.speed)
    return fitting or [min(family, key=lambda trial: (trial.load, trial.setting.batch_size))]


def _family(trials: Trials, start: Setting) -> list[Trial]:
    family = [trial for setting, trial in trials.known.items() if setting.at(start.batch_size) == start]
    return sorted(family, key=_size)


def _size(trial: Trial) -> int:
    return trial.setting.batch_size


def _upwards(trials: Trials, first: Trial) -> Trial:
    """Returns the last that gained."""
    best = first
    for size in (size for size in trials.space.batches if size > _size(first)):
        trial = trials.screen(first.setting.at(size))
        if trial is None or trial.load > 1:
            break
        if trial.speed > best.speed * LEVEL_GAIN:
            best = trial
        elif size >= LEVEL_SPAN * _size(best):
            break
    return best


def _downwards(trials: Trials, first: Trial) -> None:
    """Until one fits, or else for as long as it gains, as it can where a smaller batch stays in the caches."""
    best = first
    for size in (size for size in reversed(trials.space.batches) if size < _size(first)):
        trial = trials.screen(first.setting.at(size))
        if trial is None or not (trial.measurement or trial.too_heavy):
            return
        if first.load > 1 and trial.load <= 1:
            return
        if first.load > 1 or trial.speed > best.speed:
            best = trial
        elif 2 * size <= _size(best):
            return


def _up_to_the_bound(trials: Trials, start: Setting) -> None:
    """Where a bound ended the climb, the best batch lies between the last that fitted and the next."""
    while fitting := list(filter(trials.fits, family := _family(trials, start))):
        low = fitting[-1]
        high = next((trial for trial in family if _size(trial) > _size(low)), None)
        if high is None or not high.too_heavy or not _still_gains(fitting, high):
            return
        step = max(1, 2 ** int(math.log2(_size(low))) // STEPS_PER_DOUBLING)
        size = min(int(_crossing(trials, low, high)), _size(high) - 1) // step * step
        if size <= _size(low) or trials.screen(start.at(size)) is None:
            return


def _still_gains(fitting: list[Trial], high: Trial) -> bool:
    if high.measurement:
        return high.speed > max(trial.speed for trial in fitting) * (1 + LEAST_GAIN)
    halves = [trial.speed for trial in fitting if 2 * _size(trial) <= _size(fitting[-1])]
    return fitting[-1].speed > max(halves, default=0) * LEVEL_GAIN


def _crossing(trials: Trials, low: Trial, high: Trial) -> float:
    """Time and memory grow about in line with the batch. Running out of memory gives no measurement to go by."""
    shares = [
        (bound.aim - below) / (above - below)
        for bound, below, above in zip(trials.bounds, low.loads, high.loads, strict=True)
        if 1 < above < math.inf
    ]
    return _size(low) + min(shares, default=0.5) * (_size(high) - _size(low))
