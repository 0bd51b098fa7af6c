"""What every kind of build offers, and the plainest kind: an interpreter that exists already."""

from __future__ import annotations

import abc
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.launch.builds.layered_venv import Progress
from stepbench.launch.workers.launcher import Launcher


@dataclass(frozen=True)
class BuildTarget:
    """One of the candidate's benchmarks, as a build runs it."""

    spec: ModelSpec
    notes: tuple[str, ...] = ()

    def verify_imports(self, imported: set[str]) -> None:
        """Raises CaseFailed if these files show that it did not run the build's code."""

    def explain(self, failure: CaseFailed) -> CaseFailed:
        """What its failure means for the comparison."""
        return failure


@dataclass(frozen=True)
class BuildEnvironment:
    python: str
    variables: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    same_as_candidate: bool = False
    """The packages that were asked for are those that are installed already."""
    cwd: Path | None = None
    """Where its workers start, if not here."""

    def launcher(self, variables: Mapping[str, str], timeout: float) -> Launcher:
        merged = {**self.variables, **variables}
        if "PYTHONPATH" in variables and "PYTHONPATH" in self.variables:
            merged["PYTHONPATH"] += os.pathsep + self.variables["PYTHONPATH"]
        return Launcher(self.python, merged, timeout, cwd=self.cwd)

    def benchmark(self, spec: ModelSpec, launcher: Launcher) -> BuildTarget:
        """`launcher` is this build's."""
        return BuildTarget(spec)


class Build(abc.ABC):
    @property
    @abc.abstractmethod
    def label(self) -> str:
        """It holds no secret."""

    @property
    def identity(self) -> str:
        """It changes when the build does."""
        return self.label

    @abc.abstractmethod
    def make(self, progress: Progress) -> BuildEnvironment:
        """From the cache, if it was made before."""


@dataclass(frozen=True)
class Interpreter(Build):
    path: str

    @classmethod
    def parse(cls, text: str) -> Interpreter:
        """Symbolic links are kept: resolving a virtual environment's would leave it."""
        path = Path(text).expanduser()
        executable = shutil.which(path / "bin" / "python" if text and path.is_dir() else path)
        if executable is None:
            raise UsageError(
                f"{text!r} is not a Python interpreter: no such executable file; "
                "write git:REF for a commit, or pip:REQUIREMENT for a package"
            )
        return cls(str(Path(executable).absolute()))

    @property
    def label(self) -> str:
        return self.path

    def make(self, progress: Progress) -> BuildEnvironment:
        return BuildEnvironment(self.path)
