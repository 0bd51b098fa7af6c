"""A run in memory: its environment, and an outcome for each selected case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from stepbench.core import wire
from stepbench.core.errors import Status
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.secrets import without_secrets

FORMAT = 1
STATUSES: tuple[Status, ...] = get_args(Status)
FAILED_STATUSES: tuple[Status, ...] = ("oom", "crashed", "timeout", "invalid", "error")


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    reason: str = ""
    measurement: Measurement | None = None
    comparison: Comparison | None = None
    detail: str = ""
    """A traceback or the worker's last output. Shown, but not saved in the run."""
    sources: dict[str, str] = field(default_factory=dict)
    """A digest of each of the user's files that the case ran. Only the journal keeps them."""
    seconds: float | None = field(default=None, compare=False)
    """All that the case took, its baseline's side included."""

    def __post_init__(self) -> None:
        if self.reason or self.detail:
            object.__setattr__(self, "reason", without_secrets(self.reason))
            object.__setattr__(self, "detail", without_secrets(self.detail))

    @property
    def failed(self) -> bool:
        return self.status in FAILED_STATUSES or bool(self.comparison and self.comparison.failures)

    @property
    def is_idle(self) -> bool:
        """It was skipped, and no baseline had it."""
        return self.status == "skipped" and not self.comparison

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Outcome:
        return wire.from_json(cls, data)


@dataclass(frozen=True)
class Commit:
    id: str
    dirty: bool = False
    changes: str | None = None
    """Names the uncommitted changes, which are kept in the cache."""
    time: datetime | None = field(default=None, compare=False)
    author_time: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Shard:
    """What a part of a run knows of the whole."""

    index: int
    count: int
    total: int
    """How many cases and plain tests all the shards have."""
    places: dict[str, int]
    """Its own, each with its place among those."""
    digests: dict[str, str]
    """Of what the shards must agree in, by the words for it."""
    plain: Sequence[Outcome] = ()
    """The verdicts on pytest-benchmark's own tests, which a whole run does not save."""
    failed_tests: Sequence[str] = ()
    """Those that are no case, and that pytest failed."""

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Run:
    outcomes: list[Outcome]
    environment: dict[str, Any] = field(default_factory=dict)
    """Saved as `machine_info`."""
    path: Path | None = None
    saved_at: datetime | None = None
    """With a time zone."""
    complete: bool = True
    gate_failed: bool = False
    accepted: bool = False
    commit: Commit | None = None
    """Of the repository that it was run in."""
    overall: Comparison | None = None
    """The verdict on the geometric mean of its cases."""
    options: dict[str, Any] = field(default_factory=dict)
    """What was asked for, in a run that was read from a file."""
    earlier: dict[str, Run] = field(default_factory=dict)
    """For each case that stayed in the file when this run replaced another: that run, without its outcomes."""
    machines: dict[str, Run] = field(default_factory=dict)
    """The same for each case that another machine measured, in a merged or a resumed run."""
    shard: Shard | None = None

    def origin_of(self, name: str) -> Run:
        """The run whose commit and environment that case was measured with."""
        return self.earlier.get(name) or self.machines.get(name, self)

    @cached_property
    def machine(self) -> Environment:
        return wire.from_json(Environment, self.environment)

    @property
    def measurements(self) -> list[Measurement]:
        return [outcome.measurement for outcome in self.outcomes if outcome.measurement]
