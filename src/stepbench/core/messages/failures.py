"""Turns an exception into a status and a reason that helps."""

from __future__ import annotations

import itertools
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from stepbench.core.cases.case import Case
from stepbench.core.errors import CaseFailed, Skip, UsageError
from stepbench.core.paths import PACKAGE

LONGEST_LINE, OUTPUT_LINES = 300, 40
# Starts the reason of a skip that pytest should report as an expected failure.
XFAIL = "expected to fail: "
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|bad_alloc|AllocFailed|Invalid buffer size",
    re.I,
)
# What is left when no algorithm's workspace could be allocated. It has other causes too.
NO_ENGINE = re.compile(r"unable to find (an engine|a valid cuDNN algorithm)", re.I)
NO_KERNELS = re.compile(r"invalid device function|no kernel image", re.I)
LACKS_TYPE = re.compile(
    r"not implemented for '?(Half|BFloat16|Double)|[Uu]nsupported dtype:? (Half|BFloat16)"
)
RUNS_TESTS = re.compile(
    r"(frozen |[/\\])(importlib|runpy|_pytest|pluggy|contextlib)[./\\>]|pytest_?plugin\.py$"
)


class Refused(CaseFailed):
    """A usage error on its way out of a worker."""

    def __init__(self, reason: str) -> None:
        super().__init__("error", reason)


def encode(failure: CaseFailed) -> list[str]:
    return ["usage" if isinstance(failure, Refused) else failure.status, failure.reason, failure.detail]


def decode(status: Any, reason: str, detail: str = "") -> CaseFailed:
    return Refused(reason) if status == "usage" else CaseFailed(status, reason, detail)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    text = str(error) if isinstance(error, RuntimeError) else ""
    return bool(OUT_OF_MEMORY.search(text) or (NO_ENGINE.search(text) and _an_allocation_failed()))


def _an_allocation_failed() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.memory_stats().get("num_ooms"))


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:LONGEST_LINE]


def tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, 2) - 8192))
    return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-OUTPUT_LINES:])


def smaller_batch(case: Case | None) -> str:
    """What to try after running out of memory."""
    if case and case.is_script:
        return "try a smaller batch"
    if case and case.batch_size > 1:
        return f"try --batch-size {case.batch_size // 2}"
    savings = ", ".join(_savings(case)) if case else ""
    return f"--batch-size is already 1, so try {savings + ' or ' if savings else ''}a smaller model"


def _savings(case: Case) -> Iterator[str]:
    if case.seq_len and case.seq_len > 1:
        yield f"--seq-len {case.seq_len // 2}"
    if case.mode != "train":
        if case.precision not in ("fp16", "bf16"):
            yield "--precision bf16"
        return
    # With fp32 master weights beside them, half weights take 4 bytes a parameter more than fp32 ones.
    if not case.precision.startswith("amp"):
        yield "--precision amp_bf16"
    if case.optimizer.startswith("adam"):
        yield "--optimizer sgd"
    if case.parallel == "fsdp":
        yield "a larger --world-size"
    elif case.device_type != "cpu":
        yield "--parallel fsdp on several devices"


def classify(error: BaseException, case: Case | None) -> CaseFailed:
    if isinstance(error, CaseFailed):
        return error
    if isinstance(error, Skip) or type(error).__name__ in ("Skipped", "SkipTest"):  # pytest's and unittest's
        return CaseFailed("skipped", str(error))
    if type(error).__name__ == "XFailed":
        return CaseFailed("skipped", f"{XFAIL}{error}")
    if isinstance(error, UsageError):
        return Refused(str(error))
    first = first_line(error)
    if is_out_of_memory(error):
        return CaseFailed("oom", f"out of memory; {smaller_batch(case)}", f"{type(error).__name__}: {error}")
    if case and case.precision != "fp32" and LACKS_TYPE.search(first):
        other = "fp32" if case.precision.startswith(("amp", "fp64")) else "amp"
        return CaseFailed(
            "skipped", f"torch lacks an operator in {case.precision} ({first}); try --precision {other}"
        )
    reason = f"{type(error).__name__}: {first}" if str(error).strip() else first
    if NO_KERNELS.search(first):
        reason += (
            "; this torch build has no kernels for the GPU: install one whose torch.cuda.get_arch_list() has "
            "it (on AMD, see also HSA_OVERRIDE_GFX_VERSION)"
        )
    return CaseFailed("error", reason, users_traceback(error).removesuffix(f"{reason}\n"))


def users_traceback(error: BaseException) -> str:
    """Without the frames that only pass a call on, unless there are no others."""
    summary = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in summary.stack if not _is_plumbing(frame)]
    if isinstance(error, SyntaxError) or any(not _is_torch(frame) for frame in frames):
        summary.stack[:] = itertools.dropwhile(_is_torch, frames)
    return "".join(summary.format())


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    in_package = path.is_relative_to(PACKAGE) and "models" not in path.relative_to(PACKAGE).parts
    passes_on = frame.name in ("_call_impl", "_wrapped_call_impl") or RUNS_TESTS.search(frame.filename)
    return in_package or bool(passes_on)


def _is_torch(frame: traceback.FrameSummary) -> bool:
    return bool(re.search(r"-packages[/\\]torch[/\\]", frame.filename))
