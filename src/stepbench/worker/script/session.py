"""The calls that a script's worker answers.

The script owns the loop, so those that need steps are generators, and it goes on whenever they yield.
"""

from __future__ import annotations

import contextlib
import math
import os
import statistics
from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from stepbench.core import wire
from stepbench.core.cases.budget import DEFAULT_ROUNDS, long_steps
from stepbench.core.cases.case import Case
from stepbench.core.cases.script import CANNOT_TAKE_TURNS
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages.job import Job, Ready, Sliced
from stepbench.core.results import warnings as warn
from stepbench.core.results.diagnostics import Diagnostics
from stepbench.core.results.metrics import MEMORY_METHOD, Metrics, Warmup
from stepbench.worker import layout
from stepbench.worker.counting import counts, lines, memory, profiler
from stepbench.worker.ranks.group import GroupRanks, Ranks
from stepbench.worker.script import description
from stepbench.worker.script.program import Ended, Program, Restart, output
from stepbench.worker.script.sampler import NewLead, Stepping, StepSampler
from stepbench.worker.script.steps import USUAL, Step
from stepbench.worker.sensors.telemetry import Monitor
from stepbench.worker.step import compiler, model_file
from stepbench.worker.timing import pinning, sampling, sliceable

# A script that ends by itself needs this many steps after its first, of which the later half are used.
LEAST_STEPS = 4
# A sample holds whole rounds of the loader's workers and of the optimizers, unless one takes longer than this.
LONGEST_ROUND_SECONDS = sampling.SLOW_SAMPLING_SECONDS / DEFAULT_ROUNDS
# For a heap that keeps its memory to reach its size.
HEAP_STEPS = 3
NO_STEP = "the script ended without a training step: it called neither an optimizer's step() nor backward()"


class ScriptSession:
    case: Case | None = None

    def start_script(self, job: wire.Json, scratch: str, may_restart: bool) -> Generator[Any, Any, Any]:
        """Runs it to the end of its first step. Returns the variables that it needs a new process with, if any."""
        self._job = wire.from_json(Job, job)
        self.case, self._budget = self._job.case, self._job.budget
        layout.pad()
        self._foreign = memory.live_storages()
        program = Program(self._job.spec, Path(scratch), may_restart)
        self._sampler = StepSampler(program.steps)
        try:
            step = yield program
            while step is None:
                step = yield
        except Restart as restart:
            return restart.variables
        except Ended:
            raise CaseFailed("error", NO_STEP, output()) from None
        if self._device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise UsageError("the script's steps are replays of a CUDA graph, which is not covered")
        self._sampler.begin(step, _ranks())
        self._metrics: dict[str, Any] = {}
        self._warnings: list[warn.CaseWarning] = []
        return None

    @property
    def _device(self) -> torch.device:
        return self._sampler.device

    def prepare(self, job: wire.Json) -> Stepping[wire.Json]:
        self._budget = wire.from_json(Job, job).budget
        self._monitor, self._pins = Monitor(self._device), pinning.Pins()
        self._activity = None
        try:
            yield from self._warm_up()
        except Ended:
            return wire.to_json(Ready(0.0, 1, self.imports(), alone="the script ends after a few steps"))
        alone = description.why_alone(self._device)
        if not alone and sliceable.is_possible(self._job.case):
            self._activity = sliceable.Activity(self._pins.count)
        if not self._budget.spins:
            self.stop_spinning()
        return wire.to_json(Ready(self._warmup.step_seconds, self._size, self.imports(), alone))

    def imports(self) -> list[str]:
        return sorted({*model_file.users_files(), *model_file.own([self._job.spec.path])})

    def measure(self) -> Stepping[wire.Json]:
        while True:
            try:
                return self.finish((yield from self._collect()))
            except NewLead:
                with contextlib.suppress(Ended):
                    yield from self._warm_up()
            except Ended:
                return self.finish(self._from_what_it_took())

    def samples(self, size: int, count: int) -> Stepping[list[float]]:
        self._size, times = size, []
        for _ in range(count):
            with _in_turn(), self._activity.watching() if self._activity else contextlib.nullcontext():
                times.append((yield from self._sampler.seconds(size)))
        return times

    def sliced_sample(self, steps: int) -> Stepping[wire.Json]:
        with _in_turn():
            taken = yield from self._sampler.take(steps)
        spans = [[step.start, step.start + step.seconds] for step in taken if step.left_out]
        sample = Sliced(
            sum(step.cpu_seconds for step in taken if not step.left_out),
            taken[0].start,
            taken[-1].start + taken[-1].seconds,
            spans,
        )
        self._sampler.note_sliced(taken)
        return asdict(sample)

    def obstacle(self, steps: int) -> Stepping[str | None]:
        if found := self._activity.obstacle() if self._activity else sliceable.IMPOSSIBLE:
            return found
        for _ in range(steps):
            with _in_turn():
                while not (yield from self._sampler.within((clock := sliceable.ClockWatch()).watching(), 1)):
                    pass
            if clock.is_polled:
                return sliceable.POLLS
        return None

    def is_crowded(self) -> bool:
        return bool(self._activity and self._activity.crowding and self._activity.helpers)

    def stop_spinning(self) -> None:
        if self._activity and self._activity.spins:
            self._activity.spins = False
            pinning.stop_spinning(self._job.case)

    def cores(self) -> list[int]:
        assert self._activity
        return self._pins.cores(self._activity.helpers)

    def pin_threads(self, cores: list[int]) -> Stepping[None]:
        """Slices follow. The cost of faulting pages in varies too much between processes for them."""
        assert self._activity
        self._pins.place(self._activity.helpers, cores)
        self._sampler.note_peak()
        memory.hold_freed_memory()
        with _in_turn():
            yield from self._sampler.take(HEAP_STEPS)

    def finish(self, samples: list[float]) -> wire.Json:
        metrics = Metrics(
            **self._metrics,
            memory_method=MEMORY_METHOD,
            warmup=[self._warmup],
            process_samples=[len(samples)],
        )
        if self._activity and (share := self._activity.crowding):
            self._warnings.append(warn.crowded(share))
        if not self._budget.is_repeat:  # a later process takes too few steps to speak for all
            self._warnings += description.warnings_about(self._sampler, samples)
        return asdict(
            description.measurement(
                self._job.case, self._sampler, samples, self._size, metrics, self._warnings
            )
        )

    def diagnose(self, job: wire.Json) -> Stepping[wire.Json]:
        """Of a fixed step, since batches and what is done with them may vary."""
        sampler, device = self._sampler, self._device
        profiler.allow_tracing(device)

        def foreign() -> memory.Storages:
            return self._foreign.union(memory.storages_of(sampler.steps.delivered_early()))

        try:
            yield from sampler.take(USUAL - 1)
            while not (yield from sampler.within((counter := counts.OneStep(device, foreign)).counting(), 1)):
                pass
        except (Ended, NewLead):
            return asdict(Diagnostics(warnings=[warn.uncounted("the script took too few steps")]))
        counted = counter.result()
        return asdict(
            Diagnostics(counted.metrics, [warn.uncounted(counted.problem)] if counted.problem else [])
        )

    def lines(self, steps: int, files: list[str], detailed: bool) -> Stepping[wire.Json]:
        """The steps before it use up the batches that were prepared while the script stood still."""
        while True:
            lined = lines.Profiler(self._device, torch.nn.Module(), files, detailed, compiler.has_compiled())
            with _in_turn():
                for recording in lined.recordings():
                    yield from self._drain()
                    if not (yield from self._sampler.within(recording, steps)):
                        break
                else:
                    return asdict(lined.result(steps))
            steps = math.ceil(steps / 2)

    def _warm_up(self) -> Stepping[None]:
        sampler = self._sampler
        while True:
            with contextlib.suppress(NewLead):
                yield from self._drain()
                plan = sampling.warming_up(self._budget, multiple=self._round())
                size = next(plan)
                while isinstance(size, int):
                    size = plan.send((yield from sampler.seconds(size)))
                break
        warmup = self._warmup = replace(size, steps=len(sampler.history))
        self._size = sampling.steps_per_sample(warmup.step_seconds, self._budget, self._round())
        self._warnings = [] if warmup.settled else [warn.unsettled()]
        sampler.restart()

    def _drain(self) -> Stepping[None]:
        """One step at least. A loader's workers begin with a head start, which would hide that they are slow."""
        taken: list[Step] = []
        while not taken or (
            sum(len(step.batches) for step in taken) < 2 * taken[-1].ahead
            and sum(step.seconds for step in taken) < sampling.SLOW_SAMPLING_SECONDS
        ):
            taken += yield from self._sampler.take(1)

    def _round(self) -> int:
        """In steps. Workers deliver their batches in bursts, and another optimizer may step only now and then."""
        steps, last = self._sampler.steps, self._sampler.history[-1]
        batches = (
            max(1, (loader.length or 1) if steps.keeps_all else loader.workers) for loader in last.batches
        )
        length = math.lcm(steps.updates.cycle, *batches)
        usual = statistics.median(step.seconds for step in self._sampler.history[-length:])
        return length if length * usual <= LONGEST_ROUND_SECONDS else 1

    def _collect(self) -> Stepping[list[float]]:
        """A long run, which meets what the script does now and then, such as logging."""
        budget, sampler = self._budget, self._sampler
        if sampler.has_ended:
            raise Ended
        seconds = self._warmup.step_seconds
        steps = max(
            budget.max_time / seconds, 0 if budget.is_repeat and not budget.long else long_steps(seconds)
        )
        affordable = math.ceil(sampling.SLOW_SAMPLING_SECONDS / seconds / self._size)
        least = budget.min_rounds or min(DEFAULT_ROUNDS, affordable)
        if self._device.type != "cpu":  # a wait for the device keeps the host from working ahead
            self._size *= math.ceil(steps / least / self._size)
        with self._monitor as monitor:
            samples = yield from self._at_the_loaders_pace(max(least, math.ceil(steps / self._size)))
        self._metrics["telemetry"] = monitor.summary(None)
        self._warnings += monitor.warnings()
        return samples

    def _at_the_loaders_pace(self, count: int) -> Stepping[list[float]]:
        """Workers get ahead in every pause. Steps that use up that lead do not wait for them, as later ones must."""
        sampler = self._sampler
        lead = ahead = max(step.ahead for step in sampler.history[-USUAL:])
        if ahead:
            yield from self._drain()
        while True:
            sampler.restart()
            samples: list[float] = []
            # More samples end a burst of batches that the last one cut in two.
            while len(samples) < count or (sampler.drawn() and (len(samples) - count) * self._size < ahead):
                samples.append((yield from sampler.seconds(self._size)))
            lead -= (drawn := sampler.drawn())
            if drawn <= 0 or lead < 0:  # more than the whole lead comes from pauses of the script's own
                return samples

    def _from_what_it_took(self) -> list[float]:
        history = self._sampler.history
        regular = [place for place, step in enumerate(history) if not step.left_out]
        if len(regular) < LEAST_STEPS:
            raise CaseFailed(
                "error", f"the script ended after {len(history) + 1} steps, too few to time", output()
            )
        start = regular[len(regular) // 2]
        self._sampler.timed, self._size = history[start:], 1
        seconds = [step.seconds for step in history[start:] if not step.left_out]
        self._warmup = Warmup(
            start, sum(step.seconds for step in history[:start]), min(seconds), settled=False
        )
        self._warnings = [warn.ended_early(len(history) + 1, len(seconds))]
        return seconds


@contextlib.contextmanager
def _in_turn() -> Generator[None]:
    try:
        yield
    except Ended:
        raise CaseFailed("error", f"the script ends after a few steps, so {CANNOT_TAKE_TURNS}") from None
    except NewLead:
        raise CaseFailed("error", f"the script changes its optimizer, so {CANNOT_TAKE_TURNS}") from None


def _ranks() -> Ranks:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        return Ranks()
    if not dist.is_initialized():
        raise UsageError("under torchrun, the script must call torch.distributed.init_process_group")
    return GroupRanks()
