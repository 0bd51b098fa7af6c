"""Files as a script sees them. What it writes goes to a folder of ours, and what it removes is only hidden from it."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import stat
from collections.abc import Collection, Sequence
from typing import Any

# A file must be copied before it can be changed.
LARGEST_COPY_BYTES = 2**30


class Overlay:
    """A key is an absolute path, without links in its folder. Its copy is at the same path below `upper`."""

    def __init__(self, upper: str, writable: Sequence[str], links: Collection[str] = ()) -> None:
        """`writable` folders are left as they are, and `links` pass for what they point to."""
        self._upper, self._cwd = upper, os.getcwd()
        self._writable = tuple(os.path.join(folder, "") for folder in (*writable, "/proc", "/sys"))
        self._links = {link: os.readlink(link) for link in links}
        self._removed: set[str] = set()
        self._resolved = functools.lru_cache(4096)(self._resolve)
        self._cwd_is_copy = False

    def cwd(self) -> str:
        return self._cwd

    def enter(self, path: Any) -> None:
        os.chdir(path if isinstance(path, int) else self.to_read(path))
        self._cwd_is_copy = os.getcwd().startswith(self._upper)
        self._cwd = os.getcwd().removeprefix(self._upper)

    def to_read(self, path: Any, dir_fd: int | None = None) -> Any:
        if (key := self._key(path, dir_fd)) is None:
            return path
        found = self._find(key)
        return path if found == key and dir_fd is None and not (self._cwd_is_copy or self._links) else found

    def to_write(self, path: Any, dir_fd: int | None = None, keep: bool = True) -> Any:
        """Without `keep`, a file that is there is empty."""
        if (key := self._key(path, dir_fd)) is None:
            return path
        copy = self._copy(key, keep)
        return self.to_write(os.path.realpath(copy), keep=keep) if os.path.islink(copy) else copy

    def to_create(self, path: Any, dir_fd: int | None = None) -> Any:
        """For a call that must not find it there."""
        if (key := self._key(path, dir_fd)) is None:
            return path
        if os.path.lexists(self._find(key)):
            raise _error(errno.EEXIST, path)
        return self._copy(key, keep=False)

    def entries(self, path: Any) -> dict[str, os.DirEntry[str]] | None:
        """Of a folder, or None if the script has changed nothing in it."""
        text = self._folder_of(path) if isinstance(path, int) else os.fsdecode(path)
        if not text or (key := self._key(f"{text}/.")) is None:
            return None
        is_real, has_copy = self._is_real(key), os.path.isdir(self._upper + key)
        if is_real and not (has_copy or self._removed or self._cwd_is_copy):
            return None
        real = {entry.name: entry for entry in os.scandir(key)} if is_real else {}
        found = {name: entry for name, entry in real.items() if entry.path not in self._removed}
        for entry in os.scandir(self._upper + key) if has_copy or not is_real else ():
            if not (entry.is_dir() and entry.name in found):
                found[entry.name] = entry
        return found

    def remove(self, path: Any, dir_fd: int | None, folder: bool) -> None:
        if (key := self._key(path, dir_fd)) is None:
            return os.rmdir(path, dir_fd=dir_fd) if folder else os.unlink(path, dir_fd=dir_fd)
        os.lstat(found := self._find(key))
        is_folder = os.path.isdir(found) and not os.path.islink(found)
        if is_folder != folder:
            raise _error(errno.EISDIR if is_folder else errno.ENOTDIR, path)
        if folder and self._names(key):
            raise _error(errno.ENOTEMPTY, path)
        if os.path.isdir(copy := self._upper + key) and not os.path.islink(copy):
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            os.unlink(copy)
        return self._hide(key)

    def rename(self, source: Any, target: Any, source_fd: int | None, target_fd: int | None) -> None:
        old, new = self._key(source, source_fd), self._key(target, target_fd)
        if old and old == new:
            os.lstat(self._find(old))
            return
        source = self._copy_tree(old) if old else source
        is_folder = stat.S_ISDIR(os.lstat(source, dir_fd=source_fd).st_mode)
        if is_folder and new and os.path.isdir(self._find(new)) and self._names(new):
            raise _error(errno.ENOTEMPTY, target)
        target = self._copy(new, keep=is_folder) if new else target
        if new and not old:  # it would be lost with our folder
            shutil.copytree(source, target, dirs_exist_ok=True) if is_folder else shutil.copy2(source, target)
        else:
            os.replace(source, target, src_dir_fd=source_fd, dst_dir_fd=target_fd)
        self._hide(*filter(None, (old, new)))

    def link(self, source: Any, path: Any, dir_fd: int | None) -> None:
        if key := self._key(path, dir_fd):
            source = self.to_read(os.path.join(os.path.dirname(key), os.fsdecode(source)))
        os.symlink(source, self.to_create(path, dir_fd), dir_fd=dir_fd)
        self._resolved.cache_clear()

    def _key(self, path: Any, dir_fd: int | None = None) -> str | None:
        """None for what is left as it is, such as a buffer or a descriptor."""
        if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)):
            return None
        if text[0] != "/":
            text = f"{self._cwd if dir_fd is None else self._folder_of(dir_fd)}/{text}"
        folder, _, name = text.rstrip("/").rpartition("/")
        key = self._resolved(text) if name in ("", ".", "..") else f"{self._resolved(folder)}/{name}"
        key = self._links.get(key, key or "/")
        is_device = key.startswith("/dev/") and not key.startswith("/dev/shm/")
        return None if is_device or f"{key}/".startswith(self._writable) else key

    def _resolve(self, folder: str) -> str:
        """Through the user's links, and then through those that the script has made."""
        real = os.path.realpath(folder or "/").removeprefix(self._upper)
        return os.path.realpath(self._upper + real).removeprefix(self._upper).rstrip("/")

    def _folder_of(self, descriptor: int) -> str:
        return os.readlink(f"/proc/self/fd/{descriptor}").removeprefix(self._upper)

    def _find(self, key: str) -> str:
        copy = self._upper + key
        if os.access(copy, os.F_OK, follow_symlinks=False):
            return key if os.path.isdir(copy) and self._is_real(key) else copy
        return copy if self._removed and self._is_hidden(key) else key

    def _names(self, key: str) -> list[str]:
        return os.listdir(key) if (entries := self.entries(key)) is None else list(entries)

    def _is_hidden(self, key: str) -> bool:
        while key and key not in self._removed:
            key = key.rpartition("/")[0]
        return bool(key)

    def _is_real(self, key: str) -> bool:
        return os.path.lexists(key) and not self._is_hidden(key)

    def _hide(self, *keys: str) -> None:
        self._removed.update(filter(os.path.lexists, keys))
        self._resolved.cache_clear()

    def _copy(self, key: str, keep: bool) -> str:
        """Where to write it. Whatever was there is there afterwards, though without `keep` it is empty."""
        copy = self._upper + key
        if os.path.lexists(copy) or not os.path.isdir(self._find(os.path.dirname(key))):
            return copy
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if self._is_real(key) and os.path.isdir(key):
            os.mkdir(copy)
        elif self._is_real(key) and os.path.exists(key):
            if keep and os.path.getsize(key) > LARGEST_COPY_BYTES:
                raise PermissionError(errno.EACCES, "stepbench lets a script change no file above 1 GiB", key)
            shutil.copyfile(key, copy) if keep else open(copy, "wb").close()
        return copy

    def _copy_tree(self, key: str) -> str:
        copy = self._copy(key, keep=True)
        for name in self._names(key) if os.path.isdir(copy) and not os.path.islink(copy) else ():
            self._copy_tree(f"{key}/{name}")
        return copy


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
