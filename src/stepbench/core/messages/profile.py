"""What a profiled step spent at each line of the user's code."""

from __future__ import annotations

from dataclasses import dataclass, field

# In place of an operator's name.
OUTSIDE = "(outside operators)"
# Besides the metrics that a gate names: how often Python came to the line.
HITS = "hits"


@dataclass(frozen=True)
class Site:
    operator: str
    stack: tuple[str, ...] = ()
    """The user's lines as `PATH:NUMBER`, innermost first. In a backward pass, those of its forward pass follow."""
    forward: int | None = None
    """In a backward pass, where the forward pass begins in `stack`."""
    module: str = ""
    """The innermost, as its class and its name, such as `Linear blocks.*.up`."""
    inputs: tuple[str, ...] = ()
    """In a detailed profile, such as `float32 8x256`."""


@dataclass(frozen=True)
class Spent:
    site: Site
    amounts: dict[str, float]
    """Per step, by metric. Only a detailed profile has the waits and the bytes."""


@dataclass(frozen=True)
class LineProfile:
    rows: list[Spent] = field(default_factory=list)
    """The operators are in the order of their first calls."""
    host_only: bool = False
    """The GPU could not be traced."""
    compiled: bool = False
    """The step has compiled code, whose lines cannot be seen."""
    on_gpu: bool = False

    def total(self, metric: str) -> float:
        return sum(row.amounts.get(metric, 0) for row in self.rows)
