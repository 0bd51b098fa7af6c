"""Writes the files that a user names. An output replaces only a file of its own kind."""

from __future__ import annotations

import enum
import gzip
import hashlib
import os
import re
import zlib
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.store.files import STREAMS, check_writable, read_json, write_atomically

# Every kind shows within this much of its start, a trace after the properties of its GPUs.
HEAD_BYTES = 2**16
_SEAL = b"# stepbench tune replaces this file only while it is unedited: %s\n"


class Kind(enum.Enum):
    """Its name in a message, and how a file of it starts, where that is enough to tell."""

    RUN = "a saved run", None
    SHARED_RUN = "a shared copy", rb'\{.*"node": "<host1>"'
    HTML = "a report page", rb"<!doctype html>.*<title>stepbench report</title>"
    SVG = "a report image", rb"<\?xml.*<title>stepbench report</title>"
    PNG = "a report image", rb"\x89PNG.*Title\0stepbench report"
    MARKDOWN = "a report in Markdown", rb"# stepbench report\r?\n"
    COMMENT = "a pull request's comment", rb"\*\*stepbench: "
    CSV = "a report's table", rb"source,device_name,model,"
    TORCHBENCH = "a report's metrics", rb'\{\s*"name": "stepbench",\s*"environ"'
    GITHUB_BENCHMARK = "a file for github-action-benchmark", rb'\[\s*\{\s*"name": "[^\n]*",\s*"unit": "ms"'
    TRACE = "a trace", rb'\s*\{.*"traceEvents"'
    TUNED_SUITE = "an unedited suite file from `stepbench tune`", None
    BISECTION = "a bisection's result", rb'\{\s*"culprit"'
    MICRO = "a result of `stepbench micro`", rb'\{\s*"Name":.*"Time per mini-batch"'


def check_output(path: Path, kind: Kind) -> None:
    """Refuses now what `write_output` would, so that no time is spent on a result that cannot be saved."""
    try:
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if path in STREAMS or (path.exists() and not path.is_file()):
            return
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: it is read-only")
        if path.exists() and path.stat().st_size and not _holds(path, kind):
            raise UsageError(
                f"will not replace {path}, which is not {kind.value[0]}: name another file, or delete it"
            )
        check_writable(path.resolve().parent)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_output(path: Path, kind: Kind, data: bytes) -> None:
    """Whole or not at all, and with the mode of the file that it replaces."""
    check_output(path, kind)
    try:
        write_atomically(path, _sealed(data) if kind is Kind.TUNED_SUITE else data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _holds(path: Path, kind: Kind) -> bool:
    try:
        if kind is Kind.RUN:
            keys = set(document) if isinstance(document := read_json(path), dict) else set()
            return "benchmarks" in keys and bool(keys & {"machine_info", "stepbench"})
        with (gzip.open if kind is Kind.TRACE and path.suffix == ".gz" else open)(path, "rb") as file:
            head = file.read(HEAD_BYTES)
    except (UsageError, gzip.BadGzipFile, zlib.error, EOFError):
        return False
    if kind is Kind.TUNED_SUITE:
        return head == _sealed(head.partition(b"\n")[2])
    return bool(re.match(kind.value[1], head, re.DOTALL))


def _sealed(data: bytes) -> bytes:
    return _SEAL % hashlib.sha256(data).hexdigest()[:12].encode() + data
