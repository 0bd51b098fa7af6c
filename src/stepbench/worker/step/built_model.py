"""Builds a case's model, and puts it and its batches on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from stepbench.core.cases.case import Case
from stepbench.core.cases.model import Batch, Model
from stepbench.core.cases.protocol import OWN_STEP
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import Skip
from stepbench.worker import device as devices
from stepbench.worker import lazy_results, spy, tensors
from stepbench.worker.ranks import wrapping
from stepbench.worker.ranks.sharding import Sharder
from stepbench.worker.snapshot import undoing_changes
from stepbench.worker.step import batches, compiler, model_file, modules, precision, quantization, refusals
from stepbench.worker.step.switches import Switches


class BuiltModel:
    """The plain float model. It has taken no step."""

    def __init__(self, spec: ModelSpec, case: Case, seed: int, device_ids: Sequence[int]) -> None:
        self.spec, self.case = spec, case
        """As really run: a model can have its own revision or step, or nothing for an optimizer to update."""
        self.precision = precision.PRECISIONS[case.precision]
        self.device = _checked_device(spec, case)
        self.devices = wrapping.devices_of(case, self.device, device_ids)
        self.switches = Switches(case, self.device)
        self._build(replace(case, batch_size=case.batch_size * len(self.devices)), seed)
        self.has_own_step = self.model.step is not None and case.mode != "generate"
        """In training, that step also updates the weights."""
        self.trained_inputs: list[torch.Tensor] = []
        """The inputs that the harness's backward pass gives a gradient."""
        if modules.unshaped(self.module):
            self._shape_lazy_layers()
        self._choose_update()
        self.parameters = sum(weight.numel() for weight in self.module.parameters())
        """Of the whole float model."""
        self.weight_bytes = modules.weight_bytes(self.module)
        """As this rank stores them."""

    def _build(self, case: Case, seed: int) -> None:
        sharder = Sharder() if case.parallel == "fsdp" else None

        def build(seed: int) -> Model:
            return model_file.build(self.spec, case, self.device, seed, self.switches.restore)

        with spy.readers(Case, "batch_size") as read_batch_size:
            model = sharder.build(build, seed) if sharder else build(seed)
        self.switches.restore()
        if model.revision is not None:
            self.spec = replace(self.spec, revision=model.revision)
        if model.step:
            model = replace(model, loss=None, stages=None)
        self.module = modules.as_module(model.module)
        refusals.check_model(model, self.module, case)
        given = batches.of(model)
        to_fp16 = self.precision.weights == torch.float16 and self.device.type != "meta" and not sharder
        was_finite = to_fp16 and self._is_finite(given)
        (sharder.shard if sharder else modules.place)(self.module, case, self.device)
        self.batches = [batches.place(batch, case, self.device) for batch in given]
        self.cast_overflowed = was_finite and not self._is_finite(self.batches)
        """The cast to fp16 made an infinity, which would later look like a mask."""
        self.module.train(case.mode == "train")
        self.signature = batches.signature(self.batches)
        """The shapes of every batch's inputs."""
        self.unit = (model.unit or self.spec.unit).removesuffix("/s")
        self.items = batches.items(self.batches, case, self.unit)
        self.items_unknown = batches.why_uncounted(self.batches, case, self.unit, bool(read_batch_size))
        """Why `items` is only what the case asked for, if so."""
        # This lets the host's copies go.
        self.model = replace(model, module=self.module, inputs=(), targets=(), kwargs={}, more_batches=())

    def _is_finite(self, given: list[Batch]) -> bool:
        held = (*self.module.parameters(), *self.module.buffers(), *batches.input_tensors(given))
        return not tensors.has_non_finite([t for t in held if not torch.nn.parameter.is_lazy(t)])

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

    def _choose_update(self) -> None:
        if self.has_own_step:
            self.case = replace(self.case, protocol=OWN_STEP.name, optimizer=str(OWN_STEP.optimizer))
        elif self.case.mode == "train" and not self.model.stages:
            weightless = not modules.has_weights_to_train(self.module)
            self.case = replace(self.case, optimizer="none") if weightless else self.case
            self.trained_inputs = batches.differentiable(self.batches, all_by_default=weightless)
            if weightless and not self.trained_inputs:
                raise Skip("the model has no parameter and no floating-point input, so it cannot train")


def _checked_device(spec: ModelSpec, case: Case) -> torch.device:
    if case.device == "meta":
        return torch.device("meta")
    refusals.check_case(case)
    compiler.check_cuda_graphs(case)
    device = devices.select(case.device)
    precision.check_supported(case.precision, device)
    quantization.check_supported(case, device)
    refusals.check_fits(spec, case, device)
    return device
