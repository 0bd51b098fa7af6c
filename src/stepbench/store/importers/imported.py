"""The one maker of our results from another tool's."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import Protocol
from stepbench.core.errors import Status, UsageError
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.results.work import UNKNOWN, WORK_FIELDS, Work

# In one file or folder of one device. The most that is published is 1,500.
MAX_RESULTS = 10_000
# Each repeat is a run of its own.
MAX_REPEATS = 1_000
STATED_BATCH = "the batch size was stated with --batch-size; the files do not record it"

# No other tool has the last three, so its results have their defaults.
_ALWAYS_KNOWN = ("model", "protocol", "world_size", "quantize", "latency", "params")


@dataclass(frozen=True)
class Imported:
    """A case as another tool's file describes it."""

    case: Case
    """As in `Work`, a mode or precision that the file does not give is UNKNOWN, and such a batch size is 0."""
    recorded: tuple[str, ...] = ()
    """The other axes that it gives, besides the model, protocol and device count. The rest are unknown."""
    setup: Setup = Setup(unit="images/s")  # noqa: RUF009
    remarks: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """As `Case.name`, without the parts that are unknown."""
        case = self.case
        shown = (*case.shown, "world_size") if case.world_size > 1 else case.shown
        start = f"{case.model}-{case.device}"
        rest = replace(case, shown=shown).id.removeprefix(start).removeprefix(f"-{UNKNOWN}")
        return f"test_{'step' if case.mode == UNKNOWN else case.mode}[{start}{rest}]"

    def with_stated_batch(self, batch_size: int | None) -> Imported:
        """It never replaces a recorded one."""
        if self.case.batch_size or not batch_size:
            return self
        return replace(
            self, case=replace(self.case, batch_size=batch_size), remarks=(*self.remarks, STATED_BATCH)
        )

    def measured(self, samples: Sequence[float]) -> Outcome:
        return Outcome(self.name, "measured", measurement=self.measurement(samples))

    def unmeasured(self, status: Status, reason: str) -> Outcome:
        return Outcome(self.name, status, reason)

    def measurement(self, samples: Sequence[float]) -> Measurement:
        case = self.case
        items = case.batch_size * case.world_size or None
        given = [key for key in ("mode", "precision", "batch_size") if getattr(case, key) not in (UNKNOWN, 0)]
        given += [*_ALWAYS_KNOWN, *self.recorded, *(["items_per_step"] if items else [])]
        return Measurement(
            self.name,
            samples,
            work=Work.of(
                case, items_per_step=items, unrecorded=tuple(k for k in WORK_FIELDS if k not in given)
            ),
            setup=replace(self.setup, device=case.device, unit=self.setup.unit if items else None),
            warnings=list(map(CaseWarning.parse, self.remarks)),
        )


def runs(
    outcomes: Iterable[Outcome],
    tool: Protocol,
    path: Path,
    environment: Environment = Environment(),  # noqa: B008
    started: datetime | None = None,
) -> list[Run]:
    taken = list(itertools.islice(outcomes, MAX_RESULTS + 1))
    check_count(len(taken), path)
    return split_repeats(Run(taken, asdict(environment), path, started), tool)


def check_count(results: int, path: Path) -> None:
    if results > MAX_RESULTS:
        raise UsageError(f"{path}: holds more than the limit of {MAX_RESULTS:,} results")


def split_repeats(run: Run, tool: Protocol) -> list[Run]:
    """Marks it as that tool's. A case that comes a second time belongs to a second run."""
    parts: list[list[Outcome]] = []
    seen: Counter[str] = Counter()
    for outcome in run.outcomes:
        if seen[outcome.name] == len(parts):
            parts.append([])
        parts[seen[outcome.name]].append(outcome)
        seen[outcome.name] += 1
    if len(parts) > MAX_REPEATS:
        raise UsageError(f"{run.path}: repeats one case more than the limit of {MAX_REPEATS:,} times")
    environment = run.environment | {"imported_from": tool.name}
    return [replace(run, outcomes=part, environment=environment) for part in parts]


def runtime(environment: Environment) -> str | None:
    if environment.cuda_version:
        return "cuda"
    return "hip" if environment.hip_version or environment.miopen_version else None


def letters(device_name: str) -> str:
    """The same however a file's name spells it."""
    return re.sub(r"[\W_]", "", device_name).casefold()
