"""Searches, then holds the leader against fresh data. One that fails is ruled out, and the search goes on."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace

from stepbench.core.cases.budget import Budget
from stepbench.core.results.metrics import STEPS_FOR_PERCENTILE
from stepbench.launch import signals
from stepbench.launch.ab import diagnostics
from stepbench.launch.tune.search import Search, Step
from stepbench.launch.tune.space import Setting
from stepbench.launch.tune.trials import LEAST_GAIN, Trial, Trials
from stepbench.verdict.intervals import Interval

DEFAULT_SECONDS = 600.0
# Of the whole time: for the first search, for those after a failed confirmation, and for the last A/B run.
SEARCH_SHARE, RETRY_SHARE, AGAINST_SHARE = 0.7, 0.9, 0.1
# So many leaders are confirmed even after the time is up. Then one last, safe setting is.
LEAST_ATTEMPTS = 2
# The steps of p99 may take this long even where the whole search was given less.
PROOF_SECONDS = 120.0


@dataclass(frozen=True)
class Result:
    best: Trial | None
    """None if nothing meets the bounds."""
    confirmed: bool = False
    steps: list[Step] = field(default_factory=list)
    against_default: Interval | None = None
    answer: str | None = None
    """For a lossy setting, how its output compares with fp32's."""
    rejected: dict[Setting, str] = field(default_factory=dict)
    """Leaders that failed their confirmation, and why."""
    unsettled: list[Step] = field(default_factory=list)
    interrupted: bool = False


class Rejected(Exception):
    pass


class Tuner:
    def __init__(self, trials: Trials, check_outputs: bool = True) -> None:
        self._trials, self._check_outputs = trials, check_outputs
        self._search, self._default = Search(trials), trials.space.default
        self._rejected: dict[Setting, str] = {}

    def run(self) -> Result:
        """After Ctrl-C, the result is the best so far."""
        try:
            with signals.interrupting():
                result = self._until_confirmed()
        except KeyboardInterrupt:
            if self._default not in self._trials.known:
                raise
            self._trials.clock.share = 0
            leader = self._search.run()
            result = Result(leader if self._trials.fits(leader) else None, interrupted=True)
        unsettled = self._search.unsettled(result.best.setting) if result.best else []
        return replace(result, steps=self._search.steps, rejected=self._rejected, unsettled=unsettled)

    def _until_confirmed(self) -> Result:
        trials, clock = self._trials, self._trials.clock
        trials.measure(self._default, None, "trying")
        for attempt in itertools.count():
            clock.share = RETRY_SHARE if attempt else SEARCH_SHARE
            leader = self._search.run()
            clock.share = 1
            is_last = attempt >= LEAST_ATTEMPTS and not trials.has_time()
            candidate = leader if trials.fits(leader) and not is_last else self._safest()
            if candidate is None:
                break
            try:
                return self._confirm(candidate)
            except Rejected as why:
                self._rejected[candidate.setting] = str(why)
            if is_last:
                break
        return Result(None)

    def _safest(self) -> Trial | None:
        fitting = filter(self._trials.fits, self._trials.known.values())
        safest = min(fitting, key=lambda trial: (trial.setting != self._default, trial.load), default=None)
        if safest:
            self._search.steps = [Step(self._default, safest.setting, forced=True)] * (
                safest.setting != self._default
            )
        return safest

    def _confirm(self, candidate: Trial) -> Result:
        setting = candidate.setting
        answer = self._check_answer(setting) if setting.is_lossy else None
        fresh = self._check_bounds(candidate)
        return Result(fresh, confirmed=True, against_default=self._check_gain(setting), answer=answer)

    def _check_answer(self, setting: Setting) -> str:
        """Both sides are eager, since each trial holds a compiled model against that."""
        if not self._check_outputs:
            return diagnostics.NOT_ASKED.text
        trials = self._trials
        trials.announce("checking the output of", setting)
        candidate = setting.moved({"backend": "eager"}).at(min(setting.batch_size, self._default.batch_size))
        exact = candidate.moved({"precision": "fp32", "quantize": None})
        answer = diagnostics.check_answer(trials.task(candidate), trials.task(exact))
        if answer.wrong:
            loss = setting.precision, setting.quantize
            trials.vetoes.append(lambda other: (other.precision, other.quantize) == loss)
            raise Rejected(f"against fp32, {answer.text}")
        return answer.text

    def _check_bounds(self, candidate: Trial) -> Trial:
        trials, setting = self._trials, candidate.setting
        assert candidate.measurement is not None
        steps = self._steps_for_p99(setting)
        seconds = (steps or 0) * candidate.measurement.median
        if seconds > max(trials.clock.seconds, PROOF_SECONDS):
            why = f"p99 needs {steps} steps, which would take {seconds:.0f} s; raise --time-budget"
        else:
            fresh = trials.measure(setting, Budget(min_rounds=steps), "confirming")
            if not (why := self._shortfall(fresh)):
                return fresh
            if fresh.load <= 1:  # a metric that this machine does not give, whatever the setting
                trials.vetoes.append(lambda _: True)
        size = setting.batch_size
        trials.vetoes.append(lambda other: other.at(size) == setting and other.batch_size >= size)
        raise Rejected(why)

    def _steps_for_p99(self, setting: Setting) -> int | None:
        return STEPS_FOR_PERCENTILE[99] if self._trials.space.case(setting).latency else None

    def _shortfall(self, fresh: Trial) -> str:
        if not fresh.measurement:
            return f"{fresh.outcome.status}: {fresh.outcome.reason}"
        metrics = fresh.measurement.metrics
        return "; ".join(
            f"its {bound.label} {'was past the bound' if bound.load(metrics) > 1 else 'could not be measured'}"
            for bound in self._trials.bounds
            if not bound.is_met(metrics)
        )

    def _check_gain(self, setting: Setting) -> Interval | None:
        """It need not beat a default that is ruled out, as that may yet turn out to be."""
        trials, default = self._trials, self._default
        if setting == default or not trials.known[default].measurement:
            return None
        interval = trials.compare(setting, default, AGAINST_SHARE * trials.clock.seconds)
        if trials.fits(trials.known[default]) and not (interval and interval.verdict(LEAST_GAIN) == "faster"):
            trials.vetoes.append(lambda other: other == setting and trials.fits(trials.known[default]))
            raise Rejected("it was not shown to be faster than the default")
        return interval
