"""Opens a suite file or a model's TOML."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.store.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# A list of all timm's models is 50 KiB.
MAX_BYTES = 256 * 2**10
# The parser's time and memory grow with the square of a key's parts. No key of ours has more than 4.
MAX_KEY_PARTS = 16
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_KEY_PARTS}}}""")


def read_toml(path: Path) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", read_text(path, MAX_BYTES))
    if _LONG_KEY.search(text):
        raise UsageError(f"{path}: a key has more than the limit of {MAX_KEY_PARTS} parts")
    try:
        table: dict[str, Any] = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML ({error})") from None
    return table
