"""All that a sweep was asked to do, whichever front end asked."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepbench.catalog.selection import Selection
from stepbench.core import values
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT, Budget
from stepbench.core.errors import UsageError
from stepbench.launch.ab.options import AgainstOptions
from stepbench.launch.shares import Share
from stepbench.store.peaks import Peaks
from stepbench.store.runs.saver import Outputs, scratch_storage
from stepbench.store.runs.storage import DEFAULT_STORAGE, Storage
from stepbench.verdict import limits
from stepbench.verdict.gate import Gate


@dataclass(frozen=True)
class Plan:
    selection: Selection
    budget: Budget = Budget()
    outputs: Outputs = field(default_factory=lambda: Outputs(scratch_storage()))
    replicates: int = 1
    timeout: float = DEFAULT_CASE_TIMEOUT
    in_process: bool = False
    untimed: bool = False
    dist_backend: str | None = None
    peaks: Peaks | None = None
    compare: bool | str = False
    """With the storage's latest good runs, or with the run of this name."""
    against: AgainstOptions = field(default_factory=AgainstOptions)
    asked_gate: Gate = field(default_factory=Gate)
    """Without a suite file's limits."""
    share: Share | None = None

    @classmethod
    def from_options(cls, selection: Selection, given: Mapping[str, Any], budget: Budget = Budget()) -> Plan:
        """`given` has the keys of options.py, and `compare`, `checks`, `storage`, `save_as`, `output`, `untimed`.

        One that is absent or None takes its default, which for the sampling options is `budget`'s.
        """

        def read(key: str, reader: values.Reader, default: Any = None) -> Any:
            return default if given.get(key) is None else reader(given[key], f"--{key.replace('_', '-')}")

        against, accept = AgainstOptions.read(given, selection), bool(given.get("accept"))
        compare = given.get("compare") or (accept and not against.is_ab)
        share = read("shard", lambda text, _: Share.parse(text, given.get("shard_durations")))
        refuse({"--shard-durations needs --shard": given.get("shard_durations") and not share})
        # A shard may go on on another node, which has another temporary folder.
        stored = compare or share or given.get("save_as") or given.get("storage")
        gate = Gate.parse(
            values.listed(given.get("gate")), given.get("checks", ()), bool(given.get("fail_unsure"))
        )
        return cls(
            selection,
            replace(
                budget,
                min_rounds=read("min_rounds", values.count, budget.min_rounds),
                max_time=read("max_time", lambda seconds, _: seconds, budget.max_time),
            ),
            Outputs(
                Storage(str(given.get("storage") or DEFAULT_STORAGE)) if stored else scratch_storage(),
                given.get("save_as"),
                read("output", lambda path, _: Path(path).absolute()),
                bool(given.get("resume")),
                share and str(share),
            ),
            replicates=read("replicates", values.count, 1),
            timeout=read("case_timeout", values.seconds, DEFAULT_CASE_TIMEOUT),
            in_process=bool(given.get("in_process")),
            untimed=bool(given.get("untimed")),
            dist_backend=given.get("dist_backend"),
            peaks=read("peaks", lambda path, _: Peaks.read(Path(path))),
            compare=compare,
            against=against,
            asked_gate=replace(gate, accept=accept),
            share=share,
        )

    def check(self) -> None:
        """Refuses options that a sweep cannot honour together."""
        is_ab, gate = self.against.is_ab, self.gate
        refuse(
            {
                "--against-time needs --against, --against-env, --against-args or --benchmark-compare": (
                    self.against.asked_seconds and not self.has_baseline
                ),
                "a gate needs a baseline: add --benchmark-compare or --against": (
                    self.asked_gate.on and not self.has_baseline
                ),
                "--against and --benchmark-compare are two baselines: give one": self.compare and is_ab,
                "--accept needs --benchmark-autosave, to save the new baseline": (
                    gate.accept
                    and not self.share
                    and not (is_ab or self.outputs.save_as or (self.baseline_file and self.outputs.json_path))
                ),
                "a shard cannot replace its baseline: save it elsewhere, and give that file to `stepbench merge -o`": (
                    self.share
                    and self.baseline_file
                    and self.outputs.json_path
                    and self.outputs.json_path.resolve() == Path(self.baseline_file).resolve()
                ),
                "a gate cannot pass without timing: drop --benchmark-disable, --benchmark-skip or --setup-plan": (
                    gate.on and self.untimed
                ),
                "--in-process cannot be used with --against or --replicates, which need processes of their own": (
                    self.in_process and (is_ab or self.replicates > 1)
                ),
                "--in-process takes one --allocator, as a process cannot go back to the system's": (
                    self.in_process and len(self.selection.axis("allocator")) > 1
                ),
            }
        )
        gate.check()

    @property
    def has_baseline(self) -> bool:
        return bool(self.compare) or self.against.is_ab

    @property
    def baseline_file(self) -> str | None:
        return self.compare if isinstance(self.compare, str) and Path(self.compare).is_file() else None

    @property
    def accepting(self) -> str:
        """The options to add, to get a change through the gate."""
        if self.share:
            return "--accept"
        if self.baseline_file:
            return f"--accept --benchmark-json {shlex.quote(self.baseline_file)}"
        return "--accept --benchmark-autosave" if self.compare and not self.outputs.save_as else "--accept"

    @cached_property
    def gate(self) -> Gate:
        """A suite file's limits hold whenever there is a baseline."""
        gate, suites = self.asked_gate, Gate.parse(self.selection.axis("gate")).limits
        merged = limits.overridden(suites if self.has_baseline else (), gate.limits)
        return replace(gate, limits=merged, by_default=self.against.is_ab)

    @property
    def identity(self) -> dict[str, Any]:
        """What must not change between an interrupted run and its resumption. Saved as the run's options."""
        return {
            **self.selection.to_json(),
            "budget": asdict(self.budget),
            "replicates": self.replicates,
            "in_process": self.in_process,
            "untimed": self.untimed,
            "compare": self.compare,
            "gate": asdict(self.gate),
            "against": self.against.identity if self.against.is_ab else None,
            "dist_backend": self.dist_backend,
            **({"shard": str(self.share)} if self.share else {}),
        }


def refuse(refusals: Mapping[str, object]) -> None:
    for message, applies in refusals.items():
        if applies:
            raise UsageError(message)
