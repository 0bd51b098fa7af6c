"""Makes fresh worker processes for one interpreter and environment."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from stepbench.core import wire
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT
from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.paths import PACKAGE
from stepbench.core.results.environment import Environment
from stepbench.launch.workers.child import Child
from stepbench.launch.workers.process import InProcessWorker, ProcessWorker, Worker, last_words, tail

# For importing torch from a cold network disk, and for questions that run no model.
START_SECONDS = 300.0


class ForkServer:
    """A process that has imported torch and has not touched a device, so that forking it is quick and safe."""

    def __init__(self, command: list[str], environment: dict[str, str], cwd: Path | None) -> None:
        self._control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the server
        with far_end:
            self.child = Child(
                [*command, str(far_end.fileno())],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far_end.fileno()],
            )
        self._ready = False

    def fork(self, descriptors: list[int], libraries: Sequence[str]) -> int:
        try:
            if not self._ready:
                self._ready = self._receive() == "ready"
            socket.send_fds(self._control, [json.dumps(libraries).encode()], descriptors)
            return int(self._receive())
        except (OSError, ValueError):
            output = tail(self._log)
            raise CaseFailed("crashed", last_words(output) or "its worker did not start", output) from None

    def poll(self, pid: int) -> int | None:
        try:
            self._control.send(str(pid).encode())
            code: int | None = self._receive()
        except (OSError, ValueError):
            return -9  # the server has died, and Linux has killed its workers
        return code

    def _receive(self) -> Any:
        try:
            return json.loads(self._control.recv(4096))
        except KeyboardInterrupt:
            self.close()  # the reply is still on its way, and would be taken for the next one's
            raise

    def close(self) -> None:
        self._control.close()
        self.child.end()
        self._log.close()


class Launcher:
    def __init__(
        self,
        python: str = sys.executable,
        variables: Mapping[str, str] = {},
        timeout: float = DEFAULT_CASE_TIMEOUT,
        in_process: bool = False,
        cwd: Path | None = None,
    ) -> None:
        self.python, self.timeout, self.in_process, self.cwd = python, timeout, in_process, cwd
        self.raw_errors = False
        """Let a model's exception through in this process, for a debugger."""
        self._command = [python, "-u", str(PACKAGE / "boot.py")]
        # Otherwise the order of a set of strings, and any answer that follows from it, differs between sides.
        self._variables = {"PYTHONHASHSEED": "0", **os.environ, **variables}
        # macOS's frameworks are not safe to fork, and Windows cannot.
        self._forks = sys.platform == "linux" and self._variables.get("STEPBENCH_START") != "spawn"
        self._server: ForkServer | None = None

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Begin importing torch, without waiting for it."""
        if self._server and self._server.child.process.poll() is not None:
            self.close()
        if self._forks and not self.in_process and self._server is None:
            self._server = ForkServer(self._command, self._variables, self.cwd)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    @contextlib.contextmanager
    def worker(
        self, case: Case | None = None, cores: Sequence[int] = (), libraries: Sequence[str] = ()
    ) -> Iterator[Worker]:
        worker = self._new_worker(case, libraries)
        try:
            if cores:
                worker.call("pin", cores=list(cores))
            yield worker
        finally:
            worker.close()

    @cached_property
    def environment(self) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = self.ask("environment")
        except OSError as error:
            raise UsageError(f"cannot run {self.python}: {error.strerror}") from None
        except CaseFailed as failure:
            raise UsageError(f"{self.python} cannot run torch: {failure.reason}") from None
        return answer

    @cached_property
    def machine(self) -> Environment:
        return wire.from_json(Environment, self.environment)

    def ask(self, name: str, /, **arguments: Any) -> Any:
        with self.worker() as worker:
            return worker.call(name, **arguments)

    def describe(self, spec: ModelSpec) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = self.ask("describe", spec=asdict(spec))
        except CaseFailed as failure:
            raise UsageError(f"{spec.name}: {failure.reason}") from None
        return answer

    def _new_worker(self, case: Case | None, libraries: Sequence[str]) -> Worker:
        if self.in_process:
            return InProcessWorker(self.raw_errors)
        timeout = self.timeout if case else START_SECONDS
        log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the worker
        self.start()
        return (
            self._fork(self._server, log, timeout, case, libraries)
            if self._server
            else self._spawn(log, timeout, case)
        )

    def _fork(
        self, server: ForkServer, log: IO[bytes], timeout: float, case: Case | None, libraries: Sequence[str]
    ) -> Worker:
        (worker_reads, requests), (replies, worker_writes) = os.pipe(), os.pipe()
        pipes = os.fdopen(requests, "w"), os.fdopen(replies)
        try:
            pid = server.fork([worker_reads, worker_writes, log.fileno()], libraries)
        except BaseException:
            for file in (*pipes, log):
                file.close()
            self.close()
            raise
        finally:
            os.close(worker_reads)
            os.close(worker_writes)
        return ProcessWorker(pid, pipes, log, lambda: server.poll(pid), timeout, case)

    def _spawn(self, log: IO[bytes], timeout: float, case: Case | None) -> Worker:
        pipe = subprocess.PIPE
        child = Child(
            self._command, env=self._variables, cwd=self.cwd, stdin=pipe, stdout=pipe, stderr=log, text=True
        )
        requests, replies = child.process.stdin, child.process.stdout
        assert requests and replies

        def poll() -> int | None:
            if child.process.poll() is not None:
                child.end()
            return child.process.returncode

        return ProcessWorker(child.pid, (requests, replies), log, poll, timeout, case)
