"""A script that runs a command, and kills all that it started once it or the supervisor has ended.

    python reaper.py DESCRIPTOR COMMAND...

The descriptor is a socket to the supervisor. It carries the command's process id, or minus the error number if
it could not start. The kernel closes its other end however the supervisor dies, SIGKILL included.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import resource
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36


def main(lifeline: int, command: list[str]) -> None:
    if sys.platform == "linux":  # orphans then become our children, even those in a session of their own
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        pid = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        os.write(lifeline, b"-%d" % (error.errno or 1))
        return
    with contextlib.suppress(OSError):  # the supervisor may have ended already
        os.write(lifeline, b"%d" % pid)
    # Only the command may hold its pipes, so that their readers see its end.
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {lifeline}:  # noqa: PTH208 - pathlib loads slowly
        with contextlib.suppress(OSError):
            os.close(descriptor)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: _kill(-pid))
    _thread.start_new_thread(_kill_at_hangup, (lifeline, pid))
    while (ended := os.wait())[0] != pid:
        pass
    _kill(-pid)
    _kill_orphans()
    _exit_as(os.waitstatus_to_exitcode(ended[1]))


def _kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _kill_at_hangup(lifeline: int, pid: int) -> None:
    with contextlib.suppress(OSError):
        os.read(lifeline, 1)
    _kill(pid)


def _kill_orphans() -> None:
    """Each one that dies hands its own children over, so this goes on until there is none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
                with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                    if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                        _kill(int(name))
            os.wait()


def _exit_as(code: int) -> None:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
