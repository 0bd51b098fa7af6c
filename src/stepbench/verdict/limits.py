"""The limits that a user can give: `5%`, `memory:10%`, `waits:0`, any of those after `GLOB=`, and checks."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepbench.core import values
from stepbench.core.errors import UsageError
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.store.format.benchmark_objects import summary

TIME = "time"
GATED_METRICS = {spec.gate: spec for spec in METRICS if spec.gate}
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
            rise = values.percentage(amount, "--gate")
            if rise < 0.01 and not amount.endswith("%"):
                raise UsageError(
                    f"--gate {text}: a bare fraction is ambiguous; write {rise * 1e4:g}% or {rise * 100:g}%"
                )
            return cls(TIME, rise, models or EVERY_MODEL)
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
    def spec(self) -> MetricSpec | None:
        """None for time."""
        return GATED_METRICS.get(self.metric)

    @property
    def is_sampled(self) -> bool:
        """Its metric is a time with an interval."""
        return self.spec is None or self.spec.group == "generation"

    @property
    def percent(self) -> str:
        return f"{self.rise * 100:g}%"

    def is_exceeded(self, before: float, now: float) -> bool:
        most = before * (1 + self.rise)
        return now > most and not math.isclose(now, most, rel_tol=1e-14)

    def covers(self, model: str) -> bool:
        return self.models == model.lower() or fnmatch.fnmatchcase(model.lower(), self.models)


def _name(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def overridden(base: Iterable[Limit], given: Sequence[Limit]) -> tuple[Limit, ...]:
    """A given limit replaces those on the same metric: for the same models, or for any if it is for all."""
    kept = [
        old
        for old in base
        if not any(new.metric == old.metric and new.models in (EVERY_MODEL, old.models) for new in given)
    ]
    return (*kept, *given)


def applying(limits: Iterable[Limit], model: str) -> dict[str, Limit]:
    """By metric. A limit for some models replaces that for all, and otherwise the strictest holds."""
    ordered = sorted(limits, key=lambda limit: (limit.models != EVERY_MODEL, -limit.rise))
    return {limit.metric: limit for limit in ordered if limit.covers(model)}


@dataclass(frozen=True)
class Check:
    """A `--benchmark-compare-fail` expression, with pytest-benchmark's meaning."""

    field: str
    limit: float
    relative: bool

    @classmethod
    def parse(cls, text: str) -> Check:
        """`text` has passed pytest-benchmark's own parser."""
        field, _, amount = text.partition(":")
        if re.fullmatch("[0-9]+", amount) and int(amount):
            raise UsageError(
                f"--benchmark-compare-fail={text} would allow {amount} seconds a step; "
                f"write {text}% for a percentage, or {text}.0 for seconds"
            )
        return cls(field, float(amount.removesuffix("%")), amount.endswith("%"))

    def failure(self, new: Measurement, old: Measurement) -> str | None:
        now, before = summary(new).get(self.field), summary(old).get(self.field)
        if now is None or before is None:
            return f"the baseline has no {self.field} to check"
        if not self.relative:
            over = now - before > self.limit
            return (
                f"{self.field} rose {now - before:.3g} s, over the limit of {self.limit:g} s"
                if over
                else None
            )
        rise = now / before * 100 - 100 if before else math.inf
        return (
            f"{self.field} rose {rise:.1f}%, over the limit of {self.limit:g}%" if rise > self.limit else None
        )
