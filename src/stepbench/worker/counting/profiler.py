"""Where a step's time and FLOPs go. It takes steps of its own, and none may be timed after them."""

from __future__ import annotations

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.profiler import ProfilerActivity

from stepbench.core.collector import collector_paused
from stepbench.core.messages.profile import OUTSIDE
from stepbench.worker.counting import flops
from stepbench.worker.counting.trace import SCOPE, profiling
from stepbench.worker.step.workload import Workload

OWN = "(its own operators)"
MARK = f"{SCOPE}::"


def device_activities(device: torch.device) -> list[ProfilerActivity]:
    wanted = getattr(ProfilerActivity, device.type.upper(), ProfilerActivity.CPU)
    return list({wanted} & torch.profiler.supported_activities() - {ProfilerActivity.CPU})


def recording(device: torch.device, detailed: bool = False) -> Any:
    """torch.profiler's is a wrapper of this one, which first takes seconds to import Inductor."""
    traced = device.type if device_activities(device) else None
    return torch.autograd.profiler.profile(
        use_device=traced, use_kineto=True, record_shapes=detailed, profile_memory=detailed
    )


def allow_tracing(device: torch.device) -> None:
    """In newer torch, a process whose first profile leaves out the device can never trace it."""
    if device_activities(device):
        with contextlib.suppress(Exception), profiling(recording(device)):
            pass


def device_seconds(workload: Workload, steps: int) -> float | None:
    """For how long a step's kernels run, where the vendor's library can trace them."""
    if not device_activities(workload.device):
        return None
    try:
        with profiling(recording(workload.device)) as profile:
            workload.time_steps(steps)
    except Exception:  # the same steps have just run, so this is the profile's fault
        return None
    own = kernels(profile.kineto_results, workload.device)
    return covered([(e.start_ns(), e.end_ns()) for e in own]) / 1e9 / steps or None


def kernels(results: Any, device: torch.device) -> list[Any]:
    if device.type == "cpu":
        return []
    on_devices = [e for e in results.events() if e.device_type().name != "CPU" and not e.is_user_annotation()]
    return [e for e in on_devices if e.device_index() == device.index]


def covered(spans: list[tuple[int, int]]) -> int:
    """Kernels on different streams overlap, and that time counts once."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def operators(workload: Workload, steps: int, trace: str | None = None) -> dict[str, dict[str, float]]:
    """Calls and self time per step for each operator.

    The time is the case's device's, unless a GPU could not be traced: then it is the host's, and each row says
    `host_only`.
    """
    activities = [ProfilerActivity.CPU, *device_activities(workload.device)]
    marked = patch.object(workload, "phase", lambda name: torch.profiler.record_function(MARK + name))
    with marked, profiling(torch.profiler.profile(activities=activities)) as profile:
        elapsed = workload.time_steps(steps)
    if trace:
        profile.export_chrome_trace(trace)
    with collector_paused():
        # A kernel is listed on its own and again under the operator that launched it; this keeps the operator.
        events = [event for event in profile.events() if event.device_type.name == "CPU"]
        use_device = any(event.self_device_time_total for event in events)
        totals: dict[str, list[float]] = defaultdict(list)
        for event in events:
            if event.key.partition("::")[0] != SCOPE:
                totals[event.key].append(
                    event.self_device_time_total if use_device else event.self_cpu_time_total
                )
    table = {
        name: {"calls": len(micros) / steps, "seconds": max(0, sum(micros)) / 1e6 / steps}
        for name, micros in totals.items()
    }
    rest = elapsed / steps - sum(row["seconds"] for row in table.values())
    table[OUTSIDE] = {"calls": 0, "seconds": max(0.0, rest)}
    host_only = workload.device.type != "cpu" and not use_device
    return {name: row | {"host_only": host_only} for name, row in table.items()}


def phases(workload: Workload, steps: int) -> dict[str, float]:
    """Median seconds in forward, backward and optimizer, with a wait for the device around each."""
    spent: list[dict[str, float]] = []

    @contextlib.contextmanager
    def timed(name: str) -> Iterator[None]:
        start = workload.timer()
        yield
        spent[-1][name] += workload.timer() - start

    with patch.object(workload, "phase", timed):
        for _ in range(steps):
            spent.append(defaultdict(float))
            for _ in range(workload.case.accumulate):
                workload.step()
    return {name: statistics.median(s[name] for s in spent) / workload.case.accumulate for name in spent[0]}


def modules(workload: Workload, depth: int = 2) -> list[dict[str, Any]]:
    """Parameters and forward FLOPs of the module and its parts. The rows under a module add up to its own.

    FLOPs go to the innermost module that was called, and from there up its name: a container is never called.
    """
    named = dict(workload.module.named_modules())
    counter, unseen = _count_by_module(workload, named)
    parameters = dict(workload.module.named_parameters())

    def row(label: str, level: int, names: set[str]) -> dict[str, Any]:
        size = sum(weight.numel() for name, weight in parameters.items() if _parent(name) in names)
        known = not (names & counter.incomplete or names <= unseen or counter.met_compiled_code)
        spent = sum(counter.by_module[name] for name in names) if known else None
        return {"name": label, "level": level, "parameters": size, "flops": spent}

    def rows(top: str, level: int) -> list[dict[str, Any]]:
        within = {name for name in named if not top or f"{name}.".startswith(f"{top}.")}
        children = [name for name in named if name and _parent(name) == top and level < depth]
        parts = [part for child in children for part in rows(child, level + 1)]
        own = [row(OWN, level + 1, {top})] if parts and unseen.isdisjoint(children) else []
        listed = [row(top, level, within), *parts, *own]
        return [entry for entry in listed if entry["parameters"] or entry["flops"]]

    return rows("", 0)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _count_by_module(workload: Workload, named: dict[str, torch.nn.Module]) -> tuple[flops.Counter, set[str]]:
    """Also the modules whose calls cannot be seen: those within a scripted one."""
    counter, scopes = flops.Counter(), []
    scripted = {name for name, module in named.items() if isinstance(module, torch.jit.ScriptModule)}
    names = {module: name for name, module in named.items()}

    def enter(module: torch.nn.Module, *_: Any) -> None:
        if module in names:
            scopes.append(torch.profiler.record_function(flops.MODULE + names[module]).__enter__())

    def leave(module: torch.nn.Module, *_: Any) -> None:
        if module in names:
            scopes.pop().__exit__(None, None, None)

    generation = workload.model.generation if workload.case.mode == "generate" else None
    with (
        register_module_forward_pre_hook(enter),
        register_module_forward_hook(leave),
        contextlib.ExitStack() as hooks,
    ):
        for name in named.keys() - scripted:  # without a hook of its own, a layer may fuse its parts
            hooks.enter_context(named[name].register_forward_pre_hook(lambda *_: None))
        eager = torch.compiler.set_stance("force_eager")
        with workload.keeping_inputs(), torch.no_grad(), eager, counter.counting() as trace:
            workload.call(generation.prefill if generation else workload.module)
    if trace.problem:
        raise RuntimeError(trace.problem)
    return counter, {name for name in named if name and _parent(name) in scripted}
