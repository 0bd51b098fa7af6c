"""Runs a whole command as a user would, times it, and keeps what it printed."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLANTED = ROOT / "benchmarks/planted"
# It ends with its parent, however that ends.
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


@dataclass(frozen=True)
class Done:
    exit_code: int
    seconds: float
    printed: str
    log: Path

    def check(self) -> Done:
        if self.exit_code:
            sys.exit(f"{self.printed}\nSetting up a trial failed with exit {self.exit_code}: see {self.log}")
        return self


def python(
    words: Sequence[str], cwd: Path, log: Path, variables: Mapping[str, str], kernel_us: int | None = None
) -> Done:
    """With `kernel_us`, it runs on the fake GPU."""
    command = [sys.executable, *words]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src"), **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if kernel_us:
        command.insert(0, str(ROOT / "tests/fake-gpu/run"))
        environment["FAKE_GPU_KERNEL_US"] = str(kernel_us)
    with log.open("w") as file:
        print("$", shlex.join(command), file=file, flush=True)
        start = time.monotonic()
        done = subprocess.run(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
        seconds = time.monotonic() - start
    return Done(done.returncode, seconds, log.read_text(), log)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())]) as process:
        try:
            yield
        finally:
            process.kill()
