"""The one meaning of "the same work", for gates, rankings and tables."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stepbench.core.cases.axes import AXES
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import PLAIN

UNKNOWN = "unknown"
# In a script's inputs, a size that differs from step to step. On its own, any inputs.
VARIES = "?"
# Which device did the work is no part of it.
CASE_FIELDS = tuple(name for name in AXES if name != "device")
# These tell versions of a model apart. They follow from the case, so they matter only where it is equal.
FINGERPRINTS = ("revision", "inputs", "parameters", "items_per_step", "test")
WORK_FIELDS = (*CASE_FIELDS, *FINGERPRINTS)
_BLANK = Case("", UNKNOWN, "", UNKNOWN, batch_size=0)


@dataclass(frozen=True)
class Work:
    case: Case = _BLANK
    """With no device. A mode or precision that was not recorded is UNKNOWN, and such a batch size is 0."""
    revision: int | None = None
    inputs: str | None = None
    """Their shapes."""
    parameters: int | float | None = None
    items_per_step: int | float | None = None
    """Over all devices."""
    test: str | None = None
    """The test's name, where nothing else says what it did."""
    unrecorded: tuple[str, ...] = field(default=(), compare=False)
    """These are unknown, which is not the same as different."""

    @classmethod
    def of(cls, case: Case, **fingerprints: Any) -> Work:
        """Axes that do not bear on the case's mode take their defaults."""
        axes = {key: value for key, value in case.work().items() if value is not None}
        return cls(replace(Case(**axes), device=""), **fingerprints)

    def get(self, key: str) -> Any:
        return getattr(self if key in FINGERPRINTS else self.case, key)

    def changed(self, **axes: Any) -> Work:
        return replace(self, case=replace(self.case, **axes))

    def without(self, *keys: str) -> Work:
        """Equal to any other that differs from it in these alone."""
        prints: dict[str, Any] = {key: None for key in keys if key in FINGERPRINTS}
        axes = {key: getattr(_BLANK, key) for key in keys if key not in prints}
        return replace(self, case=replace(self.case, **axes), **prints)

    def for_ranking(self) -> Work:
        """Each CPU has its own thread count, and other tools' files record less than ours."""
        return self.without("threads", *self.case.rules.unpublished)

    @property
    def stated(self) -> list[str]:
        """The fields that are known and not at their default."""
        return [key for key in WORK_FIELDS if self.get(key) != _NOTHING.get(key)]

    @cached_property
    def unknowns(self) -> list[str]:
        """A result that lacks one of these may have done any work."""
        if self.case.protocol == PLAIN.name or self.case.is_script:
            return []
        keys = ("batch_size", "mode", "precision")
        return [key for key in keys if self.get(key) == _NOTHING.get(key)]

    def differing(self, other: Work) -> list[str]:
        """The fields that both recorded, and that differ."""
        unknown = {*self.unrecorded, *other.unrecorded}
        if None in (self.items_per_step, other.items_per_step):  # as for a model that ignores the batch size
            unknown.add("items_per_step")
        if VARIES in f"{self.inputs}{other.inputs}" and _may_be_alike(self.inputs or "", other.inputs or ""):
            unknown.add("inputs")
        keys = [key for key in WORK_FIELDS if key not in unknown and self.get(key) != other.get(key)]
        return [key for key in keys if key != "items_per_step"] or keys

    def differences(self, baseline: Work) -> list[str]:
        return [f"{key} {baseline.get(key)} -> {self.get(key)}" for key in self.differing(baseline)]


def _may_be_alike(*inputs: str) -> bool:
    pairs = itertools.zip_longest(*(re.split("x|, ", each) for each in inputs))
    return VARIES in inputs or all(one == other or VARIES in (one, other) for one, other in pairs)


_NOTHING = Work()
