"""A build that is ready to run our cases, with its own workers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from stepbench.core.cases.spec import ModelSpec
from stepbench.launch.builds.build import BuildEnvironment, BuildTarget
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher


class Side:
    def __init__(self, built: BuildEnvironment | None, variables: Mapping[str, str], ours: Launcher) -> None:
        """Without a build or variables, it shares our workers' server."""
        self.built = built or BuildEnvironment(ours.python)
        self._shared = built is None and not variables
        self.launcher = ours if self._shared else self.built.launcher(variables, ours.timeout)

    def task(self, ours: Task, spec: ModelSpec | None = None) -> tuple[Task, BuildTarget]:
        benchmark = self.built.benchmark(spec or ours.spec)
        return replace(ours, launcher=self.launcher, spec=benchmark.spec, imported=set()), benchmark

    def close(self) -> None:
        if not self._shared:
            self.launcher.close()
