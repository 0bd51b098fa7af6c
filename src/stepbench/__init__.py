"""Benchmarks of PyTorch models.

Importing this package imports nothing else until a name is used: pytest loads it in every project.

PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepbench.core.cases.case import Case
    from stepbench.core.cases.decorator import benchmark
    from stepbench.core.cases.model import Batch, Generation, Model, on_host
    from stepbench.core.errors import CaseFailed, Skip, UsageError
    from stepbench.core.results.measurement import Measurement
    from stepbench.core.timer import synchronized_timer
    from stepbench.library import compare, load, read, run

__version__ = "0.3.0"

__all__ = [
    "Batch",
    "Case",
    "CaseFailed",
    "Generation",
    "Measurement",
    "Model",
    "Skip",
    "UsageError",
    "benchmark",
    "compare",
    "load",
    "on_host",
    "read",
    "run",
    "synchronized_timer",
]
_HOMES = {
    "Case": "core.cases.case",
    "benchmark": "core.cases.decorator",
    **dict.fromkeys(("Batch", "Generation", "Model", "on_host"), "core.cases.model"),
    **dict.fromkeys(("CaseFailed", "Skip", "UsageError"), "core.errors"),
    "Measurement": "core.results.measurement",
    "synchronized_timer": "core.timer",
    **dict.fromkeys(("compare", "load", "read", "run"), "library"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'stepbench' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"stepbench.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
