"""Refuses a step whose work keeps growing, since its time would follow the length of the run.

Its state may be anywhere, so only its time can tell. Noise lengthens some steps, but does not raise the
fastest of several again and again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepbench.core.errors import CaseFailed
from stepbench.worker.timing.sampling import Take

# No more steps are taken unless even the best of the last samples is this much slower than the fastest step.
SUSPECT = 1.3
# Each of these stretches makes the run longer by this share, and must slow the step by this factor.
STRETCHES, LONGER, SLOWER = 4, 0.4, 1.1
# A stretch ends with single updates, which other programs interrupt least: as many as fit, within these limits.
PROBE_SECONDS, FEWEST_PROBES, MOST_PROBES = 0.1, 5, 20


def check(take: Take, samples: Sequence[float], fastest: float, steps: int, multiple: int = 1) -> None:
    """`fastest` is the shortest of the `steps` so far, those of the warm-up too."""
    latest = min(samples[-math.ceil(len(samples) / 3) :])
    if latest < SUSPECT * fastest:
        return
    probes = min(MOST_PROBES, max(FEWEST_PROBES, int(PROBE_SECONDS / latest)))
    expected, stretch = SUSPECT * fastest, 0
    for _ in range(STRETCHES + 1):
        try:
            if stretch:
                take(stretch)
            latest = min(take(multiple) for _ in range(probes))
        except Exception:  # these steps are no part of the result, and a leak may have used up the memory
            return
        if latest < expected:
            return
        steps += stretch + probes * multiple
        expected, stretch = SLOWER * latest, multiple * math.ceil(LONGER * steps / multiple)
    raise CaseFailed(
        "invalid",
        f"the step's work keeps growing, from {fastest * 1e3:.3g} ms to {latest * 1e3:.3g} ms over {steps:,} "
        "steps, so it has no one time; pass what grows, such as a cache, as an input, which is put back "
        "before each step",
    )
