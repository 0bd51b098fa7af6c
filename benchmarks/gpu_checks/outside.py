"""A process with torch in its own hands: bare loops, and values to hold the harness's against."""

from __future__ import annotations

import gc
import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from stepbench import Case
from stepbench.core import wire
from stepbench.core.messages import failures, lifetime
from stepbench.core.messages.job import Job

Step = Callable[[], Any]
WARMUP_STEPS = 3


def half_step(file: str, case: Case) -> Step:
    """As anyone would write fp16: half weights, fp32 copies of them to update, and a scaled loss."""
    sys.path.append(str(Path(file).parent))
    torch.manual_seed(0)
    model = runpy.run_path(file)["build"](case)

    def placed(nest: Any, dtype: torch.dtype) -> Any:
        return tree_map_only(
            torch.Tensor, lambda t: t.to(case.device, dtype if t.is_floating_point() else None), nest
        )

    module = model.module.to(case.device, torch.half).train(case.mode == "train")
    inputs, kwargs = placed((model.inputs, dict(model.kwargs)), torch.half)
    targets = placed(model.targets, torch.float)
    parts: dict[torch.nn.Module, HalfTrainer] = {}

    def trainer(part: torch.nn.Module) -> HalfTrainer:
        return parts.get(part) or parts.setdefault(part, HalfTrainer(part))

    def train() -> None:
        if not model.stages:
            trainer(module).step(lambda: model.loss(placed(module(*inputs, **kwargs), torch.float), *targets))
        for part, loss in model.stages(*inputs, **kwargs) if model.stages else ():
            trainer(part).step(loss.float)

    return train if case.mode == "train" else torch.inference_mode()(lambda: module(*inputs, **kwargs))


class HalfTrainer:
    def __init__(self, part: torch.nn.Module) -> None:
        self.part = part
        self.weights: list[Any] = [each for each in part.parameters() if each.requires_grad]
        self.masters = [each.detach().float() for each in self.weights]
        self.optimizer = torch.optim.SGD(self.masters, 1e-4, momentum=0.9)
        self.scaler = torch.amp.GradScaler(init_scale=1024.0)

    def step(self, loss: Callable[[], torch.Tensor]) -> None:
        self.part.zero_grad()
        self.scaler.scale(loss()).backward()
        pairs = [(w.grad, m) for w, m in zip(self.weights, self.masters, strict=True) if w.grad is not None]
        for gradient, master in pairs:
            if master.grad is None or gradient.is_sparse:
                master.grad = gradient.float()
        dense = [(gradient, master.grad) for gradient, master in pairs if not gradient.is_sparse]
        torch._foreach_copy_([target for _, target in dense], [source for source, _ in dense])
        self.scaler.step(self.optimizer)
        self.scaler.update()
        with torch.no_grad():
            torch._foreach_copy_(self.weights, self.masters)


def bare(
    file: str, case: wire.Json, build_on_device: bool, steps: int, samples: int, warmup: float
) -> wire.Json:
    """The median step and the peak memory. No code of stepbench's runs, beyond the model's `build`."""
    from bare_loop import make_step, sample

    asked = Case(**case)
    torch.cuda.set_device(asked.device)
    torch.backends.cudnn.allow_tf32 = False
    step = half_step(file, asked) if asked.precision == "fp16" else make_step(file, asked, build_on_device)
    sample(step, WARMUP_STEPS, True)
    end = time.monotonic() + warmup
    while time.monotonic() < end:
        sample(step, steps, True)
    torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(sample(step, steps, True) for _ in range(samples))
    return {"seconds": seconds, "peak": torch.cuda.max_memory_allocated()}


def around_a_profile(file: str, case: wire.Json, seconds: float) -> list[float]:
    """A bare loop's median step before a profile of the CPU alone, as counting takes, and after it."""
    from bare_loop import make_step, sample

    asked = Case(**case)
    torch.cuda.set_device(asked.device)
    torch.backends.cudnn.allow_tf32 = False
    step = make_step(file, asked, False)

    def median() -> float:
        sample(step, WARMUP_STEPS, True)
        times: list[float] = []
        end = time.monotonic() + seconds
        while not times or time.monotonic() < end:
            times.append(sample(step, WARMUP_STEPS, True))
        return statistics.median(times)

    median()
    before = median()
    with torch.autograd.profiler.profile(use_kineto=True):
        step()
    return [before, median()]


def usable_gpus() -> int:
    torch.cuda.init()
    return torch.cuda.device_count()


def timer_and_events(job: wire.Json, turns: int) -> list[float]:
    """A step's seconds by stepbench's timer, and by the GPU's own events."""
    from stepbench.worker.timing.runner import BenchmarkRunner

    asked = wire.from_json(Job, job)
    bench = BenchmarkRunner(asked.spec, asked.case, asked.budget)
    timed, events = [], []
    for _ in range(turns):
        timed.append(bench.samples(bench.size, 1)[0])
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(bench.size):
            bench.workload.step()
        end.record()
        end.synchronize()
        events.append(start.elapsed_time(end) / 1e3 / bench.size)
    return [statistics.median(timed), statistics.median(events)]


def rounding_error(job: wire.Json) -> tuple[float, list[str]]:
    """Of a case's output, against fp64 on the CPU; and the kinds of its warnings."""
    from stepbench.worker.step.workload import Workload

    asked = wire.from_json(Job, job)
    workload = Workload(asked.spec, asked.case)
    result = workload.step().cpu().double()
    exact = workload.module.cpu().double()(workload.inputs[0].cpu().double()).detach()
    return float((result - exact).norm() / exact.norm()), [each.kind for each in workload.warnings]


def release() -> None:
    """So that the GPU is free for the next worker, and the next peak holds nothing of this one's."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


def main() -> None:
    lifetime.end_with_parent()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for request in map(json.loads, sys.stdin):
        try:
            reply = {"result": globals()[request["call"]](**request["arguments"])}
        except ModuleNotFoundError as error:
            reply = {"failure": ["skipped", f"it needs {error.name}, which is not installed"]}
        except Exception as error:
            reply = {"failure": failures.encode(failures.classify(error, None))}
        release()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
