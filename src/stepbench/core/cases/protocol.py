"""How a tool runs and times a step. Results compare only within one protocol."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    name: str
    in_suites: bool = False
    """A suite file may ask for it."""
    fixed_steps: tuple[int, int] | None = None
    """Warm-up steps and timed steps, with a wait after each. Without them, the budget decides."""
    uses_mean: bool = False
    optimizer: str | None = None
    """The only one that it trains with."""
    weight_decay: float = 0.0
    autotune: bool = False
    tf32_convolutions: bool = False
    tf32_products: bool = False
    uploads_inputs: bool = False
    """The copy of each batch to the device is timed."""
    inference_mode: bool = True
    loss_in_fp32: bool = True
    norms_in_fp32: bool = False
    parallel: str = "ddp"
    unpublished: tuple[str, ...] = ()
    """Parts of the work that the tool's own files do not record, as it fixes them or they do not bear on it."""


_UNPUBLISHED = ("autotune", "allocator", "revision", "inputs", "parameters")

OWN = Protocol("stepbench", in_suites=True)
# The harness times a step that the model's file wrote, and knows neither its optimizer nor what else it does.
OWN_STEP = Protocol("own-step", optimizer="own", inference_mode=False)
# A loader's workers deliver in bursts, and a script logs now and then, so only the mean is its step's time.
SCRIPT = Protocol("script", optimizer="own", uses_mean=True)
GPU_BENCHMARK = Protocol(
    "pytorch-gpu-benchmark",
    in_suites=True,
    fixed_steps=(5, 50),
    optimizer="none",
    autotune=True,
    tf32_convolutions=True,
    uploads_inputs=True,
    inference_mode=False,
    loss_in_fp32=False,
    parallel="dp",
    unpublished=_UNPUBLISHED,
)
TIMM = Protocol(
    "timm",
    in_suites=True,
    fixed_steps=(10, 40),
    uses_mean=True,
    optimizer="sgd",
    autotune=True,
    tf32_convolutions=True,
    tf32_products=True,
    unpublished=_UNPUBLISHED,
)
ROCM = Protocol("rocm-micro-benchmarking", weight_decay=1e-4, norms_in_fp32=True)
TORCHBENCH = Protocol("torchbench")
PLAIN = Protocol("pytest-benchmark")

PROTOCOLS = {
    each.name: each for each in (OWN, OWN_STEP, SCRIPT, GPU_BENCHMARK, TIMM, ROCM, TORCHBENCH, PLAIN)
}
