"""Counts the FLOPs of matrix products, convolutions and attention, at 2 for each multiply-add."""

from __future__ import annotations

import collections
import math
from dataclasses import replace
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import Skip
from stepbench.worker.counting import formulas
from stepbench.worker.counting.trace import CALL, Piece, Tensor, Trace, is_operator
from stepbench.worker.step.workload import Workload

COMPILED_REGION = "Torch-Compiled Region"
MODULE = "module "
"""With a module's name, the scope of a call to it."""


class Counter:
    def __init__(self) -> None:
        self._trace = Trace(self.read)
        self.by_module: collections.Counter[str] = collections.Counter()
        """Under the innermost scope of a module. Outside any, the name is empty."""
        self.incomplete: set[str] = set()
        """The modules in which an operator may have multiplied matrices, and could not be counted."""
        self.operand_bytes = 0
        """What the counted operators read."""
        self.met_compiled_code = False

    def counting(self) -> Trace:
        return self._trace

    @property
    def total(self) -> int | None:
        unknown = self.incomplete or self.met_compiled_code or self._trace.problem
        return None if unknown else self.by_module.total()

    def read(self, piece: Piece) -> None:
        for event in piece.roots:
            self._count(event, piece, "")

    def _count(self, event: Any, piece: Piece, module: str) -> bool:
        """Says whether it found a formula, for this call or for one within it."""
        if event.tag != CALL:
            return False
        name = event.name
        if formula := formulas.FORMULAS.get(name):
            takes_lists = formula in formulas.TAKE_LISTS
            self._add(formula, piece.arguments(event) if takes_lists else event.extra_fields.inputs, module)
            return True
        self.met_compiled_code |= name.startswith(COMPILED_REGION)
        if name.startswith(MODULE):
            module = name.removeprefix(MODULE)
        counted = sum(self._count(child, piece, module) for child in event.children)
        if is_operator(name) and (formulas.factorises(name) or (formulas.may_multiply(name) and not counted)):
            self.incomplete.add(module)
        return bool(counted)

    def _add(self, formula: Any, arguments: list[Any], module: str) -> None:
        operands = [operand for operand in arguments if isinstance(operand, Tensor)]
        if any(operand.layout != torch.strided or operand.dtype.is_complex for operand in operands):
            self.incomplete.add(module)
            return
        try:
            self.by_module[module] += 2 * formula(*arguments)
        except (AttributeError, IndexError):  # the profiler gives no shape for a nested tensor
            self.incomplete.add(module)
        self.operand_bytes += sum(map(_bytes, operands))


def _bytes(tensor: Tensor) -> int:
    held = (size for size, stride in zip(tensor.sizes, tensor.strides, strict=False) if stride)
    return math.prod(held) * tensor.dtype.itemsize


def count_step(workload: Workload) -> Counter:
    counter = Counter()
    with counter.counting():
        workload.step()
    return counter


def without_running(spec: ModelSpec, case: Case) -> dict[str, Any]:
    """Parameters and FLOPs per item, from a step on the meta device."""
    sizes: dict[str, Any] = {}
    per_item: dict[str, float | None] = {}
    notes = {}
    for mode in ("eval", "train"):
        per_item[mode] = None
        if spec.test and mode not in spec.modes and "generate" not in spec.modes:
            continue
        try:
            workload = Workload(spec, replace(case, mode=mode, device="meta", optimizer="none"))
            sizes = sizes or {
                "parameters": workload.parameters,
                "unit": workload.unit,
                "inputs": workload.signature,
            }
            workload.step()  # the first may fill a cache
            total = count_step(workload).total
            per_item[mode] = None if total is None or workload.items_unknown else total / workload.items
        except Skip as reason:
            if not sizes:
                raise
            notes[mode] = str(reason)
        except (RuntimeError, NotImplementedError):
            if not sizes:
                raise
            notes[mode] = "it does not run on the meta device, so only `stepbench run` can count its FLOPs"
    return {"model": spec.name, **sizes, "flops_per_item": per_item, "notes": notes}
