"""A training script, which owns its loop."""

from __future__ import annotations

from dataclasses import dataclass

# Starts its name as a model. A name with a colon runs only where it is asked for.
PREFIX = "script:"
# In the reason of a failure after which the script can still be timed in a process of its own.
CANNOT_TAKE_TURNS = "it cannot go on taking turns"


@dataclass(frozen=True)
class Script:
    """It holds the user's command line, so it is never saved."""

    arguments: tuple[str, ...] = ()
    module: str | None = None
    """As given to `-m`."""
    writable: tuple[str, ...] = ()
    """Folders in which its writes are real."""
    links: tuple[str, ...] = ()
    """In a checkout, the symbolic links that stand for the user's untracked files."""
