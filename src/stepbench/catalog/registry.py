"""Finds the models in folders, by file names and TOML alone: no model file is run."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepbench.catalog.toml_file import read_toml
from stepbench.core import values
from stepbench.core.cases.axes import MODES, PRECISIONS
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.core.paths import suite_root
from stepbench.core.phrases import some_of

Describe = Callable[[ModelSpec], dict[str, Any]]
"""Asks a hub's model file about a name, wherever torch may be imported."""

SIZES = ("batch_size", "cpu_batch_size", "seq_len", "max_seq_len", "new_tokens", "parameters", "revision")
KEYS: dict[str, values.Reader] = {
    **dict.fromkeys(("domain", "unit", "extra"), values.text),
    **dict.fromkeys(("aliases", "requires"), values.several(values.text)),
    **dict.fromkeys(SIZES, values.count),
    "modes": values.several(values.choice(*MODES)),
    "precisions": values.several(values.choice(*PRECISIONS)),
    "build_on_device": values.flag,
    "params": values.params,
}


class Catalog:
    def __init__(self, folders: Iterable[str] = (), describe: Describe | None = None) -> None:
        self.models: dict[str, ModelSpec] = {}
        """By lower-case name."""
        self.hubs: dict[str, ModelSpec] = {}
        self._describe = describe
        self._described: dict[str, ModelSpec] = {}
        self._built_in = (suite_root() / "models").resolve()
        for folder in dict.fromkeys([self._built_in, *(Path(name).resolve() for name in folders)]):
            self._add_folder(folder)

    @property
    def aliases(self) -> dict[str, ModelSpec]:
        """By lower-case alias. A model's own name wins over another's alias."""
        pairs = ((alias.lower(), spec) for spec in self.models.values() for alias in spec.aliases)
        return {alias: spec for alias, spec in pairs if alias not in self.models}

    def match(self, pattern: str) -> list[ModelSpec]:
        """A name, an alias, a glob, or `hub:name`."""
        key = pattern.lower()
        if spec := self.models.get(key) or self.aliases.get(key):
            return [spec]
        prefix, colon, name = pattern.partition(":")
        if colon and prefix.strip().lower() in self.hubs:
            return [self._from_hub(prefix.strip().lower(), name.strip())]
        if matches := [spec for known, spec in self.models.items() if fnmatch.fnmatchcase(known, key)]:
            return matches
        hint = values.suggestion(pattern, [*self.models, *self.aliases]) or "; see `stepbench list`"
        raise UsageError(f"unknown model {pattern!r}{hint}")

    def complete(self, part: str) -> str:
        """The one name that contains `part`, unless it is a name already."""
        key = part.strip().lower()
        names = [spec.name for name, spec in self.models.items() if key in name]
        if key in self.models or key in self.aliases or not names:
            return part
        if len(names) > 1:
            raise UsageError(f"{part!r} is part of {len(names)} names: {some_of(names, 8)}")
        return names[0]

    def _from_hub(self, prefix: str, name: str) -> ModelSpec:
        if not name:
            raise UsageError(f"{prefix}: needs a name after the colon")
        spec = replace(self.hubs[prefix], name=f"{prefix}:{name}")
        if spec.name not in self._described:
            self._described[spec.name] = spec.updated(self._describe(spec)) if self._describe else spec
        return self._described[spec.name]

    def _add_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(
                f"--models-dir: {folder} {'is not a folder' if folder.exists() else 'does not exist'}"
            )
        skipped = ("_", ".", "test_", "conftest.")
        files = [path for path in sorted(folder.glob("*.py")) if not path.name.startswith(skipped)]
        if not files:
            raise UsageError(f"--models-dir: {folder} holds no model file (NAME.py)")
        for path in files:
            self._add_file(path)

    def _add_file(self, path: Path) -> None:
        sidecar = path.with_suffix(".toml")
        data = read_toml(sidecar) if sidecar.exists() else {}
        prefix = data.pop("prefix", None)
        rows = data.pop("models", {path.stem: {}} if prefix is None else {})
        family = ModelSpec(path.stem, str(path)).updated(values.table(data, KEYS, str(sidecar)))
        if prefix is not None:
            prefix = values.word(prefix, f"{sidecar}: prefix")
            self.hubs[prefix] = family
        if not isinstance(rows, dict) or not all(isinstance(row, dict) for row in rows.values()):
            raise UsageError(f"{sidecar}: models: expected a table for each model, such as [models.NAME]")
        for key, row in rows.items():
            name = key if prefix is None else f"{prefix}:{key}"
            holder = self.models.get(name.lower())
            if holder and Path(holder.path).parent != self._built_in:  # a user's model replaces the suite's
                raise UsageError(f"{path}: the name {name!r} is taken by {holder.path}")
            own = values.table(row, KEYS, f"{sidecar}: models.{key}")
            self.models[name.lower()] = family.updated({**own, "name": name})
