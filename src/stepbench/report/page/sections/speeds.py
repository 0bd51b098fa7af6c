"""Results as bars and table cells: by throughput where all have one, and otherwise by time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepbench.report import numbers
from stepbench.report.page import phrases
from stepbench.report.page.cards import BLUE, ORANGE, Bar, Tags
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

    def bar(self, row: Row, label: str, colour: str = BLUE) -> Bar:
        value = row.throughput if self.unit and row.throughput else row.seconds * 1e3
        low, high = sorted(self._value(row, q) for q in row.quartiles) if row.quartiles else (None, None)
        facts = [f"{numbers.duration(row.seconds)} per step", row.source.label]
        if row.quartiles:
            facts.insert(1, f"spread {numbers.percent(row.spread)}")
        detail = "\n".join([", ".join(facts), *map(str, row.measurement.warnings)])
        return Bar(label, value, numbers.figure(value), low, high, detail, colour, bar_tags(row))

    def _value(self, row: Row, seconds: float) -> float:
        if self.unit and row.throughput:
            return (row.measurement.work.items_per_step or row.throughput * row.seconds) / seconds
        return seconds * 1e3


def bar_tags(row: Row) -> Tags:
    return {"model": row.work.case.model, "device": row.device}


def case_tags(row: Row) -> Tags:
    return dict(zip(phrases.KIND, phrases.kind(row.work), strict=True))


def colour_of(row: Row, mixed: bool) -> str:
    """Among imported results, those that stepbench measured stand out."""
    return ORANGE if mixed and not row.source.imported else BLUE


def model_labels(rows: Sequence[Row]) -> tuple[str, dict[Row, str]]:
    """The settings that all these results share, and for each its model with the settings that vary."""
    works = [row.work for row in rows]
    own = phrases.telling_apart(works)
    labels = {row: row.work.case.model + f" ({own[row.work]})" * bool(own[row.work]) for row in rows}
    return phrases.shared_setting(works), labels


def cells(row: Row) -> list[str]:
    throughput = f"{numbers.figure(row.throughput)} {row.unit}" if row.throughput else numbers.UNKNOWN
    return [numbers.duration(row.seconds), numbers.percent(row.spread), throughput]
