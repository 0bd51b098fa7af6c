"""A case made live. Its `step` is the one step that every front end times.

A new workload is the plain float model. Until `compiler.apply`, it is neither quantised nor compiled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch, Model, is_on_host
from stepbench.core.cases.protocol import OWN_STEP
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, Skip
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.warnings import CaseWarning
from stepbench.core.timer import synchronized_timer
from stepbench.worker import device as devices
from stepbench.worker import lazy_results, spy, tensors
from stepbench.worker.checks.finite import FiniteCheck
from stepbench.worker.ranks import wrapping
from stepbench.worker.ranks.sharding import Sharder
from stepbench.worker.snapshot import Snapshot, undoing_changes
from stepbench.worker.step import (
    batches,
    calibration,
    compiler,
    cuda_graphs,
    model_file,
    modules,
    precision,
    quantization,
    refusals,
)
from stepbench.worker.step.grad_mode import GradMode
from stepbench.worker.step.switches import Switches
from stepbench.worker.step.updater import Updater

Phase = Callable[[str], contextlib.AbstractContextManager[Any]]


def watch_for_oom(used: Sequence[torch.device]) -> Callable[[], list[CaseWarning]]:
    """Returns a function that warns of the allocations that have failed since now."""

    def failed() -> int:
        return sum(devices.Accelerator(device).failed_allocations() for device in used)

    before = failed()
    text = (
        "the GPU ran out of memory and the step went on, as when cuDNN falls back to a slower algorithm; "
        "free the GPU of other programs, or try a smaller --batch-size"
    )
    return lambda: [CaseWarning("near-oom", text)] if failed() > before else []


class Workload:
    def __init__(self, spec: ModelSpec, case: Case, seed: int = 0, device_ids: Sequence[int] = ()) -> None:
        """`device_ids` are DataParallel's GPUs; by default, the case's device and those after it."""
        self.spec, self.case = spec, case
        """As really run: a model can have its own revision or step, or nothing for an optimizer to update."""
        self.precision = precision.PRECISIONS[case.precision]
        self.device = self._prepare_device()
        self.devices = wrapping.devices_of(case, self.device, device_ids)
        self.metrics = Metrics()
        """What building and compiling it found. It is saved with the measurement, as are `warnings`."""
        self._warnings = precision.tf32_warnings(case.precision, self.device)
        self._switches = Switches(case, self.device)
        self.watchers: list[Callable[[], list[CaseWarning]]] = [watch_for_oom(self.devices)]
        """Each is asked for its warnings whenever `warnings` is read, from the first step on."""
        self.updaters: dict[torch.nn.Module, Updater] = {}
        self.phase: Phase = contextlib.nullcontext
        self.begin: Callable[[], None] = lambda: None
        self.output: Any = None
        self.first_token_seconds = 0.0
        """Summed over the steps since it was last cleared."""
        self.token_seconds: list[float] = []
        """In a latency case, the time of each decode step since it was last cleared."""
        self.trained_inputs: list[torch.Tensor] = []
        """The inputs that the harness's backward pass gives a gradient."""
        self.finite = FiniteCheck(training=case.mode == "train")
        self.is_lazy = False
        """The forward pass has returned a coroutine, an iterator or a future, which `call` runs to its end."""
        self._snapshot: Snapshot | None = None
        self._looks_for_lazy = True
        self._stale = False
        self._steps = 0
        self._stepped = False
        self._build(seed)
        self._choose_step()

    @classmethod
    def ready(cls, spec: ModelSpec, case: Case) -> Workload:
        """Quantised and compiled, as the case asks."""
        workload = cls(spec, case)
        compiler.apply(workload)
        return workload

    @property
    def warnings(self) -> list[CaseWarning]:
        noticed = [each for watch in self.watchers for each in watch()] if self._stepped else []
        self._warnings += [each for each in noticed if each not in self._warnings]
        return self._warnings + self._switches.warnings()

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
        return self._each_batch() if self._cycles else self._one_batch()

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
            what = ("the loss" if self.case.mode == "train" else "the output") + f" of batch {batch}" * bool(
                batch
            )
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
        if self._looks_for_lazy and lazy_results.pending(output) is not None:
            self.is_lazy = True
        return lazy_results.finish(output) if self.is_lazy else output

    def loss(self, output: Any) -> torch.Tensor:
        assert self.model.loss is not None
        if self._raises_output:
            output = tensors.transform(lambda t: t.float() if t.is_floating_point() else t, output)
        with self.precision.context(self.device):
            return self.model.loss(output, *self.targets)

    def quantize(self) -> None:
        """Convert the weights as they are now, if the case asks and it is not done. `compiler.apply` calls it."""
        if self.case.quantize and not self.metrics.quantization and self.device.type != "meta":
            found = quantization.convert(self.module, self.case.quantize, self._infer)
            self.metrics = replace(self.metrics, quantization=found)
            self._warnings += quantization.warnings_about(found)
            self.weight_bytes = modules.weight_bytes(self.module)

    def detect_grad_mode(self) -> None:
        """Find out whether the forward pass uses autograd, which a compiled one would not show."""
        if self.no_grad.undetected:
            self._infer()

    def without_inference_mode(self) -> contextlib.AbstractContextManager[None]:
        """For tools that hook into autograd, which inference tensors refuse."""
        return self.no_grad.without_inference()

    def skipped_updates(self) -> int:
        return sum(updater.skipped() for updater in self.updaters.values())

    def _prepare_device(self) -> torch.device:
        if self.case.device == "meta":
            return torch.device("meta")
        refusals.check_case(self.case)
        cuda_graphs.check(self.case)
        device = devices.select(self.case.device)
        precision.check_supported(self.case.precision, device)
        quantization.check_supported(self.case, device)
        refusals.check_fits(self.spec, self.case, device)
        return device

    def _build(self, seed: int) -> None:
        case = replace(self.case, batch_size=self.case.batch_size * len(self.devices))
        sharder = Sharder() if case.parallel == "fsdp" else None

        def build(seed: int) -> Model:
            return model_file.build(self.spec, case, self.device, seed, self._switches.restore)

        with spy.readers(Case, "batch_size") as read_batch_size:
            model = sharder.build(build, seed) if sharder else build(seed)
        self._switches.restore()
        if model.revision is not None:
            self.spec = replace(self.spec, revision=model.revision)
        if model.step:
            model = replace(model, loss=None, stages=None)
        self.module = modules.as_module(model.module)
        refusals.check_model(model, self.module, case)
        given = batches.of(model)
        # An infinity that the cast to fp16 makes is an overflow, and would later look like a mask.
        narrow = self.precision.weights == torch.float16 and self.device.type != "meta" and not sharder
        was_finite = narrow and not tensors.has_non_finite(self._constants(given))
        (sharder.shard if sharder else modules.place)(self.module, case, self.device)
        self._place_batches(given, case)
        self.finite.allows_masks = not (was_finite and tensors.has_non_finite(self._constants(self.batches)))
        self.module.train(case.mode == "train")
        self.unit = (model.unit or self.spec.unit).removesuffix("/s")
        self.items = batches.items(self.batches, case, self.unit)
        uncounted = batches.why_uncounted(self.batches, case, self.unit, bool(read_batch_size))
        self.items_known = uncounted is None
        """Otherwise `items` is only what the case asked for."""
        self._warnings += [uncounted] if uncounted else []
        # This lets the host's copies go.
        self.model = replace(model, module=self.module, inputs=(), targets=(), kwargs={}, more_batches=())
        self.generation = model.generation
        if modules.unshaped(self.module):
            self._shape_lazy_layers()
        self.parameters = sum(weight.numel() for weight in self.module.parameters())
        """Of the whole float model."""
        self.weight_bytes = modules.weight_bytes(self.module)
        """As this rank stores them."""

    def _constants(self, given: list[Batch]) -> list[torch.Tensor]:
        held = (*self.module.parameters(), *self.module.buffers(), *batches.input_tensors(given))
        return [tensor for tensor in held if not torch.nn.parameter.is_lazy(tensor)]

    def _shape_lazy_layers(self) -> None:
        model, case = self.model, self.case
        forward = model.step or (model.stages if case.mode == "train" else None) or self.module
        forward = model.generation.prefill if model.generation and case.mode == "generate" else forward
        with undoing_changes(self.batches, self.module), self.precision.context(self.device, cache=False):
            for batch in self.batches:
                lazy_results.finish(forward(*batch.inputs, **batch.kwargs))
        for unused in modules.unshaped(self.module):
            unused.materialize((0,))
        modules.place(self.module, case, self.device)

    def _place_batches(self, given: list[Batch], case: Case) -> None:
        self.batches = [batches.place(batch, case, self.device) for batch in given]
        first, self._cycles = self.batches[0], len(self.batches) > 1
        self.inputs, self.kwargs, self.targets = first.inputs, first.kwargs, first.targets
        self.signature = batches.signature(self.batches)
        """The shapes of every batch's inputs."""
        everything = tensors.leaves([(batch.inputs, batch.kwargs, batch.targets) for batch in self.batches])
        self.host_inputs = list(filter(is_on_host, everything))
        """The inputs and targets that the model keeps on the CPU."""

    def _choose_step(self) -> None:
        case, model = self.case, self.model
        self.has_own_step = model.step is not None and case.mode != "generate"
        """`forward` and `eager` are then that step, which in training also updates the weights."""
        self._step = {"train": self._train, "eval": self._eval, "generate": self._generate}[case.mode]
        if self.has_own_step:
            case = replace(case, protocol=OWN_STEP.name, optimizer=str(OWN_STEP.optimizer))
            self._step = self._own_training if case.mode == "train" else self._eval
        elif case.mode == "train" and not model.stages:
            weightless = not modules.has_weights_to_train(self.module)
            case = replace(case, optimizer="none") if weightless else case
            self.trained_inputs = batches.differentiable(self.batches, all_by_default=weightless)
            if weightless and not self.trained_inputs:
                raise Skip("the model has no parameter and no floating-point input, so it cannot train")
        self.case, rules = case, case.rules
        self._raises_output = self.precision.compute.itemsize < 4 and rules.loss_in_fp32
        self._to_upload = None
        if rules.uploads_inputs:
            self._to_upload = tensors.transform(torch.Tensor.cpu, self.inputs)
            self.batches = [replace(self.batches[0], inputs=self._to_upload)]  # no second copy on the device
        inference = rules.inference_mode and case.parallel not in ("dp", "fsdp")
        self.no_grad = GradMode(inference, watch=case.mode == "eval", own_step=self.has_own_step)
        own = model.step if self.has_own_step else None
        if model.calibrate and case.mode == "eval" and self.device.type != "meta":
            calibration.calibrate(self.module, lambda: self._call_aside(own or self.module))
        self.eager: Callable[..., Any] = own or wrapping.wrap(self.module, case, self.devices)
        self.forward = self.eager

    def _infer(self) -> Any:
        """The first batch's output, or its prefill's, without compiling."""
        generation = self.model.generation if self.case.mode == "generate" else None
        with self.no_grad():
            return self._call_aside(generation.prefill if generation else self.eager)

    def _call_aside(self, forward: Callable[..., Any]) -> Any:
        with self.keeping_inputs():
            return tensors.transform(torch.clone, self.call(forward))  # the output may be an input

    def _given(self) -> list[Any]:
        return [self._to_upload or self.inputs, self.kwargs, self.targets, self.batches[1:]]

    def _first_step(self) -> Any:
        """Shows what the step does to its inputs and to torch's switches, and whether its result is lazy."""
        self._stepped = True
        snapshot = Snapshot(self._given(), self.module)
        with self._switches.watching() if self.case.backend == "eager" else contextlib.nullcontext():
            self._each_batch(check=self.device.type != "meta") if self._cycles else self._one_batch()
        self._switches.restore()
        snapshot.narrow()
        self._snapshot, self._stale, self._looks_for_lazy = snapshot, snapshot.changed, False
        return self.output

    def _each_batch(self, check: bool = False) -> Any:
        """A step returns only the last batch's output, so the first step checks them all."""
        usual = self.inputs, self.kwargs, self.targets
        try:
            for number, batch in enumerate(self.batches, 1):
                self.inputs, self.kwargs, self.targets = batch.inputs, batch.kwargs, batch.targets
                self._one_batch()
                if check:
                    self.check_output(number)
        finally:
            self.inputs, self.kwargs, self.targets = usual
        return self.output

    def _one_batch(self) -> Any:
        self.output = None  # held across a step, it would add to peak memory
        self.begin()
        if self._to_upload is not None:
            self.inputs = tensors.place(self._to_upload, self.device, self.precision.weights)
        self.output = self._step()
        return self.output

    def _own_training(self) -> Any:
        with self.phase("step"):
            return tensors.transform(torch.Tensor.detach, self.call(self.forward))

    def _eval(self) -> Any:
        with self.no_grad(), self.phase("forward"):
            return self.call(self.forward)

    def _train(self) -> torch.Tensor:
        if self.model.stages:
            return self._train_in_stages(self.model.stages(*self.inputs, **self.kwargs))
        updater = self._updater(self.module)
        position = self._steps % self.case.accumulate
        self._steps += 1
        updates = position == self.case.accumulate - 1
        if position == 0:
            updater.clear()
            for tensor in self.trained_inputs:
                tensor.grad = None
        keep_local = (
            contextlib.nullcontext if updates else getattr(self.eager, "no_sync", contextlib.nullcontext)
        )
        with keep_local():
            with self.phase("forward"):
                loss = self.loss(self.call(self.forward))
            with self.phase("backward"):
                updater.backward(loss)
        if updates:
            with self.phase("optimizer"):
                updater.update()
        return loss.detach()

    def _train_in_stages(self, stages: Iterator[tuple[torch.nn.Module, torch.Tensor]]) -> torch.Tensor:
        losses: list[torch.Tensor] = []
        while True:
            with self.phase("forward"), self.precision.context(self.device):
                stage = next(stages, None)
            if stage is None:
                return torch.stack(losses)
            part, loss = stage
            updater = self._updater(part)
            updater.clear()
            with self.phase("backward"):
                updater.backward(loss.to(self.precision.loss))
            with self.phase("optimizer"):
                updater.update()
            losses.append(loss.detach())

    def _generate(self) -> Any:
        assert self.generation is not None and self.case.new_tokens is not None
        with self.no_grad(), self.precision.context(self.device):
            start = self.timer()
            with self.phase("prefill"):
                state = self.generation.prefill(*self.inputs, **self.kwargs)
            last = self.timer()
            self.first_token_seconds += last - start
            with self.phase("decode"):
                for _ in range(self.case.new_tokens - 1):
                    state = self.generation.decode(state)
                    if self.case.latency:
                        start, last = last, self.timer()
                        self.token_seconds.append(last - start)
        return state

    def _updater(self, part: torch.nn.Module) -> Updater:
        if part not in self.updaters:
            self.updaters[part] = Updater(part, self.case, self.device)
        return self.updaters[part]
