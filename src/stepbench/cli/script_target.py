"""A training script's command line, as a case."""

from __future__ import annotations

import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from stepbench.catalog.selection import Selection
from stepbench.cli.target import Target
from stepbench.core.cases.case import Case
from stepbench.core.cases.protocol import SCRIPT
from stepbench.core.cases.script import PREFIX, Script
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError
from stepbench.core.results.work import UNKNOWN

# For each of its processes. One that hangs should not take as long as a cold kernel cache may.
TIMEOUT = 300.0
OURS = re.compile(r"--(gate|against(-\w+)?|benchmark-(compare|autosave|json))(?==|$)")
LAUNCHERS = re.compile(r"torchrun|accelerate(\..*)?|deepspeed(\..*)?|torch\.distributed\.(run|launch)")
# The digest is saved, so it is slow to compute and too short to confirm a guess at a password.
DIGEST_ROUNDS, DIGEST_BYTES = 100_000, 4


def resolve(words: Sequence[str], writable: Sequence[str] = ()) -> Target:
    """`words` are what would follow `python`."""
    words = words[1:] if list(words[:1]) == ["--"] else words
    is_module = list(words[:1]) == ["-m"]
    if len(words) <= is_module:
        raise UsageError("name the script, as in `stepbench script train.py --epochs 3`")
    name, *arguments = words[is_module:]
    if LAUNCHERS.fullmatch(name):
        raise UsageError("give the script itself; for ranks, `torchrun OPTIONS -m stepbench script train.py`")
    if arguments[:1] == ["--"]:
        del arguments[0]
    elif misplaced := next(filter(None, map(OURS.match, arguments)), None):
        raise UsageError(
            f"put {misplaced[0]} before {name}; if it is the script's own, put -- right after {name}"
        )
    for folder in writable:
        if not Path(folder).is_dir():
            raise UsageError(f"--writable: {folder} is not a folder")
    path = _module_file(name) if is_module else _file(name)
    model = PREFIX + (name if is_module else Path(os.path.relpath(name)).as_posix())
    folders = tuple(str(Path(folder).resolve()) for folder in writable)
    spec = ModelSpec(
        model,
        str(path),
        script=Script(tuple(arguments), name if is_module else None, folders),
        import_paths=(str(Path.cwd() if is_module else path.parent),),
    )
    digest = hashlib.pbkdf2_hmac(
        "sha256", json.dumps(arguments).encode(), b"stepbench", DIGEST_ROUNDS, DIGEST_BYTES
    )
    case = Case(
        model,
        "train",
        precision=UNKNOWN,
        batch_size=0,
        params={"arguments": digest.hex()} if arguments else {},
        optimizer=str(SCRIPT.optimizer),
        allocator="system",
        protocol=SCRIPT.name,
    )
    return Target(Selection({"model": (model,)}), {case.name: (spec, case)})


def _file(name: str) -> Path:
    path = Path(name)
    if not path.is_file() or path.suffix not in (".py", ""):
        hint = "; leave out `python`" if path.name.startswith("python") else ""
        raise UsageError(f"{name} is not a Python file{hint}")
    return path.resolve()


def _module_file(name: str) -> Path:
    """Found without running any of its packages."""
    find, (top, *parts) = importlib.machinery.PathFinder.find_spec, name.split(".")
    spec = find(top, [str(Path.cwd())]) or (importlib.util.find_spec(top) if top.isidentifier() else None)
    for part in parts:
        spec = spec and find(part, list(spec.submodule_search_locations or ()))
    if spec and spec.submodule_search_locations is not None:
        spec = find("__main__", list(spec.submodule_search_locations))
    if not (spec and spec.origin and Path(spec.origin).is_file()):
        raise UsageError(f"-m: there is no module {name} that can be run")
    return Path(spec.origin).resolve()
