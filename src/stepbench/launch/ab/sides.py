"""The builds that stand as baselines, each made once and with workers of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from stepbench.core.errors import UsageError
from stepbench.launch.builds.build import Build, BuildEnvironment, BuildTarget
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.task import Task
from stepbench.launch.workers.launcher import Launcher

# Each holds an imported torch. A bisection needs its good build and the two that it is deciding between.
MOST_ALIVE = 3

Side = tuple[BuildEnvironment, Launcher]


class Sides:
    def __init__(self, candidate: Launcher, progress: Progress, status: Progress = lambda _: None) -> None:
        """A line of `progress` stays. Each `status` replaces the one before."""
        self._candidate, self.progress, self.status = candidate, progress, status
        self._made: dict[object, Side] = {}
        """The most recently used comes last."""
        self._failed: dict[object, UsageError] = {}

    def __enter__(self) -> Sides:
        return self

    def __exit__(self, *_: object) -> None:
        for _environment, launcher in self._made.values():
            launcher.close()

    def get(self, build: Build | None, variables: Mapping[str, str] = {}) -> Side:
        """None is this interpreter. A build that failed is not tried again."""
        if build is None and not variables:
            return BuildEnvironment(self._candidate.python), self._candidate
        key = build and build.identity, tuple(variables.items())
        if key in self._failed:
            raise self._failed[key]
        try:
            self._made[key] = self._made.pop(key) if key in self._made else self._make(build, variables)
        except UsageError as error:
            self._failed[key] = error
            raise
        for _, launcher in list(self._made.values())[:-MOST_ALIVE]:
            launcher.close()  # it starts again if it is needed
        return self._made[key]

    def task(
        self, task: Task, build: Build | None, variables: Mapping[str, str] = {}
    ) -> tuple[Task, BuildTarget]:
        """The same task, as that build runs it."""
        environment, launcher = self.get(build, variables)
        target = environment.benchmark(task.spec, launcher)
        target = replace(target, notes=(*target.notes, *environment.notes))
        return replace(task, launcher=launcher, spec=target.spec, imported=set()), target

    def _make(self, build: Build | None, variables: Mapping[str, str]) -> Side:
        environment = build.make(self.progress) if build else BuildEnvironment(self._candidate.python)
        launcher = environment.launcher(variables, self._candidate.timeout)
        launcher.start_beside(self._candidate)
        return environment, launcher
