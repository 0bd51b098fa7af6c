"""The settings that a search may try, and the options that make each one's case."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.core.cases.axes import SCHEMES
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import OWN
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.launch.workers.launcher import Launcher

Move = Mapping[str, Any]
"""New values for some of a setting's fields."""

EXACT = ("fp32", "fp64")
BATCHES = tuple(2**power for power in range(17))
# What --lossy adds. Few CPUs have fp16, and training in a half type alone is seldom stable.
LOSSY_PRECISIONS = {
    ("cpu", False): ("bf16",),
    ("cpu", True): ("amp_bf16",),
    ("gpu", False): ("tf32", "fp16", "bf16"),
    ("gpu", True): ("tf32", "amp", "amp_bf16"),
}
CUDA_GRAPHS = "reduce-overhead"


@dataclass(frozen=True)
class Setting:
    """Each field is a key of a suite file."""

    batch_size: int
    precision: str = "fp32"
    quantize: str | None = None
    channels_last: bool = False
    autotune: bool = False
    threads: int | None = None
    optimizer: str | None = None
    backend: str = "eager"
    compile_mode: str | None = None

    @property
    def is_lossy(self) -> bool:
        return self.precision not in EXACT or self.quantize is not None

    def at(self, batch_size: int) -> Setting:
        return replace(self, batch_size=batch_size)

    def moved(self, move: Move) -> Setting:
        return replace(self, **{"compile_mode": None, **move} if "backend" in move else move)

    def changes_from(self, other: Setting) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value != getattr(other, name)}


SEARCHED = tuple(name for name in asdict(Setting(1)) if name != "compile_mode")


class Space:
    def __init__(
        self, selection: Selection, launcher: Launcher, lossy: bool = False, test: ModelSpec | None = None
    ) -> None:
        """An axis that `selection` has keeps to those values. `lossy` widens precision and quantisation."""
        if selection.axis("world_size") or selection.rules is not OWN:
            raise UsageError("a search takes one device and stepbench's own protocol")
        self._base = selection
        self.spec, usual = _only_case(selection, launcher, test)
        given = {name: selection.axis(name) for name in SEARCHED}
        if usual.device_type == "cpu" and selection.axis("cpu_precision"):
            given["precision"] = selection.axis("cpu_precision")
        if usual.mode != "train":
            given["optimizer"] = ()
        unasked = _unasked(usual, launcher.machine.threads, lossy)
        self.values = {name: given[name] or unasked[name] for name in SEARCHED}
        self.any_batch = not given["batch_size"]
        self._on_cuda = usual.device_type == "cuda"
        first = {name: unasked[name][0] for name in SEARCHED}
        start = {
            name: first[name] if first[name] in allowed else allowed[0]
            for name, allowed in self.values.items()
        }
        nearest = min(self.values["batch_size"], key=lambda size: abs(size - usual.batch_size))
        self.default = Setting(**start).at(nearest)
        """The model's usual case, or the nearest to it that was allowed."""

    @property
    def batches(self) -> list[int]:
        return sorted(self.values["batch_size"])

    def moves(self, axis: str) -> list[Move]:
        """One for each value. Values that pay only together are also moves of their own."""
        moves: list[Move] = [{axis: value} for value in self.values[axis]]
        if axis == "quantize" and self._on_cuda and "bf16" in self.values["precision"]:
            moves += [{axis: "int4", "precision": "bf16"}] * ("int4" in self.values[axis])
        if axis == "backend":
            asked = any(map(self._base.asked.get, ("compile_mode", "compile_options")))
            if self._on_cuda and "inductor" in self.values[axis] and not asked:
                moves.append({axis: "inductor", "compile_mode": CUDA_GRAPHS})
            compilers = [backend for backend in self.values[axis] if backend != "eager"]
            schemes = self.values["quantize"] if len(self.values["quantize"]) > 1 else ()
            moves += [
                {axis: backend, "quantize": scheme}
                for backend, scheme in itertools.product(compilers, schemes)
            ]
        return moves

    def selection(self, setting: Setting) -> Selection:
        """It selects that one case. Axes at their default are left out, so that the id stays short."""
        chosen = {name: (getattr(setting, name),) for name in SEARCHED}
        mode = {"compile_mode": setting.compile_mode} if setting.compile_mode else {}
        asked = self._base.changed(chosen | mode).asked
        return Selection({k: v for k, v in asked.items() if v not in ((None,), (False,), ("eager",))})

    def case(self, setting: Setting) -> Case:
        return next(self.selection(setting).cases_of(self.spec))


def _only_case(selection: Selection, launcher: Launcher, test: ModelSpec | None) -> tuple[ModelSpec, Case]:
    left_out = (*SEARCHED, *options.COMPILE_KEYS, "cpu_precision")
    fixed = Selection(
        {k: v for k, v in selection.asked.items() if k not in left_out} | {"precision": ("fp32",)}
    )
    pairs = (
        [(test, case) for case in fixed.cases_of(test)]
        if test
        else fixed.cases(fixed.catalog(launcher.describe))
    )
    (spec, case), *others = pairs
    for _, other in others:
        name = next(name for name, value in vars(case).items() if value != getattr(other, name))
        flag = "MODEL" if name == "model" else options.flag_of(name)
        raise UsageError(f"a search is for one piece of work, so give one value for {flag}")
    return spec, case


def _unasked(usual: Case, threads: int | None, lossy: bool) -> dict[str, tuple[Any, ...]]:
    """The default comes first."""
    on_cpu, trains = usual.device_type == "cpu", usual.mode == "train"
    counts = [max(1, (threads or 1) // part) for part in (1, 2, 4)]
    return {
        "batch_size": tuple(dict.fromkeys((usual.batch_size, *BATCHES))),
        "precision": ("fp32", *LOSSY_PRECISIONS["cpu" if on_cpu else "gpu", trains] * lossy),
        "quantize": (None, *SCHEMES * (lossy and not trains)),
        "channels_last": (False, True),
        "autotune": (False, True) if usual.device_type == "cuda" else (False,),
        "threads": tuple(dict.fromkeys(counts)) if on_cpu else (None,),
        "optimizer": (None,),
        "backend": ("eager", "inductor"),
    }
