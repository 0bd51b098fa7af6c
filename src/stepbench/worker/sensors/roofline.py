"""The kernels of `stepbench doctor`: does a device compute, and how fast can it multiply and copy?"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch.nn.functional import conv2d

from stepbench.core.cases.budget import Budget
from stepbench.core.cases.case import Case
from stepbench.core.errors import CaseFailed
from stepbench.core.timer import synchronized_timer
from stepbench.worker import device as devices
from stepbench.worker.counting import memory
from stepbench.worker.sensors import telemetry
from stepbench.worker.sensors.sensor import known
from stepbench.worker.step import precision
from stepbench.worker.timing import sampling

BUDGET = Budget(min_rounds=5, max_time=0.2)
SIDES = (128, 256, 512, 1024, 2048, 4096, 8192)
# The next size takes 8 times as long. So emulated fp16 stops at a small one, and a fast GPU goes to the end.
LONG_PRODUCT_SECONDS = 0.04
# On a busy CPU even a small product waits that long for its threads. Its rate then still climbs with size.
STILL_CLIMBING, LONGEST_PRODUCT_SECONDS = 2.0, 0.2
# Beyond the caches of most devices.
HOST_COPY_BYTES, DEVICE_COPY_BYTES = 2**28, 2**30
MEMORY_SHARE = 0.25
LOAD_SECONDS = 3.0
LOAD_SIDE = 4096


def select(name: str, threads: int | None) -> torch.device:
    if threads:
        torch.set_num_threads(threads)
    return devices.select(name)


def neighbours(device: torch.device) -> dict[str, Any]:
    """Call it before any kernel: in a container, this process would be listed under a foreign id."""
    sensor = telemetry.sensor_of(device)
    pids = known(sensor.processes) if sensor else None
    others = None if pids is None else sorted(set(pids) - {os.getpid()})
    return {"address": sensor.address if sensor else None, "other_processes": others}


def try_kernels(device: torch.device) -> None:
    """Each comes from another library, and an unsupported GPU may lack any of them."""
    precision.set_switches(Case("doctor"))
    torch.manual_seed(0)
    kernels: dict[str, tuple[Callable[..., torch.Tensor], tuple[int, ...]]] = {
        "an addition": (torch.add, (64, 64)),
        "a matrix product": (torch.matmul, (64, 64)),
        "a convolution": (lambda images, filters: conv2d(images, filters[..., :3, :3]), (8, 8, 16, 16)),
    }
    for name, (kernel, shape) in kernels.items():
        operands = [torch.randn(shape), torch.randn(shape)]
        expected = kernel(*(operand.double() for operand in operands)).float().to(device)
        result = kernel(*(operand.to(device) for operand in operands))
        if wrong := int((~torch.isclose(result, expected, rtol=1e-3, atol=1e-3)).sum()):
            raise CaseFailed("invalid", f"{name} gave {wrong} wrong values of {expected.numel()}")


def matmul_rate(device: torch.device, name: str) -> float:
    """FLOPs a second at the best of several sizes."""
    precision.check_supported(name, device)
    precision.set_switches(Case("doctor", precision=name))
    dtype = precision.PRECISIONS[name].weights
    rates: list[float] = []
    for side in SIDES:
        if rates and 3 * side**2 * dtype.itemsize > _room(device):
            break
        seconds = _seconds(_product(device, dtype, side), device)
        best_before = max(rates, default=0.0)
        rates.append(2 * side**3 / seconds)
        climbing = rates[-1] > STILL_CLIMBING * best_before
        if seconds > (LONGEST_PRODUCT_SECONDS if climbing else LONG_PRODUCT_SECONDS):
            break
    return max(rates)


def copy_rates(device: torch.device) -> dict[str, float | None]:
    """Bytes a second. A copy within the device counts twice, as it reads and writes the same memory."""
    size = int(min(HOST_COPY_BYTES if device.type == "cpu" else DEVICE_COPY_BYTES, _room(device) / 2))
    source = torch.ones(size // 4, device=device)
    target = torch.empty_like(source)
    within = 2 * source.nbytes / _seconds(partial(target.copy_, source), device)
    upload = None
    if device.type in ("cuda", "xpu"):
        host = torch.ones(min(size, HOST_COPY_BYTES) // 4, pin_memory=True)
        upload = host.nbytes / _seconds(partial(target[: len(host)].copy_, host, non_blocking=True), device)
    return {"copy_bytes_per_second": within, "upload_bytes_per_second": upload}


def under_load(device: torch.device) -> dict[str, Any] | None:
    """Telemetry over a few seconds of matrix products."""
    if telemetry.sensor_of(device) is None:
        return None
    product = _product(device, torch.float32, LOAD_SIDE)
    _seconds(product, device)
    with telemetry.Monitor(device) as monitor:
        _seconds(product, device, Budget(max_time=LOAD_SECONDS))
    summary = monitor.summary(items=0)
    return asdict(summary) if summary else None


def _room(device: torch.device) -> float:
    return MEMORY_SHARE * (memory.capacity(device) or 4 * DEVICE_COPY_BYTES)


def _product(device: torch.device, dtype: torch.dtype, side: int) -> Callable[[], Any]:
    """Laid out as in a linear layer, and random: zeros draw less power, and so run at higher clocks."""
    left, right, result = (torch.randn(side, side, device=device, dtype=dtype) for _ in range(3))
    return partial(torch.mm, left, right.T, out=result)


def _seconds(kernel: Callable[[], Any], device: torch.device, budget: Budget = BUDGET) -> float:
    """For one call, in the fastest sample: a peak is what the device can do when nothing disturbs it."""

    def take(calls: int) -> float:
        start = synchronized_timer(device)
        for _ in range(calls):
            kernel()
        return (synchronized_timer(device) - start) / calls

    take(1)  # loads the kernel, and touches the memory
    return min(sampling.collect(take, budget, sampling.steps_per_sample(take(1), budget)))
