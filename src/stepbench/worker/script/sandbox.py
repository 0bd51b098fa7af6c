"""Keeps a script's few steps from the user's files and trackers. It guards against accidents, and not malice."""

from __future__ import annotations

import contextlib
import multiprocessing.spawn
import os
import re
import runpy
import shlex
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from torch.optim.optimizer import register_optimizer_step_pre_hook

from stepbench.core.cases.script import Script
from stepbench.core.paths import PACKAGE
from stepbench.worker.script import files, landlock, patches
from stepbench.worker.script.overlay import Overlay

Refuse = Callable[[str], NoReturn]

TRACKERS = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
}
# An argument in the script would overrule the variable.
TRACKER_ARGUMENTS: dict[str, dict[str, Any]] = {
    "wandb:init": {"mode": "disabled"},
    "swanlab:init": {"mode": "disabled"},
    "comet_ml:Experiment.__init__": {"disabled": True},
    "comet_ml:start": {"online": False},
}
HUB_WRITES = ("create_repo", "create_commit", "HfApi.create_repo", "HfApi.create_commit")
STARTS_PYTHON = re.compile(
    r"\bpython[\d.]*(\s+-\w)*\s+(?!\S*-packages/)\S+\.py\b|\btorchrun\s|\baccelerate launch\b"
)
OTHER_PROCESSES = (
    "the script trains in other processes, which is not covered; ask it for one device, or start its ranks with "
    "`torchrun --nproc-per-node N -m stepbench script train.py`"
)
UPLOADS = (
    "the script uploads to the Hugging Face Hub, where our few steps could replace a model; turn that off"
)
# In the scratch folder, a child's reason for refusing.
REFUSAL = "refusal.txt"


def silence_trackers() -> None:
    os.environ.update(TRACKERS)
    # TensorBoard then writes through Python, even beside TensorFlow.
    sys.modules["tensorboard.compat.notf"] = types.ModuleType("tensorboard.compat.notf")


def enter(scratch: Path, script: Script, refuse: Refuse | None = None) -> None:
    """Without `refuse`, this is a spawned child of the script's."""
    writable = [str(scratch / "tmp"), *_caches(), *script.writable]
    silence_trackers()
    (scratch / "tmp").mkdir(exist_ok=True)
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch / "tmp")
    landlock.allow_only([str(scratch), *writable, str(_user_cache()), "/dev", "/proc"])
    parent = os.getpid() if refuse else None

    def stop(reason: str) -> NoReturn:
        if refuse and os.getpid() == parent:
            refuse(reason)
        (scratch / "tmp" / REFUSAL).write_text(reason)
        os._exit(1)

    def forbid_training() -> None:
        register_optimizer_step_pre_hook(lambda *_: stop(OTHER_PROCESSES))

    def start_program(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        command = keywords.get("args") or arguments[-1 if usual.__name__ == "system" else 1]
        words = shlex.join(map(str, command)) if isinstance(command, list | tuple) else str(command)
        rank = (keywords.get("env") or os.environ).get("LOCAL_RANK")
        if STARTS_PYTHON.search(words) or rank != os.environ.get("LOCAL_RANK", rank and ""):
            stop(
                OTHER_PROCESSES if rank else "the script starts another Python script; time that one instead"
            )
        return usual(*arguments, **keywords)

    def local_store(usual: Any, store_uri: Any = None, artifact_uri: Any = None) -> Any:
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return usual((scratch / "tmp" / "mlruns").as_uri())

    def prepare_child(usual: Any, name: str) -> Any:
        boot = _OnArrival(runpy.run_path, str(PACKAGE / "boot.py"), None, "__mp_main__")
        return {**usual(name), "stepbench": (boot, _OnArrival(enter, scratch, script))}

    os.register_at_fork(after_in_child=forbid_training) if refuse else forbid_training()
    patches.wrap(
        {
            **{target: _with_arguments(forced) for target, forced in TRACKER_ARGUMENTS.items()},
            **{f"huggingface_hub.hf_api:{name}": lambda *_, **__: stop(UPLOADS) for name in HUB_WRITES},
            **dict.fromkeys(("subprocess:Popen.__init__", "os:system"), start_program),
            "mlflow.tracking._tracking_service.utils:_get_store": local_store,
            f"{multiprocessing.spawn.__name__}:get_preparation_data": prepare_child,
        }
    )
    files.redirect(Overlay(str(scratch / "files"), writable, script.links))


def refusal(scratch: Path) -> str | None:
    path = scratch / "tmp" / REFUSAL
    return path.read_text() if path.exists() else None


def _with_arguments(forced: dict[str, Any]) -> patches.Wrapper:
    return lambda usual, *arguments, **keywords: usual(*arguments, **keywords | forced)


class _OnArrival:
    """A call that is made where this is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def _caches() -> list[str]:
    """Of downloads and compiled kernels, which would otherwise be made again in every process."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    cache, home = _user_cache(), Path.home()
    hub = folder("HF_HOME", cache / "huggingface")
    folders = [
        Path(cache_dir()),  # it also sets its variable, so it stays where it is when TMPDIR moves
        folder("TORCH_HOME", cache / "torch") / "hub",
        folder("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"),
        *(folder(f"HF_{part.upper()}_CACHE", hub / part) for part in ("hub", "datasets", "xet", "modules")),
    ]
    for node, variable, default in (
        ("nvidiactl", "CUDA_CACHE_PATH", ".nv"),
        ("kfd", "MIOPEN_USER_DB_PATH", ".config/miopen"),
        ("kfd", "MIOPEN_CUSTOM_CACHE_DIR", ".cache/miopen"),
        *((node, "TRITON_CACHE_DIR", ".triton") for node in ("nvidiactl", "kfd", "dri")),
    ):
        folders += [folder(variable, home / default)] * Path("/dev", node).exists()
    for each in folders:
        with contextlib.suppress(OSError):
            each.mkdir(parents=True, exist_ok=True)
    return [str(each) for each in map(Path.resolve, folders) if not Path.cwd().is_relative_to(each)]
