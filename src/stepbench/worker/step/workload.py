"""A case made live. Its `step` is the one step that every front end times.

A new workload is the plain float model. Until `compiler.apply`, it is neither quantised nor compiled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.timer import synchronized_timer
from stepbench.worker import lazy_results, tensors
from stepbench.worker.checks.finite import FiniteCheck
from stepbench.worker.device import watch_for_oom
from stepbench.worker.ranks import wrapping
from stepbench.worker.snapshot import Snapshot, undoing_changes
from stepbench.worker.step import compiler, modes, modules, precision
from stepbench.worker.step.built_model import BuiltModel
from stepbench.worker.step.grad_mode import GradMode
from stepbench.worker.step.updater import Updater

Phase = Callable[[str], contextlib.AbstractContextManager[Any]]


class Workload(BuiltModel):
    def __init__(self, spec: ModelSpec, case: Case, seed: int = 0, device_ids: Sequence[int] = ()) -> None:
        """`device_ids` are DataParallel's GPUs; by default, the case's device and those after it."""
        super().__init__(spec, case, seed, device_ids)
        rules, first = self.case.rules, self.batches[0]
        self.inputs, self.kwargs, self.targets = first.inputs, first.kwargs, first.targets
        self.generation = self.model.generation
        self.metrics = Metrics()
        """What quantising and compiling it found. It is saved with the measurement, as are `warnings`."""
        self.setup_warnings = precision.warnings_about(case.precision, self.device)
        self.setup_warnings += [self.items_unknown] if self.items_unknown else []
        self.watchers: list[Callable[[], list[CaseWarning]]] = [watch_for_oom(self.devices)]
        """Each is asked for its warnings whenever `warnings` is read, from the first step on."""
        self.updaters: dict[torch.nn.Module, Updater] = {}
        self.phase: Phase = contextlib.nullcontext
        self.begin: Callable[[], None] = lambda: None
        self.output: Any = None
        self.batches_run = 0
        self.first_token_seconds = 0.0
        """Summed over the steps since it was last cleared."""
        self.token_seconds: list[float] = []
        """In a latency case, the time of each decode step since it was last cleared."""
        self.finite = FiniteCheck(training=case.mode == "train", allows_masks=not self.cast_overflowed)
        self.is_lazy = False
        """The forward pass has returned a coroutine, an iterator or a future, which `call` runs to its end."""
        inference = rules.inference_mode and case.parallel not in ("dp", "fsdp")
        self.no_grad = GradMode(inference, watch=case.mode == "eval", own_step=self.has_own_step)
        self._step = modes.step_of(self)
        self._snapshot: Snapshot | None = None
        """Of the inputs, once the first step has ended."""
        self._stepped = self._stale = False
        self._raises_output = self.precision.compute.itemsize < 4 and rules.loss_in_fp32
        self._to_upload = tensors.transform(torch.Tensor.cpu, self.inputs) if rules.uploads_inputs else None
        if self._to_upload is not None:
            self.batches = [replace(first, inputs=self._to_upload)]  # no second copy on the device
        own = self.model.step if self.has_own_step else None
        if self.model.calibrate and case.mode == "eval" and self.device.type != "meta":
            modules.calibrate(self.module, lambda: self._call_aside(own or self.module))
        self.eager: Callable[..., Any] = own or wrapping.wrap(self.module, self.case, self.devices)
        self.forward = self.eager

    @classmethod
    def ready(cls, spec: ModelSpec, case: Case) -> Workload:
        """Quantised and compiled, as the case asks."""
        workload = cls(spec, case)
        compiler.apply(workload)
        return workload

    @property
    def warnings(self) -> list[CaseWarning]:
        noticed = [warning for watch in self.watchers for warning in watch()] if self._stepped else []
        return self.setup_warnings + noticed + self.switches.warnings()

    @property
    def placed_batches(self) -> list[Batch]:
        """On the device, even under a protocol that uploads them in each step."""
        return [replace(self.batches[0], inputs=self.inputs), *self.batches[1:]]

    @property
    def changes_inputs(self) -> bool:
        """Each step then needs a `refresh`, which belongs outside the timed span."""
        return self._snapshot is not None and self._snapshot.changed

    @property
    def spare_bytes(self) -> int:
        """What is kept on the device for `refresh`. It is no part of the step's memory."""
        return self._snapshot.bytes_on(self.device) if self._snapshot else 0

    def get_module(self) -> tuple[torch.nn.Module, tuple[Any, ...]]:
        """The module and its example inputs, as TorchBench's method of this name gives."""
        return self.module, self.inputs

    def step(self) -> Any:
        """One step. Returns the output, or the loss in training, without waiting for the device."""
        if not self._stepped:
            return self._first_step()
        if self._stale:
            self.refresh()
        self._stale = self.changes_inputs
        return self._each_batch() if len(self.batches) > 1 else self._one_batch()

    def time_steps(self, steps: int, clock: Callable[[], float] | None = None) -> float:
        """The one timing loop. Returns the steps' seconds, without those for putting changed inputs back."""
        step, timer, seconds = self.step, clock or self.timer, 0.0
        for span in [1] * steps if self.changes_inputs else [steps]:
            if self._stale:
                self.refresh()
            start = timer()
            for _ in range(span):
                step()
            seconds += timer() - start
        return seconds

    def refresh(self) -> None:
        """Undo what steps have done to the inputs. If it is needed and was not called, `step` calls it."""
        if self._snapshot:
            self._snapshot.restore()
        self._stale = False

    @contextlib.contextmanager
    def keeping_inputs(self) -> Iterator[None]:
        """For a forward pass outside a step."""
        self.refresh()
        with undoing_changes(self._given(), self.module):
            yield

    @contextlib.contextmanager
    def using(self, batch: Batch) -> Iterator[None]:
        usual = self.inputs, self.kwargs, self.targets
        self.inputs, self.kwargs, self.targets = batch.inputs, batch.kwargs, batch.targets
        try:
            yield
        finally:
            self.inputs, self.kwargs, self.targets = usual

    def check_output(self, batch: int | None = None) -> None:
        """Of the last step, or of the batch with this number within the first. Waits for the device."""
        if (lazy := lazy_results.pending(self.output)) is not None:
            rule = (
                "a Generation's state holds tensors" if self.case.mode == "generate" else "the first did not"
            )
            raise CaseFailed(
                "error", f"a step returned a {type(lazy).__name__}, whose work is not timed: {rule}"
            )
        tokens = len(self.token_seconds)
        if not self.finite.passes(self.output, self._one_batch if batch else self.step):
            what = "the loss" if self.case.mode == "train" else "the output"
            what += f" of batch {batch}" if batch else ""
            raise CaseFailed("invalid", f"{what} is not finite (NaN or infinity) in {self.case.precision}")
        del self.token_seconds[tokens:]

    def timer(self) -> float:
        for device in self.devices:
            now = synchronized_timer(device)
        return now

    def call(self, forward: Callable[..., Any]) -> Any:
        # Autocast's cached casts would go stale where a model's own step updates the weights.
        with self.precision.context(self.device, cache=not self.has_own_step):
            if self.no_grad.undetected:
                return self.no_grad.detect(lambda: self._finished(forward(*self.inputs, **self.kwargs)))
            return self._finished(forward(*self.inputs, **self.kwargs))

    def _finished(self, output: Any) -> Any:
        if self._snapshot and not self.is_lazy:
            return output
        # A loss or a decode step gets a stream as it is, and reads it itself.
        is_read = self.case.mode != "eval" and not self.has_own_step
        opened = output if is_read else lazy_results.open_streams(output)
        self.is_lazy = self.is_lazy or lazy_results.pending(opened) is not None
        if not self.is_lazy:
            return output
        finished = lazy_results.finish(opened)
        return finished if is_read else lazy_results.finish(lazy_results.open_streams(finished))

    def loss(self, output: Any) -> torch.Tensor:
        assert self.model.loss is not None
        if self._raises_output:
            output = tensors.transform(lambda t: t.float() if t.is_floating_point() else t, output)
        with self.precision.context(self.device):
            return self.model.loss(output, *self.targets)

    def infer(self) -> Any:
        """The first batch's output, or its prefill's, without compiling."""
        generation = self.model.generation if self.case.mode == "generate" else None
        with self.no_grad():
            return self._call_aside(generation.prefill if generation else self.eager)

    def without_inference_mode(self) -> contextlib.AbstractContextManager[Any]:
        """For tools that hook into autograd, which inference tensors refuse."""
        return patch.object(self.no_grad, "allows_inference", False)

    def skipped_updates(self) -> int:
        return sum(updater.skipped() for updater in self.updaters.values())

    def updater(self, part: torch.nn.Module) -> Updater:
        if part not in self.updaters:
            self.updaters[part] = Updater(part, self.case, self.device)
        return self.updaters[part]

    def _call_aside(self, forward: Callable[..., Any]) -> Any:
        with self.keeping_inputs():
            return tensors.transform(torch.clone, self.call(forward))  # the output may be an input

    def _given(self) -> list[Any]:
        return [self._to_upload or self.inputs, self.kwargs, self.targets, self.batches[1:]]

    def _first_step(self) -> Any:
        """Shows what the step does to its inputs and to torch's switches, and whether its result is lazy."""
        self._stepped = True
        snapshot = Snapshot(self._given(), self.module)
        with self.switches.watching() if self.case.backend == "eager" else contextlib.nullcontext():
            self._each_batch(check=self.device.type != "meta") if len(self.batches) > 1 else self._one_batch()
        self.switches.restore()
        snapshot.narrow()
        self._snapshot, self._stale = snapshot, snapshot.changed
        return self.output

    def _each_batch(self, check: bool = False) -> Any:
        """A step returns only the last batch's output, so the first step checks them all."""
        for number, batch in enumerate(self.batches, 1):
            with self.using(batch):
                self._one_batch()
                if check:
                    self.check_output(number)
        return self.output

    def _one_batch(self) -> Any:
        self.output = None  # held across a step, it would add to peak memory
        self.begin()
        if self._to_upload is not None:
            self.inputs = tensors.place(self._to_upload, self.device, self.precision.weights)
        self.output = self._step(self)
        self.batches_run += 1
        return self.output
