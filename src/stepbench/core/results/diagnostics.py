"""What a case's untimed process finds. That is a process of its own, so it cannot disturb or lose the time."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning


@dataclass(frozen=True)
class Diagnostics:
    metrics: Metrics = field(default_factory=Metrics)
    """Its FLOPs are those of one rank."""
    warnings: list[CaseWarning] = field(default_factory=list)
    device_seconds: float | None = None
    """For how long one step keeps the GPU at work."""
