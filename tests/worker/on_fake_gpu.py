"""Measures the cases on its input in one process, which costs far less than one for each. Prints a line for each."""

import gc
import json
import sys
from dataclasses import asdict, replace

from planted_cases import chosen

from stepbench.core.cases.budget import Budget
from stepbench.core.results.merge import merge
from stepbench.worker.timing.runner import BenchmarkRunner

gc.freeze()
for request in map(json.loads, sys.stdin):
    budget = Budget(max_time=0, min_time=0, max_warmup_steps=2)
    spec, case = chosen(device="cuda", **request["options"])
    prepared = BenchmarkRunner(
        replace(spec, build_on_device=True), case, budget
    )  # where filling weights takes no time
    results = []
    for rounds in request["rounds"]:
        prepared.budget = replace(budget, min_rounds=rounds, counts=request.get("busy", False))
        results.append(asdict(merge([prepared.measure()])))
    print(json.dumps(results), flush=True)
    del prepared
