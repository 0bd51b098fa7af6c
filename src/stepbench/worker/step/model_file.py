"""Runs a model's file."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.decorator import MARK
from stepbench.core.cases.model import Batch, Model
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, Skip, UsageError
from stepbench.core.paths import PACKAGE
from stepbench.worker import seeds
from stepbench.worker.step.precision import PRECISIONS

# Inductor loads the code that it writes under such a name, from its cache folder.
GENERATED = "torch._inductor."
# Not that of any rank's build, or a constant of the file would equal the first thing that is built.
IMPORT_SEED = 2**31


def execute(spec: ModelSpec) -> types.ModuleType:
    """From source every time: cached bytecode misses an edit of the same length within the same second."""
    for library in spec.requires:
        if importlib.util.find_spec(library) is None:
            extra = f" (stepbench's `{spec.extra}` extra)" if spec.extra else ""
            raise Skip(f"needs {library}{extra}: pip install {library}")
    sys.path[:] = [*spec.import_paths, *(folder for folder in sys.path if folder not in spec.import_paths)]
    if spec.module:
        return _import(spec, spec.module)
    path = Path(spec.path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a model file never hides a library
    module = types.ModuleType(f"stepbench_model_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _import(spec: ModelSpec, name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the file was found, and one of its own imports failed
        raise CaseFailed(
            "error",
            f"{sys.executable} cannot import {name} ({spec.path}); install its package, or put the folder "
            f"that holds {name.partition('.')[0]} on PYTHONPATH",
        ) from None


def _function(file: types.ModuleType, spec: ModelSpec) -> Callable[[Case], Any]:
    owner = member = cast(Any, file)
    for name in spec.function.split("."):
        owner = member() if isinstance(member, type) else member  # a method needs its object
        member = getattr(owner, name, None)
    if hasattr(member, MARK):
        _set_up(file, owner, member)
    if callable(member):
        return member  # type: ignore[no-any-return]
    if spec.function == ModelSpec.function:
        raise CaseFailed(
            "error", f"{spec.path} has no build(case) function; start a helper file's name with _"
        )
    name = spec.function.rpartition(".")[2]
    raise CaseFailed(
        "error",
        f"a worker cannot import {spec.function} from {spec.path}; write `def {name}(case):` at the top "
        "level of the file or of a class",
    )


def _set_up(file: types.ModuleType, owner: Any, test: Any) -> None:
    """The set-up functions that pytest would call before the test, each with its optional argument."""
    own = (
        [("setup_function", test)]
        if owner is file
        else [("setup_class", type(owner)), ("setup_method", test)]
    )
    for holder, name, argument in [(file, "setup_module", file), *((owner, *hook) for hook in own)]:
        if hook := getattr(holder, name, None):
            function = getattr(hook, "__func__", hook) if name == "setup_class" else hook
            function(*[argument][: len(inspect.signature(function).parameters)])


def describe(spec: ModelSpec) -> dict[str, Any]:
    """Ask a hub's file about one of its names."""
    try:
        return dict(execute(spec).describe(spec.name))
    except Skip as reason:
        raise UsageError(f"{spec.name}: {reason}") from None


def has_benchmark(spec: ModelSpec) -> bool:
    """Whether the file defines or inherits the decorated function. Nothing of it is called."""
    member: Any = execute(spec)
    for name in spec.function.split("."):
        member = getattr(member, name, None)
    return hasattr(member, MARK)


def build(
    spec: ModelSpec,
    case: Case,
    device: torch.device,
    seed: int,
    after_import: Callable[[], None] = lambda: None,
) -> Model:
    with seeds.seeded(IMPORT_SEED):
        file = execute(spec)
        function = _function(file, spec)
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
        return _checked(function(case), spec)  # it reads a tensor's value as it builds, as RegNet does


def _checked(model: Any, spec: ModelSpec) -> Model:
    if not isinstance(model, Model):
        raise CaseFailed(
            "error",
            f"{spec.function}() in {spec.path} returned {type(model).__name__}, not a stepbench.Model; "
            "end it with `return stepbench.Model(module_or_function, (inputs,))`",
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
    """The loaded files that are not Python's, stepbench's, or in an environment's site-packages."""
    own = [PACKAGE, *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib"))]
    named = [
        vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if isinstance(module, types.ModuleType) and not name.startswith(GENERATED)
    ]
    outside = [
        name for name in named if isinstance(name, str) and not re.search("(site|dist)-packages", name)
    ]
    files = {path.resolve() for path in map(Path, outside) if path.is_absolute() and path.is_file()}
    return sorted(str(path) for path in files if not any(map(path.is_relative_to, own)))


def version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        loaded = getattr(sys.modules.get(library), "__version__", None)
        return None if loaded is None else str(loaded)
