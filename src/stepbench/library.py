"""The functions that `import stepbench` offers. Each imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepbench.core import values
from stepbench.core.errors import CaseFailed

if TYPE_CHECKING:
    from stepbench.core.results.measurement import Measurement
    from stepbench.core.results.run import Outcome, Run
    from stepbench.worker.step.workload import Workload

Gates = str | float | Sequence[str] | None


def load(model: str, test: str = "eval", device: str = "cpu", **options: Any) -> Workload:
    """Build one case in this process. Options are those of a suite file, such as `batch_size=1`."""
    from stepbench.catalog.selection import Selection
    from stepbench.worker.step.model_file import describe
    from stepbench.worker.step.workload import Workload

    defaults = {"mode": test, "device": device, "precision": "fp32"}
    given = {key: value for key, value in options.items() if value is not None}
    spec, case = Selection.parse({"model": model, **defaults, **given}).single(describe)
    return Workload.ready(spec, case)


def run(
    model: str | list[str] | None = None,
    *,
    min_rounds: int | None = None,
    max_time: float = 1.0,
    replicates: int = 1,
    compare: str | Path | bool = False,
    gate: Gates = None,
    against: str | None = None,
    output: str | Path | None = None,
    resume: bool = False,
    **options: Any,
) -> list[Measurement]:
    """Measure the selected cases, each in a fresh process.

    Further options are a suite file's keys (mode, device, precision, batch_size, backend, params, models_dir and
    the other axes), `suite`, and those of `stepbench run` with underscores (against_env, against_args,
    against_time, no_check_outputs, fail_unsure, case_timeout).

    `compare` names a saved run, or is True for the latest good ones in .benchmarks. With that or an A/B run, each
    result has its `comparison`. Cases that cannot run here are left out. If a case fails, or a `gate` that you
    gave, `CaseFailed` is raised after the rest have run.
    """
    from stepbench.catalog.selection import Selection
    from stepbench.launch.options import OPTIONS
    from stepbench.launch.plan import Plan
    from stepbench.launch.sweep import Sweep

    given = {key: options.pop(key) for key in OPTIONS.keys() & options}
    given |= {"min_rounds": min_rounds, "max_time": max_time, "replicates": replicates, "gate": gate}
    given |= {"against": against, "output": output, "resume": resume}
    given["compare"] = compare if isinstance(compare, bool) else str(compare)
    plan = Plan.from_options(Selection.parse({"model": model, **options}), given)
    with Sweep(plan) as sweep:
        result = sweep.run(sweep.catalog_cases())
    if not result.run.complete:
        raise KeyboardInterrupt
    return _measurements(
        result.run, list(result.messages) if result.lost else [], gated=bool(plan.gate.limits)
    )


def read(path: str | Path) -> Run:
    """Open a saved run."""
    from stepbench.store.format.reader import read_run

    return read_run(Path(path))


def compare(
    old: str | Path | Run | Sequence[Measurement],
    new: str | Path | Run | Sequence[Measurement],
    gate: Gates = None,
    *,
    fail_unsure: bool = False,
    batch_size: int | None = None,
) -> list[Outcome]:
    """The outcomes of `stepbench compare`, each with its `.comparison`. `.failed` says which fail the gate.

    If the run as a whole is slower than its gate, every case that is part of that verdict fails.
    """
    from stepbench.store.runs.named import one_run
    from stepbench.verdict.gate import Gate
    from stepbench.verdict.saved import compare_runs

    chosen = Gate.parse(values.listed(gate), fail_unsure=fail_unsure)
    before, after = (one_run(side, batch_size, strict=chosen.on)[0] for side in (old, new))
    result = compare_runs(before, after, chosen)
    whole = result.overall.failures if result.overall else []
    return [
        replace(outcome, comparison=replace(comparison, failures=[*comparison.failures, *whole]))
        if (comparison := outcome.comparison) and comparison.ratio
        else outcome
        for outcome in result.outcomes
    ]


def _measurements(result: Run, problems: list[str], gated: bool) -> list[Measurement]:
    from stepbench.core.results.run import FAILED_STATUSES

    found = [replace(o.measurement, comparison=o.comparison) for o in result.outcomes if o.measurement]
    bad = [outcome for outcome in result.outcomes if outcome.status in FAILED_STATUSES or not found]
    problems = [*(f"{outcome.name}: {outcome.reason}" for outcome in bad), *problems]
    for outcome in result.outcomes:
        comparison = outcome.comparison
        if comparison and outcome not in bad and (gated or comparison.verdict == "incomparable"):
            problems += [f"{outcome.name}: {why}" for why in comparison.failures]
    if gated and result.gate_failed and not problems:
        problems += result.overall.failures if result.overall else []
        problems = problems or ["nothing to compare"]
    if problems:
        failure = CaseFailed(
            bad[0].status if bad else "error", "; ".join(problems), bad[0].detail if bad else ""
        )
        failure.measurements = found
        raise failure
    return found
