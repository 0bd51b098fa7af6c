"""The requests to GitHub's REST API, and which of its refusals are worth another try."""

from __future__ import annotations

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from email.message import Message
from typing import Any

import workflow

TIMEOUT_SECONDS = 30
# GitHub asks for at least a minute where a rate limit names no time.
RATE_LIMIT_SECONDS = 60
OUTAGE_SECONDS = 1


class Refused(Exception):
    def __init__(self, why: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(why)
        self.status = status
        self.wait = wait
        """Seconds until another try. None where that would not help."""


def address(path: str) -> str:
    return f"{_root()}repos/{os.environ['GITHUB_REPOSITORY']}/{path}"


def listed(path: str) -> Iterator[dict[str, Any]]:
    url = address(f"{path}?per_page=100")
    while True:
        page, headers = request("GET", url)
        yield from page
        if not (following := re.search(r'<([^>]+)>;\s*rel="next"', headers.get("link", ""))):
            return
        url = following[1]


def request(method: str, url: str, content: object = None) -> tuple[Any, Message]:
    if not url.startswith(_root()):
        raise Refused(f"{url} is not part of the API, so it does not get the token")
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    data = None if content is None else json.dumps(content).encode()
    asked = urllib.request.Request(url, data, headers | {"User-Agent": "stepbench"}, method=method)
    asked.add_unredirected_header("Authorization", f"Bearer {workflow.given('token')}")
    try:
        with urllib.request.urlopen(asked, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response), response.headers
    except urllib.error.HTTPError as error:
        text = " ".join(error.read(300).decode(errors="replace").split())
        raise Refused(f"{error.code} {text}", error.code, _wait(error.code, error.headers, text)) from None
    except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
        raise Refused(str(error), wait=OUTAGE_SECONDS) from None


def _root() -> str:
    return os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/") + "/"


def _wait(status: int, headers: Message, text: str) -> float | None:
    if status not in (403, 429):
        return OUTAGE_SECONDS if status >= 500 else None
    if (after := headers.get("retry-after", "")).isdecimal():
        return int(after)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(0, int(reset) + 1 - time.time())
    return RATE_LIMIT_SECONDS if status == 429 or "rate limit" in text.lower() else None
