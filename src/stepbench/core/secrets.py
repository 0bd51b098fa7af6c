"""Takes the secrets out of the URLs in a text."""

from __future__ import annotations

import re

# No part runs into the next URL, so that a search takes linear time.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/:]*:(?!//)(?:(?!://)\S){0,4096}|[^\s/]+)@")
_QUERY = re.compile(
    r"""(://(?:(?!://)[^\s?#"']){0,4096}(?:\?|#(?=\w+=))"""
    # HTTP libraries also quote a URL without its scheme and host, as in `url: /weights.pt?Signature=...`.
    r"""|(?<=[\w/])\?(?=[\w.%-]+=))[^\s"'<>]+"""
)


def without_secrets(text: str) -> str:
    """`https://user:password@host/file?token=1` becomes `https://<hidden>@host/file?<hidden>`."""
    text = without_logins(text)
    return _QUERY.sub(r"\1<hidden>", text) if "?" in text or "#" in text else text


def without_logins(text: str) -> str:
    return _LOGIN.sub("<hidden>@", text) if "@" in text else text
