"""Writes docs/commands.md from the commands' own parsers. Run it after changing an option."""

from __future__ import annotations

import argparse
import importlib
import re
from pathlib import Path

from stepbench.cli.main import COMMANDS
from stepbench.plugin.options import GROUPS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
INTRODUCTION = """# Commands

<!-- Written by scripts/write_commands.py. Change the options' help, and run that. -->

Each command has `--help`, and is also `python -m stepbench COMMAND`. Those of `stepbench suite` are the options of
`pytest test_bench.py` too, and in your own project they are `--stepbench-NAME`. There, every option of pytest and
pytest-benchmark also works. `stepbench suite --sanity` runs `test_sanity.py`."""

Row = tuple[str, str]


def rows(command: str) -> list[Row]:
    parser = argparse.ArgumentParser(add_help=False)
    if command == "suite":
        for declare in GROUPS.values():
            declare(parser.add_argument)
    else:
        importlib.import_module(f"stepbench.cli.{command}").add_arguments(parser)
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    return [(usage(action), (action.help or "") % vars(action)) for action in shown]


def usage(action: argparse.Action) -> str:
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else None
    value = str(action.metavar or choices or action.dest.upper())
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
    return f"{', '.join(action.option_strings)} {forms.get(action.nargs, value)}".strip()  # type: ignore[arg-type]


def cell(text: str) -> str:
    """Outside backticks, Markdown would read these characters as its own."""
    escaped = re.sub(r"`[^`]*`|([*<])", lambda match: f"\\{match[1]}" if match[1] else match[0], text)
    return escaped.replace("|", "\\|")


def section(command: str, of_suite: list[Row]) -> str:
    """An option that is the same as the suite's is only named."""
    own = rows(command)
    shared = [row for row in own if command != "suite" and row in of_suite]
    lines = [f"## stepbench {command}", "", f"{COMMANDS[command][0].upper()}{COMMANDS[command][1:]}.", ""]
    lines += ["| Argument | Meaning |", "|---|---|"]
    lines += [f"| {cell(f'`{form}`')} | {cell(text)} |" for form, text in own if (form, text) not in shared]
    if shared:
        lines += ["", f"As in the suite: {', '.join(f'`{form.split()[0]}`' for form, _ in shared)}."]
    return "\n".join(lines)


def page() -> str:
    of_suite = rows("suite")
    return "\n\n".join([INTRODUCTION, *(section(command, of_suite) for command in COMMANDS)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
