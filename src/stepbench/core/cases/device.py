"""A device as a user names it. On ROCm, torch's device type is `cuda` too."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    type: str
    index: int | None = None
    needs_rocm: bool = False
    """It was asked for as `hip`."""

    @classmethod
    def parse(cls, name: str) -> Device:
        kind, _, index = name.partition(":")
        return cls(
            "cuda" if kind == "hip" else kind, int(index) if index.isdecimal() else None, kind == "hip"
        )

    def __str__(self) -> str:
        """As torch and test ids name it."""
        return self.type if self.index is None else f"{self.type}:{self.index}"
