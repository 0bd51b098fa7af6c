"""Installed copies of the user's project. One is never measured in place of the tree that they have edited."""

from __future__ import annotations

import collections
import configparser
import contextlib
import filecmp
import importlib.metadata
import shlex
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, PackagePath
from pathlib import Path, PurePath

from stepbench.catalog.toml_file import read_toml
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.repository import Repository

# Builds rewrite these, so they differ in a fresh copy too.
GENERATED = ("_version.py",)


def refuse_stale_copies(specs: Iterable[ModelSpec] = ()) -> None:
    """`specs` are the benchmarks that will run. Their import paths may put the tree before a copy."""
    try:
        repository = Repository.here()
    except UsageError:
        return
    paths = PathMap(repository.tree, repository.tree)
    import_paths = {spec.import_paths for spec in specs} or {()}
    for distribution, project in _installed_projects(paths):
        site = Path(str(distribution.locate_file(""))).resolve()
        stale = {
            file: source
            for file, source in _origins(distribution, project, repository).items()
            if (site / file).is_file() and not (source.is_file() and filecmp.cmp(site / file, source, False))
        }
        for search_path in map(paths.search_path, import_paths if stale else ()):
            for file, source in stale.items():
                if _imported_from(file, site, search_path) == site:
                    raise UsageError(
                        f"{distribution.name} is installed as a copy that differs from the tree, as in "
                        f"{source.relative_to(paths.tree)}, so old code would be measured; run "
                        f"`pip install -e {shlex.quote(str(project))}`, or install it again"
                    )


def copies(repository: Repository) -> dict[Path, Path]:
    """Each installed file of the user's project, and its source in the tree."""
    return {
        Path(str(distribution.locate_file(file))).resolve(): source
        for distribution, project in _installed_projects(PathMap(repository.tree, repository.tree))
        for file, source in _origins(distribution, project, repository).items()
    }


def _installed_projects(paths: PathMap) -> Iterator[tuple[Distribution, Path]]:
    """One that came from a wheel does not record its folder, and is known by its name."""
    yield from ((copy, project) for copy, project, editable in paths.installed() if not editable)
    here = Path.cwd().resolve()
    for project in filter(paths.holds, (here, *here.parents)):
        for name in _names(project):
            yield from ((copy, project) for copy in importlib.metadata.distributions(name=name))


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
            if (tail := file.parts[dropped:]) and source.parts[-len(tail) :] == tail
        }
        if origins:
            break
    return origins


def _imported_from(file: PurePath, site: Path, search_path: list[Path]) -> Path | None:
    """The outermost package that holds the file decides. Namespace packages above it are searched through."""
    packages = [folder / "__init__.py" for folder in reversed(file.parents[:-1])]
    decisive = next((init for init in packages if (site / init).is_file()), file)
    return next((folder for folder in search_path if (folder / decisive).is_file()), None)
