"""A worker's time limit, and the end of every process that was started."""

import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

from stepbench.launch.workers import process
from stepbench.launch.workers.child import Child

# Leaves a process in its group, and an orphan with a session and an environment of its own.
FAMILY = "sleep 600 & echo $!; (env -i setsid sleep 600 & echo $!); echo $$"
SUPERVISOR = """
import sys
from stepbench.launch.workers.child import Child
with Child(["sh", "-c", sys.argv[1]]) as child:
    child.process.wait()
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans over")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@linux_only
@pytest.mark.parametrize("last", ["wait", "kill -STOP 0"])
def test_nothing_outlives_a_supervisor_that_is_killed(last):
    command = [sys.executable, "-c", SUPERVISOR, f"{FAMILY}; {last}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as supervisor:
        pids = [int(supervisor.stdout.readline()) for _ in range(3)]
        assert all(map(is_running, pids))
        supervisor.kill()
    deadline = time.monotonic() + 60
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@linux_only
@pytest.mark.parametrize(("last", "code"), [("exit 3", 3), ("kill -TERM $$", -15), ("kill -KILL $$", -9)])
def test_a_command_keeps_its_exit_code_and_leaves_nothing_running(last, code):
    with Child(["sh", "-c", f"{FAMILY}; {last}"], stdout=subprocess.PIPE) as child:
        pids = list(map(int, child.process.communicate()[0].split()))
    assert (child.process.returncode, child.pid) == (code, pids[-1]) and not any(map(is_running, pids))
    with pytest.raises(FileNotFoundError):
        Child(["/no/such/command"])


def test_time_stopped_by_ctrl_z_is_not_the_cases(monkeypatch):
    """An hour passes between any two readings of the clock, and the reply comes after the first wait."""
    monkeypatch.setattr(process.time, "monotonic", itertools.count(step=3600.0).__next__)
    read, write = os.pipe()
    with (
        os.fdopen(write, "w") as replies,
        tempfile.TemporaryFile("w") as requests,
        tempfile.TemporaryFile() as log,
    ):
        reply = threading.Timer(
            1.2 * process.POLL_SECONDS, lambda: print('{"result": 1}', file=replies, flush=True)
        )
        worker = process.ProcessWorker(0, (requests, os.fdopen(read)), log, lambda: None, 600, None)
        worker.pid = None  # so that nothing can be signalled
        reply.start()
        assert worker.call("measure") == 1
