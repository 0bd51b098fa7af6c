"""Which processes run on which devices: alone, DataParallel, under torchrun, or as hand-launched ranks."""

from __future__ import annotations

import argparse
import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepbench.compat.micro.summary import note
from stepbench.core.cases.device import Device
from stepbench.core.errors import UsageError
from stepbench.core.results.environment import Environment

if TYPE_CHECKING:
    from stepbench.worker.ranks.distributed import Membership

URL = re.compile(r"tcp://[^/\s]+:[0-9]{1,5}/?(\?.*)?|file://.+|env://")
RANK_FLAGS = ("rank", "world_size", "dist_url")


@dataclass(frozen=True)
class Placement:
    """This invocation's part of the job."""

    axes: dict[str, Any]
    """The value of each axis that follows from the devices."""
    members: list[Membership] = field(default_factory=list)
    device_ids: tuple[int, ...] = ()
    """DataParallel's."""

    @property
    def ranks(self) -> list[int]:
        return [member.rank for member in self.members]

    @property
    def leads(self) -> bool:
        return not self.members or 0 in self.ranks


def place(args: argparse.Namespace, batch_size: int, machine: Environment) -> Placement:
    """`batch_size` is split over the devices."""
    torchrun = all(name in os.environ for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE"))
    asked, gpus = _device_ids(args.device_ids), len(machine.from_device(Device("cuda")))
    _check_flags(args, torchrun, asked)
    if gpus and not torchrun and (absent := [index for index in asked if index >= gpus]):
        raise UsageError(f"--device_ids: there is no GPU {absent[0]}; torch sees {gpus}, counted from 0")
    ids = asked or tuple(range(gpus)) or (0,)
    if torchrun or args.distributed_dataparallel:
        members = _members(args, torchrun, ids, args.dist_backend if gpus else "gloo")
        size = members[0].size
        axes = {
            "device": "cuda" if gpus else "cpu",
            "batch_size": _share(batch_size, size if torchrun else len(ids)),
            "world_size": size,
        }
        # Otherwise ranks on a CPU have one thread each, as under torchrun.
        has_own_threads = "OMP_NUM_THREADS" in os.environ or size == 1
        return Placement(axes | ({"threads": machine.threads} if has_own_threads else {}), members)
    axes = {"device": f"cuda:{ids[0]}" if gpus else "cpu", "batch_size": batch_size}
    if not (args.dataparallel and gpus):
        return Placement(axes)
    shared = {"batch_size": _share(batch_size, len(ids)), "parallel": "dp", "world_size": len(ids)}
    return Placement(axes | shared, device_ids=ids)


def _members(
    args: argparse.Namespace, torchrun: bool, ids: tuple[int, ...], backend: str | None
) -> list[Membership]:
    from stepbench.worker.ranks.distributed import Membership

    if torchrun:
        return [Membership.from_environment(backend)]
    first, size = args.rank * len(ids), args.world_size * len(ids)
    return [
        Membership(first + position, size, index, index + 1, args.dist_url, backend)
        for position, index in enumerate(ids)
    ]


def _check_flags(args: argparse.Namespace, torchrun: bool, ids: tuple[int, ...]) -> None:
    if args.dataparallel and (torchrun or args.distributed_dataparallel):
        raise UsageError("--dataparallel is one process: use no torchrun or --distributed_dataparallel")
    if args.distributed_dataparallel and not torchrun:
        _check_rank_flags(args)
        return
    unused = (*RANK_FLAGS, "device_ids") if torchrun else (*RANK_FLAGS, "dist_backend")
    if given := [_flag(key) for key in unused if getattr(args, key) is not None]:
        why = "under torchrun" if torchrun else "without --distributed_dataparallel"
        note("WARNING", f"ignored {why}: {', '.join(given)}")
    if len(ids) > 1 and not (torchrun or args.dataparallel):
        raise UsageError("--device_ids: several need --dataparallel or --distributed_dataparallel")


def _share(batch_size: int, devices: int) -> int:
    if batch_size % devices:
        raise UsageError(f"--batch-size {batch_size} does not divide among {devices} devices")
    return batch_size // devices


def _device_ids(typed: str | None) -> tuple[int, ...]:
    if typed is None:
        return ()
    parts = [part.strip() for part in typed.split(",")]
    if not all(re.fullmatch("[0-9]{1,3}", part) for part in parts) or len(set(map(int, parts))) < len(parts):
        raise UsageError(f"--device_ids: expected different numbers, such as 0,1, not {typed!r}")
    return tuple(map(int, parts))


def _check_rank_flags(args: argparse.Namespace) -> None:
    if missing := [_flag(key) for key in RANK_FLAGS if getattr(args, key) is None]:
        raise UsageError(f"--distributed_dataparallel needs {', '.join(missing)}; or start it with torchrun")
    if not 0 <= args.rank < args.world_size:
        raise UsageError(
            f"--rank must be 0 or more and below --world-size {args.world_size}, not {args.rank}"
        )
    if not URL.fullmatch(args.dist_url):
        raise UsageError(
            f"--dist-url: expected tcp://HOST:PORT, file://PATH or env://, not {args.dist_url!r}"
        )


def _flag(key: str) -> str:
    return "--device_ids" if key == "device_ids" else "--" + key.replace("_", "-")
