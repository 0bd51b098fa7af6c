"""What is known of one case on both sides. A saved run, a replay and an A/B run all hand this to the gate."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome
from stepbench.verdict.intervals import Interval

# The keys of `Setup.code`.
REPOSITORY, OTHER = "repository", "other"


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome
    """The candidate's."""
    baseline: Measurement | None = None
    """None if the baseline has no result for the case."""
    details: Comparison = field(default_factory=lambda: Comparison("new"))
    """What is saved whatever the verdict, such as the baseline's name and the notes."""
    interval: Interval | None = None
    """Of the ratio of their times."""
    first_tokens: Interval | None = None
    """The same for the time to the first token, where pairs gave it."""
    incomparable: str | None = None
    """Why the two sides' times say nothing of each other."""
    objections: tuple[str, ...] = ()
    """Further reasons why the case cannot pass."""
    unchanged: bool = False
    """Nothing that is recorded differs between the sides, their counts included."""

    def noted(self, *notes: str) -> Evidence:
        return replace(self, details=replace(self.details, notes=[*self.details.notes, *notes]))

    def is_past(self, limit: float | None) -> bool:
        """Whether the estimate is, however wide its interval."""
        return bool(self.interval and limit is not None and self.interval.ratio > 1 + limit)


def changed_work(new: Measurement, old: Measurement, intended: Collection[str] = ()) -> str | None:
    """A model may gain or lose weights: what that costs is the question. Its inputs and settings must stay."""
    ignored = {"parameters", *intended}
    changes = new.work.without(*ignored).differences(old.work.without(*ignored))
    return f"the work differs from the baseline's: {', '.join(changes)}" if changes else None


def runs_repository(measurement: Measurement | None) -> bool:
    """Whether the case loaded any of its files. True where that is not known."""
    code = measurement.setup.code if measurement else None
    return not code or REPOSITORY in code
