"""The last line of a run or a comparison, which is its answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from stepbench.core.phrases import some_of
from stepbench.core.results.comparison import VERDICTS, Comparison
from stepbench.core.results.run import FAILED_STATUSES, STATUSES, Outcome, Run
from stepbench.report.escape import one_line
from stepbench.report.grouping import grouped
from stepbench.report.numbers import change, counted
from stepbench.verdict.gate import NOTHING_TO_COMPARE, compared_any

MOST_NAMES = 2


def answer(run: Run, plain: Sequence[Outcome] = (), gated: bool = False) -> str:
    outcomes = [*run.outcomes, *plain]
    if run.shard:
        names = [*(outcome.name for outcome in outcomes if outcome.failed), *run.shard.failed_tests]
        result = f"; FAILED: {some_of(dict.fromkeys(names), MOST_NAMES)}" * bool(names)
        rest = "`stepbench merge` gives the verdict" if gated else "`stepbench merge` joins the shards"
        return one_line(f"shard {run.shard}, {statuses(outcomes).removesuffix(': ')}{result}; {rest}")
    compared = [(outcome.name, outcome.comparison) for outcome in outcomes if outcome.comparison]
    if not (compared or gated):
        return statuses(run.outcomes)
    broken = [outcome for outcome in outcomes if outcome.status in FAILED_STATUSES and not outcome.comparison]
    parts = [_one_case(*compared[0]) if len(compared) == 1 else _many_cases(compared)]
    if whole := run.overall:
        parts.append(f"overall {whole.verdict}, {_change(whole)}")
    if broken or not run.complete:
        parts.append(statuses([*broken, *(outcome for outcome in outcomes if outcome.status == "not-run")]))
    if not (run.accepted or compared_any(outcomes, run.gate_failed)):
        parts.append(NOTHING_TO_COMPARE)
    passed = "ACCEPTED" if run.accepted else "PASSED" if run.complete else "INCOMPLETE"
    failed = run.gate_failed or any(outcome.failed for outcome in outcomes)
    result = f"{'FAILED' if failed else passed}: " if gated else ""
    return one_line(result + "; ".join(filter(None, parts)))


def statuses(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    by_status = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    return f"{counted(len(outcomes), 'case')}: {by_status}"


def _one_case(name: str, comparison: Comparison) -> str:
    figures = f", {_change(comparison)}" if comparison.ratio else ""
    return f"{name} is {comparison.verdict}{_steps([comparison])}{_remark(comparison)}{figures}"


def _many_cases(compared: Sequence[tuple[str, Comparison]]) -> str:
    """Those that need no further thought are only counted."""
    ordered = sorted(compared, key=lambda pair: (not pair[1].failures, VERDICTS.index(pair[1].verdict)))
    parts = []
    for (verdict, remark), own in grouped(ordered, lambda pair: (pair[1].verdict, _remark(pair[1]))).items():
        named = remark or verdict not in ("same", "faster", "new")
        names = f" ({some_of([name for name, _ in own], MOST_NAMES)})" if named else ""
        parts.append(f"{len(own)} {verdict}{_steps([comparison for _, comparison in own])}{remark}{names}")
    return "; ".join(parts)


def _remark(comparison: Comparison) -> str:
    """Why the verdict on time is not the whole story."""
    verdict, slow = comparison.verdict, 1 + (comparison.threshold or 0)
    if comparison.failures:
        by_time = comparison.time_gated and verdict in ("slower", "unsure") and (comparison.ratio or 1) > slow
        if comparison.ratio and not by_time:
            return " in time, but fails the gate"
        return ", as some steps stall" if comparison.statistic == "mean" else ""
    if verdict == "slower" and not comparison.time_gated:
        return ", not gated"
    if verdict == "unsure" and comparison.time_gated:
        return ", with nothing changed" if (comparison.ratio or 1) > slow else ", estimated within the limit"
    if (comparison.baseline_drift or 1) > slow:
        return ", though the baseline itself slowed"
    return ", with its outputs not compared" if comparison.outputs_compared is False else ""


def _steps(comparisons: Sequence[Comparison]) -> str:
    """A rarer stall can be missed."""
    steps = [case.steps_in_a_row for case in comparisons if case.verdict == "same" and case.steps_in_a_row]
    return f" over {min(steps):,} steps in a row" if steps else ""


def _change(comparison: Comparison) -> str:
    ratio, low, high = (change(value or 1) for value in (comparison.ratio, comparison.low, comparison.high))
    return f"{ratio} ({low} to {high})"
