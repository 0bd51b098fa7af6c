"""Exports a forward pass, compiles it ahead of time, and loads the result."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from stepbench.core.errors import Skip
from stepbench.worker.device import Accelerator
from stepbench.worker.step import refusals

if TYPE_CHECKING:
    from stepbench.worker.step.workload import Workload

TOOLKITS = {
    "cuda": ("the CUDA toolkit", "CUDA_HOME", "cuda.h"),
    "hip": ("ROCm", "ROCM_HOME", "hip/hip_runtime.h"),
}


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
    """No copy of the weights stays on disk. torch would keep one in its cache, and one until its loader is freed."""
    from torch._inductor import aoti_compile_and_package, aoti_load_package, config

    check_tools(workload.device)
    with torch.no_grad(), tempfile.TemporaryDirectory(prefix="stepbench-") as folder:
        with workload.keeping_inputs():
            program = export(workload)
        package = Path(folder) / f"{Path(folder).name}.pt2"
        with config.patch({"aot_inductor.output_path": folder}):
            aoti_compile_and_package(program, package_path=str(package))
        index = workload.device.index
        loaded = aoti_load_package(str(package), device_index=-1 if index is None else index)
    try:
        with workload.keeping_inputs():
            loaded(workload.inputs, workload.kwargs)  # a GPU's kernels are read from their files on first use
    finally:
        _remove_unpacked(package.stem)
    return lambda *inputs, **kwargs: loaded(inputs, kwargs)


def check_tools(device: torch.device) -> None:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler
    from torch.utils import cpp_extension

    try:
        get_cpp_compiler()
    except InvalidCxxCompiler:
        raise Skip("aot_inductor needs a C++ compiler; install g++, or set CXX") from None
    if toolkit := TOOLKITS.get(Accelerator(device).runtime):
        name, variable, header = toolkit
        home = getattr(cpp_extension, variable)
        if not (home and (Path(home) / "include" / header).exists()):
            raise Skip(
                f"aot_inductor needs the headers of {name}; install it, and set {variable} to its folder"
            )


def _remove_unpacked(package: str) -> None:
    """The loader's own folder shows in the path of the library that it loaded."""
    maps = Path("/proc/self/maps")
    mapped = maps.read_text() if maps.exists() else ""
    for folder in set(re.findall(rf" (/.+)/{re.escape(package)}/data/aotinductor/", mapped)):
        shutil.rmtree(Path(folder) / package, ignore_errors=True)
        with contextlib.suppress(OSError):
            Path(folder).rmdir()


def export(workload: Workload) -> torch.export.ExportedProgram:
    with refusals.on_failure("torch.export cannot export this model"):
        return torch.export.export(_InPrecision(workload), (workload.inputs, workload.kwargs))
