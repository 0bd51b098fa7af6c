"""Whether a case fits in its model's context."""

from __future__ import annotations

from stepbench.core.cases.case import Case
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.errors import UsageError


def check_length(spec: ModelSpec, case: Case) -> None:
    """The last new token is never fed back, so it takes no position."""
    needed = (case.seq_len or 0) + (case.new_tokens or 1) - 1
    if spec.max_seq_len is not None and needed > spec.max_seq_len:
        asked = f"--seq-len {case.seq_len}" + (
            f" with --new-tokens {case.new_tokens}" if case.new_tokens else ""
        )
        raise UsageError(f"{asked} is beyond the context of {spec.name}, which is {spec.max_seq_len} tokens")
