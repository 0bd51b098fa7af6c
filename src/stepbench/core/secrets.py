"""Takes the secrets out of the URLs in a text."""

from __future__ import annotations

import re

_LOGIN = re.compile(r"(?<=://)(?:[^\s/:]{0,512}:\S{0,4096}|[^\s/]{1,4096})@")
# HTTP libraries also quote a URL without its scheme and host, as in `url: /weights.pt?Signature=...`.
_QUERY = re.compile(r"""(://[^\s?#"']{0,2048}(?:\?|#(?=\w+=))|(?<=[\w/])\?(?=[\w.%-]{1,64}=))[^\s"'<>]+""")


def without_secrets(text: str) -> str:
    """`https://user:password@host/file?token=1` becomes `https://<hidden>@host/file?<hidden>`."""
    text = without_logins(text)
    return _QUERY.sub(r"\1<hidden>", text) if "?" in text or "#" in text else text


def without_logins(text: str) -> str:
    return _LOGIN.sub("<hidden>@", text) if "@" in text else text
