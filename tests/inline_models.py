"""Makes a workload, in this process, of a function that a test defines."""

from dataclasses import replace
from pathlib import Path

from stepbench import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.worker.step.workload import Workload

SPEC = ModelSpec("inline", str(Path(__file__).with_name("inline_file.py")))
build = None


def workload_of(function, spec=None, **axes):
    global build
    build = function
    return Workload.ready(replace(SPEC, **(spec or {})), Case("inline", **{"batch_size": 4, **axes}))


def kinds(workload):
    return [warning.kind for warning in workload.warnings]


def squares(output):
    return output.abs().square().mean()
