"""torch's settings for the whole process: those that belong to the case hold, and the rest are recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.results.warnings import CaseWarning
from stepbench.worker.spy import after_calls
from stepbench.worker.step.precision import PRECISIONS, cpu_kernels, set_switches

SETTERS = (
    "_set_cublas_allow_tf32",
    "_set_cudnn_allow_tf32",
    "_set_cudnn_benchmark",
    "_set_float32_matmul_precision",
    "_set_fp32_precision_setter",
)
OPTIONS = {"TF32": "--precision tf32", "cudnn.benchmark": "--autotune", "the threads": "--threads"}

# These change speed and are the user's to set. One that a version of torch lacks is left out.
RECORDED: dict[str, Callable[[], Any]] = {
    "anomaly detection": lambda: torch.is_anomaly_enabled(),
    "deterministic algorithms": lambda: torch.are_deterministic_algorithms_enabled(),
    "fill_uninitialized_memory": lambda: torch._C._get_deterministic_fill_uninitialized_memory(),
    "multithreaded backward": lambda: torch._C._is_multithreading_enabled(),
    "sparse invariant checks": lambda: torch._C._check_sparse_tensor_invariants(),
    "flush denormal": lambda: not torch.tensor(1e-20, dtype=torch.float32, device="cpu").square().item(),
    "cudnn.enabled": lambda: torch.backends.cudnn.enabled,
    "cudnn.deterministic": lambda: torch.backends.cudnn.deterministic,
    "miopen.immediate": lambda: torch.backends.miopen.immediate,
    "mkldnn.enabled": lambda: torch._C._get_mkldnn_enabled(),
    "mkldnn.deterministic": lambda: torch._C._get_mkldnn_deterministic(),
    "nnpack.enabled": lambda: torch._C._get_nnpack_enabled(),
    "opt_einsum.enabled": lambda: torch.backends.opt_einsum.enabled,
    "quantized.engine": lambda: torch.backends.quantized.engine,
    "attention fast path": lambda: torch.backends.mha.get_fastpath_enabled(),
    "flash attention": lambda: torch._C._get_flash_sdp_enabled(),
    "memory-efficient attention": lambda: torch._C._get_mem_efficient_sdp_enabled(),
    "cuDNN attention": lambda: torch._C._get_cudnn_sdp_enabled(),
    "math attention": lambda: torch._C._get_math_sdp_enabled(),
    "half reduction in math attention": lambda: torch._C._get_math_sdp_allow_fp16_bf16_reduction(),
    "fp16 reduction": lambda: torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
    "bf16 reduction": lambda: torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction,
    "fp16 accumulation": lambda: torch.backends.cuda.matmul.allow_fp16_accumulation,
}
# Asking for these can start the driver.
RECORDED_ON_CUDA: dict[str, Callable[[], Any]] = {
    "BLAS library": lambda: torch.backends.cuda.preferred_blas_library(),
    "linear algebra library": lambda: torch.backends.cuda.preferred_linalg_library(),
    "cudnn.benchmark_limit": lambda: torch.backends.cudnn.benchmark_limit,
    "TunableOp": lambda: torch.cuda.tunable.is_enabled(),
    "sync debug mode": lambda: torch.cuda.get_sync_debug_mode(),
}


def recorded(device: torch.device) -> dict[str, str]:
    """For `Setup.switches`."""
    states = dict(_kernel_switches())
    for name, read in (RECORDED | (RECORDED_ON_CUDA if device.type == "cuda" else {})).items():
        with contextlib.suppress(AttributeError, RuntimeError):
            states[name] = read()
    return {name: _as_word(state) for name, state in states.items()}


def _as_word(state: Any) -> str:
    if isinstance(state, bool):
        return "on" if state else "off"
    return str(getattr(state, "name", state))


def _kernel_switches() -> dict[str, Any]:
    cudnn: Any = torch.backends.cudnn
    kernels = {"products": torch.backends.cuda.matmul, "convolutions": cudnn.conv, "RNNs": cudnn.rnn}
    kernels |= zip(("CPU products", "CPU convolutions", "CPU RNNs"), cpu_kernels(), strict=True)
    reduced = [name for name, kernel in kernels.items() if kernel.fp32_precision in ("tf32", "bf16")]
    return {"TF32": ", ".join(reduced) or False, "cudnn.benchmark": cudnn.benchmark}


class Switches:
    """Sets a case's switches, and notices when the model's code changes them."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self._case, self._device = case, device
        self._outside_inference = contextlib.ExitStack()
        self._set()
        self._wanted = self._state()
        self._restored: set[str] = set()
        self._seen: set[str] = set()

    def restore(self) -> None:
        """After the model's import, its build and its first step, which may import more."""
        changed = self._changed()
        self._restored |= changed
        self._seen -= changed
        self._set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Also notices a change that is undone again, as by `torch.backends.cudnn.flags`."""
        flags = vars(type(torch.backends.cudnn))
        setters = [(flags[name], "setter") for name in ("benchmark", "allow_tf32")]
        with contextlib.ExitStack() as spies:
            for owner, name in [*setters, *((torch._C, name) for name in SETTERS)]:
                spies.enter_context(after_calls(owner, name, lambda: self._seen.update(self._changed())))
            yield

    def warnings(self) -> list[CaseWarning]:
        changed = self._seen | self._changed()
        kinds = {
            "switches-restored": (self._restored - changed, "once, and the case's own setting was put back"),
            "switches-changed": (changed, "in every step, so it was timed with the step's own setting"),
        }
        return [
            CaseWarning(
                kind,
                f"the model's code changes {' and '.join(sorted(names))} {outcome}; "
                f"see {' and '.join(OPTIONS[name] for name in sorted(names))}",
            )
            for kind, (names, outcome) in kinds.items()
            if names
        ]

    def _set(self) -> None:
        case, device = self._case, self._device
        set_switches(case)
        if case.threads and torch.get_num_threads() != case.threads:
            torch.set_num_threads(case.threads)
        if torch.is_inference_mode_enabled():
            self._outside_inference.enter_context(torch.inference_mode(False))
        torch.set_grad_enabled(True)
        if device.type != "meta":
            torch.set_autocast_enabled(device.type, False)
        if device.index is not None:
            torch.get_device_module(device).set_device(device.index)
        # Defaults that agree with the case stay, since the model may rely on them.
        if torch.get_default_dtype() != PRECISIONS[case.precision].weights:
            torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type not in ("cpu", device.type):
            torch.set_default_device(None)

    def _state(self) -> dict[str, Any]:
        return _kernel_switches() | {"the threads": self._case.threads and torch.get_num_threads()}

    def _changed(self) -> set[str]:
        return {name for name, state in self._state().items() if state != self._wanted[name]}
