"""Reads JSON within limits, and writes files whole or not at all."""

from __future__ import annotations

import contextlib
import functools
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
from stepbench.core.secrets import without_logins
from stepbench.core.text_encodings import ENCODINGS, NOT_TEXT

# A sweep of 1,000 cases is about 5 MiB and nests 7 deep.
MAX_BYTES = 256 * 2**20
MAX_DEPTH = 64
# Other tools' files are at most 100 KiB.
MAX_IMPORTED_BYTES = 16 * 2**20
STREAMS = (Path("/dev/stdout"), Path("/dev/stderr"))
_SQUARE = bytes.maketrans(b"{}", b"[]")
_UNMARKED = bytes(set(range(256)) - set(b'"[]{}'))


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        if path.stat().st_size > limit:
            raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror})") from None


def may_be_own_run(path: Path) -> bool:
    """Without parsing it. A file past the limit counts, so that our reader is the one to refuse it."""
    try:
        return path.stat().st_size > MAX_BYTES or b'"stepbench":' in read_bytes(path)
    except (OSError, UsageError):
        return False


def read_text(path: Path, limit: int = MAX_IMPORTED_BYTES) -> str:
    text = charset_normalizer.from_bytes(read_bytes(path, limit), cp_isolation=ENCODINGS).best()
    if text is None:
        raise UsageError(f"{path}: {NOT_TEXT}")
    return str(text)


def read_json(path: Path) -> Any:
    return JsonFile(path).decode(Any)


class JsonFile:
    """Its bytes, which become objects only as far as a type asks for them.

    UTF-8, -16 and -32 are accepted, with or without a byte-order mark.
    """

    def __init__(self, path: Path, limit: int = MAX_BYTES) -> None:
        self.path = path
        self.data = read_bytes(path, limit)
        if not self.data or self.data.isspace():
            raise UsageError(f"{path}: the file is empty")
        if (encoding := json.detect_encoding(self.data)) != "utf-8":
            self.data = self.data.decode(encoding, "replace").encode()

    def has(self, *keys: str) -> set[str]:
        """Those that it has at its top level. Nothing is built, so a large file costs only its bytes."""
        try:
            outline, _ = self._parse(_outline(keys))
        except msgspec.ValidationError:
            return set()
        return {key for key in keys if getattr(outline, key)}

    def decode(self, kind: Any, fault: str = "damaged") -> Any:
        """The content as a type that msgspec knows, made `strict`. An error names the place."""
        try:
            content, exact = self._parse(kind)
            if _too_deep(self.data):
                raise self._depth_error()
            if exact and not (b"@" in self.data and b"://" in self.data):
                return content
            return msgspec.convert(strict(json.loads(self.data)), kind)
        except UsageError:
            raise
        except (msgspec.ValidationError, ValueError) as error:
            raise UsageError(f"{self.path}: {fault}: {placed(error)}") from None

    def _parse(self, kind: Any, exact: bool = True) -> tuple[Any, bool]:
        """Also says whether its text is as it was written."""
        try:
            return msgspec.json.decode(self.data if exact else _loosely(self.data), type=kind), exact
        except msgspec.ValidationError:
            raise
        except RecursionError:
            raise self._depth_error() from None
        except (msgspec.DecodeError, UnicodeError) as error:
            if exact:
                return self._parse(kind, exact=False)
            raise UsageError(f"{self.path}: damaged, or not JSON ({error})") from None

    def _depth_error(self) -> UsageError:
        return UsageError(f"{self.path}: nested deeper than the limit of {MAX_DEPTH} levels")


def placed(error: Exception, root: str = "") -> str:
    """msgspec's message with its place first, such as `benchmarks[0].stats: expected an object`."""
    problem, _, place = str(error).partition(" - at `$")
    place = (root + place.removesuffix("`")).lstrip(".")
    problem = problem.replace("`", "").replace(" | null", "").replace("float", "number")
    return f"{place}: " * bool(place) + problem[:1].lower() + problem[1:200]


@functools.cache
def _outline(keys: tuple[str, ...]) -> Any:
    return msgspec.defstruct("Outline", [(key, msgspec.Raw, msgspec.Raw()) for key in keys])


def _loosely(data: bytes) -> bytes:
    """Python writes NaN and half characters, which JSON lacks. This mends the shape, and spoils some text."""
    for number in (b"NaN", b"-Infinity", b"Infinity"):
        data = data.replace(number, b"null")
    return data.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")


def _too_deep(data: bytes) -> bool:
    """Keeps only the brackets outside text, and peels off a level at a time."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    marks = unescaped.translate(_SQUARE, _UNMARKED).replace(b'""', b"")
    brackets = re.sub(b'"[^"]*"', b"", marks)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def strict(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    """A copy that strict JSON can hold: NaN becomes null, and odd keys, objects and cycles become text.

    Every saved file passes through here, so this is also where a URL loses its password.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", without_logins(value))
    if value is None or isinstance(value, int):
        return value
    if id(value) in _parents:
        return "<cycle>"
    parents = (*_parents, id(value))
    if isinstance(value, dict):
        return {str(key): strict(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item, parents) for item in value]
    return str(value)


def json_bytes(document: Any) -> bytes:
    return json.dumps(strict(document), indent=1, allow_nan=False).encode() + b"\n"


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


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if path.is_file() or not path.exists():
        check_writable(path.resolve().parent)
