"""Runs shards over fake workers."""

import json
from pathlib import Path

import harness
from fake_worker import FakeLauncher
from stepbench.catalog.selection import Selection
from stepbench.launch.plan import Plan
from stepbench.launch.sweep import Sweep

MODELS = ("tiny", "tiny_b", "tiny_c")
GATED = {"compare": "old.json", "gate": "5%"}


def sweep(output, seconds=0.01, machine=(), cases=(), **given):
    """`seconds` is a number, or by model a number or an exception."""

    def step(case, _):
        own = seconds.get(case.model, 0.01) if isinstance(seconds, dict) else seconds
        if isinstance(own, BaseException):
            raise own
        return own

    chosen = {"model": MODELS, "mode": "eval", "device": "cpu", "precision": "fp32"}
    selection = Selection.parse(chosen | {"models_dir": str(harness.PLANTED)} | dict(cases))
    launcher = FakeLauncher(step)
    launcher.answers["environment"] |= dict(machine)
    with Sweep(Plan.from_options(selection, {"output": output} | given), launcher=launcher) as one:
        return one.run(one.catalog_cases()).run


def shards(count, **given):
    for index in range(1, count + 1):
        sweep(f"{index}.json", shard=f"{index}/{count}", **given)
    return [f"{index}.json" for index in range(1, count + 1)]


def edit(path, change):
    document = json.loads(Path(path).read_text())
    change(document)
    Path(path).write_text(json.dumps(document))


def verdict(run):
    cases = [(each.name, each.status, each.comparison) for each in run.outcomes]
    return cases, run.overall, run.gate_failed, run.accepted, run.complete, run.options
