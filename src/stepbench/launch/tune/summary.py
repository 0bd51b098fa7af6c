"""The answer of `stepbench tune`: the winner, and what each setting gained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepbench.launch.tune.bounds import Bound
from stepbench.launch.tune.search import Step
from stepbench.launch.tune.text import gain, phrase, words
from stepbench.launch.tune.trials import Trial, Trials
from stepbench.launch.tune.tuner import Result
from stepbench.report.blocks import Block
from stepbench.report.numbers import counted, figure
from stepbench.report.table import Table


def summary(result: Result, trials: Trials) -> list[Block]:
    notes = list(_notes(result, trials))
    if result.best is None:
        return [_nearest(result, trials), notes]
    gains = Table(["change", "in place of", "throughput gained"], list(map(_row, result.steps)))
    return [_winner(result, result.best, trials), gains, notes]


def _winner(result: Result, best: Trial, trials: Trials) -> list[str]:
    measurement, default = best.measurement, trials.known[trials.space.default]
    assert measurement is not None
    lines = [f"{'best' if result.confirmed else 'best so far, not confirmed'}: {phrase(best.setting)}"]
    lines.append(f"  throughput {figure(measurement.throughput)} {measurement.unit}")
    lines += _readings(best, trials.bounds)
    if result.answer:
        lines.append(f"  lossy: against fp32, {result.answer}")
    if (quantized := measurement.metrics.quantization) and quantized.output_error is not None:
        lines.append(f"  quantising alone moves the output by {quantized.output_error:.2g} of its size")
    if best.setting == default.setting:
        lines.append("  this is the default: nothing within the bounds was shown to be faster")
    elif result.against_default:
        lines.append(f"  against the default ({phrase(default.setting)}): {gain(result.against_default)}")
    if default.load > 1:
        lines.append(f"  the default is ruled out: {trials.describe(default)}")
    lines += [f"  warning: {warning}" for warning in measurement.warnings if result.confirmed]
    return lines


def _row(step: Step) -> list[str]:
    if step.comparison:
        gained = gain(step.comparison)
    else:
        gained = "chosen to meet the bounds" if step.forced else "no time to measure it alone"
    return [
        words(step.after.changes_from(step.before)),
        words(step.before.changes_from(step.after)),
        gained,
    ]


def _readings(trial: Trial, bounds: Sequence[Bound]) -> Iterator[str]:
    assert trial.measurement is not None
    for bound, load in zip(bounds, trial.loads, strict=True):
        reading = bound.read(trial.measurement.metrics)
        if load > 1:
            yield f"  {reading}, which is {load - 1:.1%} over the bound of {bound.allowed}"
        elif reading and reading.whole:
            yield f"  {reading}, within {bound.allowed}"
        elif bound.given:
            yield f"  {bound.label} is unknown{f' ({reading})' if reading else ''}"


def _nearest(result: Result, trials: Trials) -> list[str]:
    """One whose p99 was never measured only seems near, so it comes after those that were held to it."""
    measured = [trial for trial in trials.known.values() if trial.measurement]
    held = [trial for trial in measured if trial.setting in result.rejected]
    near = min(held or measured, key=lambda trial: trial.load, default=None)
    lines = [f"no setting was shown to meet the bounds{' so far' * result.interrupted}"]
    if near:
        lines += [f"nearest: {phrase(near.setting)}", *_readings(near, trials.bounds)]
    return lines


def _notes(result: Result, trials: Trials) -> Iterator[str]:
    for setting, why in result.rejected.items():
        if not (result.best and result.best.setting == setting):
            yield f"failed its confirmation: {phrase(setting)}: {why}"
    for step in result.unsettled:
        change, _, gained = _row(step)
        yield f"may be faster: {change}, {gained}; to settle it, raise --time-budget or use a quieter machine"
    if untried := [words(move) for move in trials.untried()]:
        yield f"never tried: {'; '.join(untried)}"
    ending = "; the time ran out before the search ended, see --time-budget"
    ran_out = trials.cut_short and not result.interrupted
    yield f"{counted(len(trials.known), 'setting')} tried in {trials.clock.spent:.0f} s{ending * ran_out}"
