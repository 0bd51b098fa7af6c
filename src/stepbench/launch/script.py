"""Starts a training script in a worker, with a scratch folder that takes what it writes."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from stepbench.core.errors import CaseFailed
from stepbench.launch.workers.launcher import Launcher
from stepbench.launch.workers.process import Worker

Start = Callable[[Launcher], contextlib.AbstractContextManager[Worker]]


@contextlib.contextmanager
def at_first_step(launcher: Launcher, start: Start, job: dict[str, Any]) -> Iterator[Worker]:
    with contextlib.ExitStack() as alive:
        while True:
            scratch = alive.enter_context(tempfile.TemporaryDirectory("", "stepbench-", None, True))
            worker = alive.enter_context(start(launcher.for_script or launcher))
            try:
                variables = worker.call(
                    "start_script", job=job, scratch=scratch, may_restart=not launcher.for_script
                )
            except CaseFailed as failure:
                if failure.status != "timeout":
                    raise
                reason = f"the script took no training step within {launcher.timeout:g} s"
                raise CaseFailed(
                    "timeout", f"{reason}; if it is only slow to start, raise --case-timeout", failure.detail
                ) from None
            if not variables:
                break
            alive.close()
            launcher.for_script = Launcher(
                launcher.python, launcher.variables | variables, launcher.timeout, cwd=launcher.cwd
            )
        yield worker
