"""How a case, or a whole run, compares with its baseline."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypedDict, get_args

Verdict = Literal["slower", "faster", "same", "unsure", "new", "missing", "incomparable"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
Method = Literal["saved", "sliced", "interleaved", "alternated"]
"""By saved times, or in an A/B run by slices of steps, by whole steps or by whole processes."""


class OperatorChange(TypedDict):
    """Per step."""

    name: str
    calls_before: float
    calls_after: float
    seconds_before: float
    seconds_after: float


@dataclass(frozen=True)
class Cause:
    """A line of the user's code that accounts for part of a rise, or else a module and an operator."""

    metric: str
    """As `--gate` names it."""
    what: str
    """Such as `aten::copy_ 24 -> 48 calls`."""
    rise: float | None = None
    """Per step, in the metric's unit."""
    share: float | None = None
    """Of the metric's whole rise."""
    file: str | None = None
    """The candidate's, from the top of its repository."""
    line: int | None = None
    touched: bool = False
    """The baseline has no such statement."""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    ratio: float | None = None
    """This run's time over the baseline's."""
    low: float | None = None
    high: float | None = None
    baseline: str | None = None
    """A file's name, or a description of the baseline of an A/B run."""
    baseline_median: float | None = None
    method: Method = "saved"
    threshold: float | None = None
    gated: bool = False
    """Whether any limit covers the case."""
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Why the gate failed this case."""
    operators: list[OperatorChange] = field(default_factory=list)
    """For a slower case, the operators that account for the change, largest first."""
    causes: list[Cause] = field(default_factory=list)
    """For a slower case or a count past its gate, largest first within each metric."""
    environment: list[str] = field(default_factory=list)
    """The environment fields that differ, such as `torch 2.13.0 -> 2.14.1`."""
    counts: list[str] = field(default_factory=list)
    """The counts that moved, and the calls behind them, such as `operators 120 -> 132`."""
    margin: float | None = None
    """Against a saved run: the half-width of the interval's logarithm, with no allowance for the other cases.
    The run's own verdict rests on it."""
    time_gated: bool = False
    statistic: str = "median"
    """Of the times that are shown. It is `mean` where steps stall."""
    steps_in_a_row: int | None = None
    """The most that one of the candidate's processes timed. A rarer stall can be missed."""
    remedy: str | None = None
    """What would settle an `unsure`."""
    outputs_compared: bool | None = None
    """None where the baseline's code was not run."""
    baseline_drift: float | None = None
    """In a replay: the baseline's time today over its saved time."""
    since_accepted: float | None = None
    """This run's time over that of the last accepted run."""
    baseline_samples: list[list[float]] | None = None
    """In an A/B run: the baseline's seconds per step, a list for each process."""
