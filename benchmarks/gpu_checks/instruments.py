"""The timer, the precisions, the profiler, the sensors and the doctor, each against a value from elsewhere."""

from __future__ import annotations

import importlib.util
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from gpu_checks.catalogue import default_case
from gpu_checks.rig import Lines, Rig, held, milliseconds, planted, skipped
from stepbench import Case, CaseFailed
from stepbench.core import wire
from stepbench.core.messages.job import Job
from stepbench.core.results.metrics import Telemetry
from stepbench.doctor.devices import examine

TIMER_TOLERANCE = 0.05
# A product's relative error is about 1e-6 with fp32's 23 bits, and 3e-4 with TF32's 10.
TF32_ERROR = 5e-5
ROWS = 4096
PROFILE_STEPS = 3
# Where the host sets the pace, processes differ, so the fastest of this many is taken.
PROCESSES = 3


def _job(rig: Rig, case: Case) -> wire.Json:
    return wire.to_json(Job(planted(case), case, rig.budget(counts=False)))


def profiler_effect(rig: Rig) -> Lines:
    """On a step of many short kernels, where a tracing library that stays attached costs most."""
    spec, case = default_case("soft_actor_critic" if rig.quick else "resnet50", "train", rig.device, "fp32")
    case = replace(case, batch_size=2)
    asked = {"file": spec.path, "case": wire.to_json(case), "seconds": rig.budget(1.0).max_time}
    timed, bare = [], []
    for _ in rig.some(range(PROCESSES)):
        timed.append(rig.measure(case, spec))
        rig.close()  # each bare loop needs a process that has run no profile, and so do later checks
        bare.append(rig.ask_outside("around_a_profile", **asked))
        rig.close()
    clean, profiled = map(min, zip(*bare, strict=True))
    result = min(timed, key=lambda measurement: measurement.median)
    effect, excess = profiled / clean - 1, result.median / clean - 1
    text = (
        f"a bare loop takes {milliseconds(clean)}, and {effect:+.1%} after a profile; "
        f"stepbench reads {milliseconds(result.median)} ({excess:+.1%})"
    )
    yield rig.on_gpu(abs(excess) <= max(TIMER_TOLERANCE, effect / 2), text, "real times")
    counts = [measurement.metrics.counts for measurement in timed]
    operators = [counted and counted.operators for counted in counts]
    yield held(
        counts[0] and counts.count(counts[0]) == len(counts), f"each process counts {operators} operators"
    )
    busy = result.metrics.device_busy
    yield rig.on_gpu(busy, f"after counting, the GPU can still be traced: busy share {busy}", "profiler")


def timer(rig: Rig) -> Lines:
    for case in rig.some([rig.case(), rig.case("linear", "eval", ROWS)]):
        timed, events = rig.ask_outside("timer_and_events", job=_job(rig, case), turns=2 if rig.quick else 15)
        text = f"{case.model} {case.mode}: timer {milliseconds(timed)}, events {milliseconds(events)}"
        yield rig.on_gpu(abs(timed - events) <= TIMER_TOLERANCE * events, text, "timed events")


def tf32(rig: Rig) -> Lines:
    for precision in ("fp32", "tf32", "fp32"):  # and back, as the switches hold for the process
        for model, batch in rig.some([("convolution", 8), ("linear", 256)]):
            case, name = rig.case(model, "eval", batch, precision=precision), f"{model} in {precision}"
            try:
                error, warnings = rig.ask_outside("rounding_error", job=_job(rig, case))
            except CaseFailed as failure:
                yield rig.failure(name, failure)
                continue
            exact = precision == "fp32" or (model == "convolution" and "partly-tf32" in warnings)
            passed = error < TF32_ERROR if exact else TF32_ERROR < error < 1e-2
            yield rig.on_gpu(passed, f"{name}: relative error {error:.1e} against fp64 on the CPU", "values")


def sanity(rig: Rig) -> Lines:
    """In the precisions that the catalogue's models were not run in."""
    for precision in rig.some(("bf16", "amp", "amp_bf16", "tf32", "fp64")):
        try:
            rig.ask("sanity", rig.case(precision=precision, batch_size=8))
            yield rig.on_gpu(True, f"train in {precision}", "values")
        except CaseFailed as failure:
            line = rig.failure(f"train in {precision}", failure)
            yield rig.on_gpu(False, line.text, "values") if failure.status == "invalid" else line


def nccl(rig: Rig) -> Lines:
    mode, backend = ("eval", "gloo") if rig.simulated else ("train", "nccl")
    alone = rig.measure(rig.case(mode=mode), budget=rig.budget(counts=False))
    case = rig.case(mode=mode, parallel="ddp")
    ranked = replace(rig.task(case), dist_backend=backend).measure()
    text = f"{milliseconds(ranked.median)} at world size 1, {milliseconds(alone.median)} without DDP"
    yield rig.on_gpu(0.9 <= ranked.median / alone.median <= 1.5, text, "NCCL")


def profile(rig: Rig) -> Lines:
    with tempfile.TemporaryDirectory() as folder, rig.measured(rig.case()) as (result, worker):
        trace = Path(folder) / "trace.json"
        table = worker.call("operators", steps=PROFILE_STEPS, trace=str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
        phases = sum(worker.call("phases", steps=PROFILE_STEPS).values())
    work = [event for event in events if event.get("cat") in ("kernel", "gpu_memset", "gpu_memcpy")]
    kernels = sum(event["dur"] for event in work) / 1e6 / PROFILE_STEPS
    operators = sum(row["seconds"] for row in table.values() if row["calls"] and not row["host_only"])
    text = f"{len(work)} kernels, {milliseconds(kernels)} of a step of {milliseconds(result.median)}"
    yield rig.on_gpu(0.5 <= kernels / result.median <= 1.15, text, "profiler")
    text = f"the operators add up to {milliseconds(operators)}"
    yield rig.on_gpu(abs(operators - kernels) <= 0.1 * kernels, text, "profiler")
    text = f"the phases add up to {milliseconds(phases)}"
    yield rig.on_gpu(0.9 <= phases / result.median <= 1.5, text, "real times")


def telemetry(rig: Rig) -> Lines:
    library = "amdsmi" if rig.machine.hip_version else "pynvml"
    if importlib.util.find_spec(library) is None:
        raise ModuleNotFoundError(name=library)
    result = rig.measure(rig.case(), budget=rig.budget(4.0, counts=False))
    read = result.metrics.telemetry or Telemetry()
    yield rig.on_gpu(result.metrics.telemetry, f"{library} gave {read}", "sensors")
    # Wide, but a wrong unit is out by a thousand.
    for unit, value, low, high in (
        ("MHz", read.clock_mhz, 200, 4000),
        ("deg C", read.temperature_celsius, 10, 115),
        ("W", read.power_watts, 10, 2000),
    ):
        yield (
            rig.on_gpu(low <= value <= high, f"{value} {unit}", "sensors") if value else skipped(f"no {unit}")
        )
    if read.joules_per_item and read.power_watts and result.throughput:
        watts = read.joules_per_item * result.throughput
        yield rig.on_gpu(0.9 <= watts / read.power_watts <= 1.25, f"energy gives {watts:.0f} W", "sensors")
    else:
        yield skipped("no usable energy counter")


def peaks(rig: Rig) -> Lines:
    found = examine(rig.launcher, rig.gpu)
    if found.problems:
        raise CaseFailed("error", "; ".join(found.problems))
    copy, upload = (found.copy_bytes_per_second or 0) / 1e9, (found.upload_bytes_per_second or 0) / 1e9
    text = f"the doctor's kernels ran; copy {copy:.0f} GB/s, upload {upload:.1f} GB/s"
    yield rig.on_gpu(10 <= copy <= 20_000 and 0.5 <= upload <= 1000, text, "real times")
    for precision, rate in rig.some(list(found.matmul_flops_per_second.items())):
        if rate is None:
            yield skipped(f"{precision}: not measured")
            continue
        layer = rig.measure(rig.case("linear", "eval", ROWS, precision=precision), budget=rig.budget(0.3))
        share = (layer.flops_per_second or 0) / rate
        text = f"{precision}: {rate / 1e12:.1f} TFLOP/s; a linear layer reaches {share:.0%}"
        yield rig.on_gpu(0.6 <= share <= 1.1, text, "real times")
