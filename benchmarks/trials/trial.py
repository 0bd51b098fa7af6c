"""What a row of the table asks, what one of its trials is given, and what that finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

KINDS = ("convolution", "transformer", "small_operators")
STEP_SECONDS = 0.06
PASSES = 50
# The size of the faults that are not more passes in each step. It leaves room for a step that runs long.
FAULT_PERCENT = 15


@dataclass(frozen=True)
class Setting:
    kind: str
    mode: str
    threads: int | None

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.mode}_{'one_thread' if self.threads else 'default_threads'}"

    @property
    def is_test(self) -> bool:
        """Half are decorated tests and half model files, within each kind, mode and number of threads."""
        return (KINDS.index(self.kind) + (self.mode == "train") + bool(self.threads)) % 2 == 1


# Neighbours differ in both kind and mode, so that a short row is varied too.
SETTINGS = [Setting(KINDS[n % 3], ("eval", "train")[n % 2], (1, None)[n // 2 % 2]) for n in range(12)]


@dataclass(frozen=True)
class Row:
    title: str
    run: Callable[[Trial], Outcome]
    start: int
    """The first trial's place in SETTINGS."""
    percent: int = 0
    gate: int = 5
    fault: str = "work"
    times: int = 10
    cases: int = 1
    passes: int = PASSES
    busy: bool = False
    fake_gpu: bool = False
    may_be_unsure: bool = False
    """The right answer is then any that raises no false alarm."""

    def settings(self, number: int) -> list[Setting]:
        return [SETTINGS[(self.start + number + n) % len(SETTINGS)] for n in range(self.cases)]


@dataclass(frozen=True)
class Trial:
    row: Row
    settings: list[Setting]
    folder: Path
    shared: Path
    """For what trials have in common: sizes, saved baselines and asv's environment."""
    options: list[str]
    """More for stepbench, as the suite spells them."""

    @property
    def is_test(self) -> bool:
        return len(self.settings) > 1 or self.settings[0].is_test


@dataclass(frozen=True)
class Finding:
    """About one case."""

    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    step: float | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    right: bool
    exit_code: int
    seconds: float
    findings: list[Finding]
