"""Which code a run measured: the commit, the uncommitted changes, and the user's files that each case loaded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Commit, Outcome
from stepbench.launch.builds import cache, installed
from stepbench.launch.builds.repository import Repository
from stepbench.launch.task import Task
from stepbench.store.runs.journal import digests
from stepbench.verdict.evidence import OTHER, REPOSITORY


def commit_here(keep_changes: bool) -> Commit | None:
    """A run that is saved keeps its uncommitted changes in the cache, so that it can be replayed."""
    repository = _repository()
    if not (repository and (head := repository.find("HEAD"))):
        return None
    changes = None
    with contextlib.suppress(UsageError):  # it then cannot be replayed, and says so
        changes = repository.keep_changes() if keep_changes else repository.changes()
    return Commit(head, repository.is_dirty, changes)


def named(outcome: Outcome, name: str, task: Task) -> Outcome:
    """Under the name that it is saved by, and with the code that its task loaded."""
    result = outcome.measurement and replace(with_code(outcome.measurement, task.imported), name=name)
    return replace(outcome, name=name, measurement=result)


def with_code(measurement: Measurement, imported: Iterable[str]) -> Measurement:
    """The digests are of contents alone, so a checkout's equal the tree's."""
    repository, contents = _repository(), digests(imported)
    homes = [cache.root(), *([repository.tree] if repository else [])]
    parts: dict[str, list[str]] = {}
    for path, digest in contents.items():
        parts.setdefault(REPOSITORY if any(map(Path(path).is_relative_to, homes)) else OTHER, []).append(
            digest
        )
    code = {part: cache.digest(sorted(files)) for part, files in parts.items()}
    return replace(measurement, setup=replace(measurement.setup, code=code or None))


def source_names(imported: Iterable[str]) -> dict[str, str]:
    """The user's files, and what each is called from the top of its tree, be that a checkout or an installed copy."""
    repository = _repository()
    top = repository.tree if repository else Path.cwd().resolve()
    sources = {Path(path): Path(path) for path in imported}
    # A commit's side runs its own files, and a file of the tree that was imported hides its copy.
    for copy in (
        installed.copies(repository) if repository and not any(map(cache.in_checkout, sources)) else ()
    ):
        sources |= {
            copy.site / file: source for file, source in copy.origins.items() if source not in sources
        }
    names = {}
    for path, source in sources.items():
        within = cache.in_checkout(source) or (source.is_relative_to(top) and source.relative_to(top))
        names[str(path)] = within.as_posix() if within else f"{source.parent.name}/{source.name}"
    return names


def _repository() -> Repository | None:
    with contextlib.suppress(UsageError):
        return Repository.here()
    return None
