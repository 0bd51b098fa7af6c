"""Has Linux refuse the writes that no wrapper sees, as by a C library or another program."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterable

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH, PR_SET_NO_NEW_PRIVS = 1, 1, 38
# Writing a file, and then removing, making and moving each kind. Version 1 could allow no move between folders.
CHANGES, LEAST_VERSION = 1 << 1 | sum(1 << bit for bit in range(4, 14)), 2
TRUNCATION, TRUNCATION_VERSION = 1 << 14, 3


def version() -> int:
    """Negative without Landlock."""
    return _call(CREATE_RULESET, None, 0, ASK_VERSION) if sys.platform == "linux" else -1


def allow_only(folders: Iterable[str]) -> None:
    """For this thread, and all that it starts. Without Landlock, it does nothing."""
    if version() < LEAST_VERSION:
        return
    access = CHANGES | (TRUNCATION if version() >= TRUNCATION_VERSION else 0)
    rules = _call(CREATE_RULESET, struct.pack("=Q", access), 8, 0)
    for folder in folders:
        with contextlib.suppress(OSError):  # it is not there
            opened = os.open(folder, os.O_PATH)
            _call(ADD_RULE, rules, PATH_BENEATH, struct.pack("=Qi", access, opened), 0)
            os.close(opened)
    ctypes.CDLL(None).prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _call(RESTRICT_SELF, rules, 0)
    os.close(rules)


def _call(*arguments: int | bytes | None) -> int:
    return int(ctypes.CDLL(None).syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
