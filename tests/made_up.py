"""Saved runs with chosen numbers, written by the real writer."""

from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.results.run import Outcome, Run
from stepbench.store.files import write_json
from stepbench.store.format import benchmark_objects, extra_info, writer


def measured(model, *medians, comparison=None, **info):
    """One process for each median."""
    case = Case(model, device=info.get("device", "cpu"))
    samples = [median * factor for median in medians for factor in (0.99, 1, 1, 1, 1.01)]
    info = case.work() | {"device_name": "Chip", "process_samples": [5] * len(medians)} | info
    return Outcome(case.name, "measured", "", extra_info.parse(case.name, samples, info), comparison)


def save(path, *outcomes, **environment):
    run = Run(list(outcomes), environment)
    benchmarks = [
        benchmark_objects.metadata(each, Budget()).as_dict() for each in outcomes if each.measurement
    ]
    write_json(path, {"machine_info": environment, "benchmarks": benchmarks} | writer.own_part(run, {}))
    return path
