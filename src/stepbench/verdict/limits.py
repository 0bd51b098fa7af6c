"""What `--gate` takes: `5%`, `memory:10%`, `waits:0`, and any of those after `GLOB=`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

from stepbench.core import values
from stepbench.core.errors import UsageError
from stepbench.core.results.metrics import METRICS, MetricSpec

TIME = "time"
GATED_METRICS = {figure.gate: figure for figure in METRICS if figure.gate}
EVERY_MODEL = "*"


@dataclass(frozen=True)
class Limit:
    metric: str
    rise: float
    """The most that it may rise, as a fraction."""
    models: str = EVERY_MODEL

    @classmethod
    def parse(cls, text: object) -> Limit:
        models, _, rest = str(text).rpartition("=")
        metric, _, amount = rest.rpartition(":")
        models, metric, amount = models.strip().lower(), _name(metric), amount.strip()
        if not metric and _name(models) in (TIME, *GATED_METRICS):  # as a suite file's table has it
            models, metric = "", _name(models)
        if metric in ("", TIME):
            return cls(TIME, values.percentage(amount, "--gate"), models or EVERY_MODEL)
        if metric not in GATED_METRICS:
            raise UsageError(
                f"--gate {text}: unknown metric; choose from {', '.join((TIME, *GATED_METRICS))}"
            )
        if re.fullmatch(r"0+(\.0*)? *%?", amount):
            return cls(metric, 0.0, models or EVERY_MODEL)
        if not amount.endswith("%"):
            raise UsageError(f"--gate {text}: the limit is a rise: a percentage such as 10%, or 0 for none")
        return cls(metric, values.percentage(amount, "--gate"), models or EVERY_MODEL)

    @property
    def figure(self) -> MetricSpec | None:
        """None for time."""
        return GATED_METRICS.get(self.metric)

    def covers(self, model: str) -> bool:
        return self.models == model.lower() or fnmatch.fnmatchcase(model.lower(), self.models)


def _name(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def applying(limits: Iterable[Limit], model: str) -> dict[str, Limit]:
    """By metric. A limit for some models replaces that for all, and otherwise the strictest holds."""
    ordered = sorted(limits, key=lambda limit: (limit.models != EVERY_MODEL, -limit.rise))
    return {limit.metric: limit for limit in ordered if limit.covers(model)}
