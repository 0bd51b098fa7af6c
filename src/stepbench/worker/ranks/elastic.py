"""The one rank launcher: starts a case's ranks on this machine, through the launcher behind torchrun."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from stepbench.core import wire
from stepbench.core.errors import CaseFailed
from stepbench.core.messages import failures, lifetime
from stepbench.core.messages.job import Job
from stepbench.worker.ranks.distributed import Membership, RankWork, run_rank

# By these, the launcher sends its ranks to a meeting place of its own.
MEETING_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE")


def run_ranks(
    work: RankWork, job: Job, timeout: float, backend: str | None = None, members: Sequence[Membership] = ()
) -> list[wire.Json]:
    """Each rank's result. With `members`, only theirs, of a job whose other ranks start elsewhere."""
    # The launcher asks the driver about its GPUs, after which a forked rank could not use them.
    forks = sys.platform == "linux" and not torch.accelerator.is_available()
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)  # a failure is ours to report
    with tempfile.TemporaryDirectory(prefix="stepbench-") as name:
        folder = Path(name)
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=len(members) or job.case.world_size,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            start_method="fork" if forks else "spawn",
            logs_specs=DefaultLogsSpecs(log_dir=name),
        )
        meeting = {key: os.environ[key] for key in MEETING_VARIABLES if key in os.environ}
        orders = _Orders(work, job, folder, time.time() + timeout, backend, members, meeting)
        try:
            elastic_launch(config, _rank)(orders)
        except ChildFailedError as error:
            raise _first_failure(error, orders) from None
        except SignalException:
            raise KeyboardInterrupt from None
        return [json.loads((folder / f"result{place}").read_text()) for place in range(config.nproc_per_node)]


@dataclass(frozen=True)
class _Orders:
    work: RankWork
    job: Job
    folder: Path
    deadline: float
    backend: str | None
    members: Sequence[Membership]
    meeting: Mapping[str, str]
    """The user's own values of MEETING_VARIABLES."""

    def member(self, position: int) -> Membership:
        if not self.members:
            return Membership.from_environment(self.backend)
        for key in MEETING_VARIABLES:
            os.environ.pop(key, None)
        os.environ.update(self.meeting)
        return self.members[position]


def _rank(orders: _Orders) -> None:
    lifetime.end_with_parent()
    for number in (signal.SIGTERM, signal.SIGINT):  # the launcher's handler cannot run inside a collective
        signal.signal(number, signal.SIG_DFL)
    position = int(os.environ["LOCAL_RANK"])

    def give_up(failure: CaseFailed) -> None:
        with (orders.folder / "failures").open("a") as file:
            print(json.dumps(failures.encode(failure)), file=file)
        os._exit(1)

    timeout = max(1.0, orders.deadline - time.time())
    try:
        result = run_rank(orders.work, orders.job, orders.member(position), timeout, give_up)
    except Exception as error:
        give_up(failures.classify(error, orders.job.case))
    (orders.folder / f"result{position}").write_text(json.dumps(result))


def _first_failure(error: ChildFailedError, orders: _Orders) -> CaseFailed:
    if (orders.folder / "failures").exists():
        return failures.decode(*json.loads((orders.folder / "failures").read_text().splitlines()[0]))
    position, failure = error.get_first_failure()
    rank = orders.members[position].rank if orders.members else position
    return CaseFailed("crashed", f"rank {rank} {lifetime.describe_exit(failure.exitcode)}")
