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
from stepbench.core.messages.failures import tail
from stepbench.core.paths import PACKAGE
from stepbench.core.results.environment import Environment
from stepbench.launch.workers.child import Child
from stepbench.launch.workers.process import InProcessWorker, ProcessWorker, Worker, last_words

# For importing torch from a cold network disk, and for questions that run no model.
START_SECONDS = 300.0


class ForkServer:
    """A process that has imported torch and has not touched a device, so that forking it is quick and safe."""

    def __init__(self, control: socket.socket, log: IO[bytes], child: Child | None = None) -> None:
        """Without a `child`, it is a worker that serves as a template."""
        self._control, self._log, self._child = control, log, child
        self._control.settimeout(START_SECONDS)
        self._ready = False

    @classmethod
    def start(cls, command: list[str], environment: dict[str, str], cwd: Path | None) -> ForkServer:
        control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the server
        with far_end:
            child = Child(
                [*command, str(far_end.fileno())],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_end.fileno()],
            )
        return cls(control, log, child)

    @property
    def has_ended(self) -> bool:
        return self._child is not None and self._child.process.poll() is not None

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
        if self._child:
            self._child.end()
            self._log.close()


class ForkedWorker(ProcessWorker):
    def __init__(self, control: socket.socket, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._control = control

    def as_template(self) -> ForkServer:
        """It answers no call until that is closed."""
        self.send("serve")
        return ForkServer(self._control, self._log)

    def close(self) -> None:
        self._control.close()
        super().close()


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
        self.variables = {"PYTHONHASHSEED": "0", **os.environ, **variables}
        self.variables.pop("PYTEST_CURRENT_TEST", None)
        # macOS's frameworks are not safe to fork, and Windows cannot.
        self.forks = sys.platform == "linux" and self.variables.get("STEPBENCH_START") != "spawn"
        self.forks &= not in_process
        self._server: ForkServer | None = None
        self._host: Launcher | None = None
        """Whose server it shares."""
        self.templates: dict[tuple[ModelSpec, Case], ForkServer | Exception | None] = {}
        """For each case that is preloaded: what forks its workers, or why it failed, or None if nothing may."""
        self.for_script: Launcher | None = None
        """With the variables that the script sets before it imports torch."""

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Begin importing torch, without waiting for it."""
        if self._server and self._server.has_ended:
            self.close()
        if self.forks and not (self._server or self._host):
            self._server = ForkServer.start(self._command, self.variables, self.cwd)

    def start_beside(self, other: Launcher) -> bool:
        """Whether it shares that server, as it may if only the path and the folder differ. That saves time and bias."""
        differing = {name for name, _ in self.variables.items() ^ other.variables.items()}
        if self.forks and other.forks and self.python == other.python and differing <= {"PYTHONPATH", "PWD"}:
            self._host = other
        self.start()
        return self._host is not None

    def close(self) -> None:
        if self.for_script:
            self.for_script.close()
        if self._server:
            self._server.close()
            self._server = None

    @contextlib.contextmanager
    def worker(
        self,
        case: Case | None = None,
        cores: Sequence[int] = (),
        libraries: Sequence[str] = (),
        template: ForkServer | None = None,
        timeout: float | None = None,
    ) -> Iterator[Worker]:
        timeout = timeout or (self.timeout if case else START_SECONDS)
        worker = (
            self._fork(template, case, (), timeout)
            if template
            else self._new_worker(case, libraries, timeout)
        )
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

    def run_module(self, name: str, arguments: Sequence[str], variables: Mapping[str, str]) -> str:
        """What `python -m` prints. A server that is running spares it the import of torch."""
        if self._server or self._host:
            with self.worker(timeout=self.timeout) as worker:
                return str(
                    worker.call("run_module", name=name, arguments=list(arguments), variables=variables)
                )
        streams: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "errors": "replace",
        }
        command = [self.python, "-m", name, *arguments]
        with Child(command, cwd=self.cwd, env={**self.variables, **variables}, **streams) as child:
            try:
                return str(child.process.communicate(timeout=self.timeout)[0])
            except subprocess.TimeoutExpired:
                raise CaseFailed("timeout", f"no result within {self.timeout:g} s") from None

    def describe(self, spec: ModelSpec) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = self.ask("describe", spec=asdict(spec))
        except CaseFailed as failure:
            raise UsageError(f"{spec.name}: {failure.reason}") from None
        return answer

    def _new_worker(self, case: Case | None, libraries: Sequence[str], timeout: float) -> Worker:
        if self.in_process:
            return InProcessWorker(self.raw_errors)
        if self._host:
            with contextlib.ExitStack() as unless_entered:
                worker = self._host._new_worker(case, libraries, timeout)
                unless_entered.callback(worker.close)
                path, cwd = self.variables.get("PYTHONPATH", ""), self.cwd and str(self.cwd)
                if worker.call("enter", python_path=path, cwd=cwd):
                    unless_entered.pop_all()
                    return worker
            self._host = None
        self.start()
        try:
            return (
                self._fork(self._server, case, libraries, timeout)
                if self._server
                else self._spawn(case, timeout)
            )
        except BaseException:
            self.close()
            raise

    def _fork(
        self, server: ForkServer, case: Case | None, libraries: Sequence[str], timeout: float
    ) -> Worker:
        log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the worker
        (worker_reads, requests), (replies, worker_writes) = os.pipe(), os.pipe()
        pipes = os.fdopen(requests, "w"), os.fdopen(replies)
        control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            pid = server.fork([worker_reads, worker_writes, log.fileno(), far_end.fileno()], libraries)
        except BaseException:
            for file in (*pipes, log, control):
                file.close()
            raise
        finally:
            far_end.close()
            os.close(worker_reads)
            os.close(worker_writes)
        return ForkedWorker(control, pid, pipes, log, lambda: server.poll(pid), timeout, case)

    def _spawn(self, case: Case | None, timeout: float) -> Worker:
        log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the worker
        pipe = subprocess.PIPE
        child = Child(
            self._command, env=self.variables, cwd=self.cwd, stdin=pipe, stdout=pipe, stderr=log, text=True
        )
        requests, replies = child.process.stdin, child.process.stdout
        assert requests and replies

        def poll() -> int | None:
            if child.process.poll() is not None:
                child.end()
            return child.process.returncode

        return ProcessWorker(child.pid, (requests, replies), log, poll, timeout, case)
