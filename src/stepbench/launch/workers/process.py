"""Talks to one worker process, and says what became of it."""

from __future__ import annotations

import contextlib
import json
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Protocol

from stepbench.core.cases.case import Case
from stepbench.core.errors import CaseFailed, UsageError
from stepbench.core.messages import failures, lifetime
from stepbench.core.messages.failures import tail
from stepbench.launch.workers.child import KILL_WAIT_SECONDS

POLL_SECONDS = 0.5
INTERRUPT_SECONDS = 1.0
ASLEEP = (b"S", b"D")
STOP_LOOKS, STOP_SECONDS = 100, 1e-5


class Worker(Protocol):
    pid: int | None

    def call(self, name: str, /, **arguments: Any) -> Any: ...

    def send(self, name: str, /, **arguments: Any) -> None: ...

    def receive(self) -> Any: ...

    def pause(self, paused: bool) -> None: ...

    def tear_down(self) -> None: ...

    def close(self) -> None: ...


def raise_failure(failure: CaseFailed) -> None:
    raise (UsageError(failure.reason) if isinstance(failure, failures.Refused) else failure) from None


def last_words(output: str) -> str:
    """The last line that the worker printed itself, before any stack dump."""
    own = output.partition("Fatal Python error")[0].strip()
    return own.splitlines()[-1][:200] if own else ""


class ProcessWorker:
    """`timeout` limits the total time that calls may take."""

    def __init__(
        self,
        pid: int,
        pipes: tuple[IO[str], IO[str]],
        log: IO[bytes],
        poll: Callable[[], int | None],
        timeout: float,
        case: Case | None,
    ) -> None:
        self.pid: int | None = pid
        self._requests, self._log, self._poll = pipes[0], log, poll
        self._timeout = self._left = timeout
        self._case = case
        self._exit: int | None = None
        self._oom_kills = _oom_kills()
        self._reply: str | None = None
        self._owes_reply = False
        self._unpolled = 0.0
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(pipes[1],), daemon=True).start()

    def call(self, name: str, /, **arguments: Any) -> Any:
        self.send(name, **arguments)
        return self.receive()

    def send(self, name: str, /, **arguments: Any) -> None:
        self._owes_reply = name != "serve"
        with contextlib.suppress(OSError):  # a dead worker is found out by waiting for its reply
            print(json.dumps({"call": name, "arguments": arguments}), file=self._requests, flush=True)

    def has_replied(self, seconds: float) -> bool:
        """Waits for at most that long."""
        if self._reply is None:
            start = time.monotonic()
            with contextlib.suppress(queue.Empty):
                self._reply = self._replies.get(timeout=max(0.0, min(seconds, self._left)))
            # A longer wait than was asked for is this process stopped, as by Ctrl-Z, and not the case's time.
            waited = min(time.monotonic() - start, 2 * POLL_SECONDS)
            self._left, self._unpolled = self._left - waited, self._unpolled + waited
        if self._reply is not None:
            return True
        if self._unpolled >= POLL_SECONDS:
            self._unpolled = 0.0
            if self._wait(0) is not None:  # something that it started still holds the pipe
                raise self._death()
        if self._left <= 0:
            raise self._hang()
        return False

    def receive(self) -> Any:
        while not self.has_replied(POLL_SECONDS):
            pass
        line, self._reply = self._reply or "", None
        if not line.endswith("\n"):
            raise self._death()
        self._owes_reply = False
        reply = json.loads(line)
        if "failure" in reply:
            raise_failure(failures.decode(*reply["failure"]))
        return reply["result"]

    def is_asleep(self, wholly: bool) -> bool:
        """Whether its main thread, or each of them, is waiting for anything but a core. Linux only."""
        if _state(self.pid, self.pid) not in ASLEEP:
            return False
        threads = Path(f"/proc/{self.pid}/task").glob("*") if wholly else ()
        return all(_state(self.pid, thread.name) in ASLEEP for thread in threads)

    def stop(self) -> None:
        """Waits until it has. Its main thread needs a core for that, and until then the others go on. Linux only."""
        self.pause(True)
        for _ in range(STOP_LOOKS):
            if _state(self.pid, self.pid) != b"R":
                return
            time.sleep(STOP_SECONDS)

    def tear_down(self) -> None:
        """Lets a test's fixtures end. A call that is still running is interrupted first, as by Ctrl-C."""
        if self.pid is None or self._exit is not None or (self._owes_reply and sys.platform == "win32"):
            return
        self.pause(False)
        if self._owes_reply:
            self._left = INTERRUPT_SECONDS
            with contextlib.suppress(CaseFailed, UsageError):
                if not self.has_replied(0):
                    lifetime.signal_process(self.pid, signal.SIGINT)
                self.receive()
        if not self._owes_reply:
            self._left = self._timeout
            self.call("tear_down")

    def pause(self, paused: bool) -> None:
        """A paused worker's idle threads cannot spin on the cores that the other side is timed on."""
        if sys.platform != "win32" and self.pid is not None:
            lifetime.signal_group(self.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def close(self) -> None:
        """Returns once the worker has gone, so that the next case has the device to itself."""
        if self.pid is not None:
            if self._exit is None:
                _kill_descendants(self.pid)
            lifetime.kill_group(self.pid)
            self._wait(KILL_WAIT_SECONDS)
            self.pid = None
        with contextlib.suppress(OSError):
            self._requests.close()
        self._log.close()

    def _read(self, replies: IO[str]) -> None:
        with replies:
            for line in replies:
                self._replies.put(line)
        self._replies.put("")

    def _wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while self._exit is None:
            self._exit = self._poll()
            if time.monotonic() >= deadline:
                break
            time.sleep(0.002)
        return self._exit

    def _death(self) -> CaseFailed:
        code, output = self._wait(KILL_WAIT_SECONDS), tail(self._log)
        reason = f"the worker {lifetime.describe_exit(code)}"
        if code == -9 and _oom_kills() > self._oom_kills:
            return CaseFailed("oom", f"out of memory: {reason}; {failures.smaller_batch(self._case)}", output)
        if code == -9:
            reason += f", often for lack of memory ({failures.smaller_batch(self._case)})"
        return CaseFailed("crashed", reason + self._said(output), output)

    def _said(self, output: str) -> str:
        """A reason is saved, and a script's output may quote its arguments."""
        words = "" if self._case and self._case.is_script else last_words(output)
        return words and f"; its last output: {words}"

    def _hang(self) -> CaseFailed:
        output = tail(self._log)
        if sys.platform != "win32" and self.pid is not None:
            lifetime.signal_process(self.pid, signal.SIGURG)  # it dumps its stack
            time.sleep(0.2)
        reason = f"no result within {self._timeout:g} s; if it is only slow, raise --case-timeout"
        return CaseFailed("timeout", reason + self._said(output), tail(self._log))


def _state(pid: int | None, thread: int | str | None) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb", 0) as stat:  # noqa: PTH123
        return stat.read().rpartition(b")")[2][1:2]
    return b""


def _kill_descendants(pid: int) -> None:
    """Those that left its process group would share the machine with later cases."""
    try:
        import psutil
    except ImportError:  # a stock GPU image lacks it, and there they end with the server
        return
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


class InProcessWorker:
    """Runs calls in this process, for pdb and cProfile. Nothing protects against a crash or a hang."""

    pid: int | None = None

    def __init__(self, raw_errors: bool = False, bench: Any = None) -> None:
        """`bench` is a case that this process has already prepared."""
        from stepbench.worker.session import Session

        self._session = Session(bench)
        self._raw_errors = raw_errors

    def call(self, name: str, /, **arguments: Any) -> Any:
        try:
            return getattr(self._session, name)(**arguments)
        except Exception as error:
            failure = failures.classify(error, self._session.case)
            if self._raw_errors and failure.detail and failure.status == "error":
                raise
            raise_failure(failure)

    def send(self, name: str, /, **arguments: Any) -> None:
        self._reply = self.call(name, **arguments)

    def receive(self) -> Any:
        return self._reply

    def pause(self, paused: bool) -> None:
        """It runs only while it is called."""

    def tear_down(self) -> None:
        self.call("tear_down")

    def close(self) -> None:
        from stepbench.worker.step import model_file

        del self._session
        model_file.tear_down()
