"""Do two ways of running a model give the same answer, on the same weights and inputs?

A check that cannot be made, of the whole answer or of a part, is neither a failure nor an agreement.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stepbench.core.errors import CaseFailed
from stepbench.core.messages import failures
from stepbench.worker import seeds, tensors
from stepbench.worker.checks import answers, values, weights
from stepbench.worker.checks.answers import Answer, Runs
from stepbench.worker.step import compiler
from stepbench.worker.step.workload import Workload

# For each precision: the relative error that is always allowed, and the size of one rounding.
LIMITS = {
    "fp64": (1e-8, 1e-14),
    "fp32": (1e-3, 1e-6),
    **dict.fromkeys(("tf32", "fp16", "amp"), (2e-2, 1e-3)),
    **dict.fromkeys(("bf16", "amp_bf16"), (1e-1, 8e-3)),
}
# A deep network with random weights amplifies rounding. This many times its own wobble is allowed.
WOBBLES = 4
# Unrelated outputs differ by about 1.4, and zeros by 1: beyond this, a pass would mean nothing.
USELESS_TOLERANCE = 0.8
# What quantising may change, where only one side does it that way.
QUANTIZED_LIMITS = {"int8_weights": 0.1, "int8": 0.2, "fp8": 0.3, "int4": 0.6}
# Ties do not explain a difference in more than half of this many values.
MANY_VALUES = 16


@dataclass(frozen=True)
class Agreement:
    error: float | None = None
    """The largest relative error, if every part could be checked."""
    problem: str | None = None
    unchecked: str | None = None


def against_eager(workload: Workload) -> Agreement:
    if workload.case.mode == "train" and workload.model.stages and not workload.has_own_step:
        return Agreement(unchecked="its parts are compiled in place")
    # What the last step left behind makes room for the check.
    workload.output = None
    for updater in workload.updaters.values():
        updater.clear()
    try:
        return _attempt(lambda: _against_eager(workload))
    except CaseFailed:  # the time is taken, and eager may need more memory than compiled code
        return Agreement(unchecked="the check ran out of memory")


def _against_eager(workload: Workload) -> Agreement:
    allowed, rounding = LIMITS[workload.case.precision]
    if workload.case.quantize:  # compiling moves where activations are rounded
        allowed = max(allowed, QUANTIZED_LIMITS[workload.case.quantize])
    with answers.randomness_off(workload, answers.is_random(workload, rounding)):
        runs = Runs(workload)
        expected = runs.answer(eager=True)
        wobble = runs.wobble(expected, rounding, seed=1)  # compiled code draws otherwise
        return _compare(runs.answer(), expected, wobble, allowed, _flips_ties(workload, allowed))


def export(workload: Workload, path: str, precision: str) -> None:
    """Write weights, inputs and the answer for the other side. `precision` is the coarser of the two.

    Here and in `against_export`, the workload is not yet compiled or quantised: that may fix its weights.
    Both fail as `oom` if memory runs out, since they can be tried again with one side at a time.
    """

    def write() -> Agreement:
        torch.save({"weights": weights.export(workload.module), "batch": _batch(workload)}, _start(path))
        compiler.apply(workload)
        random = answers.is_random(workload, LIMITS[workload.case.precision][1])
        runs = Runs(workload, generators=seeds.held_generators())
        with answers.randomness_off(workload, random):
            answer, draws = runs.answer(), runs.draws()
            wobble = runs.wobble(answer, LIMITS[precision][1], seed=0)
        saved = {"answer": answer, "wobble": wobble, "tokens": runs.tokens, "random": random, "draws": draws}
        torch.save(saved | {"quantize": workload.case.quantize}, path)
        return Agreement()

    if reason := _attempt(write).unchecked:
        torch.save({"unchecked": reason}, path)


def against_export(workload: Workload, path: str, precision: str) -> Agreement:
    return _attempt(lambda: _against_export(workload, path, precision))


def _against_export(workload: Workload, path: str, precision: str) -> Agreement:
    saved = torch.load(path, weights_only=True)
    if reason := saved.get("unchecked") or _adopt(workload, _start(path)):
        return Agreement(unchecked=reason)
    compiler.apply(workload)
    allowed, rounding = LIMITS[precision]
    schemes = {saved["quantize"], workload.case.quantize}
    if len(schemes) > 1:
        allowed = max(allowed, *(QUANTIZED_LIMITS[scheme] for scheme in schemes if scheme))
    if answers.trains_itself(workload):  # its state is out of reach, so both sides take equally many steps
        answers.is_random(workload, rounding)
    runs = Runs(workload, saved["tokens"], seeds.held_generators())
    with answers.randomness_off(workload, saved["random"]):
        expected = runs.answer()
        # Only where the two sides drew different numbers does randomness excuse a difference.
        wobble = runs.wobble(expected, rounding, seed=int(runs.draws() != saved["draws"]))
    wobble = {part: max(size, saved["wobble"].get(part, 0.0)) for part, size in wobble.items()}
    return _compare(saved["answer"], expected, wobble, allowed, _flips_ties(workload, allowed))


def _attempt(check: Callable[[], Agreement]) -> Agreement:
    try:
        return check()
    except Exception as error:
        failure = failures.classify(error, None)
    # Outside the handler, whose traceback holds the check's tensors.
    if failure.status == "oom":
        raise CaseFailed("oom", "the answer check ran out of memory", failure.detail)
    return Agreement(unchecked=f"the check raised {failure.reason}")


def _start(path: str) -> Path:
    return Path(path).with_suffix(".start")


def _batch(workload: Workload) -> list[torch.Tensor]:
    """Without their classes where those add no values, since a model file's own cannot be saved."""
    given = tensors.leaves(workload.placed_batches)
    return [tensor.as_subclass(torch.Tensor) if tensors.is_plain(tensor) else tensor for tensor in given]


def _adopt(workload: Workload, path: Path) -> str | None:
    """Take the other side's weights and inputs, or say why not."""
    # This run wrote the file moments ago, and weights may be of any class.
    start = torch.load(path, map_location="cpu", weights_only=False, mmap=True)
    batch = _batch(workload)
    if list(map(_form, batch)) != list(map(_form, start["batch"])):
        return "the two sides' inputs have different shapes"
    if not weights.adopt(workload.module, start["weights"]):
        return "the two sides' parameters differ in number or shape"
    with torch.no_grad():
        for own, exported in zip(batch, start["batch"], strict=True):
            is_view = own.is_nested or (tensors.is_plain(own) and 0 in own.stride())
            pairs = (
                zip(tensors.stored(own), tensors.stored(exported), strict=True)
                if is_view
                else [(own, exported)]
            )
            for target, source in pairs:
                target.copy_(source)
    return None


def _form(tensor: torch.Tensor) -> Any:
    return [part.shape for part in tensor.unbind()] if tensor.is_nested else tensor.shape


def _flips_ties(workload: Workload, allowed: float) -> bool:
    """Coarse rounding flips near-ties, and among a vocabulary's logits any rounding does."""
    return allowed > LIMITS["fp32"][0] or workload.case.mode == "generate"


def _compare(
    answer: Answer, expected: Answer, wobble: dict[str, float], allowed: float, flips: bool
) -> Agreement:
    errors, left_out = {}, {}
    for name in expected | answer:
        error = values.distance(answer.get(name), expected.get(name))
        tolerance = max(allowed, WOBBLES * wobble.get(name, 0.0))
        if reason := _excuse(name, answer, expected):
            left_out[name] = reason
        elif tolerance > USELESS_TOLERANCE:
            left_out[name] = "rounding or randomness alone changes it too much"
        elif error <= tolerance:
            errors[name] = error
        elif flips and _may_be_ties(name, answer, expected):
            left_out[name] = "some of its whole numbers differ, as near-ties can"
        else:
            how = f"by {error:.2g} of its size" if math.isfinite(error) else "in shape, or is not finite"
            return Agreement(problem=f"{name} differs {how}, where {tolerance:.2g} is allowed")
    if not left_out:
        return (
            Agreement(error=max(errors.values())) if errors else Agreement(unchecked="it returns no values")
        )
    (name, reason), more = next(iter(left_out.items())), len(left_out) - 1
    rest = f"; the other parts are within {max(errors.values()):.1g}" if errors else ""
    return Agreement(
        unchecked=f"{name} could not be checked ({reason}){f', nor {more} more' * bool(more)}{rest}"
    )


def _excuse(name: str, answer: Answer, expected: Answer) -> str | None:
    if any(name in side and side[name] is None for side in (answer, expected)):
        return (
            "they overflow, or cannot be read"
            if name.startswith(answers.GRADIENTS)
            else "its kind of tensor cannot be read"
        )
    if name.startswith(answers.ATTRIBUTE) and _attributes(answer) != _attributes(expected):
        return "the two objects hold different tensors"
    return None


def _attributes(answer: Answer) -> list[Any]:
    """How an object, such as a cache, keeps its tensors is its own affair, and may change."""
    return [
        getattr(part, "shape", None) for name, part in answer.items() if name.startswith(answers.ATTRIBUTE)
    ]


def _may_be_ties(name: str, answer: Answer, expected: Answer) -> bool:
    part, share = answer.get(name), values.distance(answer.get(name), expected.get(name))
    if part is None or part.is_floating_point() or not math.isfinite(share):
        return False
    floats = [key for key, other in answer.items() if other is not None and other.is_floating_point()]
    rounded = not floats or any(values.distance(answer[key], expected.get(key)) for key in floats)
    return rounded and (share <= 0.5 or part.numel() < MANY_VALUES)
