"""TorchBench's saved runs, told from other projects' by their test ids, and its userbenchmarks' metrics JSON."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from stepbench.core import values
from stepbench.core.cases.axes import PRECISIONS
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import PLAIN, TORCHBENCH
from stepbench.core.errors import Status, UsageError
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.work import UNKNOWN
from stepbench.store.format import extra_info, schema
from stepbench.store.format.reader import safe_environment
from stepbench.store.importers import imported
from stepbench.store.importers.imported import Imported

LATENCY = "_latency"
_DEVICE = r"(?P<device>(?:cpu|cuda|mps|xpu|hpu)(?::\d+)?)"
_ID = re.compile(
    rf"test_(?P<mode>train|eval|generate)\[(?P<model>.+)-{_DEVICE}(?:-(?P<backend>\w+)(?P<rest>(?:-[\w:.]+)*))?\]"
)
# The keys of the `test_bench` and `group_bench` userbenchmarks, and those of `cpu`.
_CONFIG = re.compile(
    rf"model=(?P<model>[^,]+), test=(?P<mode>train|eval), device={_DEVICE}, bs=(?P<batch>None|[0-9]{{1,15}}), "
    r"extra_args=(?P<arguments>.*), metric=latenc(?:ies|y)"
)
_CPU = re.compile(rf"(?P<model>[^\[]+)-(?P<mode>train|eval){LATENCY}")
_NOT_TRIED = ("not_implemented", "skip_by_dryrun")
_SETUP = Setup(unit="samples/s")


class _Metrics(Struct):
    environ: dict[str, Any]
    metrics: dict[str, Any]


def foreign_runs(run: Run, stated_batch: int | None) -> list[Run]:
    """Of a pytest-benchmark file that stepbench did not write."""
    tool = TORCHBENCH if any(_is_test(test.name) for test in run.measurements) else PLAIN
    tests = (_converted(test, stated_batch) for test in run.measurements)
    outcomes = [Outcome(test.name, "measured", measurement=test) for test in tests]
    return imported.split_repeats(replace(run, outcomes=outcomes), tool)


def _is_test(name: str) -> bool:
    """TorchBench's ids name no precision, which tells them from ours."""
    match = _ID.fullmatch(name.rpartition("::")[2])
    return bool(match and match["backend"] in (None, "eager", "jit") and not match["rest"])


def _converted(test: Measurement, stated_batch: int | None) -> Measurement:
    """With our name and keys. Its `extra_info` may hold the batch size and the precision."""
    if not (_is_test(test.name) and (described := _from_id(test.name))):
        return replace(test, work=replace(test.work.changed(protocol=PLAIN.name), test=test.name))
    case = replace(described.case, batch_size=test.work.case.batch_size, precision=test.work.case.precision)
    described = replace(described, case=case, remarks=tuple(map(str, test.warnings)))
    made = described.with_stated_batch(stated_batch).measurement(test.samples)
    return replace(test, name=made.name, work=made.work, setup=made.setup, warnings=made.warnings)


def is_metrics(content: Any) -> bool:
    return isinstance(content, dict) and "environ" in content and "metrics" in content


def metrics_runs(content: Any, path: Path, stated_batch: int | None) -> tuple[list[Run], list[str]]:
    """Also returns the metrics that are not latencies, and so were not read."""
    document = schema.checked(content, _Metrics)
    imported.check_count(len(document.metrics), path)
    gpu = document.environ.get("device")
    outcomes, others = [], []
    for key, value in document.metrics.items():
        if described := _from_key(key):
            if isinstance(gpu, str) and described.case.device != "cpu" and gpu not in ("cpu", "cuda"):
                described = replace(described, setup=replace(described.setup, device_name=gpu))
            outcomes.append(_outcome(described.with_stated_batch(stated_batch), value))
        elif key.endswith(LATENCY):
            outcomes.append(_nameless(key.removesuffix(LATENCY), value))
        else:
            others.append(key)
    if not outcomes:
        raise UsageError(f"{path}: none of its metrics ends in {LATENCY} or metric=latencies")
    return imported.split_repeats(Run(outcomes, safe_environment(document.environ), path), TORCHBENCH), others


def _from_key(key: str) -> Imported | None:
    if match := _CONFIG.fullmatch(key):
        return _from_config(match)
    if match := _CPU.fullmatch(key):
        return Imported(_case(match, "cpu"), setup=_SETUP)
    return _from_id(key.removesuffix(LATENCY)) if key.endswith(LATENCY) else None


def _case(match: re.Match[str], device: str) -> Case:
    return Case(match["model"], match["mode"], device, UNKNOWN, 0, protocol=TORCHBENCH.name)


def _from_id(name: str) -> Imported | None:
    """In the files that `stepbench report` writes, a precision and further axes follow the backend."""
    match = _ID.fullmatch(name.rpartition("::")[2])
    if not match or match["backend"] in PRECISIONS:
        return None
    case, variant = _case(match, match["device"]), []
    if match["backend"] not in (None, "eager"):
        case = replace(case, backend=match["backend"], shown=("backend",))
    for part in (match["rest"] or "").split("-")[1:]:
        if part in PRECISIONS:
            case = replace(case, precision=part)
        elif re.fullmatch("bs[1-9][0-9]{0,14}", part):
            case = replace(case, batch_size=int(part[2:]), shown=(*case.shown, "batch_size"))
        elif re.fullmatch("ws[1-9][0-9]{0,5}", part):
            case = replace(case, world_size=int(part[2:]))
        else:
            variant.append(part)
    params = {"variant": "-".join(variant)} if variant else {}
    return Imported(replace(case, params=params), ("backend", "params"), _SETUP)


def _from_config(match: re.Match[str]) -> Imported:
    """Arguments other than the precision stay as they are, and tell the work apart."""
    batch_size = 0 if match["batch"] == "None" else int(match["batch"])
    case = replace(
        _case(match, match["device"]), batch_size=batch_size, shown=("batch_size",) * bool(batch_size)
    )
    arguments = " ".join(re.findall(r"""['"]([^'"]*)['"]""", match["arguments"]))
    stated = re.search(r"--precision[ =](\w+)", arguments)
    if stated and (precision := values.SYNONYMS.get(stated[1], stated[1])) in PRECISIONS:
        case, arguments = (
            replace(case, precision=precision),
            " ".join(arguments.replace(stated[0], "").split()),
        )
    return Imported(replace(case, params={"extra_args": arguments} if arguments else {}), ("params",), _SETUP)


def _outcome(described: Imported, milliseconds: Any) -> Outcome:
    failure = _failure(milliseconds)
    return described.unmeasured(*failure) if failure else described.measured([milliseconds / 1e3])


def _nameless(name: str, milliseconds: Any) -> Outcome:
    """A name of no known form stands for the model."""
    if failure := _failure(milliseconds):
        return Outcome(name, *failure)
    return Outcome(
        name, "measured", "", extra_info.parse(name, [milliseconds / 1e3], {"protocol": TORCHBENCH.name})
    )


def _failure(milliseconds: Any) -> tuple[Status, str] | None:
    """In place of a time, there may be an error's text."""
    if not schema.misfit(lambda value: schema.checked(value, schema.Positive), milliseconds):
        return None
    status: Status = "skipped" if milliseconds in _NOT_TRIED else "invalid"
    return status, f"its latency is {milliseconds!r:.300}, not a positive number"
