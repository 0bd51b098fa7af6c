"""Which saved run is each case's baseline, given all that was saved, gated and accepted, in order.

Only a few fields of each run are decoded, and the result is cached, so thousands of runs cost little.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from stepbench.core.cases.device import Device
from stepbench.core.errors import UsageError
from stepbench.core.results.run import FORMAT
from stepbench.core.results.work import CASE_FIELDS
from stepbench.store import files
from stepbench.store.format.reader import read_run
from stepbench.store.runs.storage import Storage, number_of

Effect = Literal["offer", "pass", "accept", "release", "fail", "drop"]
"""`offer` comes from a run without a gate. `release` is a pass in a run that was not saved."""

_Info: Any = msgspec.defstruct(
    "_Info",
    [(key, Any, None) for key in (*CASE_FIELDS, "device", "device_name", "device_hardware", "comparison")],
)


class _Benchmark(msgspec.Struct):
    name: str
    fullname: str | None = None
    extra_info: _Info | None = None


class _Compared(msgspec.Struct):
    verdict: str = ""
    ratio: float | None = None
    threshold: float | None = None
    baseline: str | None = None
    gated: bool | None = None
    failures: list[str] | None = None
    baseline_drift: float | None = None

    @property
    def in_doubt(self) -> bool:
        """As a baseline, it would let a slowdown through on the next run."""
        worst = max(self.ratio or 0, self.baseline_drift or 0)
        return self.verdict == "slower" or bool(self.gated and self.threshold and worst > 1 + self.threshold)


class _Listed(msgspec.Struct):
    name: str
    status: str
    comparison: _Compared | None = None


class _Gate(msgspec.Struct):
    limits: list[Any] = []


class _Options(msgspec.Struct):
    against: Any = None
    gate: _Gate | None = None


class _Own(msgspec.Struct):
    format: int = FORMAT
    outcomes: list[_Listed] = []
    complete: bool | None = True
    gate_failed: bool | None = False
    accepted: bool | None = False
    overall: _Compared | None = None
    options: _Options | None = None
    shard: Any = None


class _Outline(msgspec.Struct):
    benchmarks: list[_Benchmark]
    stepbench: _Own = msgspec.field(default_factory=_Own)


class Entry(msgspec.Struct, array_like=True):
    name: str
    model: str = ""
    mode: str = ""
    kind: str = ""
    """Its precision and device type."""
    device: str = ""
    hardware: str = ""
    settings: str = ""
    """Those of its axes that its name may not show."""
    file: str = ""
    anchor: str = ""
    """The last run that was accepted, or saved without a gate."""

    @property
    def family(self) -> tuple[str, str, str]:
        return self.model or self.name, self.mode, self.kind


class _Event(msgspec.Struct):
    effect: Effect
    entry: Entry
    baseline: str | None = None


class BaselineIndex(msgspec.Struct):
    entries: dict[str, Entry] = {}
    """Oldest first, and one for each name, device and settings."""
    holds: dict[str, set[str]] = {}
    """For each family on each device, the cases that failed a gate and have not passed one since."""
    read: int = 0
    digest: str = ""
    """Of the names, sizes and times of the first `read` files."""

    @classmethod
    def of(cls, storage: Storage) -> BaselineIndex:
        paths = sorted([*storage.files(), *storage.notes.glob("*.gate")], key=_order)
        marks = [f"{path} {(found := path.stat()).st_size} {found.st_mtime_ns}" for path in paths]
        cache, index = storage.notes / "baselines.cache", cls()
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            index = msgspec.json.decode(cache.read_bytes(), type=cls)
        if index.digest != _digest(marks[: index.read]):
            index = cls()
        for path in paths[index.read :]:
            for event in _events_in(path):
                index._apply(event, str(path))
        if index.read < len(paths):
            index.read, index.digest = len(paths), _digest(marks)
            with contextlib.suppress(OSError):  # the storage may be read-only
                storage.notes.mkdir(exist_ok=True)
                files.write_atomically(cache, msgspec.json.encode(index))
        return index

    def _apply(self, event: _Event, file: str) -> None:
        entry, effect = event.entry, event.effect
        if effect == "drop":
            named = {key: old for key, old in self.entries.items() if old.name == entry.name}
            devices = {old.device for old in named.values() if Path(old.file).name == event.baseline}
            for key in (key for key, old in named.items() if old.device in devices):
                self.holds.pop(_group(self.entries.pop(key)), None)
        elif effect == "fail":
            known = [
                old for old in self.entries.values() if entry.name == old.name or entry.family == old.family
            ]
            for each in [entry] if known and entry.device else known:
                self.holds.setdefault(_group(each), set()).add(entry.name)
        else:
            held = self.holds.pop(_group(entry), set())
            if held := {"accept": set(), "offer": held}.get(effect, held - {entry.name}):
                self.holds[_group(entry)] = held
            if effect != "release" and not (effect == "offer" and held):
                self._adopt(entry, file, passed=effect == "pass")

    def _adopt(self, entry: Entry, file: str, passed: bool) -> None:
        key = f"{entry.name} on {entry.device} {entry.hardware} with {entry.settings}"
        old = self.entries.pop(key, None)
        entry.file, entry.anchor = file, old.anchor if old and passed else file
        self.entries[key] = entry


def note_unsaved(storage: Storage, document: dict[str, Any]) -> None:
    """A gate's failures and passes count although its run is not in the storage."""
    events = [each for each in _events(_outline_of(document)) if each.effect in ("fail", "pass")]
    for event in events:
        event.effect = "release" if event.effect == "pass" else event.effect
    with contextlib.suppress(OSError, UsageError):
        if any(each.effect == "fail" for each in events) or (events and BaselineIndex.of(storage).holds):
            path = storage.notes / f"{storage.last_number():04}_{time.time_ns()}.gate"
            files.write_atomically(path, msgspec.json.encode(events))


def _order(path: Path) -> tuple[int, bool, int]:
    """The order of saving. A run's own date may be wrong."""
    return number_of(path), path.suffix == ".gate", path.stat().st_mtime_ns


def _digest(marks: Sequence[str]) -> str:
    return hashlib.sha256(repr((FORMAT, CASE_FIELDS, marks)).encode()).hexdigest()


def _group(entry: Entry) -> str:
    return " ".join((*entry.family, entry.device))


def _outline_of(document: Any) -> _Outline:
    return msgspec.convert(files.strict(document), _Outline)


def _events_in(path: Path) -> Sequence[_Event]:
    try:
        if path.suffix == ".gate":
            return msgspec.json.decode(files.read_bytes(path), type=list[_Event])
        with contextlib.suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
            outline = msgspec.json.decode(files.read_bytes(path), type=_Outline)
            if outline.stepbench.format == FORMAT:
                return list(_events(outline))
        read_run(path)  # it names the fault, if there is more to it than an encoding or a NaN
        return list(_events(_outline_of(files.read_json(path))))
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path}: damaged: {error}") from None


def _events(outline: _Outline) -> Iterator[_Event]:
    own = outline.stepbench
    if own.shard:  # only the merged run counts
        return
    # An A/B run's gate is about its own baseline, and says nothing of a saved one.
    gates = not (own.options and own.options.against)
    listed = {each.name for each in own.outcomes}
    # A plain test's verdict is not saved, and the run fails if that does.
    plain = _Compared(gated=bool(own.options and own.options.gate and own.options.gate.limits))
    for each in own.outcomes:
        if (compared := each.comparison) and own.accepted and gates and each.status == "skipped":
            yield _Event("drop", Entry(each.name), compared.baseline)
        elif compared and compared.failures and gates:
            yield _Event("fail", Entry(each.name))
    for benchmark in outline.benchmarks:
        info = benchmark.extra_info or _Info()
        ours = benchmark.name in listed or benchmark.fullname in listed
        compared = msgspec.convert(info.comparison or {}, _Compared) if ours else plain
        name = benchmark.name if benchmark.name in listed else benchmark.fullname or benchmark.name
        if effect := _effect(own, compared, gates):
            yield _Event(effect, _entry(name, info) if ours else Entry(name))


def _effect(own: _Own, compared: _Compared, gates: bool) -> Effect | None:
    if gates and (compared.failures or (own.overall and own.overall.failures and compared.ratio)):
        return "fail"
    if own.gate_failed or own.complete is False:
        return None
    if own.accepted and gates:
        return "accept"
    return None if compared.in_doubt else "pass" if compared.gated and gates else "offer"


def _entry(name: str, info: Any) -> Entry:
    kind = f"{info.precision} {Device.parse(str(info.device)).type}"
    device = str(info.device_name), str(info.device_hardware)
    settings = repr([getattr(info, key) or None for key in CASE_FIELDS if key != "latency"])
    return Entry(name, str(info.model or ""), str(info.mode or ""), kind, *device, settings)
