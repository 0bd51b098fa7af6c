"""Runs a script as Python would, on the main thread."""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib.machinery
import os
import re
import runpy
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages import failures
from stepbench.worker import seeds
from stepbench.worker.counting.memory import Baseline
from stepbench.worker.script import sandbox
from stepbench.worker.script.steps import Step, Steps

DENIED = re.compile(r"Permission denied|readonly database|unable to open database|above 1 GiB")


class Ended(Exception):
    """The script came to its end."""


class Restart(Exception):
    """The script sets variables before it imports torch, which this process has done already."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables


def preload(spec: ModelSpec) -> None:
    """The imports of installed libraries that the file begins with, which can take many seconds."""
    Baseline.take()
    sandbox.silence_trackers()
    own = [*spec.import_paths, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    with contextlib.suppress(Exception):  # the script will meet it too
        for statement in ast.parse(Path(spec.path).read_bytes()).body:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            if not isinstance(statement, ast.Import | ast.ImportFrom) or vars(statement).get("level"):
                return
            names = [getattr(statement, "module", alias.name).partition(".")[0] for alias in statement.names]
            if not all(_is_installed(name, own) for name in names):
                return
            exec(compile(ast.Module([statement], []), spec.path, "exec"), {})


def _is_installed(name: str, own: list[str]) -> bool:
    find = importlib.machinery.PathFinder.find_spec
    if find(name, own):
        return False
    spec = find(name)
    return name in sys.stdlib_module_names or "-packages" in str(spec and spec.origin)


class Program:
    def __init__(self, spec: ModelSpec, scratch: Path, may_restart: bool) -> None:
        assert spec.script
        self._spec, self._script, self._scratch, self._may_restart = spec, spec.script, scratch, may_restart
        self.steps = Steps(lambda step: self._listener.send(step))

    def run(self, listener: Generator[Any, Step | None, Any]) -> NoReturn:
        """`listener` is sent the steps, and the script goes on when it yields. The script's end is thrown into it."""
        self._listener, process = listener, os.getpid()
        try:
            self._execute()
            end: Exception = Ended()
        except SystemExit as exit:
            print(exit.code, file=sys.__stderr__) if isinstance(exit.code, str) else None
            code = exit.code if isinstance(exit.code, int) else 1
            end = self._failure("error", f"exited with code {code}") if exit.code else Ended()
        except BaseException as error:
            end = self._explained(error)
        if os.getpid() != process:
            os._exit(0)
        self._stop(UsageError(reason) if (reason := sandbox.refusal(self._scratch)) else end)

    def _execute(self) -> None:
        spec, script = self._spec, self._script
        sandbox.enter(self._scratch, script, lambda reason: self._stop(UsageError(reason)))
        self.steps.install()
        os.register_at_fork(after_in_child=self.steps.mute)
        sys.argv[:], sys.path[:0] = [spec.path, *script.arguments], spec.import_paths
        with seeds.seeded(int(os.environ.get("RANK", "0"))):
            if self._may_restart:
                self._watch_for_torch()
            if script.module:
                runpy.run_module(script.module, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(spec.path, run_name="__main__")

    def _watch_for_torch(self) -> None:
        usual, before = builtins.__import__, dict(os.environ)

        def importing(name: str, *arguments: Any, **keywords: Any) -> Any:
            if name.partition(".")[0] == "torch" and builtins.__import__ is importing:
                builtins.__import__ = usual
                if changed := dict(os.environ.items() - before.items()):
                    self._stop(Restart(changed))
            return usual(name, *arguments, **keywords)

        builtins.__import__ = importing

    def _stop(self, reason: Exception) -> NoReturn:
        """The script is not unwound, so that none of its last deeds are done."""
        while True:
            self._listener.throw(reason)

    def _explained(self, error: BaseException) -> CaseFailed:
        """The error's own text may quote the arguments, so it is only shown."""
        print(failures.users_traceback(error), end="", file=sys.__stderr__)
        if failures.is_out_of_memory(error):
            return self._failure("oom", "ran out of memory")
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self._spec.path]
        place = f" from {Path(self._spec.path).name}:{lines[-1]}" if lines else ""
        remedy = "; to let it write in a folder, give --writable" if DENIED.search(str(error)) else ""
        return self._failure("error", f"raised {type(error).__name__}{place}{remedy}")

    def _failure(self, status: Any, what: str) -> CaseFailed:
        return CaseFailed(status, f"the script {what}", output())


def output() -> str:
    """The end of what this process has printed."""
    with open(2, "rb", closefd=False) as log:
        return failures.tail(log)
