"""A test under `@stepbench.benchmark` as a model: its cases, and how a worker's pytest finds it again."""

from __future__ import annotations

import fnmatch
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core.cases.case import Case
from stepbench.core.cases.decorator import MARK
from stepbench.core.cases.node import Node, case_id, variant
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.plugin import settings
from stepbench.plugin.state import is_marked

# These say what a function has, as a model's TOML does. The command line chooses among them.
OWN_KEYS = ("mode", "params")


def parametrize(metafunc: pytest.Metafunc) -> None:
    try:
        cases = list(_cases(metafunc.definition, settings.selection(metafunc.config)))
    except UsageError as error:
        pytest.fail(f"{metafunc.function.__name__}: {error}", pytrace=False)
    metafunc.fixturenames += ["case"] * ("case" not in metafunc.fixturenames)
    metafunc.parametrize("case", cases, ids=list(map(case_id, cases)))


def cases_of(items: Sequence[pytest.Item]) -> dict[str, tuple[ModelSpec, Case]]:
    """By test id."""
    found = {}
    for item in items:
        marked = isinstance(item, pytest.Function) and is_marked(item)
        if marked and isinstance(case := (call := vars(item)["callspec"]).params["case"], Case):
            own = variant(call.params, call._idlist, case_id(case))
            for name in own.keys() & case.params.keys():
                raise UsageError(
                    f"{case.model} has {name!r} both in `params` and in `parametrize`; rename one"
                )
            found[item.nodeid] = _spec(item, own), replace(case, params={**case.params, **own})
    return found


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


def _spec(test: Any, its_variant: Mapping[str, Any] = {}) -> ModelSpec:
    own, config, name = _own_options(test), test.config, getattr(test, "originalname", test.name)
    folders = [Path(each).resolve() for each in sys.path]
    near = [f for f in folders if f.is_relative_to(config.rootpath) or test.path.is_relative_to(f)]
    node = Node(
        (*(node.name for node in test.listchain() if isinstance(node, pytest.Class)), name),
        str(config.rootpath),
        str(config.invocation_params.dir / config.known_args_namespace.confcutdir),
        str(config.inipath) if config.inipath else None,
        settings.typed_options(config),
        its_variant,
        {"precision": ("fp32",)} | {key: value for key, value in own.items() if key not in OWN_KEYS},
    )
    return ModelSpec(
        name,
        str(test.path),
        modes=own.get("mode", ModelSpec.modes),
        params=own.get("params", {}),
        test=node,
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
    assert spec.test is not None
    return Selection(options.overridden(spec.test.options, asked.asked)).cases_of(spec)
