"""Measures the cases on its input in one process, which costs far less than one for each. Prints a line for each."""

import gc
import json
import sys
from dataclasses import asdict, replace

from planted_cases import BRIEF, chosen

from stepbench.core.messages.job import Job
from stepbench.core.results.merge import merge
from stepbench.worker.counting.diagnosis import diagnose
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.timing.runner import BenchmarkRunner


def timed(job, rounds):
    runner = BenchmarkRunner(job.spec, job.case, job.budget)
    for count in rounds:
        runner.budget = replace(job.budget, min_rounds=count)
        yield runner.measure()


gc.freeze()
results = []
for request in map(json.loads, sys.stdin):
    spec, case = chosen(device="cuda", **request["options"])
    job = Job(replace(spec, build_on_device=True), case, BRIEF)  # where filling weights takes no time
    results.append((job, list(timed(job, request["rounds"]))))
for job, measurements in results:
    diagnostics = diagnose(job, Ranks())
    print(json.dumps([asdict(merge([part], diagnostics)) for part in measurements]))
