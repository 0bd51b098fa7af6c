"""What a step and GitHub's runner tell each other: inputs, the event, outputs and workflow commands."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

# How `stepbench report --comment` starts on a failure.
FAILED = "**stepbench: FAILED: "


class StepError(Exception):
    """Ends the step with this message."""


def run_step(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except StepError as error:
        command("error", str(error), title="stepbench")
        sys.exit(1)


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def enter_working_directory() -> None:
    try:
        os.chdir(given("working-directory") or ".")
    except OSError as error:
        raise StepError(f"working-directory: {error.filename}: {error.strerror}") from None


def event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def pull_request() -> dict[str, Any]:
    """Empty for any other event."""
    return event().get("pull_request") or {}


def head_commit() -> str:
    """The last commit of the pull request's own branch."""
    return str(pull_request().get("head", {}).get("sha", ""))


def server() -> str:
    return os.environ.get("GITHUB_SERVER_URL", "https://github.com")


def append(variable: str, text: str) -> None:
    """To one of the runner's files."""
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def set_output(name: str, value: object) -> None:
    if "\n" in str(value) or "\r" in str(value):
        raise StepError(f"{name}: expected one line")
    append("GITHUB_OUTPUT", f"{name}={value}\n")


def command(name: str, message: str, **properties: object) -> None:
    settings = ",".join(f"{key}={_encoded(str(value), ':,')}" for key, value in properties.items())
    _say(f"::{name}{' ' * bool(settings)}{settings}::{_encoded(message)}")


@contextlib.contextmanager
def commands_stopped() -> Iterator[None]:
    """Whatever is printed meanwhile stays text."""
    word = secrets.token_hex(16)
    command("stop-commands", word)
    try:
        yield
    finally:
        _say(f"\n::{word}::")


def _encoded(text: str, also: str = "") -> str:
    return text.translate({ord(letter): f"%{ord(letter):02X}" for letter in f"%\r\n{also}"})


def _say(line: str) -> None:
    sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
    sys.stdout.flush()
