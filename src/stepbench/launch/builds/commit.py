"""`git:REF`: a commit of the user's repository, checked out in the cache."""

from __future__ import annotations

import collections
import contextlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from stepbench.catalog.registry import Catalog
from stepbench.core.cases.node import Node
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.paths import suite_root
from stepbench.launch.builds import cache, installed, untracked
from stepbench.launch.builds.build import Build, BuildEnvironment, BuildTarget
from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.layered_venv import LayeredVenv, Progress
from stepbench.launch.builds.repository import Repository
from stepbench.launch.workers.launcher import Launcher
from stepbench.store.files import write_atomically


@dataclass(frozen=True)
class Commit(Build):
    repository: Repository
    id: str
    command: str | None = None
    """Builds the checkout."""
    ref: str = ""
    changes: str | None = None
    """Uncommitted changes on top of it, from `Repository.keep_changes`."""
    replay: bool = False
    """It stands for a saved run, so today's benchmark may not take the place of one that it lacks."""

    @property
    def label(self) -> str:
        name = self.id[:10] if self.id.startswith(self.ref) else f"{self.ref} ({self.id[:10]})"
        return f"git:{name} with changes {self.changes}" if self.changes else f"git:{name}"

    @property
    def identity(self) -> str:
        return " ".join(filter(None, [self.id, self.changes, self.command and cache.digest(self.command)]))

    def make(self, progress: Progress) -> Checkout:
        tree = self.repository.tree

        def check_out(folder: Path) -> None:
            progress(f"checking out {self.label}")
            self.repository.check_out(self.id, folder / "tree")
            if self.changes:
                self.repository.apply_changes(self.changes, folder / "tree")
            if self.command:
                progress(f"building {self.label}")
                layered = LayeredVenv(folder / "env")
                layered.create()
                layered.run(
                    ["sh", "-c", self.command], f"the build of {self.label}", progress, folder / "tree"
                )

        built_for = [sys.executable, _torch_version()] if self.command else None
        entry = cache.Entry.of("git", [tree, self.identity, self.repository.submodules(self.id), built_for])
        folder = entry.ensure(f"{replace(self, ref='').label} of {tree}", check_out)
        paths = PathMap(tree, folder / "tree")
        with cache.writing(self.label):
            untracked.unlink(paths.checkout)
        # A relative path must not lead its workers to the candidate's files.
        here = paths.of(Path.cwd().resolve())
        cwd = next(parent for parent in (here, *here.parents) if parent.is_dir())
        return Checkout(
            python=str(LayeredVenv(folder / "env").python) if self.command else sys.executable,
            variables={"PYTHONPATH": self._python_path(paths), "PWD": str(cwd)},
            cwd=cwd,
            commit=self,
            paths=paths,
        )

    def _python_path(self, paths: PathMap) -> str:
        """Both sides see an installed copy of the candidate, so the commit's own code must come before it."""
        copies = installed.copies(self.repository)
        roots: dict[Path, list[Path]] = collections.defaultdict(list)
        for copy in copies:
            roots[copy.site] += copy.roots
        found = paths.python_path(roots)
        folders = [Path(folder).resolve() for folder in found.split(os.pathsep) if folder]
        for copy in () if self.command else copies:
            had = {file: source for file, source in copy.origins.items() if paths.of(source).is_file()}
            if source := replace(copy, origins=had).loaded_in_place_of(paths, [*folders, copy.site]):
                raise UsageError(
                    f"{self.label} would load {source} from your installed copy of {copy.name}, and not its own; "
                    "give the build command `pip install .`"
                )
        return found


def _test_of(spec: ModelSpec) -> object:
    return spec.test and (spec.path, spec.test.names, repr(spec.test.variant))


def _torch_version() -> list[str]:
    """An extension that was compiled against one torch does not load in another."""
    return [torch.version for torch in importlib.metadata.distributions(name="torch")]


@dataclass(frozen=True, kw_only=True)
class Checkout(BuildEnvironment):
    commit: Commit
    paths: PathMap
    _has_benchmark: dict[object, bool] = field(default_factory=dict, compare=False)

    def note_tests(self, specs: Iterable[ModelSpec]) -> None:
        """Those that its pytest has listed, which then need not be sought one by one."""
        self._has_benchmark.update((_test_of(spec), True) for spec in specs)

    def benchmark(self, spec: ModelSpec, launcher: Launcher) -> BuildTarget:
        """The commit's own version of it, or else the candidate's, on the commit's code."""
        path, paths = Path(spec.path).resolve(), self.paths
        if script := spec.script:
            # An absolute path would lead it to the candidate's configuration.
            top = re.compile(rf"{re.escape(str(paths.tree))}(?=/|$)")
            arguments = tuple(top.sub(lambda _: str(paths.checkout), word) for word in script.arguments)
            with cache.writing(self.commit.label):
                links = untracked.link(paths, path)
            spec = replace(spec, script=replace(script, arguments=arguments, links=links))
        roots = tuple(root for folder in spec.import_paths for root in paths.roots(folder))
        moved = replace(spec, path=str(paths.of(path)), import_paths=roots, test=self._node(spec.test))
        if paths.holds(path) and (own := self._own_version(moved, launcher)):
            return CommitTarget(own, checkout=self)
        if (self.commit.replay or self.commit.changes) and (
            paths.holds(path) or not path.is_relative_to(suite_root())
        ):
            raise UsageError(f"git did not track the benchmark {spec.name} when the baseline was saved")
        note = f"the baseline has no benchmark {spec.name}, so the candidate's ran on the baseline's code"
        if paths.holds(path) and paths.of(path.parent).is_dir():
            # Among its own neighbours, under a name that neither pytest nor an import finds by accident.
            source = path.read_bytes()
            copy = paths.of(path).with_stem(f"_candidate_{path.stem}_{cache.digest(source)}")
            with cache.writing(self.commit.label):
                write_atomically(copy, source)
            return CommitTarget(replace(moved, path=str(copy)), (note,), checkout=self, borrowed=copy)
        if test := moved.test:
            # The candidate's folders must come after the commit's, and its other conftest.py files stay out.
            arguments = (*test.arguments, "--import-mode=append")
            test = (
                replace(test, arguments=arguments, confcutdir=str(path.parent)) if paths.holds(path) else test
            )
        spec = replace(spec, import_paths=tuple(dict.fromkeys((*roots, *spec.import_paths))), test=test)
        borrowed = path.parent if paths.holds(path) else path
        return CommitTarget(spec, (note,), checkout=self, borrowed=borrowed)

    def _node(self, test: Node | None) -> Node | None:
        """With the commit's own settings. If they are in another file there, pytest looks for it."""
        if test is None:
            return None
        root, cut = (self.paths.of(Path(folder).resolve()) for folder in (test.rootdir, test.confcutdir))
        root, cut = (next(each for each in (f, *f.parents) if each.is_dir()) for f in (root, cut))
        ini = self.paths.of(Path(test.ini).resolve()) if test.ini else None
        return replace(
            test, rootdir=str(root), confcutdir=str(cut), ini=str(ini) if ini and ini.is_file() else None
        )

    def _own_version(self, spec: ModelSpec, launcher: Launcher) -> ModelSpec | None:
        """If the commit's file is broken it is still the commit's own, so that the failure is reported."""
        path = Path(spec.path)
        if spec.test is None and ":" not in spec.name:
            with contextlib.suppress(UsageError):
                listed = Catalog([str(path.parent)]).models.get(spec.name.lower())
                own = listed and Path(listed.path).parent == path.parent
                return replace(listed, import_paths=spec.import_paths) if listed and own else None
        if not path.is_file():
            return None
        if spec.test is None:
            return spec
        if (test := _test_of(spec)) not in self._has_benchmark:
            self._has_benchmark[test] = True
            # Only pytest can tell: it may be inherited, or be a plain test of the same name.
            with contextlib.suppress(CaseFailed, UsageError):
                self._has_benchmark[test] = launcher.ask("has_benchmark", spec=asdict(spec))
        return spec if self._has_benchmark[test] else None


@dataclass(frozen=True, kw_only=True)
class CommitTarget(BuildTarget):
    checkout: Checkout = field(repr=False)
    borrowed: Path | None = None
    """The candidate's file or folder that it runs, having none of its own."""

    def verify_imports(self, imported: set[str]) -> None:
        paths, borrowed = self.checkout.paths, self.borrowed
        files = [
            path for path in map(Path, sorted(imported)) if not (borrowed and path.is_relative_to(borrowed))
        ]
        leaked = list(filter(paths.holds, files))
        its_own = [path for path in map(paths.of, files) if path.is_relative_to(paths.checkout)]
        if borrowed and not any(path.exists() and path.stat().st_size for path in its_own):
            raise CaseFailed("skipped", "it lacks the benchmark, and the candidate's runs none of its code")
        for path in leaked:
            raise CaseFailed(
                "invalid",
                f"it loaded {path.relative_to(paths.tree)} from the working tree, so it is refused; if that file "
                "is built, give a build command, and if the code puts a fixed folder on sys.path, make it relative",
            )

    def explain(self, failure: CaseFailed) -> CaseFailed:
        if self.borrowed and failure.status == "error":
            reason = f"it lacks the benchmark, and the candidate's fails on its code ({failure.reason})"
            return CaseFailed("skipped", reason)
        return failure
