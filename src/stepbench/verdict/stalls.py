"""Whether a few steps hold enough of a side's time that a short run of steps would misjudge its total."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence

from stepbench.verdict.intervals import MAD_TO_DEVIATION

# On its own, a sample is a stall at this many times its neighbours. The machine's speed moves by less, and stays.
STALL = 1.5
NEIGHBOURS = 3
# Beside the other side's sample, it is one at this many deviations from the usual ratio, and at least this far.
DEVIATIONS, LEAST_GAP = 5, 0.1
# Stalls that both sides have in common dilute a change. They count from this share of the time.
COMMON_SHARE = 0.2


def share_alone(samples: Sequence[float]) -> float:
    """Of the time, in stalls of one process's samples."""
    usual = (
        statistics.median_low(samples[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1])
        for at in range(len(samples))
    )
    stalls = [each - near for each, near in zip(samples, usual, strict=True) if each > STALL * near]
    return sum(stalls) / sum(samples) if stalls else 0.0


def are_uneven(candidate: Sequence[float], baseline: Sequence[float], threshold: float) -> bool:
    """For samples that were taken side by side."""
    common = min(share_alone(candidate), share_alone(baseline))
    return (
        matters(sum(_excess(candidate, baseline).values()) / sum(candidate), threshold)
        or common > COMMON_SHARE
    )


def period(candidate: Sequence[float], baseline: Sequence[float]) -> int | None:
    """In samples, if the large stalls keep to one. Any whole number of periods then has their true share."""
    excess = _excess(candidate, baseline)
    large = [at for at, size in excess.items() if size > max(excess.values()) / 2]
    gaps = {after - before for before, after in itertools.pairwise(large)}
    if len(large) < 3 or len(gaps) > 1:
        return None
    gap = gaps.pop()
    return gap if large[0] < gap and large[-1] + gap >= len(candidate) else None


def _excess(candidate: Sequence[float], baseline: Sequence[float]) -> dict[int, float]:
    """The time by which each stalled sample is off the usual ratio."""
    logs = [math.log(new / old) for new, old in zip(candidate, baseline, strict=True)]
    usual = statistics.median(logs)
    deviation = MAD_TO_DEVIATION * statistics.median(abs(each - usual) for each in logs)
    return {
        at: abs(candidate[at] - math.exp(usual) * baseline[at])
        for at, each in enumerate(logs)
        if abs(each - usual) > max(LEAST_GAP, DEVIATIONS * deviation)
    }


def matters(share: float, threshold: float) -> bool:
    return share > threshold / 2


def longest_unseen(threshold: float) -> int:
    """In samples: a stall that is too small to be seen alone, and rarer than this, stays under the threshold."""
    return math.ceil((STALL - 1) / threshold)
