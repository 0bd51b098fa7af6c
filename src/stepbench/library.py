"""The functions that `import stepbench` offers. Each imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepbench.core import values
from stepbench.core.errors import CaseFailed
from stepbench.core.timer import synchronized_timer

if TYPE_CHECKING:
    from stepbench.core.results.measurement import Measurement
    from stepbench.core.results.run import Outcome, Run
    from stepbench.worker.step.workload import Workload

__all__ = ["compare", "load", "read", "run", "synchronized_timer"]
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
    gate: Gates = None,
    output: str | Path | None = None,
    resume: bool = False,
    **options: Any,
) -> list[Measurement]:
    """Measure the selected cases, each in a fresh process. Options are those of a suite file, or `suite`.

    With `against`, `against_env` or `against_args` it is an A/B run, and each result has its `comparison`.
    Cases that cannot run here are left out. If a case fails, or a `gate` that you gave, `CaseFailed` is raised
    after the rest have run.
    """
    from stepbench.catalog.selection import Selection
    from stepbench.core.cases.budget import Budget
    from stepbench.launch.ab.options import OPTIONS
    from stepbench.launch.plan import Plan
    from stepbench.launch.sweep import Sweep
    from stepbench.store.runs.saver import Outputs, scratch_storage
    from stepbench.verdict.gate import Gate

    keys = [flag.removeprefix("--").replace("-", "_") for flag in OPTIONS]
    against = {key: options.pop(key, None) for key in keys}
    plan = Plan(
        Selection.parse({"model": model, **options}),
        Budget(min_rounds=min_rounds, max_time=max_time),
        Outputs(scratch_storage(), json_path=Path(output).absolute() if output else None, resume=resume),
        values.count(replicates, "replicates"),
        against=against,
        asked_gate=Gate.parse(_listed(gate)),
    )
    with Sweep(plan) as sweep:
        sweep.add_catalog()
        sweep.check()
        result, saved = sweep.run()
        messages = sweep.saver.messages if sweep.saver else []
    if not result.complete:
        raise KeyboardInterrupt
    return _measurements(
        result, [] if saved else messages, gated=gate is not None or bool(plan.selection.axis("gate"))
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
    from stepbench.verdict.judge import compare_runs

    chosen = Gate.parse(_listed(gate), fail_unsure=fail_unsure)
    before, after = (one_run(each, batch_size, strict=chosen.on)[0] for each in (old, new))
    result = compare_runs(before, after, chosen)
    whole = result.overall.failures if result.overall else []
    return [
        replace(each, comparison=replace(judged, failures=[*judged.failures, *whole]))
        if (judged := each.comparison) and judged.ratio
        else each
        for each in result.outcomes
    ]


def _listed(gate: Gates) -> Sequence[object]:
    return [] if gate is None else [gate] if isinstance(gate, str | int | float) else gate


def _measurements(result: Run, problems: list[str], gated: bool) -> list[Measurement]:
    found = [replace(o.measurement, comparison=o.comparison) for o in result.outcomes if o.measurement]
    bad = [each for each in result.outcomes if (each.failed and not each.measurement) or not found]
    problems = [*(f"{each.name}: {each.reason}" for each in bad), *problems]
    for each in result.outcomes:
        judged = each.comparison
        if judged and each.measurement and (gated or judged.verdict == "incomparable"):
            problems += [f"{each.name}: {why}" for why in judged.failures]
    if gated and result.gate_failed and not problems:
        problems += result.overall.failures if result.overall else ["nothing to compare"]
    if problems:
        failure = CaseFailed(
            bad[0].status if bad else "error", "; ".join(problems), bad[0].detail if bad else ""
        )
        failure.measurements = found
        raise failure
    return found
