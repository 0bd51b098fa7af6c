"""Results as bars and table cells: by throughput where all have one, and otherwise by time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from stepbench.report import numbers
from stepbench.report.page import phrases
from stepbench.report.page.cards import Bar, Tags
from stepbench.report.page.rows import Row

HEADERS = (">Time per step", ">Spread", ">Throughput")


@dataclass(frozen=True)
class Scale:
    unit: str | None
    """None for time."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Scale:
        units = {row.unit if row.throughput else None for row in rows}
        return cls(units.pop() if len(units) == 1 else None)

    @property
    def axis(self) -> str:
        return f"{self.unit} (higher is better)" if self.unit else "ms per step (lower is better)"

    def cost(self, row: Row) -> float:
        """Lower is better. Throughput counts stalls, so its order need not be that of the medians."""
        return 1 / row.throughput if self.unit and row.throughput else row.seconds

    def bar(self, row: Row, label: str) -> Bar:
        value = row.throughput if self.unit and row.throughput else row.seconds * 1e3
        low, high = sorted(self._value(row, q) for q in row.quartiles) if row.quartiles else (None, None)
        facts = [f"{numbers.duration(row.seconds)} per step", row.source.label]
        if row.quartiles:
            facts.insert(1, f"spread {numbers.percent(row.spread)}")
        detail = "\n".join([", ".join(facts), *map(str, row.measurement.warnings)])
        return Bar(label, value, numbers.figure(value), low, high, detail, row.colour, _tags(row))

    def _value(self, row: Row, seconds: float) -> float:
        if self.unit and row.throughput:
            return (row.measurement.work.items_per_step or row.throughput * row.seconds) / seconds
        return seconds * 1e3


def _tags(row: Row) -> Tags:
    return {"model": row.work.case.model, "device": row.device}


def ranked_bars(
    values: Mapping[Row, float], form: Callable[[float], str], highest_first: bool = True
) -> list[Bar]:
    """A bar for each result's device, in its place."""
    bars = []
    for place, row in enumerate(sorted(values, key=values.__getitem__, reverse=highest_first), 1):
        bars.append(
            replace(plain_bar(row, row.label, values[row], form), tags={"device": row.device}, place=place)
        )
    return bars


def model_bars(values: Mapping[Row, float], form: Callable[[float], str]) -> tuple[str, list[Bar]]:
    """The settings that one device's results share, and a bar for each model."""
    setting, labels = model_labels(list(values))
    return setting, [plain_bar(row, labels[row], value, form) for row, value in values.items()]


def plain_bar(row: Row, label: str, value: float, form: Callable[[float], str]) -> Bar:
    return Bar(label, value, form(value), detail=row.source.label, colour=row.colour, tags=_tags(row))


def model_labels(rows: Sequence[Row]) -> tuple[str, dict[Row, str]]:
    """The settings that all these results share, and for each its model with the settings that vary."""
    works = [row.work for row in rows]
    own = phrases.telling_apart(works)
    labels = {row: row.work.case.model + f" ({own[row.work]})" * bool(own[row.work]) for row in rows}
    return phrases.shared_setting(works), labels


def cells(row: Row) -> list[str]:
    throughput = f"{numbers.figure(row.throughput)} {row.unit}" if row.throughput else numbers.UNKNOWN
    return [numbers.duration(row.seconds), numbers.percent(row.spread), throughput]
