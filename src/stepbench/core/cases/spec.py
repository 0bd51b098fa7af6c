"""What the catalog knows of a model without running its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepbench.core import wire
from stepbench.core.cases.node import Node
from stepbench.core.cases.script import Script


@dataclass(frozen=True)
class ModelSpec:
    """Every field but `name`, `path` and those from `test` on is a key of FAMILY.toml."""

    name: str
    path: str
    domain: str = "custom"
    unit: str = "samples"
    modes: tuple[str, ...] = ("train", "eval")
    aliases: tuple[str, ...] = ()
    batch_size: int = 32
    """The default on an accelerator."""
    cpu_batch_size: int = 2
    seq_len: int | None = None
    """The default length. A model without one takes no `--seq-len`."""
    max_seq_len: int | None = None
    new_tokens: int = 32
    requires: tuple[str, ...] = ()
    """Importable libraries that the file needs. Their versions are saved with each result."""
    extra: str | None = None
    """The stepbench extra that installs them."""
    parameters: int | None = None
    """Lets a model that cannot fit be skipped before it is built."""
    build_on_device: bool = False
    """Run `build` with the case's device and type as torch's defaults, so no fp32 copy is made on the host."""
    revision: int = 1
    """Raise it when the model's work changes: older results then become incomparable."""
    params: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, hash=False)
    """The model's own axes, with their default values. One with none is in `case.params` only if asked for."""
    precisions: tuple[str, ...] = ("fp32", "fp16")
    """The defaults."""
    test: Node | None = None
    """The test in the file that returns the `Model`. Without one, the file's `build` does."""
    script: Script | None = None
    """The file is a training script, and has no `build`."""
    import_paths: tuple[str, ...] = ()
    """Folders that come first in the worker's `sys.path`."""

    @property
    def takes_length(self) -> bool:
        """A model of unknown kind is given any length that is asked for."""
        return self.seq_len is not None or self.domain == "custom"

    def allows(self, mode: str) -> bool:
        """A model of unknown kind that does not list its modes may be asked to generate."""
        return mode in self.modes or (self.domain == "custom" and self.modes == ModelSpec.modes)

    def updated(self, data: dict[str, Any]) -> ModelSpec:
        return wire.from_json(ModelSpec, {**vars(self), **data})
