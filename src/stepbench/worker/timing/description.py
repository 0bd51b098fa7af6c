"""What is saved about a case besides its times: the work that it did, and what was odd about its set-up."""

from __future__ import annotations

import os
from dataclasses import replace

import torch

from stepbench.core.results import warnings as warn
from stepbench.core.results.measurement import Setup
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.results.work import Work
from stepbench.worker import tensors
from stepbench.worker.device import Accelerator
from stepbench.worker.step import model_file, switches
from stepbench.worker.step.workload import Workload


def warnings_about(workload: Workload) -> list[CaseWarning]:
    case = workload.case
    warnings = []
    on_rocm = Accelerator(workload.device).runtime == "hip"
    if case.channels_last and on_rocm and os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") != "1":
        warnings.append(warn.channels_last_ignored())
    if case.channels_last and not _has_a_layout(workload):
        warnings.append(warn.layout_unchanged())
    return warnings


def _has_a_layout(workload: Workload) -> bool:
    inputs = tensors.leaves((workload.inputs, workload.kwargs))
    held = (*workload.module.parameters(), *workload.module.buffers(), *inputs)
    return any(tensor.dim() in tensors.CHANNELS_LAST for tensor in held)


def work_of(workload: Workload, ranks: int) -> Work:
    on_cpu = workload.device.type == "cpu"
    return Work.of(
        replace(workload.case, threads=torch.get_num_threads()) if on_cpu else workload.case,
        revision=workload.spec.revision,
        inputs=workload.signature,
        parameters=workload.parameters,
        items_per_step=None if workload.items_unknown else workload.items * ranks,
    )


def setup_of(workload: Workload) -> Setup:
    return replace(
        setup_on(workload.device),
        device=workload.case.device,
        domain=workload.spec.domain,
        libraries={name: model_file.version(name) for name in workload.spec.requires},
        unit=f"{workload.unit}/s",
        built=workload.model.built,
    )


def setup_on(device: torch.device) -> Setup:
    accelerator = Accelerator(device)
    return Setup(
        device=str(device),
        device_index=device.index,
        device_name=accelerator.name,
        device_hardware=accelerator.hardware,
        runtime=accelerator.runtime,
        switches=switches.recorded(device),
    )
