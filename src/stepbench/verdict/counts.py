"""What moved among the metrics that have no noise."""

from __future__ import annotations

from stepbench.core.results.metrics import METRICS, Metrics, MetricSpec

MOST_CALLS = 5


def amount(spec: MetricSpec, value: float) -> str:
    """Counts are exact, so all their digits are shown."""
    if spec.unit == "seconds":
        return f"{value:.3g} s"
    return f"{value:,.0f}" + " bytes" * (spec.unit == "bytes")


def movement(spec: MetricSpec, before: float, after: float) -> str:
    change = f" ({after / before - 1:+.1%})" if before else ""
    return f"{spec.label} {amount(spec, before)} -> {amount(spec, after)}{change}"


def moved(new: Metrics, old: Metrics) -> list[str]:
    """The totals, then the calls whose number changed most, by operator and shape."""
    readings = [(each, each.of(old), each.of(new)) for each in METRICS if each.group == "counts"]
    lines = [
        movement(each, was, now)
        for each, was, now in readings
        if was is not None and now is not None and was != now
    ]
    before, after = (each.counts.by_operator if each.counts else None for each in (old, new))
    if not (before and after):
        return lines
    changes = {call: after.get(call, 0) - before.get(call, 0) for call in after | before}
    calls = sorted(filter(changes.get, changes), key=lambda call: (-abs(changes[call]), -changes[call]))
    lines += [f"{call}: {before.get(call, 0)} -> {after.get(call, 0)} calls" for call in calls[:MOST_CALLS]]
    return lines + [f"and {len(calls) - MOST_CALLS} more operators and shapes"] * (len(calls) > MOST_CALLS)
