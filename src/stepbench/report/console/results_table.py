"""What a run prints about its own cases."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stepbench.core import wire
from stepbench.core.phrases import some_of
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import METRICS, MetricSpec
from stepbench.core.results.run import FAILED_STATUSES, Outcome
from stepbench.report import blocks
from stepbench.report.escape import one_line
from stepbench.report.grouping import grouped
from stepbench.report.numbers import (
    BY_UNIT,
    UNKNOWN,
    counted,
    duration,
    figure,
    percent,
    size,
    size_at_most,
    times,
)
from stepbench.report.table import Table

HEADLINE_VERSIONS = ("torch", "CUDA", "HIP", "driver")

Columns = dict[str, Callable[[Measurement], str]]

GROUPS = [group for group in dict.fromkeys(spec.group for spec in METRICS) if group]
# What a user asks for by a mode or an option, and so is in the one table.
ASKED_FOR = (
    *(">p50", ">p90", ">p99", ">per token p99", ">first token", ">decode tokens/s"),
    *(">compile time", ">speed-up over eager", ">speed-up over float", ">error against float"),
)
# So many of those are shown even if a name must then take a line of its own.
MOST_ASKED = 3


def environment_line(environment: Environment | dict[str, Any]) -> str:
    found = environment if isinstance(environment, Environment) else wire.from_json(Environment, environment)
    versions = [f"{label} {value}" for label, value in found.versions.items() if label in HEADLINE_VERSIONS]
    devices = [
        f"{own[0].device}{f' to {own[-1].device}' * (len(own) > 1)} {name}"
        for name, alike in itertools.groupby(found.devices, lambda result: result.name)
        if (own := list(alike))
    ]
    return one_line(f"{', '.join(versions)}; {', '.join(devices)}")


def results(outcomes: Sequence[Outcome], verbose: bool = False) -> list[str]:
    """One table. `verbose` adds one for each group of metrics."""
    measured = _measured(outcomes)
    groups = [
        _table(group.replace("_", " "), _group_columns(group, measured), _having(group, measured))
        for group in GROUPS
    ]
    more = [*groups, _ranks(measured)] if verbose else []
    return blocks.render([_main(measured), *more, *remarks(outcomes)])


def remarks(outcomes: Sequence[Outcome]) -> list[blocks.Block]:
    measured = _measured(outcomes)
    return [[*_built(measured), *_warnings(measured), *_absent(outcomes)]]


def _measured(outcomes: Sequence[Outcome]) -> list[Measurement]:
    return [
        outcome.measurement for outcome in outcomes if outcome.measurement and outcome.status == "measured"
    ]


def _table(subject: str, columns: Columns, measured: list[Measurement]) -> Table:
    rows = [(result.name, *(cell(result) for cell in columns.values())) for result in measured]
    return Table((subject, *columns), rows)


def _metric_columns(group: str | None) -> Columns:
    def column(shown: MetricSpec) -> Callable[[Measurement], str]:
        return lambda result: BY_UNIT[shown.unit](shown.of(result.metrics))

    return {f">{result.label}": column(result) for result in METRICS if result.group == group}


def _throughput(result: Measurement) -> str:
    return f"{figure(result.throughput)} {result.unit}" if result.throughput else UNKNOWN


def _peak(result: Measurement) -> str:
    bound = result.metrics.peak_memory_bound_bytes
    return size(result.metrics.peak_memory_bytes) if bound is None else size_at_most(bound)


HEADLINES: Columns = {">throughput": _throughput, ">peak memory": _peak}


def _main(measured: list[Measurement]) -> Table:
    def step(mean: bool) -> Callable[[Measurement], str]:
        return lambda result: duration(
            result.step_seconds if result.work.case.rules.uses_mean == mean else None
        )

    by_group = {name: cell for group in GROUPS for name, cell in _group_columns(group, measured).items()}
    essential: Columns = {
        ">batch": lambda result: str(result.work.case.batch_size or UNKNOWN),
        ">length": lambda result: str(result.work.case.seq_len or UNKNOWN),
        ">median": step(mean=False),
        ">mean": step(mean=True),
        ">spread": lambda result: percent(result.spread),
        **HEADLINES,
    }
    asked: Columns = {
        ">data wait": _metric_columns(None)[">data wait"],
        **{name: by_group[name] for name in ASKED_FOR},
        ">scaling efficiency": lambda result: _efficiency(result, measured),
    }
    others: Columns = {
        **_metric_columns(None),
        ">TFLOP/s": lambda result: figure(result.flops_per_second and result.flops_per_second / 1e12),
    }
    table = _table("case", essential | asked | others, measured)
    kept = [place for place in table.filled if len(essential) < place <= len(essential | asked)][:MOST_ASKED]
    return replace(table, essential=max(kept, default=len(essential)) + 1)


def _group_columns(group: str, measured: list[Measurement]) -> Columns:
    columns = _metric_columns(group)
    if group == "compile":
        plain: dict[str, Any] = {"backend": "eager", "compile_options": None}
        columns[">speed-up over eager"] = lambda result: times(
            _speed_up(result, measured, **plain) if result.metrics.compile else None
        )
    if group == "quantization":
        columns[">speed-up over float"] = lambda result: times(
            _speed_up(result, measured, quantize=None) if result.metrics.quantization else None
        )
    return columns


def _having(group: str, measured: list[Measurement]) -> list[Measurement]:
    specs = [spec for spec in METRICS if spec.group == group]
    return [result for result in measured if any(spec.of(result.metrics) is not None for spec in specs)]


def _efficiency(result: Measurement, measured: list[Measurement]) -> str:
    return percent(_speed_up(result, measured, world_size=1) if result.metrics.ranks else None)


def _speed_up(result: Measurement, measured: list[Measurement], **axes: Any) -> float | None:
    """Over the case that differs from `result` only in having these values."""
    following = ("items_per_step", "parameters", *(["parallel"] if "world_size" in axes else []))
    wanted = result.work.changed(**axes).without(*following)
    twins = [
        o for o in measured if o.setup.device == result.setup.device and o.work.without(*following) == wanted
    ]
    twins.sort(key=lambda other: other.work.case.parallel != result.work.case.parallel)
    return twins[0].mean / result.mean if twins else None


def _ranks(measured: list[Measurement]) -> Table:
    rows = []
    for result in measured:
        if ranks := result.metrics.ranks:
            lists: list[tuple[Sequence[float] | None, Callable[[float], str]]] = [
                (ranks.step_seconds, duration),
                (ranks.alone_seconds, duration),
                (ranks.peak_memory_bytes, size),
                (ranks.weight_bytes, size),
            ]
            efficiency = _efficiency(result, measured)
            for rank, device in enumerate(ranks.devices or ()):
                cells = [form(own[rank]) if own and rank < len(own) else UNKNOWN for own, form in lists]
                first = (result.name, efficiency) if rank == 0 else ("", "")
                rows.append((*first, f"rank {rank}", *cells, device))
    by_rank = ("rank", ">step", ">on its own", ">peak memory", ">weights", "device")
    return Table(("distributed", ">scaling efficiency", *by_rank), rows)


def _built(measured: list[Measurement]) -> list[str]:
    """For models whose name alone does not say what ran."""
    lines = [
        (f"a step: {result.setup.built}" if result.work.case.is_script else "")
        or f"built: {result.work.case.model}: {result.setup.built}"
        + f", inputs {result.work.inputs}" * bool(result.work.inputs)
        for result in measured
        if result.setup.built
    ]
    return list(dict.fromkeys(lines))


def _warnings(measured: list[Measurement]) -> list[str]:
    """One line for each kind. The saved file has each case's figures."""
    found = [(result.name, warning) for result in measured for warning in result.warnings]
    kinds = grouped(found, lambda pair: pair[1].kind or pair[1].text).values()
    return [f"warning: {own[0][1]} ({some_of([name for name, _ in own], 1)})" for own in kinds]


def _absent(outcomes: Sequence[Outcome]) -> list[str]:
    outcomes = [outcome for outcome in outcomes if not outcome.comparison]  # those have a row
    skipped = grouped(
        (result for result in outcomes if result.status == "skipped"), lambda result: result.reason
    )
    lines = [
        f"skipped: {own[0].name if len(own) == 1 else counted(len(own), 'case')}: {reason}"
        for reason, own in skipped.items()
    ]
    return lines + [f"{e.status}: {e.name}: {e.reason}" for e in outcomes if e.status in FAILED_STATUSES]
