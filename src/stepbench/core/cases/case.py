"""A case: all that defines the work of one test. Each field has its row in axes.py."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from stepbench.core import wire
from stepbench.core.cases.axes import AXES, MODES
from stepbench.core.cases.device import Device
from stepbench.core.cases.protocol import OWN, PROTOCOLS, SCRIPT, Protocol
from stepbench.core.cases.script import PREFIX


@dataclass(frozen=True)
class Case:
    model: str
    mode: str = "eval"
    device: str = "cpu"
    precision: str = "fp32"
    batch_size: int = 1
    """Per device."""
    seq_len: int | None = None
    new_tokens: int | None = None
    _: KW_ONLY
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The model's own axes."""

    # How the model is transformed.
    backend: str = "eager"
    compile_options: str | None = None
    """Keyword arguments of `torch.compile`, as JSON with sorted keys."""
    quantize: str | None = None
    channels_last: bool = False

    # Training.
    optimizer: str = "sgd"
    accumulate: int = 1
    """Steps to each optimizer update."""

    # The processes, and their settings.
    world_size: int = 1
    parallel: str | None = None
    """`ddp` for DistributedDataParallel, `fsdp` for `fully_shard`, `dp` for DataParallel."""
    threads: int | None = None
    allocator: str = "steady"
    autotune: bool = False

    # How it is timed and named.
    protocol: str = OWN.name
    latency: bool = False
    shown: tuple[str, ...] = field(default=(), compare=False)
    """The axes that were asked for, and so appear in the id."""

    @property
    def place(self) -> Device:
        return Device.parse(self.device)

    @property
    def device_type(self) -> str:
        return self.place.type

    @property
    def rules(self) -> Protocol:
        return PROTOCOLS.get(self.protocol) or Protocol(self.protocol)

    @property
    def has_ranks(self) -> bool:
        """It runs as a process for each device."""
        return self.parallel in ("ddp", "fsdp")

    @property
    def is_script(self) -> bool:
        return self.protocol == SCRIPT.name

    @property
    def id(self) -> str:
        asked = [(axis, getattr(self, name)) for name, axis in AXES.items() if name in self.shown]
        suffixes = [axis.suffix.format(value) for axis, value in asked if value]
        own = [f"{name}:{value}" for name, value in self.params.items()]
        return "-".join([self.model, self.device, self.precision, *suffixes, *own])

    @property
    def name(self) -> str:
        if self.is_script:
            return f"{self.model.removeprefix(PREFIX)}::step" + "".join(
                f"[{v}]" for v in self.params.values()
            )
        return f"test_{self.mode}[{self.id}]"

    def work(self) -> wire.Json:
        """The fields as saved. Those that do not affect this mode are null, so they never block a comparison."""
        idle = {name for name, axis in AXES.items() if self.mode in MODES and self.mode not in axis.modes}
        return {name: None if name in idle else getattr(self, name) for name in AXES}
