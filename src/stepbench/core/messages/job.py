"""What the supervisor asks a worker to run, and what a prepared worker answers."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.results.measurement import Measurement


@dataclass(frozen=True)
class Job:
    spec: ModelSpec
    case: Case
    budget: Budget = Budget()


@dataclass(frozen=True)
class Ready:
    step_seconds: float
    size: int
    """Steps in one sample."""
    imports: list[str] = field(default_factory=list)
    """The files that it has loaded, apart from Python's, stepbench's and those of installed packages."""
    alone: str | None = None
    """Why it cannot take turns with another process."""


@dataclass(frozen=True)
class Sliced:
    """A sample during which its process was stopped and continued."""

    cpu_seconds: float
    """Of the thread that took the steps."""
    start: float
    end: float
    """By `time.perf_counter`, which all of Linux's processes share."""
    gaps: list[list[float]] = field(default_factory=list)
    """The start and end of each stretch between those that is no part of it."""


@dataclass(frozen=True)
class RankResult:
    measurement: Measurement
    """Of the whole job."""
    imports: list[str]
    profile: list[str]
    """The lines of this rank's tables."""
