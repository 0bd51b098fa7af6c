"""Times each of a script's steps on the host, and notes what it held besides training."""

from __future__ import annotations

import collections
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from stepbench.worker.script import loaders, patches
from stepbench.worker.script.loaders import Loader
from stepbench.worker.script.updates import Updates
from stepbench.worker.step import compiler

# What a step can hold. One that holds several is known by the first.
EVALUATION, NO_GRAD, CHECKPOINT, EPOCH, SKIPPED = EVENTS = (
    "an evaluation",
    "a pass without gradients",
    "a checkpoint",
    "an epoch's end or start",
    "an update that the loss scaler skipped",
)
# What comes in this many steps in a row is part of the step.
USUAL = 3
# After this many that are left out in a row, there are no others.
MOST_LEFT_OUT = 8


@dataclass
class Step:
    start: float = 0.0
    """By `time.perf_counter`."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    waited: float = 0.0
    """For a DataLoader."""
    loader_cpu_seconds: float = 0.0
    batches: list[Loader] = field(default_factory=list)
    ready: int = 0
    """The batches that workers had ready when it last took one."""
    backward_passes: int = 0
    shapes: tuple[torch.Size, ...] = ()
    """Of the first inputs that a module with weights was given."""
    events: set[str] = field(default_factory=set)
    left_out: str | None = None
    """The event for which it is."""
    lead: Hashable = None

    @property
    def ahead(self) -> int:
        return max((loader.ahead for loader in self.batches), default=0)


class Steps:
    def __init__(self, tell: Callable[[Step | None], None]) -> None:
        """That is given each step as it ends, and None as soon as the present one is known to be left out."""
        self._tell = tell
        self.updates = Updates(self._on_update)
        self.usual: set[str] = set()
        self.keeps_all = False
        """Its epochs or evaluations come too often to be told apart."""
        self._step, self._thread = Step(), threading.get_ident()
        self._recent: collections.deque[set[str]] = collections.deque(maxlen=USUAL)
        self._left_out = self._backward_passes = 0
        self._fetching = self._telling = False
        self._hook: Any = None
        self._ready: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._has_weights: dict[int, bool] = {}

    def install(self) -> None:
        self.updates.install()
        patches.wrap(
            {
                "torch.utils.data.dataloader:DataLoader.__iter__": self._on_epoch,
                "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__": self._on_batch,
                "torch.nn:Module.eval": self._on_eval,
                **dict.fromkeys(("torch:save", "safetensors:serialize_file"), self._on_save),
            }
        )

    def mute(self) -> None:
        """In a forked child."""
        self._tell = lambda _: None

    def delivered_early(self) -> list[torch.Tensor]:
        return [tensor for batches in self._ready for tensor in loaders.out_of_order(batches)]

    def restart_clock(self) -> None:
        self._step.start, self._step.cpu_seconds = time.perf_counter(), -time.thread_time()

    def _on_update(self, skipped: bool) -> None:
        step, updates, self._thread = self._step, self.updates, threading.get_ident()
        step.seconds, step.cpu_seconds = (
            time.perf_counter() - step.start,
            step.cpu_seconds + time.thread_time(),
        )
        step.lead, step.backward_passes = updates.lead, updates.backward_passes - self._backward_passes
        self._backward_passes, step.ready = updates.backward_passes, sum(self._ready.values())
        step.left_out = SKIPPED if skipped else self._reason()
        self._recent.append(step.events)
        self.usual = set.intersection(*self._recent)
        self._left_out = self._left_out + 1 if step.left_out and not skipped else 0
        # Where workers fetch a whole epoch at once, all the waiting for them is at its start.
        last = step.batches[-1] if step.batches else None
        self.keeps_all |= self._left_out >= MOST_LEFT_OUT or bool(
            last and last.length and last.length <= last.ahead
        )
        self._step = Step(step.start + step.seconds, cpu_seconds=-time.thread_time())
        self._watch_next_module()
        self._say(step)

    def _say(self, step: Step | None) -> None:
        self._telling = True
        self._tell(step)
        self._telling = False

    def _reason(self) -> str | None:
        unusual = () if self.keeps_all else self._step.events - self.usual
        return min(unusual, key=EVENTS.index, default=None)

    def _note(self, event: str) -> None:
        if threading.get_ident() == self._thread and not self._telling:
            known = self._reason()
            self._step.events.add(event)
            if not known and self._reason():
                self._say(None)

    def _on_eval(self, usual: Any, module: torch.nn.Module) -> Any:
        if not torch.compiler.is_compiling():
            self._note(EVALUATION)
        return usual(module)

    def _on_save(self, usual: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (arguments and torch.is_storage(arguments[0])):  # that is how a tensor is pickled
            self._note(CHECKPOINT)
        return usual(*arguments, **keywords)

    def _on_epoch(self, usual: Any, loader: Any) -> Any:
        self._note(EPOCH)
        batches = self._waiting_for(usual, loader)
        batches.stepbench = loaders.describe(loader, batches)
        return batches

    def _on_batch(self, usual: Any, batches: Any) -> Any:
        if self._fetching or threading.get_ident() != self._thread:
            return usual(batches)
        try:
            batch = self._waiting_for(usual, batches)
        except StopIteration:
            self._note(EPOCH)
            raise
        loader = getattr(batches, "stepbench", None) or Loader(None, 0, 0, None)
        self._step.batches.append(loader)
        self._step.loader_cpu_seconds += loaders.workers_cpu_seconds(batches)
        self._ready[batches] = loaders.ready(batches)
        if loader.batch_size and loaders.is_short(batch, loader.batch_size):
            self._note(EPOCH)
        return batch

    def _waiting_for(self, fetch: Any, source: Any) -> Any:
        if self._fetching or threading.get_ident() != self._thread:
            return fetch(source)
        self._fetching, start = True, time.perf_counter()
        try:
            return fetch(source)
        finally:
            self._fetching = False
            self._step.waited += time.perf_counter() - start

    def _watch_next_module(self) -> None:
        """Only for one call, as a hook slows every module, and never where it would be compiled with them."""
        if self._hook:
            self._hook.remove()
        self._hook = None if compiler.has_compiled() else register_module_forward_pre_hook(self._on_module)

    def _on_module(self, module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or self._fetching:
            return
        if id(module) not in self._has_weights:
            self._has_weights[id(module)] = next(module.parameters(), None) is not None
        tensors = [each for each in inputs if isinstance(each, torch.Tensor) and not each.is_nested]
        if tensors and self._has_weights[id(module)]:
            self._hook.remove()
            self._step.shapes = tuple(tensor.shape for tensor in tensors)
            if not torch.is_grad_enabled():
                self._note(NO_GRAD)
