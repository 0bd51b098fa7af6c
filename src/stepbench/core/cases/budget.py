"""How long to warm up and to sample. Not part of the work: it changes precision, not what is measured."""

from __future__ import annotations

import math
from dataclasses import dataclass

from stepbench.core.errors import UsageError

DEFAULT_ROUNDS = 5
# A shorter sample would be distorted by the wait for the device at its end.
MIN_SAMPLE_SECONDS = 0.02
# A cold MIOpen cache has taken 13 minutes for one convolution.
DEFAULT_CASE_TIMEOUT = 1800.0
DEFAULT_AGAINST_TIME = 120.0


@dataclass(frozen=True)
class Budget:
    min_rounds: int | None = None
    """None is DEFAULT_ROUNDS, or fewer when steps are very slow. A number is always honoured."""
    max_time: float = 1.0
    min_time: float = MIN_SAMPLE_SECONDS
    max_warmup_steps: int = 100_000
    precision: float | None = None
    """Stop early once the mean's relative margin of error is this small."""
    confidence: float = 0.99
    disable_gc: bool = False
    settled_step: float | None = None
    """What earlier processes of this case settled at. Warm-up may end as soon as it is reached."""
    counts: bool = True
    """Whether to take what a case needs only once: diagnostics, a peak on a CPU, an A/B run's latencies."""

    def __post_init__(self) -> None:
        if not (math.isfinite(self.max_time) and self.max_time >= 0):
            raise UsageError(f"the time to sample must be 0 seconds or more, not {self.max_time}")
        if self.min_rounds is not None and self.min_rounds < 1:
            raise UsageError(f"the number of rounds must be 1 or more, not {self.min_rounds}")
