"""A case's timed process: builds it, warms it up, samples it, and makes its measurement. It runs no profile."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepbench.core.cases.budget import DEFAULT_ROUNDS, Budget, long_steps
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages.job import Sliced
from stepbench.core.results import warnings as warn
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.metrics import MEMORY_METHOD, Compilation, Warmup
from stepbench.worker import layout, tensors
from stepbench.worker.checks import agreement
from stepbench.worker.counting import memory, trace
from stepbench.worker.ranks.group import Ranks
from stepbench.worker.sensors.telemetry import Monitor
from stepbench.worker.step import compiler
from stepbench.worker.step.workload import Workload
from stepbench.worker.timing import description, growth, pinning, sampling, sliceable
from stepbench.worker.timing.first_steps import FirstSteps
from stepbench.worker.timing.sampler import Sampler

# A heap's holes grow for a few steps, so a peak on a CPU is of this many, unless they have taken that long.
HOST_PEAK_UPDATES, HOST_PEAK_SECONDS = 3, 2.0


class BenchmarkRunner:
    """A workload that is built and warm. `measure` samples it; an A/B run takes `samples`, then `finish`es."""

    def __init__(
        self,
        spec: ModelSpec,
        case: Case,
        budget: Budget,
        ranks: Ranks | None = None,
        device_ids: Sequence[int] = (),
        shares_process: bool = False,
    ) -> None:
        """In a process that it shares, other cases' memory cannot be told from its own, and is unknown."""
        self.ranks = ranks or Ranks()
        self.budget = budget
        self._shares_process = shares_process
        steady = case.allocator == "steady" and memory.glibc() is not None
        self._peak = memory.PeakMemory()
        as_run = case if steady else replace(case, allocator="system")
        self.pins = pinning.Pins()
        if budget.pinned:
            self.pins.start_helpers(case)
        self.activity = sliceable.Activity(self.pins.count) if sliceable.is_possible(case) else None
        if not budget.spins:
            self.stop_spinning(case)
        self.workload = Workload(spec, as_run, self.ranks.rank, device_ids)
        self._check_unprofiled()
        self._warnings = description.warnings_about(self.workload)
        self._metrics: dict[str, Any] = {}
        """Fields of `Metrics`."""
        self._sampler = Sampler(self.workload, self.ranks, budget.disable_gc)
        self._monitor = Monitor(self.workload.device)  # now, as loading its library would let the GPU cool
        self._first = FirstSteps(self.workload, self._sampler.take)
        self._multiple = self._first.multiple
        if case.backend == "eager":  # a compilation would get one core
            self.pins.join()
        self._take_first_steps(steady)
        self.pins.join()
        self.warmup = self._warm_up()
        singly = self.case.latency or self.case.rules.fixed_steps
        step_seconds = self.warmup.step_seconds
        self.size = (
            self._multiple if singly else sampling.steps_per_sample(step_seconds, budget, self._multiple)
        )
        self._restart()

    @property
    def case(self) -> Case:
        """As it is really run."""
        return self.workload.case

    def measure(self) -> Measurement:
        budget = self._sampling_budget()
        self._restart()
        with self._monitor as monitor:
            samples = sampling.collect(self._sampler.take, budget, self.size)
        items = len(samples) * self.size * self.workload.items / len(self.workload.devices)
        self._metrics["telemetry"] = monitor.summary(None if self.workload.items_unknown else items)
        self._warnings += monitor.warnings()
        if len(samples) < (budget.min_rounds or DEFAULT_ROUNDS):
            self._warnings.append(warn.few_samples(len(samples)))
        if self.case.latency:
            self._note_latencies()
        return self.finish(samples)

    def samples(self, size: int, count: int) -> list[float]:
        """Seconds per step of samples that are taken back to back. Their size is the one that is saved."""
        self._check_unprofiled()
        self.size, times = size, []
        for _ in range(count):
            with self.activity.watching() if self.activity else contextlib.nullcontext():
                times.append(self._sampler.take(size))
        return times

    def sliced_sample(self, steps: int) -> Sliced:
        return self._sampler.take_sliced(steps)

    def obstacle(self, steps: int) -> str | None:
        """To slices, going by the samples so far and by that many further steps."""
        if self.activity is None:
            return sliceable.IMPOSSIBLE
        if found := self.activity.obstacle():
            return found
        tokens = len(self.workload.token_seconds)
        reads_clock = sliceable.reads_clock(
            self.workload.step, self._multiple * math.ceil(steps / self._multiple)
        )
        del self.workload.token_seconds[tokens:]
        return sliceable.POLLS if reads_clock else None

    def crowding(self) -> float | None:
        return self.activity.crowding if self.activity else None

    def stop_spinning(self, case: Case) -> None:
        if self.activity and self.activity.spins:
            self.activity.spins = False
            pinning.stop_spinning(case)

    def finish(self, samples: list[float]) -> Measurement:
        """What the samples left behind is read first, since the later checks take steps of their own."""
        workload, case = self.workload, self.case
        by_rank = [sample.by_rank for sample in self._sampler.taken]
        graphs = self._graphs()
        self._note_memory()
        self._check_updates()
        if case.mode == "generate":
            self._metrics["first_token_seconds"] = self._first_tokens(samples)
        if case.latency and self.budget.counts and "latency_seconds" not in self._metrics:
            # A block's first step finds the caches cold, which would be the tail. So these are in one run.
            self._sampler.take(self._multiple)
            self._sampler.restart()
            sampling.collect(self._sampler.take, self._sampling_budget(), self._multiple)
            self._note_latencies()
        if not self.budget.is_repeat:
            self._note_leak()
            self._check_growth(samples)
        if case.backend != "eager":
            self._check_compiled(graphs)
        if case.has_ranks:
            self._note_ranks(by_rank)
        if not self.warmup.settled and not case.rules.fixed_steps:
            self._warnings.append(warn.unsettled())
        if share := self.crowding():
            self._warnings.append(warn.crowded(share))
        if unreadable := workload.finite.unreadable:
            self._warnings.append(warn.unreadable(sorted(unreadable)))
        return Measurement(
            case.name,
            samples,
            self.size,
            description.work_of(workload, self.ranks.size),
            description.setup_of(workload),
            replace(workload.metrics, **self._metrics, warmup=[self.warmup], process_samples=[len(samples)]),
            [*self._warnings, *workload.warnings],
        )

    def _take_first_steps(self, steady: bool) -> None:
        """A repeat has no peak to read, so it keeps the heap that its first step has made."""
        workload = self.workload
        if self.budget.is_repeat:
            layout.own_pages([*workload.module.parameters(), *workload.module.buffers(), workload.batches])
        else:
            self._first.run()
            if workload.device.type == "cpu" and self.budget.counts:
                self._note_host_peak()
        if steady:
            memory.hold_freed_memory()
        if self.budget.is_repeat:
            self._first.run()
        else:
            memory.release_freed_memory()

    def _warm_up(self) -> Warmup:
        take, first = self._sampler.take, self._first
        if fixed := self.case.rules.fixed_steps:
            times = [take(1) for _ in range(max(1, fixed[0] - first.steps))]
            return Warmup(
                first.steps + len(times), first.first_seconds + sum(times), times[-1], settled=False
            )
        # Eager steps on a CPU have little one-off work, so after one this slow we can afford no more.
        plain = self.workload.device.type == "cpu" and self.case.backend == "eager"
        too_slow = plain and first.first_seconds > 2 * max(sampling.WARMUP_SECONDS, self.budget.max_time)
        if self.budget.max_warmup_steps < 1 or (too_slow and not self.workload.skipped_updates()):
            return Warmup(first.steps, first.steps * first.first_seconds, first.first_seconds, settled=False)
        return sampling.warm_up(take, self.budget, self.workload.skipped_updates, self._multiple)

    def _sampling_budget(self) -> Budget:
        if fixed := self.case.rules.fixed_steps:
            return Budget(min_rounds=fixed[1], max_time=0)
        budget, step_seconds = self.budget, self.warmup.step_seconds
        if self.case.latency:
            return sampling.for_latency(budget, step_seconds)
        if budget.long:
            rounds = math.ceil(long_steps(step_seconds) / self.size)
            return replace(budget, min_rounds=max(budget.min_rounds or 1, rounds))
        return budget

    def _check_unprofiled(self) -> None:
        if self.workload.device.type != "cpu" and trace.Profilers.used:
            raise UsageError(
                "this process has run a profile, which slows its later GPU steps; "
                "under torchrun or --in-process, profile one case at a time"
            )

    def _restart(self) -> None:
        self._sampler.restart()
        self._skipped_before = self.workload.skipped_updates()
        self._graphs_before = self._graphs()
        for device in self.workload.devices:
            self._peak.reset(device)

    def _graphs(self) -> tuple[int, int] | None:
        by_dynamo = self.case.backend not in compiler.WITHOUT_DYNAMO
        return compiler.graphs_and_breaks() if by_dynamo else None

    def _first_tokens(self, samples: list[float]) -> list[float]:
        """One for each sample. A sample that an A/B run made of several is given the usual share."""
        taken = self._sampler.taken
        known = {sample.seconds: sample.first_token for sample in taken}
        share = statistics.median(sample.first_token / sample.seconds for sample in taken)
        return [known.get(seconds, share * seconds) for seconds in samples]

    def _note_host_peak(self) -> None:
        """Over some steps before the allocator is steadied, which makes it keep what a bare process gives back."""
        if self._shares_process or memory.HostAllocator.holds:
            return
        workload, first = self.workload, self._first
        if self.case.backend != "eager" or self.case.quantize:
            memory.release_freed_memory()  # of the plain model's step, which a bare process would not take
        self._peak.reset(workload.device)
        spent = first.step()
        for _ in range(HOST_PEAK_UPDATES - 1):
            if spent * self._multiple < HOST_PEAK_SECONDS:
                spent += first.step()
        if (peak := self._peak.read(workload.device)) is not None:
            # The kernel's count is coarse, and for a tiny model can come out below its weights alone.
            self._metrics["peak_memory_bytes"] = (
                max(peak - workload.spare_bytes, workload.weight_bytes) or None
            )

    def _note_memory(self) -> None:
        devices = self.workload.devices
        self._metrics["memory_method"] = MEMORY_METHOD
        self._warnings += [warn.spilled(str(device)) for device in devices if memory.spills(device)]
        if self._shares_process:
            return
        if self.workload.device.type == "cpu":
            self._metrics["resident_bytes"] = self._peak.resident()
        elif peak := max(self._peak.read(device) or 0 for device in devices):
            self._metrics["peak_memory_bytes"] = peak - self.workload.spare_bytes

    def _note_leak(self) -> None:
        sampler = self._sampler
        if rates := sampler.leaks.growth(self.workload, self.ranks, sampler.steps, sampler.seconds):
            self._metrics["leak_bytes_per_step"] = max(rates.values())
        self._warnings += [warn.leak(str(place), rate) for place, rate in rates.items() if rate]

    def _check_growth(self, samples: list[float]) -> None:
        workload, sampler, multiple = self.workload, self._sampler, self._multiple
        if self.case.rules.fixed_steps:
            return
        # Ranks must all decide alike, and they share only their times.
        count = None if self.case.has_ranks else partial(growth.values_written, workload, multiple)
        if count and self.crowding() and count() == count():  # its times would only tell of other programs
            return
        steps = workload.batches_run // len(workload.batches)
        growth.check(sampler.take, samples, sampler.fastest, steps, multiple, count)

    def _note_latencies(self) -> None:
        generating = self.case.mode == "generate"
        singles = [sample.first_token if generating else sample.seconds for sample in self._sampler.taken]
        self._metrics.update(latency_seconds=singles, token_seconds=list(self.workload.token_seconds) or None)

    def _note_ranks(self, by_rank: list[list[float]]) -> None:
        peak = self._metrics.get("peak_memory_bytes")
        self._metrics["ranks"], warnings = self.ranks.report(self.workload, by_rank, peak)
        self._warnings += warnings

    def _check_updates(self) -> None:
        if self.case.mode != "train":
            return
        ever, steps = self.workload.skipped_updates(), self._sampler.steps
        skipped = self._metrics["skipped_updates"] = ever - self._skipped_before
        if ever >= sampling.MOST_SKIPPED_UPDATES or (skipped and skipped * self._multiple >= steps):
            raise CaseFailed("invalid", f"the gradients are not finite in {self.case.precision}; try bf16")
        if tensors.has_non_finite(list(self.workload.module.parameters()), self.workload.finite.unreadable):
            raise CaseFailed("invalid", f"the weights are not finite after training in {self.case.precision}")
        if skipped:
            self._warnings.append(warn.skipped_updates(skipped, steps))

    def _check_compiled(self, graphs: tuple[int, int] | None) -> None:
        compilation = replace(
            self.workload.metrics.compile or Compilation(), seconds=self._first.compile_seconds
        )
        if graphs and self._graphs_before:
            recompiles = graphs[0] - self._graphs_before[0]
            compilation = replace(
                compilation, graphs=graphs[0], graph_breaks=graphs[1], recompiles=recompiles
            )
            if recompiles:
                self._warnings.append(warn.recompiled(recompiles))
        result = agreement.Agreement() if self.budget.is_repeat else agreement.against_eager(self.workload)
        if result.problem:
            raise CaseFailed("invalid", f"{self.case.backend} does not give eager's answer: {result.problem}")
        if result.unchecked:
            self._warnings.append(warn.unchecked(result.unchecked))
        self._metrics["compile"] = replace(compilation, output_error=result.error)
