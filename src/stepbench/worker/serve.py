"""The worker's side of the pipes: a loop that answers calls, and a server that forks such workers."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from stepbench.core.collector import collector_paused
from stepbench.core.messages import failures, lifetime

if TYPE_CHECKING:
    from stepbench.worker.script.program import Program


def work(requests: TextIO, replies: TextIO, control: int | None = None) -> NoReturn:
    """Given a `control` socket, it can be told to serve as a template: to fork workers with all that it has loaded."""
    lifetime.end_with_parent()
    faulthandler.enable()
    if sys.platform != "win32":
        faulthandler.register(signal.SIGURG)  # a training script may take SIGUSR1 as its cue to requeue
    pending: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(requests, pending), daemon=True).start()
    answers = _answers(pending, replies, lambda: _serve(control or -1, [requests.fileno(), replies.fileno()]))
    next(answers).run(answers)


def _answers(
    pending: queue.SimpleQueue[str], replies: TextIO, serve: Callable[[], None]
) -> Generator[Program, Any, NoReturn]:
    """Only a script's calls yield: first the script, and then whenever it is to go on."""
    from stepbench.worker.script.session import ScriptSession
    from stepbench.worker.session import Session

    session: Any = Session(own_process=True)
    while True:
        request = json.loads(pending.get())
        try:
            if request["call"] == "serve":
                serve()
                continue
            if request["call"] == "start_script":
                session = ScriptSession()
            result = getattr(session, request["call"])(**request["arguments"])
            reply = json.dumps({"result": (yield from result) if isinstance(result, Generator) else result})
        except BaseException as error:  # a model's sys.exit() is its own failure
            failure = failures.classify(error, session.case)
            reply = json.dumps({"failure": failures.encode(failure)})
        if (coverage := sys.modules.get("coverage")) and (measuring := coverage.Coverage.current()):
            measuring.save()  # a worker is killed, so it cannot save at its exit
        replies.write(reply + "\n")  # a script may have replaced print
        replies.flush()


def _read(requests: TextIO, pending: queue.SimpleQueue[str]) -> None:
    """In a thread, so that the supervisor's end is noticed in the middle of a step too."""
    for line in requests:
        pending.put(line)
    lifetime.kill_group(os.getpid())


def work_on_standard_streams() -> NoReturn:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a model prints must not reach the replies
    work(requests, replies)


def serve(descriptor: int) -> NoReturn:
    with collector_paused():  # collections would take a quarter of the imports' time
        importlib.import_module("stepbench.worker.session")
        importlib.import_module("stepbench.worker.script.session")
        _preload("torch._dynamo")  # optimizers and the FLOP counter import it, which takes seconds
    try:
        _serve(descriptor, [])
    finally:
        os._exit(0)


def _serve(descriptor: int, private: list[int]) -> None:
    """Fork a worker for each request, until the supervisor hangs up; then kill those that are left."""
    from stepbench.worker.forking import SAFE_TO_PRELOAD

    control = socket.socket(fileno=descriptor)
    children: set[int] = set()
    reply: Any = "ready"
    try:
        while True:
            control.send(json.dumps(reply).encode())
            message, descriptors, _, _ = socket.recv_fds(control, 4096, 4)
            if not message:
                break
            if descriptors:
                for name in set(json.loads(message)) & set(SAFE_TO_PRELOAD):
                    _preload(name)
                reply = _fork(control, descriptors, private)
                children.add(reply)
            else:
                reply = _poll(int(message), children)
    except ConnectionError:  # it hung up before it had read the last reply
        pass
    finally:
        for pid in children:
            lifetime.kill_group(pid)


def _preload(name: str) -> None:
    with contextlib.suppress(Exception):  # the models that need it will report it
        importlib.import_module(name)
    gc.freeze()  # collections in a worker would otherwise copy every inherited page


def _poll(pid: int, children: set[int]) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    if not ended:
        return None
    lifetime.kill_group(pid)
    children.discard(pid)
    return os.waitstatus_to_exitcode(status)


def _fork(control: socket.socket, descriptors: list[int], private: list[int]) -> int:
    pid = os.fork()
    if pid:
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # on both sides, so that it holds before either goes on
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        os.setpgid(0, 0)
        control.close()
        requests, replies, log, *own_control = descriptors
        for descriptor in private:
            os.dup2(log, descriptor, inheritable=False)  # closed, its number could be closed a second time
        os.dup2(log, 1)
        os.dup2(log, 2)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        work(os.fdopen(requests), os.fdopen(replies, "w"), *own_control)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> NoReturn:
    if sys.argv[1:]:
        serve(int(sys.argv[1]))
    work_on_standard_streams()
