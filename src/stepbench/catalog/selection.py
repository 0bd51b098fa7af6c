"""The axes that a user asked for, and the cases that they make. Nothing else makes a case."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from stepbench.catalog import options
from stepbench.catalog.registry import Catalog, Describe
from stepbench.core.cases.axes import AXES, MAX_CASES
from stepbench.core.cases.case import Case
from stepbench.core.cases.context import check_length
from stepbench.core.cases.device import Device
from stepbench.core.cases.protocol import OWN, PROTOCOLS, Protocol
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError


@dataclass(frozen=True)
class Selection:
    asked: Mapping[str, Any] = field(default_factory=dict)
    """Typed values, by a suite file's keys. An axis holds a tuple; one that is absent takes its defaults."""

    def __post_init__(self) -> None:
        asked, rules = self.asked, self.rules
        if asked.get("compile_mode") and asked.get("compile_options"):
            raise UsageError("torch.compile takes --compile-mode or --compile-options, not both")
        if any(map(asked.get, options.COMPILE_KEYS)) and not any(map(options.compiles, self.axis("backend"))):
            raise UsageError("--compile-mode, --compile-options and --fullgraph need --backend inductor")
        other_updates = set(self.axis("optimizer")) - {rules.optimizer} or set(self.axis("accumulate")) - {1}
        if rules.optimizer and other_updates:
            has = "no optimizer" if rules.optimizer == "none" else f"only {rules.optimizer}, at every step"
            raise UsageError(f"the {rules.name} protocol has {has}")
        if rules.fixed_steps and any(self.axis("latency")):
            raise UsageError(
                f"--latency cannot be used with the {rules.name} protocol, which fixes the steps"
            )
        if self.axis("parallel") and not self.axis("world_size"):
            raise UsageError("--parallel needs --world-size")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Selection:
        """From options as a user gives them. They override those of the suite that `given["suite"]` names."""
        return cls(options.read(given))

    def changed(self, changes: Mapping[str, Any]) -> Selection:
        """With these typed values in place of its own."""
        return Selection(options.overridden(self.asked, changes))

    def axis(self, name: str) -> tuple[Any, ...]:
        return tuple(self.asked.get(name, ()))

    @property
    def devices(self) -> list[Device]:
        return [Device.parse(name) for name in self.axis("device")]

    @property
    def rules(self) -> Protocol:
        return PROTOCOLS[self.asked["protocol"][0]] if "protocol" in self.asked else OWN

    def to_json(self) -> dict[str, Any]:
        """As a suite file would have it."""
        single = {name for name, axis in AXES.items() if not axis.many}
        return {key: value[0] if key in single else value for key, value in self.asked.items()}

    def catalog(self, describe: Describe | None = None) -> Catalog:
        return Catalog(self.asked.get("models_dir", ()), describe)

    def specs(self, catalog: Catalog) -> list[ModelSpec]:
        named = [spec for pattern in self.axis("model") for spec in catalog.match(pattern)]
        return list(dict.fromkeys(named or catalog.models.values()))

    def cases(self, catalog: Catalog) -> list[tuple[ModelSpec, Case]]:
        specs = self.specs(catalog)
        pairs: dict[str, tuple[ModelSpec, Case]] = {}
        for spec in specs:
            pairs |= {case.name: (spec, case) for case in self.cases_of(spec)}
            _check_count(len(pairs))
        if not pairs:
            raise UsageError(
                f"--mode: none of the selected models has the mode {', '.join(self.axis('mode'))}"
            )
        for axis, needs in (("seq_len", "a model with a length"), ("new_tokens", "a model that generates")):
            if self.axis(axis) and not any(getattr(case, axis) for _, case in pairs.values()):
                raise UsageError(f"{options.flag_of(axis)} needs {needs}, and no selected case has one")
        self.check_params(specs)
        for spec, case in pairs.values() if self.axis("model") else ():
            check_length(spec, case)
        return list(pairs.values())

    def check_params(self, specs: Iterable[ModelSpec]) -> None:
        known = sorted({name for spec in specs for name in spec.params})
        for name in self.asked.get("params", {}).keys() - set(known):
            have = (
                f"there is only {', '.join(known)}"
                if known
                else "declare it under [params] in the model's TOML"
            )
            raise UsageError(f"--param: no selected model has {name!r}; {have}")

    def single(self, describe: Describe | None = None) -> tuple[ModelSpec, Case]:
        first, *others = self.cases(self.catalog(describe))
        if others:
            raise UsageError(f"expected one case, and these options select {len(others) + 1}")
        return first

    def counterpart(self, spec: ModelSpec, case: Case, changes: Mapping[str, Any]) -> Case:
        """The case that these options, with `changes`, make in the place of `case`. It keeps its batch."""
        asked = options.overridden(spec.test.options if spec.test else {}, self.asked)
        pinned: dict[str, Any] = {
            name: (getattr(case, name),) for name in asked.keys() & AXES.keys() if AXES[name].read
        }
        pinned |= {name: (getattr(case, name),) for name in ("mode", "device", "precision", "batch_size")}
        pinned["params"] = {name: (value,) for name, value in case.params.items()}
        settings = {key: asked[key] for key in options.COMPILE_KEYS if key in asked}
        backends = changes.get("backend", (case.backend,))
        other = Selection(
            options.overridden(pinned | (settings if options.compiles(backends[0]) else {}), changes)
        )
        counterpart = next(other.cases_of(spec), None)
        if counterpart is None:
            raise UsageError(f"{spec.name} has no mode {case.mode}")
        return counterpart

    def compile_settings(self, backend: str) -> str | None:
        settings = {key.removeprefix("compile_"): self.asked.get(key) for key in options.COMPILE_KEYS}
        given = {key: value for key, value in settings.items() if value}
        return json.dumps(given, sort_keys=True) if given and options.compiles(backend) else None

    def cases_of(self, spec: ModelSpec) -> Iterator[Case]:
        modes = [mode for mode in self.axis("mode") if spec.allows(mode)] if self.axis("mode") else spec.modes
        asked = self.asked.get("params", {})
        own = {name: values for name, usual in spec.params.items() if (values := asked.get(name) or usual)}
        count = 0
        for mode, device in itertools.product(modes, self.devices or (Device("cpu"), Device("cuda"))):
            axes = self._axes(spec, mode, device)
            count += math.prod(map(len, (*axes.values(), *own.values())))
            _check_count(count)
            shown = tuple(name for name, chosen in axes.items() if self._is_shown(name, chosen))
            for chosen, params in itertools.product(_combinations(axes), _combinations(own)):
                if chosen["parallel"] == "dp" and chosen["world_size"] == 1:
                    chosen["parallel"] = None
                compile_options = self.compile_settings(chosen["backend"])
                params |= spec.test.variant if spec.test else {}
                case = Case(**chosen, compile_options=compile_options, params=params, shown=shown)
                if not self._has_no_room(spec, case):
                    yield case

    def _has_no_room(self, spec: ModelSpec, case: Case) -> bool:
        """A length that fills the context leaves out generation, unless that was asked for or is all there is."""
        asked = self.axis("mode") or self.axis("new_tokens") or len(spec.modes) == 1
        length, limit = case.seq_len or 0, spec.max_seq_len or math.inf
        return not asked and length <= limit < length + (case.new_tokens or 1) - 1

    def _axes(self, spec: ModelSpec, mode: str, device: Device) -> dict[str, tuple[Any, ...]]:
        on_cpu, ranked, rules = device.type == "cpu", bool(self.axis("world_size")), self.rules
        defaults: dict[str, tuple[Any, ...]] = {
            "precision": spec.precisions,
            "batch_size": (spec.cpu_batch_size if on_cpu else spec.batch_size,),
            "seq_len": (spec.seq_len,),
            "new_tokens": (spec.new_tokens if mode == "generate" else None,),
            # torchrun's default. It holds at world size 1 too, so that scaling compares like with like.
            "threads": (1 if ranked and on_cpu else None,),
            "parallel": (rules.parallel if ranked else None,),
            "optimizer": (rules.optimizer or Case.optimizer,),
        }
        axes: dict[str, tuple[Any, ...]] = {"model": (spec.name,), "mode": (mode,), "device": (str(device),)}
        for name, axis in AXES.items():
            if axis.read and name not in axes:
                asked = self.axis(name) if mode in axis.modes else ()
                axes[name] = asked or defaults.get(name) or (getattr(Case, name),)
        if on_cpu and "cpu_precision" in self.asked:
            axes["precision"] = self.asked["cpu_precision"]
        if not spec.takes_length:
            axes["seq_len"] = (None,)
        if rules.autotune:
            axes["autotune"] = (True,)
        return axes

    def _is_shown(self, name: str, chosen: tuple[Any, ...]) -> bool:
        axis = AXES[name]
        return bool(axis.suffix and self.axis(name)) and (axis.shown == "if asked" or len(chosen) > 1)


def _check_count(cases: int) -> None:
    if cases > MAX_CASES:
        raise UsageError(f"these options make more than the limit of {MAX_CASES:,} cases; list fewer values")


def _combinations(axes: Mapping[str, tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values()))
