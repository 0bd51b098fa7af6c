"""A setting and a gain, in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from stepbench.launch.tune.space import Setting
from stepbench.report.numbers import counted
from stepbench.verdict.intervals import Interval

SWITCHES = {"channels_last": "channels-last", "autotune": "autotuning"}
UNSET = {"quantize": "no quantisation", "compile_mode": "the default compile mode"}
MOST_DECIMALS = 2


def phrase(setting: Setting) -> str:
    return words({name: value for name, value in asdict(setting).items() if value})


def words(values: Mapping[str, Any]) -> str:
    def word(name: str, value: Any) -> str:
        if name in SWITCHES:
            return "no " * (not value) + SWITCHES[name]
        if name == "threads":
            return counted(value, "thread")
        return f"batch {value}" if name == "batch_size" else str(value or UNSET[name])

    return ", ".join(word(name, value) for name, value in values.items())


def gain(comparison: Interval) -> str:
    """Of throughput, to the digit that its interval leaves in doubt. The ends are rounded outwards."""
    ratio, low, high = 1 / comparison.ratio, 1 / comparison.high, 1 / comparison.low
    for decimals in range(MOST_DECIMALS + 1):
        scale = 10**decimals
        ends = math.floor(round(low * scale, 6)) / scale, math.ceil(round(high * scale, 6)) / scale
        # Rounding must not hide which side of 1 it is on.
        if (high - low) * scale >= 2 and ends[0] > 0 and 1 not in ends:
            break
    low, high = ends
    return f"{ratio:.{decimals}f}x ({low:.{decimals}f} to {high:.{decimals}f})"
