"""The second step: runs the benchmarks, and fails unless pytest and the saved run both say that they passed."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import workflow
from annotate import annotate
from workflow import FAILED, StepError

EXIT_CODES = {
    1: "a test failed",
    2: "it was interrupted, or could not collect the tests",
    3: "an internal error",
    4: "a wrong option, no baseline, or no benchmark",
    5: "no benchmark ran",
}


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="stepbench-", dir=os.environ.get("RUNNER_TEMP"))).absolute()
    saved, comment = folder / "run.json", folder / "comment.md"
    workflow.enter_working_directory()
    arguments = _arguments()
    with workflow.commands_stopped():
        _install(folder)
        code = _python("pytest", *arguments, f"--benchmark-json={saved}")
        if saved.exists():
            _python("stepbench", "report", str(saved), f"--comment={comment}")
    run = json.loads(saved.read_bytes()) if saved.exists() else {}
    failure = _failure(code, run)
    comment.write_text(_with_result(comment, failure), encoding="utf-8")
    workflow.set_output("comment", comment)
    if run:
        workflow.set_output("run", saved)
        annotate(run)
    return 1 if failure else 0


def _arguments() -> list[str]:
    """A later `-m` of the user's replaces ours."""
    if not (limits := _words("gate")):
        raise StepError("gate: give at least one limit, such as 5%")
    against = workflow.given("against")
    saved = ["--benchmark-compare", "--benchmark-autosave"]
    labels = {label["name"].casefold() for label in workflow.pull_request().get("labels", ())}
    return [
        *("-m", "stepbench"),
        *(saved if against == "saved" else [f"--stepbench-against={against}"]),
        *(f"--stepbench-gate={limit}" for limit in limits),
        *(["--stepbench-accept"] if workflow.given("accept-label").casefold() in labels else []),
        *_words("args"),
    ]


def _words(name: str) -> list[str]:
    try:
        return shlex.split(workflow.given(name))
    except ValueError as error:
        raise StepError(f"{name}: {error}") from None


def _python(module: str, *arguments: str) -> int:
    """In one stream, so that nothing is printed after the workflow's commands have resumed."""
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT).returncode


def _install(folder: Path) -> None:
    """The newest torchvision would otherwise bring its own torch, in place of the one to be measured."""
    if _version("stepbench"):
        return
    constraints, torch = folder / "constraints.txt", _version("torch")
    constraints.write_text(f"torch=={torch}\n" if torch else "")
    if _python("pip", "install", f"--constraint={constraints}", str(Path(__file__).resolve().parents[1])):
        raise StepError("pip could not install stepbench; install it in an earlier step")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _failure(code: int, run: dict[str, Any]) -> str | None:
    """pytest also exits with 0 after `--collect-only`, or where a plugin changes its exit code."""
    if code:
        return f"pytest exited with {code} ({EXIT_CODES.get(code, 'it crashed or was killed')})"
    if not (own := run.get("stepbench")):
        return "pytest measured no benchmark"
    ended_well = all(outcome["status"] in ("measured", "skipped") for outcome in own["outcomes"])
    return (
        None if ended_well and not own["gate_failed"] else "the run did not pass, though pytest exited with 0"
    )


def _with_result(comment: Path, failure: str | None) -> str:
    """The saved run knows nothing of a failure outside its cases."""
    text = comment.read_text(encoding="utf-8") if comment.exists() else ""
    if failure and not text.startswith(FAILED):
        workflow.command("error", failure, title="stepbench")
        return f"{FAILED}{failure}**\n" + text.partition("\n")[2]
    return text or "**stepbench: the gate held, and its report could not be written**\n"


if __name__ == "__main__":
    workflow.run_step(main)
