"""`pip:REQUIREMENT[,...]`: this environment, with other packages in place of ours."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from stepbench.core.errors import UsageError
from stepbench.launch.builds import cache
from stepbench.launch.builds.build import Build, BuildEnvironment
from stepbench.launch.builds.layered_venv import LayeredVenv, Progress, without_credentials

# A comma also joins one requirement's bounds, and its extras.
SEPARATOR = re.compile(r",(?!\s*[<>=!~])(?![^\[]*\])")
QUIET = ("--disable-pip-version-check", "--no-input", "--no-warn-script-location", "--no-warn-conflicts")


def canonical(requirement: str) -> str:
    """The name of its distribution, as PyPI compares them."""
    name = Path(requirement).name.partition("-")[0] if requirement.endswith(".whl") else requirement
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", name)[0]).lower()


@dataclass(frozen=True)
class Packages(Build):
    requirements: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Packages:
        found = [each.strip() for each in SEPARATOR.split(text) if each.strip()]
        if not found or any(each.startswith("-") for each in found):
            raise UsageError(
                "pip: takes requirements, as in pip:torch==2.13.0; pip's options come from its own settings, "
                "such as PIP_INDEX_URL"
            )
        return cls(tuple(map(_anchored, found)))

    @property
    def label(self) -> str:
        return "pip:" + without_credentials(",".join(self.requirements))

    @property
    def identity(self) -> str:
        files = [Path(each).stat().st_mtime_ns for each in self.requirements if each.startswith(os.sep)]
        sources = [os.environ.get(f"PIP_{name}") for name in ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS")]
        return cache.digest([self.requirements, files, sources])

    def make(self, progress: Progress) -> BuildEnvironment:
        ours = sorted({f"{each.name} {each.version}" for each in importlib.metadata.distributions()})
        entry = cache.Entry.of("pip", [self.identity, sys.executable, ours])
        layered = LayeredVenv(
            entry.ensure(self.label, lambda folder: self._install(LayeredVenv(folder), progress))
        )
        notes = [
            f"warning: the other side keeps our {name}, which needs {needed}; add a release that fits"
            for name, needed in _misfits(layered).items()
        ]
        if not _installed(layered).keys() - {"pip", "setuptools"}:
            notes.append(f"warning: our packages satisfy {self.label}, so both sides have the same ones")
        # Before PYTHONPATH, where ours may come from.
        path = os.pathsep.join(filter(None, [str(layered.packages), os.environ.get("PYTHONPATH")]))
        return BuildEnvironment(str(layered.python), {"PYTHONPATH": path}, tuple(notes))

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
    found = importlib.metadata.distributions(path=[str(layered.packages)])
    return {canonical(each.name): each.version for each in found}


def _misfits(layered: LayeredVenv) -> dict[str, str]:
    """Those of ours that need what was replaced, as torchvision needs its own torch. The user's projects stay."""
    replaced, found = _installed(layered), {}
    for each in importlib.metadata.distributions():
        if canonical(each.name) in replaced or each.read_text("direct_url.json"):
            continue
        for text in each.requires or ():
            if version := replaced.get(canonical(text)):
                needed = Requirement(text)
                applies = not needed.marker or needed.marker.evaluate({"extra": ""})
                if applies and not needed.specifier.contains(version, prereleases=True):
                    found[each.name] = f"{needed.name}{needed.specifier}"
    return found


def _anchored(requirement: str) -> str:
    """A local file by its whole path."""
    if "://" in requirement or not (os.sep in requirement or requirement.endswith((".whl", ".tar.gz"))):
        return requirement
    path = Path(requirement).expanduser().resolve()
    if not path.exists():
        raise UsageError(f"pip:{requirement}: no such file")
    return str(path)
