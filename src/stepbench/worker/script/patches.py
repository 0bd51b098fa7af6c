"""Wraps other libraries' functions for the rest of this process's life."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, ModuleType
from typing import Any

Wrapper = Callable[..., Any]
"""Is called in a function's place, with that function and then its arguments."""


def wrap(wrappers: Mapping[str, Wrapper]) -> None:
    """By `module:attribute`. A module that is not imported yet is wrapped once it is."""
    by_module: dict[str, dict[str, Wrapper]] = {}
    for target, wrapper in wrappers.items():
        module, _, attribute = target.partition(":")
        by_module.setdefault(module, {})[attribute] = wrapper
    loaded = {name: own for name, own in by_module.items() if name in sys.modules}
    _replace(loaded, list(sys.modules.values()))
    sys.meta_path.insert(0, _Finder({name: own for name, own in by_module.items() if name not in loaded}))


def _replace(by_module: Mapping[str, Mapping[str, Wrapper]], holders: Iterable[Any]) -> None:
    """`holders` are modules that may have imported a function by name."""
    replacements = {}
    for module, wrappers in by_module.items():
        for attribute, wrapper in wrappers.items():
            *path, name = attribute.split(".")
            with contextlib.suppress(AttributeError):  # this version or platform lacks it
                owner = functools.reduce(getattr, path, sys.modules[module])
                usual = getattr(owner, name)
                replacements[id(usual)] = _calling(wrapper, usual)
                setattr(owner, name, replacements[id(usual)])
    for holder in holders:
        # The import system works through these two.
        if isinstance(holder, ModuleType) and vars(holder).get("__name__") not in ("posix", "io", "_io"):
            names = vars(holder)
            names.update(
                {key: replacements[id(old)] for key, old in names.items() if id(old) in replacements}
            )


def _calling(wrapper: Wrapper, usual: Any) -> Any:
    """A class may keep a built-in function, which must then not become its method."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(usual, *arguments, **keywords)

    is_built_in = isinstance(usual, BuiltinFunctionType)
    return functools.wraps(usual, updated=())(functools.partial(wrapper, usual) if is_built_in else function)


class _Finder:
    def __init__(self, waiting: dict[str, dict[str, Wrapper]]) -> None:
        self._waiting = waiting

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (wrappers := self._waiting.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting[name] = wrappers  # a library may only be asking whether it is there
        if spec and spec.loader:
            execute, package = spec.loader.exec_module, name.partition(".")[0]

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                own = [each for key, each in list(sys.modules.items()) if key.partition(".")[0] == package]
                _replace({name: wrappers}, own)

            spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec
