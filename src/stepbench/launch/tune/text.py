"""What `stepbench tune` prints: a line for each measurement, then the winner and what each setting gained."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from stepbench.core.results.comparison import Comparison
from stepbench.launch.tune.bounds import Bound
from stepbench.launch.tune.search import Step
from stepbench.launch.tune.space import Setting
from stepbench.launch.tune.trials import LEAST_GAIN, Trial, Trials
from stepbench.launch.tune.tuner import Result
from stepbench.report.blocks import Block
from stepbench.report.numbers import BY_UNIT, counted, figure
from stepbench.report.table import Table
from stepbench.verdict.intervals import Interval

SWITCHES = {"channels_last": "channels-last", "autotune": "autotuning"}
UNSET = {"quantize": "no quantisation", "compile_mode": "the default compile mode"}
MOST_DECIMALS = 2


def phrase(setting: Setting) -> str:
    return _words({name: value for name, value in asdict(setting).items() if value})


def _words(values: Mapping[str, Any]) -> str:
    def word(name: str, value: Any) -> str:
        if name in SWITCHES:
            return "no " * (not value) + SWITCHES[name]
        if name == "threads":
            return counted(value, "thread")
        return f"batch {value}" if name == "batch_size" else str(value or UNSET[name])

    return ", ".join(word(name, value) for name, value in values.items())


def gain(comparison: Interval | Comparison) -> str:
    """Of throughput, to the digit that its interval leaves in doubt. The ends are rounded outwards."""
    assert comparison.ratio and comparison.low and comparison.high
    ratio, low, high = 1 / comparison.ratio, 1 / comparison.high, 1 / comparison.low
    for decimals in range(MOST_DECIMALS + 1):
        scale = 10**decimals
        ends = math.floor(round(low * scale, 6)) / scale, math.ceil(round(high * scale, 6)) / scale
        # Rounding must not hide which side of 1 it is on.
        if (high - low) * scale >= 2 and ends[0] > 0 and 1 not in ends:
            break
    low, high = ends
    return f"{ratio:.{decimals}f}x ({low:.{decimals}f} to {high:.{decimals}f})"


def trial_line(trial: Trial, bounds: Sequence[Bound]) -> str:
    found = trial.measurement
    if found is None:
        status, reason = trial.outcome.status, trial.outcome.reason
        return f"{phrase(trial.setting)}: {'out of memory' if status == 'oom' else f'{status}: {reason}'}"
    parts = [f"{figure(found.throughput)} {found.unit}"]
    for bound, load in zip(bounds, trial.loads, strict=True):
        if (reading := bound.read(found.metrics)) and (bound.given or load > 1):
            parts.append(f"{reading.label} {BY_UNIT[bound.unit](reading.value)}{' (too much)' * (load > 1)}")
    if (quantized := found.metrics.quantization) and quantized.output_error is not None:
        parts.append(f"error {quantized.output_error:.2g}")
    return f"{phrase(trial.setting)}: {', '.join(parts)}"


def comparison_line(candidate: Setting, baseline: Setting, seen: Interval | str) -> str:
    seen = seen if isinstance(seen, str) else f"{gain(seen)}, {seen.verdict(LEAST_GAIN)}"
    return f"A/B, {_words(candidate.changes_from(baseline))} against {_words(baseline.changes_from(candidate))}: {seen}"


def bounds_phrase(bounds: Sequence[Bound]) -> str:
    return " and ".join(f"{bound.label} of {_allowed(bound)}" for bound in bounds if bound.given)


def _allowed(bound: Bound) -> str:
    show = BY_UNIT[bound.unit]
    room = f" ({show(bound.asked)} less {bound.headroom:.0%} headroom)" if bound.headroom else ""
    return show(bound.limit) + room


def summary(result: Result, trials: Trials) -> list[Block]:
    notes = list(_notes(result, trials))
    if result.best is None:
        return [_nearest(result, trials), notes]
    gains = Table(["change", "in place of", "throughput gained"], list(map(_row, result.steps)))
    return [_winner(result, result.best, trials), gains, notes]


def _winner(result: Result, best: Trial, trials: Trials) -> list[str]:
    found, default = best.measurement, trials.known[trials.space.default]
    assert found is not None
    lines = [f"{'best' if result.confirmed else 'best so far, not confirmed'}: {phrase(best.setting)}"]
    lines.append(f"  throughput {figure(found.throughput)} {found.unit}")
    lines += _readings(best, trials.bounds)
    if result.answer:
        lines.append(f"  lossy: against fp32, {result.answer}")
    if (quantized := found.metrics.quantization) and quantized.output_error is not None:
        lines.append(f"  quantising alone moves the output by {quantized.output_error:.2g} of its size")
    if best.setting == default.setting:
        lines.append("  this is the default: nothing within the bounds was shown to be faster")
    elif result.against_default:
        lines.append(f"  against the default ({phrase(default.setting)}): {gain(result.against_default)}")
    if default.load > 1:
        lines.append(f"  the default is ruled out: {trial_line(default, trials.bounds)}")
    lines += [f"  warning: {warning}" for warning in found.warnings if result.confirmed]
    return lines


def _row(step: Step) -> list[str]:
    if step.comparison:
        gained = gain(step.comparison)
    else:
        gained = "chosen to meet the bounds" if step.forced else "no time to measure it alone"
    return [
        _words(step.after.changes_from(step.before)),
        _words(step.before.changes_from(step.after)),
        gained,
    ]


def _readings(trial: Trial, bounds: Sequence[Bound]) -> Iterator[str]:
    assert trial.measurement is not None
    for bound, load in zip(bounds, trial.loads, strict=True):
        reading = bound.read(trial.measurement.metrics)
        seen = f"{reading.label} {BY_UNIT[bound.unit](reading.value)}" if reading else ""
        if load > 1:
            yield f"  {seen}, which is {load - 1:.1%} over the bound of {_allowed(bound)}"
        elif reading and reading.whole:
            yield f"  {seen}, within {_allowed(bound)}"
        elif bound.given:
            yield f"  {bound.label} is unknown{f' ({seen})' if seen else ''}"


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
    if untried := [_words(move) for move in trials.untried()]:
        yield f"never tried: {'; '.join(untried)}"
    ending = "; the time ran out before the search ended, see --time-budget"
    ran_out = trials.cut_short and not result.interrupted
    yield f"{counted(len(trials.known), 'setting')} tried in {trials.clock.spent:.0f} s{ending * ran_out}"
