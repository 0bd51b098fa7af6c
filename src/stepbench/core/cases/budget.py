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

# A long run has this many steps in a row, so it meets any stall that comes as often. Where steps are slow it ends
# after that many seconds, and then only once it has the second row's steps or seconds.
LONG_STEPS = 128
LONG_RUN = ((LONG_STEPS, 5.0), (48, 10.0))


def long_steps(step_seconds: float) -> int:
    """Counted in typical steps, so that one stall cannot end the search for the next."""
    return max(min(steps, math.ceil(seconds / step_seconds)) for steps, seconds in LONG_RUN)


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
    long: bool = False
    """Sample a long run at least."""
    pinned: bool = False
    """Keep torch's threads on a core each, as slices need."""
    spins: bool = True
    """Let torch's threads spin while they wait for each other, as they do without us."""
    counts: bool = True
    """Whether to take what a case needs only once: diagnostics, a peak on a CPU, an A/B run's latencies."""

    @property
    def is_repeat(self) -> bool:
        """An earlier process of this case has made the checks."""
        return self.settled_step is not None

    def __post_init__(self) -> None:
        if not (math.isfinite(self.max_time) and self.max_time >= 0):
            raise UsageError(f"the time to sample must be 0 seconds or more, not {self.max_time}")
        if self.min_rounds is not None and self.min_rounds < 1:
            raise UsageError(f"the number of rounds must be 1 or more, not {self.min_rounds}")
