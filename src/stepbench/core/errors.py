"""The errors that are reported to the user as a message, without a traceback."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from stepbench.core.secrets import without_secrets

if TYPE_CHECKING:
    from stepbench.core.results.measurement import Measurement

Status = Literal["measured", "skipped", "oom", "crashed", "timeout", "invalid", "error", "not-run"]


class UsageError(ValueError):
    """Bad usage or bad input: one line, exit 4."""


class Skip(Exception):
    """Raised by a model file, or by the harness, when a case cannot run here. The message is the reason."""


class CaseFailed(Exception):
    """A case ended without a measurement. From `stepbench.run`, `measurements` holds the other cases'."""

    def __init__(self, status: Status, reason: str, detail: str = "") -> None:
        self.status = status
        self.reason = without_secrets(reason)
        self.detail = without_secrets(detail)
        super().__init__(self.reason)
        self.measurements: list[Measurement] = []
