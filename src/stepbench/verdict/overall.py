"""The run's own verdict, on the geometric mean of its cases.

Each case's interval widens with the number of cases, so alone they would let a whole suite slow down.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome
from stepbench.verdict.gate import Gate, seen
from stepbench.verdict.intervals import Interval

# This verdict gets the chance of a false alarm that one case of this many would.
SHARES = 2


def verdict(outcomes: Sequence[Outcome], gate: Gate) -> Comparison | None:
    """Over the cases that are gated on time, if any are. None with fewer than two."""
    timed = [
        (o.comparison, o.measurement)
        for o in outcomes
        if o.comparison and o.comparison.ratio and o.measurement
    ]
    gated = [each for each, found in timed if gate.for_model(found.work.case.model).limit is not None]
    cases = gated or [each for each, _ in timed]
    if len(cases) < 2:
        return None
    threshold = statistics.geometric_mean(1 + (each.threshold or gate.threshold) for each in cases) - 1
    interval = _interval(cases)
    whole = Comparison(interval.verdict(threshold), interval.ratio, interval.low, interval.high)
    text = f"the geometric mean of {len(cases)} cases is {seen(interval)}"
    failures = [f"{text}, past the gate of {threshold * 100:.3g}%"] * (
        bool(gated) and whole.verdict == "slower"
    )
    return replace(whole, threshold=threshold, gated=bool(gated), notes=[text], failures=failures)


def _interval(cases: Sequence[Comparison]) -> Interval:
    """One machine's luck falls on all saved cases alike, so it does not average out. A/B runs' errors do."""
    saved = [each for each in cases if each.method == "saved"]
    live = [each for each in cases if each.method != "saved"]
    margin = sum(each.margin or _margin(each) for each in saved) + math.hypot(*map(_margin, live))
    ratio = statistics.geometric_mean(each.ratio or 1 for each in cases)
    code = statistics.fmean(
        math.log((each.method == "saved" and each.code_ratio) or each.ratio or 1) for each in cases
    )
    return Interval.around(code, margin / len(cases)).with_machine(ratio / math.exp(code))


def _margin(comparison: Comparison) -> float:
    ratio = comparison.ratio or 1
    return max(math.log((comparison.high or ratio) / ratio), math.log(ratio / (comparison.low or ratio)))
