"""A virtual environment that sees all of our packages, and takes what is installed in it in their place."""

from __future__ import annotations

import ast
import collections
import contextlib
import errno
import importlib.util
import os
import re
import shlex
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepbench.catalog.toml_file import read_toml
from stepbench.core.errors import UsageError
from stepbench.core.messages import lifetime
from stepbench.core.secrets import without_secrets
from stepbench.launch.builds import repository
from stepbench.launch.workers.child import Child

Progress = Callable[[str], None]
# Each would send an installer to another environment, or to the user's own copy of the project.
REDIRECTS = re.compile(
    r"PYTHONPATH|PIP_(TARGET|PREFIX|ROOT|USER|SRC|SOURCE(_DIR(ECTORY)?)?|PYTHON)"
    r"|UV_(SYSTEM_PYTHON|PROJECT|WORKING_DIR(ECTORY)?|(NO_)?MANAGED_PYTHON|PYTHON_PREFERENCE)"
    r"|PDM_(PROJECT|IGNORE_ACTIVE_VENV|USE_VENV)|PIPENV_(SYSTEM|IGNORE_VIRTUALENVS|PIPFILE|PYTHON)"
    r"|CONDA_(DEFAULT_ENV|EXE|PREFIX_\d+)|MAMBA_EXE|BASH_ENV|BASH_FUNC_.*",
    re.IGNORECASE,
)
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
        shared = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
        # Last by name, so that an editable install made here comes before one of ours.
        lines = "".join(f"import site; site.addsitedir({path!a})\n" for path in shared)
        (self.packages / "zz_stepbench.pth").write_text(lines)
        scripts = dict.fromkeys(("pip", "pip3"), f'exec {shlex.quote(str(self.python))} -m pip "$@"')
        scripts |= {name: f"echo {shlex.quote(reason)} >&2; exit 1" for name, reason in _refused_tools()}
        for name, line in scripts.items():
            script = self.folder / "bin" / name
            script.write_text(f"#!/bin/sh\n{line}\n")
            script.chmod(0o755)

    def run(self, command: Sequence[str], what: str, progress: Progress, cwd: Path | None = None) -> None:
        """With this environment active, and nothing of the user's tree on the path."""
        last: collections.deque[str] = collections.deque(maxlen=ERROR_LINES)
        no_room: list[str] = []
        with Child(
            command,
            cwd=cwd,
            env=self._variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as child:
            for line in filter(None, map(str.strip, child.process.stdout or ())):
                no_room += [message for message in NO_ROOM if message in line]
                if not line.startswith(PIP_CHATTER):
                    last.append(without_secrets(line)[:200])
                    progress(f"  {last[-1]}")
            code = child.process.wait()
        if code and no_room:
            raise OSError(no_room[0])
        if code:
            raise UsageError(f"{what} {lifetime.describe_exit(code)}: {' | '.join(last)}")

    def _variables(self) -> dict[str, str]:
        """Every installer is told where to install, as a variable overrules its files of settings."""
        folder, python = str(self.folder), str(self.python)
        variables = {
            name: python if _is_users_python(value) else value
            for name, value in (self._pip_settings() | repository.environment()).items()
            if not REDIRECTS.fullmatch(name)
        }
        path = [self.python.parent, Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        return {
            **variables,
            **dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), folder),
            **dict.fromkeys({"CONDA_PREFIX"} & variables.keys(), folder),
            **dict.fromkeys(("PIP_PYTHON", "UV_PYTHON", "PDM_PYTHON"), python),
            "PIP_CONFIG_FILE": os.devnull,
            "PYTHONUSERBASE": folder,
            "PATH": os.pathsep.join(map(str, path)),
        }

    def _pip_settings(self) -> dict[str, str]:
        """Those of pip's files, as variables. No variable can undo a file's `target`, so pip reads no file."""
        python = sys.executable if importlib.util.find_spec("pip") else self.python
        variables = {name: value for name, value in os.environ.items() if not REDIRECTS.fullmatch(name)}
        listed = subprocess.run([python, "-m", "pip", "config", "list"], env=variables, capture_output=True)
        # They are sorted, so `install` overrules `global`.
        settings = re.findall(r"^(?:global|install)\.([\w-]+)=(.*)", os.fsdecode(listed.stdout), re.MULTILINE)
        return {f"PIP_{key.upper().replace('-', '_')}": ast.literal_eval(value) for key, value in settings}


def _refused_tools() -> Iterator[tuple[str, str]]:
    """Those that no variable can keep out of the user's environment, each with the reason."""
    for name in ("conda", "mamba", "micromamba"):
        yield name, f"{name} installs only in your own environments; build with pip, uv, poetry or pdm"
    folders = [os.environ.get("XDG_CONFIG_HOME") or "~/.config", "/etc"]
    folders += (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    named = os.environ.get("UV_CONFIG_FILE")
    for path in [Path(named)] if named else [Path(folder, "uv/uv.toml").expanduser() for folder in folders]:
        with contextlib.suppress(UsageError):
            for key in {"target", "prefix"}.intersection(read_toml(path).get("pip", ())):
                yield "uv", f"`{key}` in {path} makes uv install outside the build; remove it, or use pip"


def _is_users_python(value: str) -> bool:
    """As in PYTHON or PYO3_PYTHON, which a Makefile may install with."""
    path = Path(value)
    return path.parent == Path(sys.executable).parent and bool(re.fullmatch(r"python[\d.]*", path.name))
