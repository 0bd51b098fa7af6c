"""Sends the file calls of Python, torch and safetensors through an overlay."""

from __future__ import annotations

import functools
import io
import os
import pathlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from stepbench.worker.script import patches
from stepbench.worker.script.overlay import Overlay

# For each function: the place of the path among its arguments, and its keyword.
READERS = {
    **dict.fromkeys(("os:stat", "os:lstat", "os:access", "os:readlink", "os:listxattr"), (0, "path")),
    **dict.fromkeys(("os:getxattr", "os:statvfs", "pyarrow:memory_map"), (0, "path")),
    **dict.fromkeys(("torch:load", "torch.jit:load"), (0, "f")),
    "safetensors:safe_open": (0, "filename"),
}
CHANGERS = dict.fromkeys(("os:chmod", "os:chown", "os:utime", "os:truncate", "os:setxattr"), (0, "path"))
WRITERS = {
    **dict.fromkeys(("torch:save", "torch.export:save"), (1, "f")),
    **dict.fromkeys(("torch._C:ScriptModule.save", "torch._C:ScriptFunction.save"), (1, "filename")),
    "torch._C:ScriptModule._save_for_mobile": (1, "filename"),
    "safetensors:serialize_file": (1, "filename"),
}
# As much of a mode as says what becomes of the file.
FLAGS = {"w": os.O_TRUNC, "a": os.O_CREAT, "x": os.O_CREAT | os.O_EXCL, "+": os.O_RDWR}


class _Thread(threading.local):
    in_overlay = False
    """Its own calls go to the real files."""


def redirect(overlay: Overlay) -> None:
    thread = _Thread()

    def inside(method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        thread.in_overlay = True
        try:
            return method(*arguments, **keywords)
        finally:
            thread.in_overlay = False

    def instead(method: Callable[..., Any]) -> patches.Wrapper:
        def wrapper(usual: Any, *arguments: Any, **keywords: Any) -> Any:
            if thread.in_overlay:
                return usual(*arguments, **keywords)
            return inside(method, *arguments, **keywords)

        return wrapper

    def moved(move: Callable[..., Any], place: int, keyword: str) -> patches.Wrapper:
        def wrapper(usual: Any, *arguments: Any, **keywords: Any) -> Any:
            if not thread.in_overlay and place < len(arguments):
                path = inside(move, arguments[place], keywords.get("dir_fd"))
                arguments = (*arguments[:place], path, *arguments[place + 1 :])
            elif not thread.in_overlay and keyword in keywords:
                keywords[keyword] = inside(move, keywords[keyword], keywords.get("dir_fd"))
            return usual(*arguments, **keywords)

        return wrapper

    def open_file(usual: Any, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        if not (thread.in_overlay or keywords.get("opener")):  # an opener calls os.open
            flags = sum(FLAGS.get(letter, 0) for letter in mode)
            file = inside(to_open, file, flags)
        return usual(file, mode, *arguments, **keywords)

    def to_open(path: Any, flags: int, dir_fd: int | None = None) -> Any:
        if flags & os.O_EXCL and flags & os.O_CREAT:
            return overlay.to_create(path, dir_fd)
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            return overlay.to_write(path, dir_fd, keep=not flags & os.O_TRUNC)
        return overlay.to_read(path, dir_fd)

    def open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        return os.open(to_open(path, flags, dir_fd), flags, mode, dir_fd=dir_fd)

    def scan(path: Any = ".") -> Any:
        entries = overlay.entries(path)
        return os.scandir(path) if entries is None else _Listing(path, entries)

    def names(path: Any = ".") -> Any:
        entries = overlay.entries(path)
        return os.listdir(path) if entries is None else list(entries)

    def rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        overlay.rename(src, dst, src_dir_fd, dst_dir_fd)

    replacements: dict[str, Callable[..., Any]] = {
        "os:open": open_descriptor,
        "os:scandir": scan,
        "os:listdir": names,
        "os:chdir": lambda path: overlay.enter(path),
        "os:getcwd": overlay.cwd,
        **dict.fromkeys(("os:rename", "os:replace"), rename),
        **dict.fromkeys(
            ("os:remove", "os:unlink"), lambda path, dir_fd=None: overlay.remove(path, dir_fd, False)
        ),
        "os:rmdir": lambda path, dir_fd=None: overlay.remove(path, dir_fd, True),
        "os:symlink": lambda src, dst, target_is_directory=False, dir_fd=None: overlay.link(src, dst, dir_fd),
        "os:link": lambda src, dst, **_: os.link(overlay.to_write(src), overlay.to_create(dst)),
    }
    moves = (
        (READERS, overlay.to_read),
        (CHANGERS, overlay.to_write),
        ({"os:mkdir": (0, "path")}, overlay.to_create),
        (WRITERS, functools.partial(overlay.to_write, keep=False)),
    )
    patches.wrap(
        {
            **dict.fromkeys(("builtins:open", "io:open"), open_file),
            **{name: instead(method) for name, method in replacements.items()},
            **{name: moved(move, *path) for table, move in moves for name, path in table.items()},
        }
    )
    _replace_kept_functions()


def _replace_kept_functions() -> None:
    """The standard library holds some in defaults, and Python 3.10's pathlib holds them in a class."""
    for method in vars(tempfile._TemporaryFileCloser).values():  # type: ignore[attr-defined]
        if defaults := getattr(method, "__defaults__", None):
            method.__defaults__ = tuple(os.unlink if callable(each) else each for each in defaults)
    accessor = getattr(pathlib, "_NormalAccessor", None)
    for name, kept in list(vars(accessor).items()) if accessor else ():
        if getattr(kept, "__module__", None) in ("posix", "io"):
            setattr(accessor, name, getattr(io if name == "open" else os, name))


class _Entry:
    """One of `os.scandir`'s, under the path that the script knows."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry = entry
        self.path = os.path.join("" if isinstance(folder, int) else os.fsdecode(folder), entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self.path


class _Listing(Iterator[_Entry]):
    def __init__(self, folder: Any, entries: dict[str, os.DirEntry[str]]) -> None:
        self._entries = (_Entry(entry, folder) for entry in entries.values())
        self.close = self._entries.close

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
