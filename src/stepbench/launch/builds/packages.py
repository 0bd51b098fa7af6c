"""`pip:REQUIREMENT[,...]`: this environment, with other packages in place of its own."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stepbench.core.errors import UsageError
from stepbench.core.secrets import without_secrets
from stepbench.launch.builds import cache
from stepbench.launch.builds.build import Build, BuildEnvironment
from stepbench.launch.builds.layered_venv import LayeredVenv, Progress

# A comma also joins one requirement's bounds, and its extras.
SEPARATOR = re.compile(r",(?!\s*[<>=!~])(?![^\[]*\])")
QUIET = ("--disable-pip-version-check", "--no-input", "--no-warn-script-location", "--no-warn-conflicts")


@dataclass(frozen=True)
class Packages(Build):
    requirements: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Packages:
        requirements = list(filter(None, map(str.strip, SEPARATOR.split(text))))
        if not requirements or any(requirement.startswith("-") for requirement in requirements):
            raise UsageError(
                "pip: takes requirements, as in pip:torch==2.13.0; pip's options come from its own settings, "
                "such as PIP_INDEX_URL"
            )
        return cls(tuple(map(_anchored, requirements)))

    @property
    def label(self) -> str:
        return "pip:" + ",".join(map(without_secrets, self.requirements))

    @property
    def identity(self) -> str:
        files = [Path(path).stat().st_mtime_ns for path in self.requirements if path.startswith(os.sep)]
        sources = [os.environ.get(f"PIP_{name}") for name in ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS")]
        return cache.digest([self.requirements, files, sources])

    def make(self, progress: Progress) -> BuildEnvironment:
        present = sorted(
            {f"{package.name} {package.version}" for package in importlib.metadata.distributions()}
        )
        entry = cache.Entry.of("pip", [self.identity, sys.executable, present])
        layered = LayeredVenv(
            entry.ensure(self.label, lambda folder: self._install(LayeredVenv(folder), progress))
        )
        notes = [
            f"warning: the baseline keeps the candidate's {name}, which needs {needed}; add a release that fits"
            for name, needed in _misfits(layered).items()
        ]
        unchanged = not _installed(layered).keys() - {"pip", "setuptools"}
        # Before PYTHONPATH, where the candidate's may come from.
        path = os.pathsep.join(filter(None, [str(layered.packages), os.environ.get("PYTHONPATH")]))
        return BuildEnvironment(str(layered.python), {"PYTHONPATH": path}, tuple(notes), unchanged)

    def _install(self, layered: LayeredVenv, progress: Progress) -> None:
        def pip(*wanted: str) -> None:
            command = [str(layered.python), "-m", "pip", "install", *QUIET, *wanted]
            layered.run(command, f"pip, for {self.label},", progress)

        progress(f"building {self.label} in {layered.folder}")
        layered.create()
        pip(*self.requirements)
        if misfits := _misfits(layered):
            progress(f"finding releases of {', '.join(misfits)} that fit")
            with contextlib.suppress(UsageError):  # the case may not use them, and a note says what is left
                pip(*misfits, *(f"{name}=={version}" for name, version in _installed(layered).items()))


def _installed(layered: LayeredVenv) -> dict[str, str]:
    distributions = importlib.metadata.distributions(path=[str(layered.packages)])
    return {canonicalize_name(installed.name): installed.version for installed in distributions}


def _misfits(layered: LayeredVenv) -> dict[str, str]:
    """Packages that need what was replaced, as torchvision needs its own torch. The user's projects stay."""
    replaced, misfits = _installed(layered), {}
    for package in importlib.metadata.distributions():
        if canonicalize_name(package.name) in replaced or package.read_text("direct_url.json"):
            continue
        for text in package.requires or ():
            with contextlib.suppress(InvalidRequirement):
                needed = Requirement(text)
                version = replaced.get(canonicalize_name(needed.name))
                applies = not needed.marker or needed.marker.evaluate({"extra": ""})
                if version and applies and not needed.specifier.contains(version, prereleases=True):
                    misfits[package.name] = f"{needed.name}{needed.specifier}"
    return misfits


def _anchored(requirement: str) -> str:
    """A local file by its whole path."""
    if "://" in requirement or not (os.sep in requirement or requirement.endswith((".whl", ".tar.gz"))):
        return requirement
    path = Path(requirement).expanduser().resolve()
    if not path.exists():
        raise UsageError(f"pip:{requirement}: no such file")
    return str(path)
