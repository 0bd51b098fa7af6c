"""Runs a model's file, or has pytest run its test."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch, Model
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, Skip, UsageError
from stepbench.core.messages import failures
from stepbench.core.paths import PACKAGE
from stepbench.worker import seeds
from stepbench.worker.counting.memory import Baseline
from stepbench.worker.step.precision import PRECISIONS

if TYPE_CHECKING:
    from stepbench.worker.step.pytest_node import Test

# Inductor loads the code that it writes under such a name, from its cache folder.
GENERATED = "torch._inductor."
# Not that of any rank's build, or a constant of the file would equal the first thing that is built.
IMPORT_SEED, FIXTURE_SEED = 2**31, 2**31 + 1


class _Loaded:
    """What this process has of a case."""

    spec: ModelSpec | None = None
    file: types.ModuleType | None = None
    """Only until it has built a model."""
    test: Test | None = None


def execute(spec: ModelSpec) -> types.ModuleType:
    """From source every time: cached bytecode misses an edit of the same length within the same second."""
    for library in spec.requires:
        if importlib.util.find_spec(library) is None:
            extra = f" (stepbench's `{spec.extra}` extra)" if spec.extra else ""
            raise Skip(f"needs {library}{extra}: pip install {library}")
    _put_first(spec.import_paths)
    path = Path(spec.path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a model file never hides a library
    module = types.ModuleType(f"stepbench_model_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _put_first(folders: tuple[str, ...]) -> None:
    sys.path[:] = [*folders, *(folder for folder in sys.path if folder not in folders)]


def _collect(spec: ModelSpec, case: Case) -> bool:
    """Whether the file has the test."""
    assert spec.test is not None
    if importlib.util.find_spec("pytest") is None:
        raise CaseFailed("error", f"a test needs pytest: {sys.executable} -m pip install pytest")
    Baseline.start_excluding()
    from stepbench.worker.step.pytest_node import Test

    _put_first(spec.import_paths)
    _Loaded.test = Test(spec.path, spec.test, case)
    return _Loaded.test.collect()


def describe(spec: ModelSpec) -> dict[str, Any]:
    """Ask a hub's file about one of its names."""
    try:
        return dict(execute(spec).describe(spec.name))
    except Skip as reason:
        raise UsageError(f"{spec.name}: {reason}") from None


def has_benchmark(spec: ModelSpec) -> bool:
    """Whether the file defines or inherits the decorated test, in this variant. No fixture is set up."""
    try:
        return _collect(spec, Case(spec.name))
    finally:
        tear_down()


def load(spec: ModelSpec, case: Case, fixtures: bool) -> None:
    """Does ahead of `build` what several workers of a case can share, and notes the memory that is not the case's.

    That is to import its file and, with `fixtures`, to set up those of wider scope than a function.
    """
    if _Loaded.spec != spec:
        tear_down()
    Baseline.take()
    _load(spec, case, fixtures)


def _load(spec: ModelSpec, case: Case, fixtures: bool) -> None:
    if _Loaded.spec != spec:
        if _Loaded.spec or _Loaded.test:
            tear_down()
        with seeds.seeded(IMPORT_SEED):
            if spec.test is None:
                _Loaded.file = execute(spec)
            elif not _collect(spec, case):
                raise CaseFailed("error", f"a worker's pytest does not find {case.name} in {spec.path}")
        _Loaded.spec = spec
    if fixtures and _Loaded.test:
        with seeds.seeded(FIXTURE_SEED):
            _Loaded.test.set_up_shared()


def tear_down() -> None:
    """Of the fixtures that this process has set up. Those from before a fork are left to its parent."""
    test, _Loaded.test, _Loaded.spec, _Loaded.file = _Loaded.test, None, None, None
    Baseline.forget()
    try:
        if test:
            test.close()
    except Exception as error:
        failure = failures.classify(error, None)
        raise CaseFailed("error", f"its teardown failed: {failure.reason}", failure.detail) from None


def _builder(spec: ModelSpec, case: Case) -> Callable[[Case], Any]:
    _load(spec, case, fixtures=True)
    if _Loaded.test:
        return _Loaded.test.call
    function = getattr(_Loaded.file, "build", None)
    _Loaded.spec = _Loaded.file = None
    if not callable(function):
        raise CaseFailed(
            "error", f"{spec.path} has no build(case) function; start a helper file's name with _"
        )
    return function  # type: ignore[no-any-return]


def build(
    spec: ModelSpec,
    case: Case,
    device: torch.device,
    seed: int,
    after_import: Callable[[], None] = lambda: None,
) -> Model:
    function = _builder(spec, case)
    after_import()
    direct = spec.build_on_device or device.type == "meta"
    dtype = PRECISIONS[case.precision].weights
    with seeds.seeded(seed):
        try:
            with _defaults(device, dtype) if direct else contextlib.nullcontext():
                return _checked(function(case), spec)
        except (RuntimeError, NotImplementedError):
            if device.type != "meta":
                raise
        function = _builder(spec, case) if spec.test else function
        return _checked(function(case), spec)  # it reads a tensor's value as it builds, as RegNet does


def _checked(model: Any, spec: ModelSpec) -> Model:
    if not isinstance(model, Model):
        raise CaseFailed(
            "error",
            f"{spec.name if spec.test else 'build'}() in {spec.path} returned {type(model).__name__}, "
            "not a stepbench.Model; end it with `return stepbench.Model(module_or_function, (inputs,))`",
        )
    for field, rule in _broken_rules(model):
        raise CaseFailed("error", f"Model.{field} in {spec.path} must be {rule}")
    return model


def _broken_rules(model: Model) -> Iterator[tuple[str, str]]:
    is_class = isinstance(model.module, type) and issubclass(model.module, torch.nn.Module)
    if is_class or not callable(model.module):
        yield "module", "a module or a function, such as Net() or torch.tanh"
    for field in ("inputs", "targets"):
        if not isinstance(getattr(model, field), tuple | list):
            yield field, "a tuple, such as (tensor,)"
    for field in ("loss", "stages", "step"):
        if getattr(model, field) is not None and not callable(getattr(model, field)):
            yield field, "a function, not the result of calling one"
    if model.revision is not None and type(model.revision) is not int:
        yield "revision", "a whole number"
    more = model.more_batches if isinstance(model.more_batches, tuple | list) else [None]
    parts = [
        part
        for batch in more
        for part in ((batch.inputs, batch.targets) if isinstance(batch, Batch) else (batch,))
    ]
    if not all(isinstance(part, tuple | list) for part in parts):
        yield (
            "more_batches",
            "a list of tuples of inputs, such as [(tensor,)], or of Batch((tensor,), (target,))",
        )


@contextlib.contextmanager
def _defaults(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with device:
            yield
    finally:
        torch.set_default_dtype(before)


def users_files() -> list[str]:
    imported = [module for name, module in list(sys.modules.items()) if not name.startswith(GENERATED)]
    return own(
        vars(module).get("__file__")
        for module in (*imported, *(_Loaded.test.plugins if _Loaded.test else ()))
        if isinstance(module, types.ModuleType)
    )


def own(names: Iterable[object]) -> list[str]:
    """Of these files, those that are not Python's, stepbench's, or in an environment's site-packages."""
    others = [PACKAGE, *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib"))]
    outside = [
        name for name in names if isinstance(name, str) and not re.search("(site|dist)-packages", name)
    ]
    files = {path.resolve() for path in map(Path, outside) if path.is_absolute() and path.is_file()}
    return sorted(str(path) for path in files if not any(map(path.is_relative_to, others)))


def version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        loaded = getattr(sys.modules.get(library), "__version__", None)
        return None if loaded is None else str(loaded)
