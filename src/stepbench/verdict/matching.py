"""The one matcher: which saved result is a case's baseline."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from stepbench.core.cases.case import Case
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.run import Outcome
from stepbench.core.results.work import FINGERPRINTS, Work
from stepbench.store.runs.baselines import Baseline, Baselines

DEVICE_INDEX = re.compile(r"(?<=-cuda):[0-9]+(?=-)|(?<=-xpu):[0-9]+(?=-)")


@dataclass(frozen=True)
class CaseKey:
    """As much as is known of a case, before or after it has run."""

    name: str
    work: Work | None = None
    setup: Setup | None = None

    @classmethod
    def planned(cls, name: str, case: Case, machine: Environment) -> CaseKey:
        threads = case.threads or (machine.threads if case.device_type == "cpu" else None)
        device = next(iter(machine.from_device(case.place)), None)
        setup = Setup(case.device, None, device.name if device else None, device.hardware if device else None)
        return cls(name, Work.of(replace(case, threads=threads)), setup)

    @classmethod
    def of(cls, outcome: Outcome) -> CaseKey:
        found = outcome.measurement
        return cls(outcome.name, found.work, found.setup) if found else cls(outcome.name)

    def same_case(self, old: Measurement) -> bool:
        """Only the model's version may differ."""
        return self.work is not None and set(self.work.differing(old.work)) <= set(FINGERPRINTS)

    def same_family(self, old: Measurement) -> bool:
        """Of the same model, mode, precision and device type."""
        return bool(self.work and self.setup) and _family(self.work, self.setup) == _family(
            old.work, old.setup
        )


class Matcher:
    def __init__(self, baselines: Baselines) -> None:
        self._baselines = baselines
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, saved in enumerate(baselines.saved):
            for key in {_plain(saved.name), f"{saved.model} {saved.mode}"}:
                self._places[key].append(place)

    def find(self, key: CaseKey) -> Baseline | None:
        """The newest under its id, or of its case under another: on `cuda:1`, or with a default spelt out.

        Results with other settings can share an id, and serve only if none has the same.
        """
        matching = [baseline for baseline in self.related(key) if self._matches(key, baseline.measurement)]
        matching = [baseline for baseline in matching if key.same_case(baseline.measurement)] or matching
        return max(
            (baseline for baseline in matching if _saving(baseline) == _saving(matching[0])),
            key=lambda b: (b.measurement.name == key.name, _plain(b.measurement.name) == _plain(key.name)),
            default=None,
        )

    def related(self, key: CaseKey) -> list[Baseline]:
        """Those of its id, or of its model and mode, newest first."""
        keys = [_plain(key.name), key.name.rpartition("::")[2]]
        if key.work:
            keys.append(f"{key.work.case.model} {key.work.case.mode}")
        places = sorted({place for name in keys for place in self._places.get(name, ())})
        return [found for place in places if (found := self._baselines.saved[place].load())]

    def _matches(self, key: CaseKey, old: Measurement) -> bool:
        if self._baselines.implicit and key.setup and not _same_device(key.setup, old.setup):
            return False
        if _plain(old.name) in (_plain(key.name), key.name.rpartition("::")[2]):
            return True
        if not key.work or key.name.partition("[")[0] != old.name.partition("[")[0]:
            return False
        known = key.work.case.batch_size and old.work.case.batch_size
        return bool(known) and key.same_family(old) and key.same_case(old)


def function_name(test: str) -> str:
    """What a gate's glob calls a test."""
    return test.partition("[")[0].rpartition("::")[2]


def _saving(baseline: Baseline) -> object:
    """The cases of a merged run have it in common, whichever machine measured them."""
    return baseline.run.path, baseline.run.saved_at


def _plain(name: str) -> str:
    return DEVICE_INDEX.sub("", name)


def _family(work: Work | None, setup: Setup | None) -> tuple[str, ...]:
    return (work.case.model, work.case.mode, work.case.precision, setup.device_type) if work and setup else ()


def _same_device(now: Setup, old: Setup) -> bool:
    """With no device now, any matches: a GPU that has vanished must not hide its cases."""
    hardware = {now.device_hardware, old.device_hardware} - {None}
    return now.device_name is None or (now.device_name == old.device_name and len(hardware) < 2)
