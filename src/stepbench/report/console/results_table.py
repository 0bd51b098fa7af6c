"""What a run prints about its own cases."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stepbench.core import wire
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.core.results.run import FAILED_STATUSES, STATUSES, Outcome
from stepbench.report import blocks, figures
from stepbench.report.escape import one_line
from stepbench.report.grouping import first_and_more, grouped
from stepbench.report.numbers import UNKNOWN, counted, duration, figure, percent, size, times
from stepbench.report.table import Table

HEADLINE_VERSIONS = ("torch", "CUDA", "HIP", "driver")

Columns = dict[str, Callable[[Measurement], str]]


def environment_line(environment: Environment | dict[str, Any]) -> str:
    found = environment if isinstance(environment, Environment) else wire.from_json(Environment, environment)
    versions = [f"{label} {value}" for label, value in found.versions.items() if label in HEADLINE_VERSIONS]
    devices = [
        f"{own[0].device}{f' to {own[-1].device}' * (len(own) > 1)} {name}"
        for name, alike in itertools.groupby(found.devices, lambda each: each.name)
        if (own := list(alike))
    ]
    return one_line(f"{', '.join(versions)}; {', '.join(devices)}")


def results(outcomes: Sequence[Outcome]) -> list[str]:
    measured = [each.measurement for each in outcomes if each.measurement and each.status == "measured"]
    groups = [_group(group, measured) for group in dict.fromkeys(f.group for f in METRICS) if group]
    return blocks.render(
        [_main(measured), *groups, _ranks(measured), _built(measured), _warnings(measured), _absent(outcomes)]
    )


def count_line(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    by_status = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    return f"{counted(len(outcomes), 'case')}: {by_status}"


def _table(subject: str, columns: Columns, measured: list[Measurement]) -> Table:
    rows = [(each.name, *(cell(each) for cell in columns.values())) for each in measured]
    return Table((subject, *columns), rows)


def _figure_columns(group: str | None) -> Columns:
    def column(shown: MetricSpec) -> Callable[[Measurement], str]:
        return lambda each: figures.cell(shown, shown.of(each.metrics), each.metrics.trusted_peak is not None)

    return {f">{each.label}": column(each) for each in METRICS if each.group == group}


def _main(measured: list[Measurement]) -> Table:
    def step(mean: bool) -> Callable[[Measurement], str]:
        return lambda each: duration(each.step_seconds if each.work.case.rules.uses_mean == mean else None)

    essential: Columns = {
        ">batch": lambda each: str(each.work.case.batch_size or UNKNOWN),
        ">length": lambda each: str(each.work.case.seq_len or UNKNOWN),
        ">median": step(mean=False),
        ">mean": step(mean=True),
        ">spread": lambda each: percent(each.spread),
        ">throughput": lambda each: f"{figure(each.throughput)} {each.unit}" if each.throughput else UNKNOWN,
    }
    others: Columns = {
        ">TFLOP/s": lambda each: figure(each.flops_per_second and each.flops_per_second / 1e12),
        "warnings": lambda each: ", ".join(warning.kind for warning in each.warnings),
    }
    doubtful = any(each.metrics.peak_memory_bytes != each.metrics.trusted_peak for each in measured)
    table = _table("case", essential | _figure_columns(None) | others, measured)
    # The name and the first figure, which is the peak memory, are essential too.
    return replace(table, essential=len(essential) + 2, note=figures.DOUBT_NOTE * doubtful)


def _group(group: str, measured: list[Measurement]) -> Table:
    columns = _figure_columns(group)
    if group == "compile":
        plain: dict[str, Any] = {"backend": "eager", "compile_options": None}
        columns[">speed-up over eager"] = lambda each: times(_speed_up(each, measured, **plain))
    if group == "quantization":
        columns[">speed-up over float"] = lambda each: times(_speed_up(each, measured, quantize=None))
    own = [
        each for each in measured if any(f.of(each.metrics) is not None for f in METRICS if f.group == group)
    ]
    return _table(group.replace("_", " "), columns, own)


def _speed_up(each: Measurement, measured: list[Measurement], **axes: Any) -> float | None:
    """Over the case that differs from `each` only in having these values."""
    following = ("items_per_step", "parameters", *(["parallel"] if "world_size" in axes else []))
    wanted = each.work.changed(**axes).without(*following)
    twins = [
        o for o in measured if o.setup.device == each.setup.device and o.work.without(*following) == wanted
    ]
    twins.sort(key=lambda other: other.work.case.parallel != each.work.case.parallel)
    return twins[0].step_seconds / each.step_seconds if twins else None


def _ranks(measured: list[Measurement]) -> Table:
    rows = []
    for each in measured:
        if ranks := each.metrics.ranks:
            lists: list[tuple[Sequence[float] | None, Callable[[float], str]]] = [
                (ranks.step_seconds, duration),
                (ranks.alone_seconds, duration),
                (ranks.peak_memory_bytes, size),
                (ranks.weight_bytes, size),
            ]
            efficiency = percent(_speed_up(each, measured, world_size=1))
            for rank, device in enumerate(ranks.devices or ()):
                cells = [form(own[rank]) if own and rank < len(own) else UNKNOWN for own, form in lists]
                first = (each.name, efficiency) if rank == 0 else ("", "")
                rows.append((*first, f"rank {rank}", *cells, device))
    by_rank = ("rank", ">step", ">on its own", ">peak memory", ">weights", "device")
    return Table(("distributed", ">scaling efficiency", *by_rank), rows)


def _built(measured: list[Measurement]) -> list[str]:
    """For models whose name alone does not say what ran."""
    lines = [
        f"built: {each.work.case.model}: {each.setup.built}"
        + f", inputs {each.work.inputs}" * bool(each.work.inputs)
        for each in measured
        if each.setup.built
    ]
    return list(dict.fromkeys(lines))


def _warnings(measured: list[Measurement]) -> list[str]:
    """One line for each kind: the table says which cases have it, and the saved file has each one's figures."""
    found = [(each.name, warning) for each in measured for warning in each.warnings]
    kinds = grouped(found, lambda pair: pair[1].kind or pair[1].text).values()
    return [f"warning: {own[0][1]} ({first_and_more([name for name, _ in own])})" for own in kinds]


def _absent(outcomes: Sequence[Outcome]) -> list[str]:
    skipped = grouped((each for each in outcomes if each.status == "skipped"), lambda each: each.reason)
    lines = [
        f"skipped: {own[0].name if len(own) == 1 else counted(len(own), 'case')}: {reason}"
        for reason, own in skipped.items()
    ]
    return lines + [f"{e.status}: {e.name}: {e.reason}" for e in outcomes if e.status in FAILED_STATUSES]
