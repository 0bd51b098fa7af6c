"""What telemetry needs from a vendor's library. Any reading can be unsupported, and is then None."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Sensor(Protocol):
    """One GPU. Its methods may raise: call them through `known` or `number`."""

    address: str
    """Names the GPU to the vendor's command-line tool."""

    def clock_mhz(self) -> float: ...

    def temperature_celsius(self) -> float: ...

    def power_watts(self) -> float: ...

    def energy_joules(self) -> float:
        """Since some time in the past."""

    def throttling(self) -> list[str] | None:
        """Which of `power`, `thermal` and `hardware` hold the clocks down now."""

    def processes(self) -> list[int]:
        """The ids of those that compute on the GPU."""


def known(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Exception:  # the libraries' errors, names and fields differ between versions
        return None


def number(read: Callable[[], float]) -> float | None:
    """Some GPUs give 0 for what they do not measure."""
    value = known(lambda: float(read()))
    return value if value is not None and 0 < value < math.inf else None
