"""The warnings that a measurement can carry. Each says what was seen, the likely cause and what to try."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class CaseWarning:
    kind: str
    """Empty for a remark on another tool's file."""
    text: str

    @classmethod
    def parse(cls, saved: str) -> CaseWarning:
        kind, colon, text = saved.partition(": ")
        return cls(kind, text) if colon and " " not in kind else cls("", saved)

    def __str__(self) -> str:
        """As saved."""
        return f"{self.kind}: {self.text}" if self.kind else self.text


def emulated(precision: str, hardware: str) -> CaseWarning:
    return CaseWarning(
        "emulated",
        f"this {hardware} has no native {precision} arithmetic, so {precision} is emulated and can "
        "be far slower than fp32; use --precision fp32 to leave it out",
    )


def unsettled() -> CaseWarning:
    return CaseWarning(
        "unsettled",
        "the step time had not settled when warm-up reached its limit, so early samples may be "
        "slow; a larger --benchmark-max-time also warms up for longer",
    )


def few_samples(count: int) -> CaseWarning:
    return CaseWarning(
        "few-samples",
        f"steps are so slow that only {count} {'was' if count == 1 else 'were'} timed; "
        "set --benchmark-min-rounds for more",
    )


def noisy(spread: float) -> CaseWarning:
    return CaseWarning(
        "noisy",
        f"the middle half of the samples spans {spread:.0%} of the median; something else may be "
        "using the machine, see `stepbench doctor`",
    )


def crowded(share: float) -> CaseWarning:
    return CaseWarning(
        "crowded",
        f"other programs kept its threads waiting for a core {share:.0%} of the time, so its times are long",
    )


def stalls(ratio: float) -> CaseWarning:
    return CaseWarning(
        "stalls",
        f"the mean step takes {ratio:.2f} times as long as the median, which is the time shown, so some steps "
        "are far slower than others, and throughput counts them; "
        "look for periodic work in the model, or see `stepbench doctor`",
    )


def uneven(ratio: float) -> CaseWarning:
    return CaseWarning(
        "stalls",
        f"a few slow steps make the mean {ratio:.2f} times the median; they count as training, since none was "
        "seen to hold an evaluation, a checkpoint or a new epoch",
    )


def left_out(steps: Mapping[str, int], with_them: float | None) -> CaseWarning:
    """`steps` are by what they held. `with_them` is the mean step's seconds if they are counted."""
    counts = ", ".join(f"{count} with {event}" for event, count in steps.items())
    whole = f"; with them, the mean is {with_them * 1e3:,.4g} ms" if with_them else ""
    return CaseWarning("left-out", f"some steps are not in the figures: {counts}{whole}")


def ended_early(steps: int, timed: int) -> CaseWarning:
    return CaseWarning(
        "ended",
        f"the script ended by itself after {steps} steps, and the figures are of its last {timed}; "
        "let it train for longer",
    )


def diverged() -> CaseWarning:
    return CaseWarning("diverged", "the weights are no longer finite, which can change a step's time")


def no_p99(count: int, needed: int) -> CaseWarning:
    return CaseWarning(
        "few-samples",
        f"p99 needs {needed} steps and {count} were timed, so it is left out; "
        f"--benchmark-min-rounds {needed} gives it",
    )


def leak(device: str, bytes_per_step: float) -> CaseWarning:
    size = (
        f"{bytes_per_step / 2**20:.1f} MiB" if bytes_per_step > 2**19 else f"{bytes_per_step / 1024:.0f} KiB"
    )
    return CaseWarning(
        "leak",
        f"memory on {device} grows by {size} in each step; "
        "look for tensors that are kept, such as outputs or losses in a list",
    )


def host_bound(busy: float, batch_size: int, backend: str) -> CaseWarning:
    graphs = "--backend inductor " * (backend != "inductor") + "--compile-mode reduce-overhead"
    return CaseWarning(
        "host-bound",
        f"the GPU was busy for {busy:.0%} of each step, so this times the host more than the GPU; "
        f"try --batch-size {4 * batch_size}, or CUDA graphs ({graphs})",
    )


def spilled(device: str) -> CaseWarning:
    return CaseWarning(
        "spilled",
        f"{device} is full, and Windows and WSL then use the host's memory, which is far slower; "
        "try a smaller --batch-size",
    )


def math_attention() -> CaseWarning:
    return CaseWarning(
        "math-attention",
        "attention fell back to torch's math kernel, which is slower and takes more memory than a fused one; "
        "try fp16 or bf16, or no mask, or on a Radeon TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1",
    )


def uncounted(reason: str) -> CaseWarning:
    return CaseWarning("uncounted", f"FLOPs and counts are unknown, as counting failed: {reason}")


def unreadable(kinds: list[str]) -> CaseWarning:
    return CaseWarning("unchecked", f"these could not be checked for NaN or infinity: {', '.join(kinds)}")


def skipped_updates(skipped: int, steps: int) -> CaseWarning:
    return CaseWarning(
        "skipped-updates",
        f"the loss scaler skipped {skipped} updates in {steps} timed steps, which then did "
        "less work; try --precision bf16 or amp_bf16",
    )


def recompiled(count: int) -> CaseWarning:
    return CaseWarning(
        "recompiled",
        f"torch.compile recompiled {count} times during the timed samples, so they include "
        "compile time; TORCH_LOGS=recompiles shows why",
    )


def unchecked(reason: str) -> CaseWarning:
    return CaseWarning("unchecked", f"the compiled output was not fully checked against eager's: {reason}")


def channels_last_ignored() -> CaseWarning:
    return CaseWarning(
        "channels-last-ignored", "MIOpen uses this layout only with PYTORCH_MIOPEN_SUGGEST_NHWC=1"
    )


def layout_unchanged() -> CaseWarning:
    return CaseWarning(
        "layout-unchanged", "no weight or input has 4 or 5 dimensions, so --channels-last changes nothing"
    )


def straggler(rank: int, ratio: float) -> CaseWarning:
    return CaseWarning(
        "straggler",
        f"on its own, rank {rank} takes {ratio:.2f} times as long as the fastest rank, and the "
        "others wait for it; check its device and what else runs there",
    )
