"""Declares the pytest options: as `--stepbench-NAME` in any project, and as `--NAME` too in the suite."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from stepbench.catalog import options as selecting
from stepbench.launch import options as running

if TYPE_CHECKING:
    import pytest

PREFIX = "stepbench-"
DEST = "stepbench_"
ONLY_FLAGS = ("cpu", "cuda", "mps")
Add = Callable[..., Any]
_FLAGS = [selecting.flag_of(key)[2:] for key in (*selecting.OPTIONS, *running.RUNNING, *running.GATING)]
# A command of ours, in backticks, takes the short form.
_ADVICE = re.compile(rf"`stepbench [^`]*`|(?<![\w-])--({'|'.join(_FLAGS)})(?![\w-])")


def declare_torchbench(add: Add) -> None:
    for device in ONLY_FLAGS:
        add(f"--{device}_only", action="store_true", help=f"the same as --device {device}")
    add("--ignore_machine_config", action="store_true", help="accepted: an untuned machine is never refused")


GROUPS: dict[str, Callable[[Add], None]] = {
    "cases (a comma list makes one case per value)": selecting.declare,
    "running": partial(running.declare, keys=running.RUNNING),
    "verdicts": partial(running.declare, keys=running.GATING),
    "TorchBench's flags": declare_torchbench,
}


def add_options(parser: pytest.Parser, prefix: str = "") -> None:
    """Both forms of an option share one value, and the help lists the shorter."""
    for title, declare in GROUPS.items():
        group = parser.getgroup(f"stepbench {title}", f"stepbench: {title}")
        if not any(_is_prefixed(option) == bool(prefix) for option in group.options):
            declare(_renamed(group.addoption, prefix))  # `stepbench suite` comes before its conftest.py
        if not all(map(_is_prefixed, group.options)):
            for option in filter(_is_prefixed, group.options):
                option.attrs()["help"] = argparse.SUPPRESS


def _is_prefixed(option: Any) -> bool:
    return bool(option.names()[0].startswith(f"--{PREFIX}"))


def _renamed(addoption: Add, prefix: str) -> Add:
    def add(flag: str, dest: str | None = None, **settings: Any) -> None:
        name, text = flag.removeprefix("--"), settings.pop("help")
        dest = DEST + (dest or name.replace("-", "_"))
        addoption(f"--{prefix}{name}", dest=dest, help=prefixed(text) if prefix else text, **settings)

    return add


def prefixed(advice: str) -> str:
    """As a project's own pytest takes it."""
    return _ADVICE.sub(lambda match: f"--{PREFIX}{match[1]}" if match[1] else match[0], advice)


def spelt_for(config: pytest.Config, advice: str) -> str:
    """So that it can be pasted."""
    return advice if config.getoption("--gate", NotImplemented) is not NotImplemented else prefixed(advice)


def given(config: pytest.Config) -> dict[str, Any]:
    return {
        key.removeprefix(DEST): value for key, value in vars(config.option).items() if key.startswith(DEST)
    }
