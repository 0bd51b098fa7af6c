"""The one table of a case's axes. It drives the options, suite files, ids, the work key and the saved fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from stepbench.core import values
from stepbench.core.cases.protocol import PROTOCOLS

MODES = ("train", "eval", "generate")
PRECISIONS = ("fp32", "fp16", "bf16", "tf32", "fp64", "amp", "amp_bf16")
OPTIMIZERS = (
    *(name + form for name in ("sgd", "adam", "adamw") for form in ("", "_fused", "_foreach")),
    "none",
)
ALLOCATORS = ("steady", "system")
# In one run or file. Every model of timm, in two modes and two precisions, makes 6,000.
MAX_CASES = 20_000
SCHEMES = ("int8", "int8_weights", "int4", "fp8")


@dataclass(frozen=True)
class Axis:
    name: str
    """A field of `Case`, which holds the default. Also the key in suite files and in saved runs."""
    read: values.Reader | None = None
    """Reads one value as a user gives it. None for an axis that other options set."""
    metavar: str = ""
    help: str = ""
    """Without it, there is no command-line option."""
    many: bool = True
    """A list makes one case for each value."""
    suffix: str = ""
    """Its form in a test id."""
    shown: Literal["if asked", "if several"] = "if asked"
    modes: tuple[str, ...] = MODES
    """In other modes it does not bear on the work, and is saved as null."""
    phrase: str = ""
    """Its form in a sentence; by default, its name and value."""

    @property
    def is_switch(self) -> bool:
        return self.read is values.flag

    def parse(self, value: Any, option: str) -> tuple[Any, ...]:
        assert self.read is not None
        return tuple(values.several(self.read)(value, option)) if self.many else (self.read(value, option),)


_count, _choice = values.count, values.choice
# In the order of their suffixes in an id.
_TABLE = (
    Axis("model", values.text, "NAMES", "names, aliases, globs, timm:NAME or hf:NAME"),
    Axis("mode", _choice(*MODES), "MODES", ", ".join(MODES)),
    Axis("device", values.device, "DEVICES", "cpu, cuda, cuda:N, hip, mps, xpu"),
    Axis("precision", _choice(*PRECISIONS), "NAMES", ", ".join(PRECISIONS)),
    Axis(
        "batch_size", _count, "SIZES", "per device (default: the model's)", suffix="bs{}", phrase="batch {}"
    ),
    Axis(
        "backend",
        values.word,
        "NAMES",
        "eager, torchscript, aot_inductor, or a torch.compile backend",
        suffix="{}",
        phrase="{}",
    ),
    Axis("compile_options"),
    Axis("channels_last", values.flag, help="use the NHWC layout", many=False, suffix="nhwc"),
    Axis(
        "seq_len", _count, "LENGTHS", "tokens in each sequence or prompt", suffix="in{}", phrase="length {}"
    ),
    Axis(
        "new_tokens",
        _count,
        "COUNTS",
        "tokens to generate",
        suffix="out{}",
        modes=("generate",),
        phrase="{} new tokens",
    ),
    Axis("world_size", _count, "COUNTS", "ranks, one for each device", suffix="ws{}", phrase="{} devices"),
    Axis(
        "parallel",
        _choice("ddp", "fsdp"),
        "NAMES",
        "how ranks share a model: ddp (default) or fsdp",
        suffix="{}",
        phrase="{}",
    ),
    Axis("threads", _count, "N", "torch's CPU threads", suffix="t{}", shown="if several"),
    Axis(
        "optimizer",
        _choice(*OPTIMIZERS),
        "NAME",
        "sgd (default), adam or adamw, each also _fused or _foreach; or none",
        suffix="{}",
        shown="if several",
        modes=("train",),
    ),
    Axis(
        "allocator",
        _choice(*ALLOCATORS),
        "NAME",
        "steady (default) keeps freed host memory; system does not",
        suffix="{}",
        shown="if several",
    ),
    Axis("autotune", values.flag, help="let cuDNN or MIOpen search for the fastest kernels", many=False),
    Axis("accumulate", _count, "N", "steps to each optimizer update", many=False, modes=("train",)),
    Axis(
        "protocol",
        _choice(*(name for name, protocol in PROTOCOLS.items() if protocol.in_suites)),
        many=False,
        phrase="{} protocol",
    ),
    Axis(
        "quantize",
        values.or_none(_choice(*SCHEMES, "none")),
        "NAMES",
        f"{', '.join(SCHEMES)} or none",
        suffix="{}",
        phrase="{}",
    ),
    Axis(
        "latency",
        values.flag,
        help="time single steps, and report percentiles",
        many=False,
        suffix="latency",
    ),
    Axis("params", phrase="{}"),
)
AXES = {axis.name: axis for axis in _TABLE}
