"""Exports a forward pass, compiles it ahead of time, and loads the result."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from stepbench.core.errors import Skip
from stepbench.core.messages import failures

if TYPE_CHECKING:
    from stepbench.worker.step.workload import Workload


class _InPrecision(torch.nn.Module):
    """Autocast has no effect on compiled code, so it is exported with the model."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.model = workload.module
        self.context = functools.partial(workload.precision.context, workload.device)

    def forward(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.context():
            return self.model(*inputs, **kwargs)


def compiled(workload: Workload) -> Callable[..., Any]:
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    with torch.no_grad(), tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        program = export(workload)
        package = aoti_compile_and_package(program, package_path=str(Path(folder) / "model.pt2"))
        index = workload.device.index
        loaded = aoti_load_package(package, device_index=-1 if index is None else index)
    return lambda *inputs, **kwargs: loaded(inputs, kwargs)


def export(workload: Workload) -> torch.export.ExportedProgram:
    try:
        return torch.export.export(_InPrecision(workload), (workload.inputs, workload.kwargs))
    except Exception as error:
        if failures.is_out_of_memory(error):
            raise
        raise Skip(f"torch.export cannot export this model: {failures.first_line(error)}") from None
