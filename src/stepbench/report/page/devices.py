"""Tells devices from runs: which results are one device's, what it is called, and which of them are ranked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from stepbench.report.grouping import grouped
from stepbench.report.page.rows import Hardware, Row
from stepbench.report.page.sources import Source


def name_devices(rows: Sequence[Row]) -> None:
    """Fills each row's `device`, `label` and `current`."""
    _complete_hardware(rows)
    by_hardware = grouped(rows, lambda row: row.hardware)
    for hardware, name in _names(by_hardware).items():
        own = by_hardware[hardware]
        runs = dict.fromkeys(row.source for row in own)
        in_turn = _one_project(runs)
        if in_turn:
            _keep_newest(own)
        apart = not in_turn and (len({row.work for row in own}) < len(own) or not hardware.name)
        tails = run_names(runs)
        labels = {run: f"{name} ({tails[run]})" if apart else name for run in runs}
        for row in own:
            row.device, row.label = name, labels[row.source]


def run_names(runs: Collection[Source]) -> dict[Source, str]:
    """Without their folders, if that leaves them distinct."""
    tails = {run: run.label.rpartition("/")[2] for run in runs}
    return tails if len(set(tails.values())) == len(tails) else {run: run.label for run in runs}


def _complete_hardware(rows: Sequence[Row]) -> None:
    """A run that did not record a GPU's details matches the only GPU of that name on its host, or at all."""
    known: dict[tuple[str, str | None], set[str]] = {}
    places = grouped(rows, lambda row: (row.hardware, row.source.host))
    for hardware, host in places:
        for where in (host, None) if hardware.details else ():
            known.setdefault((hardware.name, where), set()).add(hardware.details or "")
    for (hardware, host), own in places.items():
        details = known.get((hardware.name, host)) or known.get((hardware.name, None), set())
        if not hardware.details and len(details) == 1:
            whole = replace(hardware, details=min(details))
            for row in own:
                row.hardware = whole


def _names(devices: Collection[Hardware]) -> dict[Hardware, str]:
    names = {}
    for title, alike in grouped(devices, lambda hardware: hardware.title).items():
        by_details = grouped(alike, lambda hardware: hardware.details)
        for hardware in alike:
            details = hardware.details if len(by_details) > 1 else None
            place = hardware.device if len(by_details[hardware.details]) > 1 else None
            extras = ", ".join(filter(None, [details, place]))
            names[hardware] = f"{title} ({extras})" if extras else title
    return names


def _one_project(sources: Collection[Source]) -> bool:
    """Whether these runs follow one another, as against being several people's runs of one kind of GPU."""
    if len(sources) < 2 or not all(source.run.saved_at for source in sources):
        return False
    hosts = [source.host for source in sources if source.host]
    commits = {source.run.commit.id for source in sources if source.run.commit}
    return all(source.number for source in sources) or len(commits) > 1 or len(set(hosts)) < len(hosts)


def _keep_newest(rows: list[Row]) -> None:
    seen: set[object] = set()
    for row in sorted(rows, key=lambda row: -row.source.position):
        row.current = row.name not in seen and row.work not in seen
        if row.name not in seen:
            seen.update((row.name, row.work))
