"""A function under `@stepbench.benchmark` as a model: the worker calls it as it would a model file's `build`."""

from __future__ import annotations

import fnmatch
import inspect
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core.cases.case import Case
from stepbench.core.cases.decorator import MARK
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.plugin import settings
from stepbench.plugin.state import is_marked

# These say what a function has, as a model's TOML does. The command line chooses among them.
OWN_KEYS = ("mode", "params")


def parametrize(metafunc: pytest.Metafunc) -> None:
    function = metafunc.function
    try:
        if [name for name in inspect.signature(function).parameters if name != "self"] != ["case"]:
            raise UsageError(
                f"it runs in a process of its own, without fixtures; write `def {function.__name__}(case):`"
            )
        cases = list(_cases(metafunc.definition, settings.selection(metafunc.config)))
    except UsageError as error:
        pytest.fail(f"{function.__name__}: {error}", pytrace=False)
    ids = [f"{case.mode}-{case.id.removeprefix(f'{case.model}-')}" for case in cases]
    metafunc.parametrize("case", cases, ids=ids)


def cases_of(items: Sequence[pytest.Item]) -> dict[str, tuple[ModelSpec, Case]]:
    """By test id."""
    marked = [item for item in items if isinstance(item, pytest.Function) and is_marked(item)]
    return {
        item.nodeid: (_spec(item), case)
        for item in marked
        if isinstance(case := item.callspec.params["case"], Case)
    }


def named_device(item: pytest.Item) -> str | None:
    """The device of a test whose decorator chose it, unless a mark says that the test may be skipped."""
    marks = [*item.iter_markers("skip"), *item.iter_markers("skipif")]
    if marks or not is_marked(item) or "device" not in _own_options(item):
        return None
    return str(item.callspec.params["case"].device)  # type: ignore[attr-defined]


def _own_options(test: Any) -> Mapping[str, Any]:
    own = options.read(getattr(test.obj, MARK))
    if wrong := {"model", "models_dir"} & own.keys():
        raise UsageError(f"@stepbench.benchmark takes no `{wrong.pop()}`: the function is the model")
    if "gate" in own:
        raise UsageError(
            f"a gate belongs to the run: use --stepbench-gate '{test.obj.__name__}=5%', or a suite file"
        )
    return own


def _spec(test: Any) -> ModelSpec:
    own, module, name = _own_options(test), test.module, getattr(test, "originalname", test.name)
    root = test.config.rootpath
    folders = [Path(each).resolve() for each in sys.path]
    near = [f for f in folders if f.is_relative_to(root) or test.path.is_relative_to(f)]
    return ModelSpec(
        name,
        str(test.path),
        modes=own.get("mode", ModelSpec.modes),
        params=own.get("params", {}),
        function=".".join(
            [*(node.name for node in test.listchain() if isinstance(node, pytest.Class)), name]
        ),
        module=module.__name__ if test.path.with_name("__init__.py").exists() else None,
        import_paths=tuple(dict.fromkeys(str(f) for f in near if _is_the_projects(f))),
    )


def _is_the_projects(folder: Path) -> bool:
    """A virtual environment often lies in the project, and the baseline of an A/B run must not see ours."""
    return not re.search("(site|dist)-packages", str(folder)) and not folder.is_relative_to(sys.prefix)


def _cases(test: Any, asked: Selection) -> Iterable[Case]:
    spec, patterns = _spec(test), asked.axis("model")
    names = spec.name.lower(), spec.name.lower().removeprefix("test_")
    if patterns and not any(fnmatch.fnmatchcase(name, each.lower()) for each in patterns for name in names):
        return ()
    own = {key: value for key, value in _own_options(test).items() if key not in OWN_KEYS}
    return Selection(options.overridden({"precision": ("fp32",), **own}, asked.asked)).cases_of(spec)
