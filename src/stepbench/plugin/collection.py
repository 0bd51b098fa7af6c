"""What pytest has collected and how it was filtered, as the sweep needs to know it."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass, field
from functools import partial

import pytest

from stepbench.catalog.keywords import compiled
from stepbench.catalog.registry import Catalog
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.paths import suite_root
from stepbench.launch.builds.commit import Checkout
from stepbench.launch.missing import Scope
from stepbench.launch.workers.launcher import Launcher
from stepbench.plugin import keywords, listing, settings


@dataclass(frozen=True)
class Collection:
    """Under xdist, a worker hands it to the controller."""

    names: dict[str, str] = field(default_factory=dict)
    """For each test that measures a case, the name that it is saved under."""
    cases: dict[str, tuple[ModelSpec, Case]] = field(default_factory=dict)
    deselected: dict[str, tuple[ModelSpec, Case]] = field(default_factory=dict)
    plain: list[str] = field(default_factory=list)
    """pytest-benchmark's own tests."""
    deselected_plain: list[str] = field(default_factory=list)
    instant: list[str] = field(default_factory=list)
    """The tests whose device is absent, which take no time."""
    refusal: str | None = None
    """Why the run cannot go on, which an xdist worker cannot say itself."""

    def scope(self, config: pytest.Config, catalog: Catalog | None) -> Scope:
        def covers(name: str, case: Case | None) -> bool:
            return name not in self.deselected_plain and _passes_filters(config, catalog, name, case)

        return Scope(self.cases, self.deselected, self.plain, covers, partial(_tests_of, config))


def _passes_filters(config: pytest.Config, catalog: Catalog | None, name: str, case: Case | None) -> bool:
    """pytest's own filters, on the id of a test that is not there. Its marks are unknown, so `-m` keeps it."""
    option, in_file = config.option, "::" in name.partition("[")[0]
    if getattr(option, "lf", False) or not (in_file or (catalog and case)):
        return False
    nodeid = name if in_file else f"test_bench.py::{name}"
    file, _, test = nodeid.partition("::")
    path, here = (
        ((config.rootpath if in_file else suite_root()) / file).resolve(),
        config.invocation_params.dir,
    )
    asked = any(
        path.is_relative_to(folder)
        and (not node or test == node or test.startswith((f"{node}[", f"{node}::")))
        for folder, node in zip(
            settings.paths(config), (arg.partition("::")[2] for arg in config.args), strict=True
        )
    )
    ignored = any(path.is_relative_to((here / folder).resolve()) for folder in option.ignore or ()) or any(
        fnmatch.fnmatch(str(part), str(here / glob))
        for glob in option.ignore_glob or ()
        for part in (path, *path.parents)
    )
    if not asked or ignored or nodeid.startswith(tuple(option.deselect or ())):
        return False
    words = [nodeid, *(keywords.tags(case, on_rocm=False, sanity=False) if case and catalog else ())]
    expression = keywords.rewrite(option.keyword, catalog) if catalog else option.keyword
    return not expression.strip() or compiled(expression)(
        lambda word: any(word.lower() in w.lower() for w in words)
    )


def _tests_of(config: pytest.Config, checkout: Checkout, launcher: Launcher) -> listing.Listing:
    """Among the files that this run names. Its other filters are applied to their ids."""
    mapped, suite = checkout.paths.of, suite_root()
    own = [
        path
        for path in settings.paths(config)
        if checkout.paths.holds(path) and suite not in (path, path.parent)
    ]
    paths = [str(mapped(path)) for path in own if mapped(path).exists()]
    if not paths:
        return {}, []
    arguments = [
        f"--import-mode={config.option.importmode}",
        "-m",
        config.option.markexpr,
        *settings.project_options(config),
        "--ignore-glob=*/_candidate_*",
    ]
    if (root := mapped(config.rootpath.resolve())).is_dir():
        arguments.append(f"--rootdir={root}")
    if config.inipath and (ini := mapped(config.inipath.resolve())).is_file():
        arguments += ["-c", str(ini)]
    return listing.cases([*arguments, *paths], settings.selection(config), launcher)
