"""Improves one setting at a time. Short trials nominate a challenger, and only an A/B run lets it win.

A search can be run again after a setting is ruled out. It then measures only what it has not met before.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from stepbench.launch.tune.batches import best_batches
from stepbench.launch.tune.space import Move, Setting
from stepbench.launch.tune.trials import LEAST_GAIN, Trial, Trials
from stepbench.verdict.intervals import INTERIM_ANALYSES, Interval

# Compiling is by far the dearest trial, so it comes last, when the batch is settled.
ORDER = ("batch_size", "precision", "quantize", "channels_last", "autotune", "threads", "optimizer")
LAST = ("batch_size", "backend")
# Short trials of equal code have differed this many times over on a shared machine.
NOISE = 1.3
# A change that was this many times slower is not tried again when other settings have moved.
HOPELESS = 2.0
# A slower setting may still win with a larger batch, if it uses less than this share of what the leader does.
LIGHTER = 0.85
# With more of a bound in use than this, the leader's batch cannot double.
HELD_BACK = 0.5
BATCH_CHALLENGERS = 2
# Of the whole time, for an A/B run that is still unsure.
DUEL_SHARE = 0.03

Pair = tuple[Setting, Setting]
"""A leader and its challenger."""


@dataclass(frozen=True)
class Step:
    before: Setting
    after: Setting
    comparison: Interval | None = None
    """Of the time per item. None if there was no time for an A/B run, or no call for one."""
    forced: bool = False
    """The setting before it was ruled out."""


@dataclass
class Search:
    trials: Trials
    steps: list[Step] = field(default_factory=list)
    """From the default to the leader."""
    _comparisons: dict[Pair, Interval | None] = field(default_factory=dict)
    _hopeless: list[Move] = field(default_factory=list)

    @property
    def leader(self) -> Trial:
        """While nothing fits, the one that came nearest."""
        return self.trials.known[self.steps[-1].after if self.steps else self.trials.space.default]

    def unsettled(self, leader: Setting) -> list[Step]:
        """Challengers that seemed faster, and were not shown to be."""
        return [
            Step(before, after, interval)
            for (before, after), interval in self._comparisons.items()
            if before == leader and interval and interval.verdict(LEAST_GAIN) == "unsure"
            if interval.ratio * (1 + LEAST_GAIN) < 1
        ]

    def run(self) -> Trial:
        self.steps, self._hopeless = [], []
        before = None
        while before is not self.leader:
            before = self.leader
            for axis in (*ORDER, *LAST):
                for challenger in self._challengers(axis):
                    self._challenge(challenger)
        return self.leader

    def _challengers(self, axis: str) -> list[Trial]:
        if axis == "batch_size":
            return best_batches(self.trials, self.leader.setting)[:BATCH_CHALLENGERS]
        moves = [move for move in self.trials.space.moves(axis) if move not in self._hopeless]
        challengers = [trial for move in moves for trial in self._after(move)]
        return sorted(challengers, key=lambda trial: -trial.speed)

    def _after(self, move: Move) -> list[Trial]:
        """The leader with one change, at its own best batch if the bounds make that another."""
        trials, leader = self.trials, self.leader
        trial = trials.screen(leader.setting.moved(move))
        if trial is None or trial is leader:
            return []
        if not trials.fits(leader):
            return best_batches(trials, trial.setting)[:1]
        slower = trial.measurement and trial.speed * NOISE < leader.speed
        leader_load, load = max(zip(leader.loads, trial.loads, strict=True), default=(0, 0))
        has_room = leader_load > HELD_BACK and load < LIGHTER * leader_load and not trial.too_heavy
        if has_room or (trial.too_heavy and not slower):
            return [trial, *best_batches(trials, trial.setting)[:1]]
        if trial.outcome.status != "skipped" and trial.speed * HOPELESS < leader.speed:
            self._hopeless.append(move)
        return [trial]

    def _challenge(self, challenger: Trial) -> None:
        leader, fits = self.leader, self.trials.fits
        if challenger.setting in (leader.setting, *(step.before for step in self.steps)):
            return
        if fits(leader):
            if fits(challenger) and challenger.speed * NOISE > leader.speed:
                self.steps += filter(None, [self._duel(leader, challenger)])
        elif fits(challenger):
            self.steps = self._justified(challenger)
        elif self._is_nearer(challenger):
            self.steps = [Step(self.trials.space.default, challenger.setting, forced=True)]

    def _is_nearer(self, challenger: Trial) -> bool:
        """Among settings that give no measurement, a smaller batch is the better place to try the others from."""
        new, old = ((trial.load, trial.setting.batch_size) for trial in (challenger, self.leader))
        return challenger.too_heavy and (new < old or self.leader.load <= 1)

    def _justified(self, first: Trial) -> list[Step]:
        """The first setting to fit had no leader to beat, so noise may have put a change in it. Each is taken
        out in turn, and stays out unless it is needed or faster."""
        trials, default, setting = self.trials, self.trials.space.default, first.setting
        plain = default.at(setting.batch_size)
        steps = [Step(default, plain, forced=True)] * (plain != default)
        for name in setting.changes_from(plain):
            before = setting.moved({name: getattr(plain, name)})
            without = trials.screen(before)
            if without and trials.fits(without):
                if not (step := self._duel(without, first)):
                    return self._justified(without)
            elif without and without.measurement:
                step = Step(before, setting, self._compared(without, first), forced=True)
            else:
                step = Step(before, setting, forced=bool(without))
            steps.append(step)
        return steps

    def _duel(self, leader: Trial, challenger: Trial) -> Step | None:
        """None if the leader stays."""
        pair, seems_faster = (leader.setting, challenger.setting), challenger.speed > NOISE * leader.speed
        interval = self._compared(leader, challenger, may_give_up=not seems_faster)
        if pair not in self._comparisons:
            return Step(*pair) if seems_faster else None
        return Step(*pair, interval) if interval and interval.verdict(LEAST_GAIN) == "faster" else None

    def _compared(self, leader: Trial, challenger: Trial, may_give_up: bool = False) -> Interval | None:
        trials, pair = self.trials, (leader.setting, challenger.setting)
        least_seconds = min(INTERIM_ANALYSES) * (leader.seconds + challenger.seconds)
        if pair not in self._comparisons and trials.has_time(least_seconds):
            self._comparisons[pair] = trials.compare(
                challenger.setting, leader.setting, DUEL_SHARE * trials.clock.seconds, may_give_up
            )
        return self._comparisons.get(pair)
