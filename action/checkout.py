"""Runs git in the job's checkout."""

from __future__ import annotations

import base64
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

import workflow
from workflow import StepError

SUBMODULE_MODE = "160000"


def git(*arguments: str | Path, variables: Mapping[str, str] = {}) -> str:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **variables}
    try:
        done = subprocess.run(["git", *arguments], env=environment, capture_output=True)
    except FileNotFoundError:
        raise StepError("git is not installed; it is needed before actions/checkout runs") from None
    if done.returncode:
        raise StepError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def succeeds(*arguments: str | Path) -> bool:
    try:
        git(*arguments)
    except StepError:
        return False
    return True


def top() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / ".git").exists():
            return folder
    raise StepError("there is no git repository here: install git, and run actions/checkout first")


def trust(folder: Path) -> None:
    """In a container the checkout has another owner. An older git reads `safe.directory` only from a file."""
    if not succeeds("-C", folder, "rev-parse", "HEAD"):
        git("config", "--global", "--add", "safe.directory", folder)
    for row in git("-C", folder, "ls-files", "--stage", "-z").split("\0"):
        submodule = folder / row.partition("\t")[2]
        if row.startswith(SUBMODULE_MODE) and (submodule / ".git").exists():
            trust(submodule)


def parents() -> list[str]:
    """Of the commit that is checked out. In a shallow clone, only its own text names them."""
    header = git("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]


def fetch(*commits: str, history: bool = False) -> None:
    """Those that the clone lacks. A whole clone stays whole."""
    shallow = git("rev-parse", "--is-shallow-repository") == "true"
    absent = [commit for commit in commits if not succeeds("cat-file", "-e", f"{commit}^{{commit}}")]
    if wanted := commits if shallow and history else absent:
        depth = ["--unshallow" if history else "--depth=1"] if shallow else []
        options = ["--no-tags", "--no-recurse-submodules", *depth]
        git("fetch", *options, "--", "origin", *wanted, variables=_credentials())


def _credentials() -> dict[str, str]:
    """For one command. The empty value drops the header that actions/checkout may have left."""
    if not (token := workflow.given("token")):
        return {}
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + 2)}
    for index, value in enumerate(("", f"Authorization: basic {login}"), first):
        variables[f"GIT_CONFIG_KEY_{index}"] = f"http.{workflow.server()}/.extraheader"
        variables[f"GIT_CONFIG_VALUE_{index}"] = value
    return variables
