"""Installed copies of the user's project. One is never measured in place of the tree that they have edited."""

from __future__ import annotations

import collections
import configparser
import contextlib
import filecmp
import importlib.metadata
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution, PackagePath
from pathlib import Path, PurePath

from stepbench.catalog.toml_file import read_toml
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.repository import Repository

# Builds rewrite these, so they differ in a fresh copy too.
GENERATED = ("_version.py",)


@dataclass(frozen=True)
class Copy:
    name: str
    project: Path
    site: Path
    origins: Mapping[PackagePath, Path]
    """Each installed file, from `site`, and its source."""

    @property
    def roots(self) -> list[Path]:
        """The folders of the tree from which the same modules are imported."""
        modules = [(file, source) for file, source in self.origins.items() if file.suffix == ".py"]
        alike = (
            source.parents[len(file.parts) - 1] for file, source in modules if _ends_with(source, file.parts)
        )
        return list(dict.fromkeys(alike))

    def loaded_in_place_of(self, paths: PathMap, search_path: list[Path]) -> Path | None:
        """A source whose version in `paths.checkout` differs from the installed file, which would be loaded."""
        for file, source in self.origins.items():
            own, wanted = self.site / file, paths.of(source)
            differs = own.is_file() and not (wanted.is_file() and filecmp.cmp(own, wanted, False))
            if differs and _imported_from(file, self.site, search_path) == self.site:
                return source.relative_to(paths.tree)
        return None


def copies(repository: Repository) -> list[Copy]:
    return [
        Copy(
            each.name, project, Path(str(each.locate_file(""))).resolve(), _origins(each, project, repository)
        )
        for each, project in _installed_projects(PathMap(repository.tree, repository.tree))
    ]


def refuse_stale_copies(specs: Iterable[ModelSpec] = ()) -> None:
    """`specs` are the benchmarks that will run. Their import paths may put the tree before a copy."""
    try:
        repository = Repository.here()
    except UsageError:
        return
    paths = PathMap(repository.tree, repository.tree)
    import_paths = {spec.import_paths for spec in specs} or {()}
    for copy in copies(repository):
        if not copy.loaded_in_place_of(paths, [copy.site]):  # finding the search path starts a Python
            continue
        for search_path in map(paths.search_path, import_paths):
            if source := copy.loaded_in_place_of(paths, search_path):
                raise UsageError(
                    f"{copy.name} is installed as a copy that differs from the tree, as in {source}, so old code "
                    f"would be measured; run `pip install -e {shlex.quote(str(copy.project))}`, or install it again"
                )


def _installed_projects(paths: PathMap) -> Iterator[tuple[Distribution, Path]]:
    """One that came from a wheel does not record its folder, and is known by its name."""
    recorded = list(paths.installed())
    yield from ((copy, project) for copy, project, editable in recorded if not editable)
    known = {(copy.name, copy.locate_file("")) for copy, _, _ in recorded}
    here = Path.cwd().resolve()
    for project in filter(paths.holds, (here, *here.parents)):
        for name in _names(project):
            for copy in importlib.metadata.distributions(name=name):
                if (copy.name, copy.locate_file("")) not in known:
                    yield copy, project


def _names(project: Path) -> set[str]:
    """A name that only setup.py has is also in the .egg-info that its build left."""
    names = [path.stem for pattern in ("*.egg-info", "src/*.egg-info") for path in project.glob(pattern)]
    with contextlib.suppress(UsageError, AttributeError):
        tables = read_toml(project / "pyproject.toml")
        names += [tables.get("project", {}).get("name"), tables.get("tool", {}).get("poetry", {}).get("name")]
    with contextlib.suppress(configparser.Error, UnicodeError):
        (settings := configparser.ConfigParser()).read(project / "setup.cfg", encoding="utf-8")
        names.append(settings.get("metadata", "name"))
    return {name for name in names if name and isinstance(name, str)}


def _origins(distribution: Distribution, project: Path, repository: Repository) -> Mapping[PackagePath, Path]:
    """An installed file's source is the nearest file whose path ends alike."""
    sources = filter(PathMap(repository.tree, repository.tree).holds, repository.files(project))
    by_name = collections.defaultdict(list)
    for source in sorted(sources, key=lambda path: len(path.parts)):
        if not source.is_relative_to(project / "build") and source.name not in GENERATED:
            by_name[source.name].append(source)
    files = [file for file in distribution.files or () if not file.parts[0].endswith(("-info", ".."))]
    # A build may give the top folder another name.
    for dropped in (0, 1):
        origins = {
            file: source
            for file in files
            for source in reversed(by_name[file.name])
            if (tail := file.parts[dropped:]) and _ends_with(source, tail)
        }
        if origins:
            break
    return origins


def _ends_with(path: Path, tail: tuple[str, ...]) -> bool:
    return path.parts[-len(tail) :] == tail


def _imported_from(file: PurePath, site: Path, search_path: list[Path]) -> Path | None:
    """The outermost package that holds the file decides. Namespace packages above it are searched through."""
    packages = [folder / "__init__.py" for folder in reversed(file.parents[:-1])]
    decisive = next((init for init in packages if (site / init).is_file()), file)
    return next((folder for folder in search_path if (folder / decisive).is_file()), None)
