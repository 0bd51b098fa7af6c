"""One run as a pull request's comment: the verdict, the cases that changed, and the rest folded away."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.run import Outcome, Run
from stepbench.report import blocks, escape
from stepbench.report.console import comparison_table, results_table
from stepbench.report.console.answer import answer
from stepbench.report.numbers import counted, duration
from stepbench.report.table import Table
from stepbench.store.anonymiser import Anonymiser
from stepbench.verdict.gate import compared_any

# GitHub takes 65,536 characters. The rest is for the closing lines, and for those of whoever posts it.
MOST_BYTES = 62_000
# Even short rows fill a comment before this many.
MOST_CASES = 3_000
LONGEST_NAME = 200


def render(private: Run) -> bytes:
    gated, run = _is_gated(private), Anonymiser([private]).run(private)
    run = replace(
        run,
        outcomes=[replace(outcome, name=_shortened(outcome.name)) for outcome in run.outcomes],
        complete=run.complete and all(outcome.status != "not-run" for outcome in run.outcomes),
    )
    changed = sorted(filter(_has_changed, run.outcomes), key=_worst_first)
    others = [outcome for outcome in run.outcomes if not _has_changed(outcome)]

    lines = [f"**stepbench: {escape.markdown(answer(run, gated=gated))}**", ""]
    lines += blocks.render([_caveats(run, gated)], markdown=True)
    shown = _fitting(changed, lines, verbose=True)
    lines += _cases(changed[:shown], verbose=True)
    if folded := _fitting(others, lines, verbose=False):
        title = counted(folded, "other case" if changed else "case")
        lines += [f"<details><summary>{title}</summary>", "", *_cases(others[:folded]), "</details>", ""]
    absent = {"changed case": len(changed) - shown, "other case": len(others) - folded}
    if left_out := " and ".join(counted(number, noun) for noun, number in absent.items() if number):
        lines += [f"Left out for lack of room: {left_out}. The saved run has them all.", ""]
    return "\n".join(lines).encode()


def _is_gated(run: Run) -> bool:
    """Where no case was compared, only the options tell. A shared copy has none."""
    gate = run.options.get("gate")
    asked = isinstance(gate, dict) and any(gate.get(key) for key in ("limits", "checks", "by_default"))
    return asked or run.gate_failed or any(each.comparison and each.comparison.gated for each in run.outcomes)


def _shortened(name: str) -> str:
    """Cases differ most at the end of their names."""
    half = LONGEST_NAME // 2
    return f"{name[:half]}...{name[-half:]}" if len(name) > LONGEST_NAME else name


def _has_changed(outcome: Outcome) -> bool:
    case = outcome.comparison
    if outcome.failed or case is None:
        return outcome.failed
    return bool(_accepted(case) or case.causes) or case.verdict in (*comparison_table.OF_CONCERN, "faster")


def _worst_first(outcome: Outcome) -> tuple[bool, float]:
    return not outcome.failed, -((outcome.comparison and outcome.comparison.ratio) or float("inf"))


def _caveats(run: Run, gated: bool) -> list[str]:
    """What holds for the run as a whole, and so is never left out."""
    overall = run.overall.failures[:1] if run.overall else []
    explained = overall or any(each.failed for each in run.outcomes) or not compared_any(run.outcomes, True)
    caveats = {
        "this run had no gate": not gated,
        "this run is incomplete": not run.complete,
        "a test of pytest-benchmark's own failed the gate: see pytest's output": run.gate_failed
        and not explained,
    }
    return [
        *(text for text, applies in caveats.items() if applies),
        *(f"FAILED overall: {why}" for why in overall),
    ]


def _fitting(outcomes: Sequence[Outcome], before: list[str], verbose: bool) -> int:
    """How many of them there is room for."""

    def size(count: int) -> int:
        return len("\n".join([*before, *_cases(outcomes[:count], verbose)]).encode())

    return bisect.bisect_right(range(1, min(len(outcomes), MOST_CASES) + 1), MOST_BYTES, key=size)


def _cases(outcomes: Sequence[Outcome], verbose: bool = False) -> list[str]:
    compared = [replace(each, comparison=_brief(each.comparison)) for each in outcomes if each.comparison]
    rows = [
        (each.name, duration(each.measurement.step_seconds) if each.measurement else each.status)
        for each in outcomes
        if not each.comparison and each.status in ("measured", "not-run")
    ]
    return [
        *comparison_table.comparison(compared, verbose=verbose, markdown=True),
        *blocks.render([Table(("case", ">time"), rows), *results_table.remarks(outcomes)], markdown=True),
    ]


def _brief(case: Comparison) -> Comparison:
    """The lines name their operators, and an A/B run's figures stand without its notes."""
    if case.ratio and case.method != "saved":
        case = replace(case, notes=_accepted(case))
    return replace(case, operators=[], counts=[]) if case.causes else case


def _accepted(case: Comparison) -> list[str]:
    return [note for note in case.notes if note.startswith("accepted: ")]
