"""Reads files within limits, and writes them whole or not at all."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import stat
import tempfile
import uuid
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec

from stepbench.core.errors import UsageError
from stepbench.core.secrets import without_logins, without_secrets

# A sweep of 1,000 cases is about 5 MiB. A plain pytest-benchmark test can add a million samples, in 28 MiB.
MAX_BYTES = 256 * 2**20
# In numbers, of which a run of MAX_BYTES has 10 million. The marks of other values weigh as their memory does.
MAX_VALUES = 20_000_000
_WEIGHTS = {b",": 1, b'"': 1, b"[": 8, b"{": 8}
# One emoji makes Python hold each character of its text in 4 bytes.
_EMOJI = re.compile(rb"[\xf0-\xf4]|\\u[dD]")
_SAMPLES = re.compile(rb'"data":\s*\[[-+.,\deE\s]*\]')
MAX_DEPTH = 64
# Other tools' files are at most 100 KiB.
MAX_TEXT_BYTES = 16 * 2**20
# What editors and spreadsheets save. Among all the encodings there are, a short file's cannot be told.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
STREAMS = (Path("/dev/stdout"), Path("/dev/stderr"))
# The keys whose text tells cases apart. A URL's query may be all that differs there.
_NAMING = ("name", "fullname", "param", "params", "model", "selected", "names")


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        if path.stat().st_size > limit:
            size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 2**10} KiB"
            raise UsageError(f"{path}: larger than the limit of {size}")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror})") from None


def may_be_own_run(path: Path) -> bool:
    """Without parsing it. A file past the limit counts, so that our reader is the one to refuse it."""
    try:
        return path.stat().st_size > MAX_BYTES or b'"stepbench":' in read_bytes(path)
    except (OSError, UsageError):
        return False


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    text = charset_normalizer.from_bytes(read_bytes(path, limit), cp_isolation=ENCODINGS).best()
    if text is None:
        raise UsageError(
            f"{path}: not UTF-8 text, nor UTF-16 or Windows-1252; save it as UTF-8, and a workbook as CSV"
        )
    return str(text)


def read_json(path: Path) -> Any:
    """Python writes NaN and half characters, which JSON lacks. They become null and U+FFFD."""
    data = read_bytes(path)
    if not data or data.isspace():
        raise UsageError(f"{path}: the file is empty")
    if len(data) > MAX_VALUES // 10 and _weight(data) > MAX_VALUES:
        raise UsageError(
            f"{path}: holds more than the limit of {MAX_VALUES:,} values, "
            "where a key or a text counts as 2 more, and a list or an object as 8, and text with emoji by its length"
        )
    try:
        document = json.loads(data, parse_constant=lambda _: None)
        return document if _is_unicode(document) else strict(document)
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path}: damaged, or not JSON ({error})") from None


def _weight(data: bytes) -> int:
    wide_text = len(_SAMPLES.sub(b"", data)) if _EMOJI.search(data) else 0
    return sum(weight * data.count(mark) for mark, weight in _WEIGHTS.items()) + wide_text // 8


def _is_unicode(document: Any) -> bool:
    try:
        msgspec.json.encode(document)
    except UnicodeEncodeError:
        return False
    return True


def strict(value: Any, _parents: tuple[int, ...] = (), _naming: bool = False) -> Any:
    """A copy that strict JSON can hold: NaN becomes null, and odd keys, objects and cycles become text.

    Every saved file passes through here, so this is also where a URL in an option loses its secrets.
    """
    if type(value) is str and value.isascii() and not ("@" in value or "?" in value or "#" in value):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if id(value) in _parents or len(_parents) > MAX_DEPTH:
        return "<cycle>"
    parents = (*_parents, id(value))
    if isinstance(value, dict):
        return {
            strict(str(k), (), True): strict(v, parents, _naming or k in _NAMING) for k, v in value.items()
        }
    if isinstance(value, list | tuple):
        return [strict(item, parents, _naming) for item in value]
    return re.sub("[\ud800-\udfff]", "\ufffd", (without_logins if _naming else without_secrets)(str(value)))


def json_bytes(document: Any) -> bytes:
    """Asked to indent, json would encode in Python, which takes several times as long."""
    return msgspec.json.format(json.dumps(strict(document), allow_nan=False).encode(), indent=1) + b"\n"


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, json_bytes(document))


def write_atomically(path: Path, data: bytes) -> None:
    """For our own files, such as a cache's. One that a user names goes through `write_output`."""
    if path in STREAMS or (path.exists() and not path.is_file()):  # such as a pipe, which must stay one
        with path.open("ab") as stream:
            stream.write(data)
        return
    path = path.resolve()
    part = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with part.open("xb") as file:
            with contextlib.suppress(OSError):  # there is no file yet, or it is not ours to give away
                replaced = path.stat()
                part.chmod(stat.S_IMODE(replaced.st_mode))
                os.chown(part, replaced.st_uid, replaced.st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Write a little for real: permission bits do not show a full or read-only disk."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(4096))
            file.flush()
    except OSError as error:
        raise UsageError(f"cannot write in the folder {folder}: {error.strerror}") from None
