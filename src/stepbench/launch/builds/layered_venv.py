"""A virtual environment that sees all of our packages, and takes what is installed in it in their place."""

from __future__ import annotations

import collections
import errno
import importlib.util
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepbench.core.errors import UsageError
from stepbench.core.messages import lifetime
from stepbench.launch.builds import repository

Progress = Callable[[str], None]
# These would make pip install somewhere else.
PIP_DESTINATIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
# Of our own packages, which it sees and leaves alone. They would read as if it had tried to remove them.
PIP_CHATTER = (
    "Requirement already",
    "Attempting uninstall",
    "Found existing",
    "Not uninstalling",
    "Can't uninstall",
)
ERROR_LINES = 3
# A tool that ran out of room has often tidied up by its end. Only the system's message for it is left.
NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|(?<=\?)[^\s,]+", "", text)


@dataclass(frozen=True)
class LayeredVenv:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def packages(self) -> Path:
        places = {"base": str(self.folder), "platbase": str(self.folder)}
        scheme = "venv" if "venv" in sysconfig.get_scheme_names() else "posix_prefix"
        return Path(sysconfig.get_path("purelib", scheme, places))

    def create(self) -> None:
        venv.create(self.folder, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
        ours = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
        # Last by name, so that an editable install made here comes before one of ours.
        lines = "".join(f"import site; site.addsitedir({path!a})\n" for path in ours)
        (self.packages / "zz_stepbench.pth").write_text(lines)
        if (settings := Path(sys.prefix) / "pip.conf").exists():
            shutil.copy(settings, self.folder)
        for name in ("pip", "pip3"):  # a build command's `pip` would otherwise be ours
            script = self.folder / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.python))} -m pip "$@"\n')
            script.chmod(0o755)

    def run(self, command: Sequence[str], what: str, progress: Progress, cwd: Path | None = None) -> None:
        """With this environment active, and nothing of the user's tree on the path."""
        dropped = (*PIP_DESTINATIONS, "PYTHONPATH")
        variables = {name: value for name, value in repository.environment().items() if name not in dropped}
        path = [self.python.parent, Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        variables |= {
            "VIRTUAL_ENV": str(self.folder),
            "PATH": os.pathsep.join(map(str, path)),
            "PIP_USER": "0",
        }
        last: collections.deque[str] = collections.deque(maxlen=ERROR_LINES)
        no_room: list[str] = []
        with subprocess.Popen(
            command,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                for line in filter(None, map(str.strip, process.stdout or ())):
                    no_room += [message for message in NO_ROOM if message in line]
                    if not line.startswith(PIP_CHATTER):
                        last.append(without_credentials(line)[:200])
                        progress(f"  {last[-1]}")
            except BaseException:
                lifetime.kill_group(process.pid)
                raise
        if process.returncode and no_room:
            raise OSError(no_room[0])
        if process.returncode:
            raise UsageError(f"{what} {lifetime.describe_exit(process.returncode)}: {' | '.join(last)}")
