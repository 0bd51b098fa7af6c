"""All that a sweep was asked to do, whichever front end asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT, Budget
from stepbench.core.errors import UsageError
from stepbench.launch.ab.other_side import OtherSide
from stepbench.store.peaks import Peaks
from stepbench.store.runs.saver import Outputs, scratch_storage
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
    against: Mapping[str, Any] = field(default_factory=dict)
    """The options of an A/B run and of a replay, as given."""
    asked_gate: Gate = field(default_factory=Gate)
    accept: bool = False

    def __post_init__(self) -> None:
        other, gate = self.other_side, self.gate
        refuse(
            {
                "--against-time needs --against, --against-env, --against-args or --benchmark-compare": (
                    self.against.get("against_time") and not (other or self.compare)
                ),
                "a gate needs a baseline: add --benchmark-compare or --against": (
                    self.asked_gate.on and not (self.compare or other)
                ),
                "--against and --benchmark-compare are two baselines: give one": self.compare and other,
                "--accept is for saved baselines, so it cannot be used with --against": self.accept and other,
                "--fail-unsure needs --gate": gate.fail_unsure and not gate.limits,
                "--accept needs --benchmark-autosave, to save the new baseline": (
                    self.accept and not self.outputs.save_as
                ),
                "a gate cannot pass without timing: drop --benchmark-disable, --benchmark-skip or --setup-plan": (
                    gate.on and self.untimed
                ),
                "--in-process cannot be used with --against or --replicates, which need processes of their own": (
                    self.in_process and (other or self.replicates > 1)
                ),
                "--in-process takes one --allocator, as a process cannot go back to the system's": (
                    self.in_process and len(self.selection.axis("allocator")) > 1
                ),
            }
        )

    @cached_property
    def other_side(self) -> OtherSide | None:
        return OtherSide.read(self.against, self.selection)

    @cached_property
    def gate(self) -> Gate:
        """A suite file's gates hold whenever there is a baseline, unless the command line gives its own."""
        gate = self.asked_gate
        if not gate.limits and (self.compare or self.other_side):
            limits = Gate.parse(self.selection.axis("gate")).limits
            gate = Gate(limits, gate.checks, gate.fail_unsure)
        return gate.with_default() if self.other_side else gate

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
            "accept": self.accept,
            "against": self.other_side.identity if self.other_side else None,
            "dist_backend": self.dist_backend,
        }


def refuse(refusals: Mapping[str, object]) -> None:
    for message, applies in refusals.items():
        if applies:
            raise UsageError(message)
