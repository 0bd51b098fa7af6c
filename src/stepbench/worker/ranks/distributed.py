"""Runs a case as one rank of a distributed job."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import torch
import torch.distributed as dist

from stepbench.core import wire
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT
from stepbench.core.cases.case import Case
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages import failures
from stepbench.core.messages.job import Job, RankResult
from stepbench.worker import device as devices
from stepbench.worker.counting.diagnosis import diagnose
from stepbench.worker.ranks.group import GroupRanks, Ranks
from stepbench.worker.ranks.watchdog import Watchdog
from stepbench.worker.step import model_file
from stepbench.worker.timing.runner import BenchmarkRunner

BACKENDS = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}
LOST_PEER = re.compile(r"gloo|nccl|Connection (closed|reset)|Broken pipe", re.I)
Afterwards = Callable[[BenchmarkRunner], list[str]]
"""Runs on each rank after the samples, to profile."""
RankWork = Callable[[Job, Ranks, Watchdog], wire.Json]


@dataclass(frozen=True)
class Membership:
    rank: int
    size: int
    local_rank: int
    """Added to the case's device index."""
    local_size: int
    url: str = "env://"
    backend: str | None = None

    @classmethod
    def from_environment(cls, backend: str | None = None) -> Membership:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        local_size = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
        return cls(rank, size, local_rank, local_size, backend=backend)


def exit_at_once(failure: CaseFailed) -> None:
    """The main thread is stuck in a collective, so it cannot be asked to leave."""
    print(f"stepbench: {failure.status}: {failure.reason}", file=sys.stderr, flush=True)
    os._exit(1)


def timed(job: Job, ranks: Ranks, watchdog: Watchdog, afterwards: Afterwards | None = None) -> wire.Json:
    """A `RankResult`."""
    case = job.case
    watchdog.lenient = case.device_type != "cpu" or case.backend != "eager"
    runner = BenchmarkRunner(job.spec, case, job.budget, ranks)
    watchdog.lenient = case.backend != "eager"  # checking the output may compile again
    measurement = runner.measure()
    return wire.to_json(
        RankResult(measurement, model_file.users_files(), afterwards(runner) if afterwards else [])
    )


def untimed(job: Job, ranks: Ranks, watchdog: Watchdog) -> wire.Json:
    """`Diagnostics`."""
    watchdog.lenient = job.case.device_type != "cpu" or job.case.backend != "eager"
    return wire.to_json(diagnose(job, ranks))


def run_rank(
    work: RankWork,
    job: Job,
    member: Membership,
    timeout: float = DEFAULT_CASE_TIMEOUT,
    give_up: Callable[[CaseFailed], None] = exit_at_once,
) -> wire.Json:
    case = job.case
    device = _own_device(case, member)
    backend = member.backend or BACKENDS[device.type]
    limit = timedelta(seconds=timeout)
    dist.init_process_group(backend, member.url, timeout=limit, world_size=member.size, rank=member.rank)
    ranks = GroupRanks()
    watchdog = Watchdog([dist.group.WORLD, ranks.group], timeout, give_up)
    try:
        result = work(replace(job, case=replace(case, device=str(device))), ranks, watchdog)
        ranks.barrier()
        model_file.tear_down()
    except Exception as error:
        failure = failures.classify(error, case)
        if isinstance(error, RuntimeError) and LOST_PEER.search(str(error)) and (other := watchdog.culprit()):
            raise other from None
        if failure.status != "skipped" and not isinstance(failure, failures.Refused):
            failure = CaseFailed(failure.status, f"rank {member.rank}: {failure.reason}", failure.detail)
        with contextlib.suppress(CaseFailed):  # first, as the launcher ends every rank once one has failed
            model_file.tear_down()
        watchdog.announce(failure)
        raise failure from None
    finally:
        watchdog.stop()
    dist.destroy_process_group()
    return result


def _own_device(case: Case, member: Membership) -> torch.device:
    if case.device_type not in BACKENDS:
        raise UsageError(f"torch has no distributed backend for {case.device_type}")
    if case.device_type == "cpu":
        return torch.device("cpu")
    first, have = torch.device(case.device).index or 0, devices.count(case.device_type)
    if first + member.local_size > have:
        raise UsageError(
            f"{member.local_size} ranks on this machine need a GPU each, from {case.device_type}:{first} on, "
            f"and torch sees {have}"
        )
    return devices.select(f"{case.device_type}:{first + member.local_rank}")
