"""Takes a search's measurements within its time, and remembers them, so that none is taken twice."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from stepbench.core.cases.budget import Budget
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import STEPS_FOR_PERCENTILE
from stepbench.core.results.run import Outcome
from stepbench.launch.ab.pair import BaselineFailed
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.task import Task
from stepbench.launch.tune.bounds import Bound
from stepbench.launch.tune.space import Move, Setting, Space
from stepbench.launch.tune.text import gain, phrase, words
from stepbench.launch.workers.launcher import Launcher
from stepbench.report.console import progress
from stepbench.report.numbers import figure
from stepbench.verdict.intervals import Interval
from stepbench.verdict.paired import Allowance, SequentialTest

# A smaller gain is not worth a change of setting, and would take too long to show.
LEAST_GAIN = 0.03
# A smaller batch may mend these.
TOO_MUCH = ("oom", "crashed", "timeout")


@dataclass(frozen=True)
class Trial:
    setting: Setting
    outcome: Outcome
    loads: tuple[float, ...]
    """The share of each bound that it uses. Infinite without a measurement."""
    seconds: float
    """What it would cost again. That leaves out compiling, whose result is cached."""

    @property
    def measurement(self) -> Measurement | None:
        return self.outcome.measurement

    @property
    def load(self) -> float:
        return max(self.loads, default=0.0) if self.measurement else math.inf

    @property
    def too_heavy(self) -> bool:
        return self.load > 1 if self.measurement else self.outcome.status in TOO_MUCH

    @property
    def speed(self) -> float:
        """For choosing what to compare. It rests on the faster samples, as other programs only slow a step."""
        if not (measurement := self.measurement):
            return 0.0
        return (measurement.work.items_per_step or 1) / (measurement.quartiles or (measurement.median,))[0]


class Clock:
    def __init__(self, seconds: float, now: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._now, self._start = seconds, now, now()
        self.share = 1.0
        """Of the time, for the stage that is running."""

    @property
    def spent(self) -> float:
        return self._now() - self._start

    @property
    def left(self) -> float:
        return self.seconds * self.share - self.spent


class Trials:
    def __init__(
        self, launcher: Launcher, budget: Budget, space: Space, bounds: Sequence[Bound], clock: Clock
    ) -> None:
        self.space, self.bounds, self.clock = space, bounds, clock
        self._launcher, self._budget = launcher, budget
        self.known: dict[Setting, Trial] = {}
        self.vetoes: list[Callable[[Setting], bool]] = []
        """What confirming has ruled out."""
        self.cut_short = False
        """Something was left untried for lack of time."""

    def fits(self, trial: Trial) -> bool:
        """Nothing is known against it. Only a confirmation shows that it meets the bounds."""
        return trial.load <= 1 and not any(veto(trial.setting) for veto in self.vetoes)

    def untried(self) -> list[Move]:
        """The values that the time left no room for. Of the batch sizes, only those that the user listed."""
        axes = [axis for axis in self.space.values if not (axis == "batch_size" and self.space.any_batch)]
        return [
            {axis: value}
            for axis in (axes if self.cut_short else ())
            for value in self.space.values[axis]
            if all(getattr(setting, axis) != value for setting in self.known)
        ]

    def has_time(self, seconds: float = 0.0) -> bool:
        enough = self.clock.left > seconds
        self.cut_short |= not enough
        return enough

    def screen(self, setting: Setting) -> Trial | None:
        """A short trial, or None if the time is up."""
        if setting not in self.known and self.has_time():
            with self._until_deadline():
                trial = self.measure(setting, None, "trying")
            if trial.outcome.status == "timeout" and not self.has_time():
                del self.known[setting]
        return self.known.get(setting)

    def measure(self, setting: Setting, budget: Budget | None, what: str) -> Trial:
        """In a fresh worker. It replaces what was known of that setting."""
        self.announce(what, setting)
        start, task = self.clock.spent, self.task(setting, budget)
        outcome = self._vetted(setting, task.outcome())
        measurement = outcome.measurement
        loads = tuple(bound.load(measurement.metrics) if measurement else math.inf for bound in self.bounds)
        compiling = (
            measurement.metrics.compile.seconds if measurement and measurement.metrics.compile else None
        )
        trial = self.known[setting] = Trial(
            setting, outcome, loads, self.clock.spent - start - (compiling or 0)
        )
        self._log(self.describe(trial))
        return trial

    def compare(
        self, candidate: Setting, baseline: Setting, seconds: float, may_give_up: bool = False
    ) -> Interval | None:
        """An A/B run of the time per item. None if a side failed, or it gave up as its first pair showed no gain."""
        self.announce("comparing", candidate)
        title = f"A/B, {words(candidate.changes_from(baseline))} against {words(baseline.changes_from(candidate))}"
        new, old = self.task(candidate), self.task(baseline)
        try:
            with new.preloaded(), old.preloaded(), Pairs(new, old, LEAST_GAIN) as pairs:
                first = [pairs.take()]
                if may_give_up and math.exp(-first[0].log_ratio) < 1 + LEAST_GAIN:
                    return None
                test = SequentialTest(LEAST_GAIN, Allowance(seconds))
                interval = test.run(lambda: first.pop() if first else pairs.take())
        except (CaseFailed, BaselineFailed, UsageError) as failure:
            self._log(f"{title}: {failure}")
            return None
        self._log(f"{title}: {gain(interval)}, {interval.verdict(LEAST_GAIN)}")
        return interval

    def task(self, setting: Setting, budget: Budget | None = None) -> Task:
        case, budget = self.space.case(setting), budget or self._budget
        if case.latency and not budget.min_rounds:  # it would otherwise take the steps of p99
            budget = replace(budget, min_rounds=STEPS_FOR_PERCENTILE[50])
        return Task(self._launcher, self.space.spec, case, replace(budget, counts=False))

    def describe(self, trial: Trial) -> str:
        measurement, status = trial.measurement, trial.outcome.status
        if measurement is None:
            reason = trial.outcome.reason
            why = {"oom": "out of memory", "invalid": f"ruled out: {reason}"}.get(
                status, f"{status}: {reason}"
            )
            return f"{phrase(trial.setting)}: {why}"
        parts = [f"{figure(measurement.throughput)} {measurement.unit}"]
        for bound, load in zip(self.bounds, trial.loads, strict=True):
            if (reading := bound.read(measurement.metrics)) and (bound.given or load > 1):
                parts.append(f"{reading} (too much)" if load > 1 else str(reading))
        if (quantized := measurement.metrics.quantization) and quantized.output_error is not None:
            parts.append(f"error {quantized.output_error:.2g}")
        return f"{phrase(trial.setting)}: {', '.join(parts)}"

    def announce(self, what: str, setting: Setting) -> None:
        progress.show(f"{self.clock.spent:4.0f} s  of {self.clock.seconds:g}: {what} {phrase(setting)}")

    def _log(self, line: str) -> None:
        progress.say(f"{self.clock.spent:4.0f} s  {line}")

    def _vetted(self, setting: Setting, outcome: Outcome) -> Outcome:
        """Some warnings mean that a throughput must not be ranked."""
        warnings = (
            {warning.kind: warning.text for warning in outcome.measurement.warnings}
            if outcome.measurement
            else {}
        )
        if "spilled" in warnings:
            return Outcome(outcome.name, "oom", warnings["spilled"])
        if "batch-ignored" in warnings and setting.batch_size != self.space.default.batch_size:
            return Outcome(outcome.name, "invalid", warnings["batch-ignored"])
        if "layout-unchanged" in warnings and not self.space.default.channels_last:
            return Outcome(
                outcome.name, "invalid", warnings["layout-unchanged"]
            )  # or noise could make it win
        if outcome.status == "timeout" and self.clock.left <= 0:
            return replace(outcome, reason="the search's time ran out")
        return outcome

    @contextlib.contextmanager
    def _until_deadline(self) -> Iterator[None]:
        """One slow compilation must not take the time that confirming needs."""
        launcher, usual = self._launcher, self._launcher.timeout
        launcher.timeout = min(usual, max(self.clock.left, 0) + 1)
        try:
            yield
        finally:
            launcher.timeout = usual
