"""The options of running and gating, declared once. `Plan.from_options` reads them.

Every pytest run loads this, so it imports only the core.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT

Options = dict[str, dict[str, Any]]
SWITCH = {"action": "store_true"}
LIST = {"action": "append"}

RUNNING: Options = {
    "case_timeout": {
        "metavar": "TIME",
        "help": f"end a case after this long (default {DEFAULT_CASE_TIMEOUT:g}s)",
    },
    "resume": SWITCH | {"help": "run only what an interrupted run with these options did not"},
    "shard": {"metavar": "I/N", "help": "run the I-th of N shares of the cases, for `stepbench merge`"},
    "shard_durations": {"metavar": "FILE", "help": "balance the shares by how long this run's cases took"},
    "in_process": SWITCH | {"help": "run cases in this process, for pdb and cProfile"},
    "replicates": {"metavar": "N", "help": "measure each case in N fresh processes"},
    "dist_backend": {"choices": ["nccl", "gloo", "xccl"], "help": "default: nccl on GPUs, gloo on CPUs"},
    "peaks": {
        "metavar": "FILE",
        "help": "show each result as a share of the peak in `stepbench doctor --json`",
    },
}
GATING: Options = {
    "gate": LIST | {"metavar": "LIMIT", "help": "fail past 5%%, memory:10%%, waits:0 or 'resnet*=3%%'"},
    "fail_unsure": SWITCH | {"help": "with a gate, fail every case whose verdict is unsure"},
    "accept": SWITCH | {"help": "show what would fail the gate, and pass; a saved run becomes the baseline"},
    "against": {
        "metavar": "BUILD",
        "help": "interleave with a baseline: git:REF, pip:REQUIREMENT[,...] or another interpreter",
    },
    "against_env": LIST | {"metavar": "KEY=VALUE", "help": "a variable for the baseline"},
    "against_args": LIST | {"metavar": "ARGS", "help": "options for the baseline, in one quoted word"},
    "against_time": {
        "metavar": "TIME",
        "help": "stop adding pairs to an unsure case after this long (default: 90s, and 30s a case, shared)",
    },
    "against_build": {"metavar": "COMMAND", "help": "a shell command that builds another commit's checkout"},
    "no_check_outputs": SWITCH | {"help": "do not require the outputs to agree with the baseline's"},
    "no_replay": SWITCH | {"help": "never run a saved baseline's commit again"},
}
# Under pytest, these are pytest-benchmark's own.
SAMPLING: Options = {
    "min_rounds": {"metavar": "N", "help": "take at least this many samples"},
    "max_time": {"metavar": "SECONDS", "type": float, "help": "sample this long"},
}
OPTIONS = RUNNING | GATING | SAMPLING


def declare(add: Callable[..., Any], keys: Iterable[str]) -> None:
    for key in keys:
        name = key.replace("_", "-")
        add(f"--{name}", *([f"--benchmark-{name}"] if key in SAMPLING else []), **OPTIONS[key])
