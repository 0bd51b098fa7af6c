"""Starts a process that cannot outlive this one. Nor can anything that it starts."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

REAPER = Path(__file__).with_name("reaper.py")
# A process stuck in a driver can outlast SIGKILL; the sweep must not wait for ever.
KILL_WAIT_SECONDS = 30.0


class Child:
    """Takes Popen's options. `pid` is the command's, which leads a process group."""

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any) -> None:
        self._lifeline, far_end = socket.socketpair()
        with far_end:
            if sys.platform == "win32":
                self.process = subprocess.Popen(command, **options)
                self.pid = self.process.pid
                return
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(REAPER), str(far_end.fileno()), *command],
                pass_fds=[far_end.fileno(), *pass_fds],
                start_new_session=True,  # Ctrl-C is for the supervisor to handle
                **options,
            )
        try:
            self.pid = int(self._lifeline.recv(32) or -errno.ECHILD)
            if self.pid < 0:
                raise OSError(-self.pid, os.strerror(-self.pid), command[0])
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            pipe.close()

    def end(self) -> None:
        """Returns once it has gone, with all that it started."""
        with self._lifeline, contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_RDWR)  # a fork of this process may hold it open too
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_WAIT_SECONDS)
