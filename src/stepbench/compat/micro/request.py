"""Reads the flags that define the work. No torch is needed to refuse bad ones."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepbench.catalog.registry import Catalog
from stepbench.catalog.selection import Selection
from stepbench.compat.micro.files import Files
from stepbench.compat.micro.summary import note
from stepbench.core import values
from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import ROCM
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.core.paths import suite_root

DOMAINS = ("classification", "segmentation")
OPT_LEVELS = {"0": None, "1": "amp", "2": "fp16"}
COMPILE_KEYS: dict[str, values.Reader] = {
    **dict.fromkeys(("mode", "backend"), values.word),
    **dict.fromkeys(("fullgraph", "dynamic", "disable"), values.flag),
    "options": values.settings,
}
# The README of ROCm's script still shows these.
REMOVED_OPTIONS = ("static-memory", "matmul-padding")


@dataclass(frozen=True)
class Request:
    network: str
    """As typed."""
    spec: ModelSpec
    axes: Mapping[str, Any]
    """The value of each axis that does not depend on the devices."""
    batch_size: int
    """Before it is split over them."""
    compile_options: str | None
    budget: Budget
    files: Files

    @classmethod
    def read(cls, args: argparse.Namespace) -> Request:
        network = values.text(args.network, "--network")
        spec = _spec(network, args.models_dir or ())
        mode = values.choice("train", "eval")(args.mode, "--mode")
        accumulate = values.count(args.opt_step, "--opt-step")
        backend, compile_options = _compilation(args)
        axes = {
            "model": spec.name,
            "mode": mode,
            "precision": _precision(args),
            "backend": backend,
            "channels_last": args.nhwc,
            "accumulate": accumulate,
            "protocol": ROCM.name,
        }
        # A sample holds whole optimizer updates.
        steps = values.count(args.iterations, "--iterations")
        return cls(
            network,
            spec,
            axes,
            values.count(args.batch_size, "--batch-size"),
            compile_options,
            Budget(math.ceil(steps / accumulate) if mode == "train" else steps, counts=False),
            Files.named(args, network),
        )

    def case(self, placed: Mapping[str, Any]) -> Case:
        """With these further axes. A model with parameters of its own runs at the first value of each."""
        selection = Selection({name: (value,) for name, value in {**self.axes, **placed}.items()})
        case = next(selection.cases_of(self.spec), None)
        if case is None:
            raise UsageError(f"--mode: {self.spec.name} has no mode {self.axes['mode']}")
        # --compileContext also takes `dynamic`, which a selection has no key for.
        return replace(case, compile_options=self.compile_options)


def _spec(network: str, folders: tuple[str, ...]) -> ModelSpec:
    spec, *others = Catalog(folders).match(network)
    if others:
        raise UsageError(f"--network takes one name, and {network!r} matches {len(others) + 1}")
    if Path(spec.path).parent != (suite_root() / "models").resolve():
        return spec
    if spec.domain not in DOMAINS or ":" in spec.name:
        raise UsageError(f"--network: {network!r} is not a network of ROCm's script; use `stepbench run`")
    return replace(spec, path=str(Path(__file__).with_name("network.py")))


def _precision(args: argparse.Namespace) -> str:
    level = args.amp_opt_level.strip().upper().removeprefix("O")
    if level not in OPT_LEVELS:
        raise UsageError(
            "--amp-opt-level: expected 0 (fp32), 1 (autocast) or 2 (half with master weights), not "
            f"{args.amp_opt_level!r}; for bf16, use `stepbench run --precision bf16`"
        )
    asked = {
        "--fp16 1": "fp16" if args.fp16 else None,
        "--amp": "amp" if args.amp else None,
        f"--amp-opt-level {level}": OPT_LEVELS[level],
    }
    given = {flag: name for flag, name in asked.items() if name}
    if len(set(given.values())) > 1:
        raise UsageError(f"{' and '.join(given)} ask for different precisions; give one of them")
    return next(iter(given.values()), "fp32")


def _compilation(args: argparse.Namespace) -> tuple[str, str | None]:
    context = _context(args.compileContext) if args.compileContext else {}
    if context and not args.compile:
        note("WARNING", "--compileContext is ignored without --compile")
    if not args.compile or context.pop("disable", False):
        return "eager", None
    if removed := [name for name in context.get("options", ()) if name.replace("_", "-") in REMOVED_OPTIONS]:
        raise UsageError(f"--compileContext: torch no longer has {' or '.join(removed)}; leave that out")
    if "mode" in context and "options" in context:
        raise UsageError("--compileContext: torch.compile takes mode or options, not both")
    backend = context.pop("backend", "inductor")
    if backend in ("eager", "torchscript"):  # in a case, these two mean no torch.compile
        raise UsageError(f"--compileContext: {backend} is not a compiling backend; try inductor or aot_eager")
    return backend, json.dumps(context, sort_keys=True) if context else None


def _context(literal: str) -> dict[str, Any]:
    settings = values.settings(literal, "--compileContext")
    given = {key: value for key, value in settings.items() if value is not None}
    switches = {key: bool(value) for key, value in given.items() if value in (0, 1)}
    return values.table(given | switches, COMPILE_KEYS, "--compileContext")
