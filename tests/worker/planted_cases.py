"""Planted models, built and measured in this process."""

from harness import PLANTED
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import Budget
from stepbench.core.messages.job import Job
from stepbench.core.results.merge import merge
from stepbench.worker.counting.diagnosis import diagnose
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing.runner import BenchmarkRunner

USUAL = {"device": "cpu", "precision": "fp32", "mode": "eval", "allocator": "system", "threads": 1}
BRIEF = Budget(max_time=0, min_time=0, max_warmup_steps=2)


def chosen(model, **options):
    return Selection.parse({"model": model, "models_dir": PLANTED, **USUAL, **options}).single()


def workload(model, **options):
    return Workload(*chosen(model, **options))


def bench(model, budget=None, **options):
    return BenchmarkRunner(*chosen(model, **options), budget or BRIEF)


def diagnosed(model, **options):
    return diagnose(Job(*chosen(model, **options), BRIEF), Ranks())


def measured(model, budget=None, **options):
    return merge([bench(model, budget, **options).measure()], diagnosed(model, **options))


def warned(measurement):
    return {warning.kind: warning.text for warning in measurement.warnings}
