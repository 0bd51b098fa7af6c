"""What a run prints about its cases, whichever front end ran it."""

from __future__ import annotations

from collections.abc import Container, Sequence

from stepbench.core.results.run import Outcome, Run
from stepbench.report import blocks
from stepbench.report.console import comparison_table, results_table


def summary(
    run: Run, plain: Sequence[Outcome] = (), verbose: bool = False, explained: Container[str] = ()
) -> list[str]:
    """One table, unless it is `verbose`. Of pytest-benchmark's own tests, only those that fail a gate are shown."""
    compared = [*run.outcomes, *(outcome for outcome in plain if outcome.failed)]
    if not any(outcome.comparison for outcome in compared):
        return results_table.results(run.outcomes, verbose)
    results = results_table.results(run.outcomes, True) if verbose else []
    remarks = [] if verbose else blocks.render(results_table.remarks(run.outcomes))
    return [
        *results,
        *comparison_table.comparison(compared, run.overall, verbose, explained=explained),
        *remarks,
    ]
