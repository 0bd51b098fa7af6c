"""A selection of one case, as a suite file, as a command and as a test's decorator."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core.cases.spec import ModelSpec
from stepbench.store.outputs import Kind, write_output

NOT_IN_DECORATOR = ("model", "models_dir", "gate", "params")


def write(path: Path, selection: Selection, comments: Sequence[str]) -> None:
    """JSON's strings, numbers, booleans and lists are also TOML's."""
    keys = _keys(selection, path.parent)
    params = {f"params.{json.dumps(name)}": list(values) for name, values in keys.pop("params", {}).items()}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in (keys | params).items()]
    write_output(
        path, Kind.TUNED_SUITE, "\n".join([*(f"# {comment}" for comment in comments), *lines, ""]).encode()
    )


def command(selection: Selection) -> list[str]:
    keys = _keys(selection, Path())
    words = ["stepbench", "run", *keys.pop("model")]
    keys["params"] = [f"{name}={values[0]}" for name, values in keys.get("params", {}).items()]
    for key in (key for key in keys if key in options.OPTIONS):
        for value in keys[key] if isinstance(keys[key], list | tuple) else [keys[key]]:
            words += [options.flag_of(key)] if value is True else [options.flag_of(key), str(value)]
    return words


def decorator(selection: Selection, spec: ModelSpec) -> str:
    """It keeps the test's own `params`. Those of `parametrize` are no part of it."""
    keys = {key: value for key, value in _keys(selection, Path()).items() if key not in NOT_IN_DECORATOR}
    keys = {
        key: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for key, value in keys.items()
    }
    keys |= {"params": {name: list(values) for name, values in spec.params.items()}} if spec.params else {}
    written = (
        f"{key}={json.dumps(value) if isinstance(value, str) else repr(value)}" for key, value in keys.items()
    )
    return f"@stepbench.benchmark({', '.join(written)})"


def _keys(selection: Selection, folder: Path) -> dict[str, Any]:
    asked = selection.to_json()
    keys = {key: asked[key] for key in options.KEYS if asked.get(key)}
    if "compile_options" in keys:
        keys["compile_options"] = repr(keys["compile_options"])
    if "models_dir" in keys:
        keys["models_dir"] = [_seen_from(folder.resolve(), Path(path)) for path in keys["models_dir"]]
    return keys


def _seen_from(folder: Path, path: Path) -> str:
    """Relative within the working folder, so that the file can be committed with the models."""
    together = all(place.is_relative_to(Path.cwd()) for place in (folder, path))
    return os.path.relpath(path, folder) if together else str(path)
