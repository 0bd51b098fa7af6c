"""Keeps names that came from files as text, wherever they are shown."""

from __future__ import annotations

import html
import re

from stepbench.core.secrets import without_secrets

# Control characters, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Brackets make a link only before `(`, `[` or `:`, and `_` starts emphasis only before a word.
_MARKUP = re.compile(r"[\\`*|~$]|(?<=\])[(\[:]|:(?=//)|(?<=www)\.|(?<![^\W_])_|^#")
# GitHub finds mentions, issues' numbers and emoji after it has read the Markdown, so no backslash stops them.
_REFERENCE = re.compile(r"@(?=\S)|(?:#|\b(?i:GH)-)(?=\d)|(?<!:):(?=[a-z0-9_+-]{1,64}:)")
ZERO_WIDTH_SPACE = "\u200b"
# A spreadsheet that splits at semicolons starts a cell after each one.
_FORMULA = re.compile('(^|;)(?=[\\s"]*[=+\\-@\uff1d\uff0b\uff0d\uff20])')
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?%?")


def one_line(text: str) -> str:
    """Safe in a terminal: no line breaks, no escape sequences, and no secret from a URL."""
    return _UNPRINTABLE.sub(" ", without_secrets(text))


def lines(text: str) -> list[str]:
    """A traceback or a program's output, safe in a terminal, with its line breaks and indentation."""
    return [one_line(line.expandtabs()).rstrip() for line in _COLOUR.sub("", text).splitlines()]


def markdown(text: str) -> str:
    """Safe in a table cell: no markup, link, mention, HTML or line break."""
    text = _REFERENCE.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", one_line(text).strip())
    return html.escape(_MARKUP.sub(r"\\\g<0>", text), quote=False)


def csv_cell(text: str) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", one_line(text))
