"""Saved runs as pytest-benchmark's storage holds them: numbered, and each of its own commit."""

import hashlib
import random
from datetime import datetime, timedelta, timezone

from report_samples import result, saved_run

MIB = 2**20


def commit_of(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def label_of(number):
    return f"{number:04} {commit_of(number)[:7]}"


def stored_run(folder, number, results, commit=None, machine=None, **others):
    """On a new host each time, as in CI."""
    commit, when = (
        commit or commit_of(number),
        datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=number),
    )
    path = folder / "Linux-CPython-3.11-64bit" / f"{number:04}_{commit}_{when:%Y%m%d_%H%M%S}.json"
    machine = {"node": f"runner-{number}", **(machine or {})}
    top = {"commit_info": {"id": commit, "dirty": False}, "datetime": when.isoformat(), **others}
    return saved_run(path, results, machine=machine, **top)


def memory(mebibytes, trusted=True):
    return {"peak_memory_bytes": int(mebibytes * MIB), **({"memory_method": 2} if trusted else {})}


def generation(model, first_token_ms, decode_rate, **axes):
    figures = {"time_to_first_token": first_token_ms / 1e3, "decode_tokens_per_second": decode_rate}
    axes = {"seq_len": 128, "new_tokens": 32, **axes}
    return result(model, "generate", info={"generation": figures}, **axes)


def eventful_history(folder):
    """30 runs. `slows` takes 25% longer from run 21, `grows` holds 50% more from 11, `mends` halves at 8,
    `reworked` is another model from 16, and `crashes` has no result from 29. `steady` has one spike."""
    chance = random.Random(0)
    for number in range(1, 31):
        times = {
            "steady": 300 if number == 13 else 100,
            "slows": 125 if number >= 21 else 100,
            "grows": 100,
            "mends": 50 if number >= 8 else 100,
            "reworked": 200 if number >= 16 else 100,
            **({"crashes": 100} if number < 29 else {}),
        }
        info = {model: memory(100) if number > 4 else memory(900, trusted=False) for model in times}
        info["grows"] |= memory(150) if number >= 11 else {}
        info["reworked"] |= {"revision": 2} if number >= 16 else {}
        results = [result(m, ms=ms * chance.gauss(1, 0.015), info=info[m]) for m, ms in times.items()]
        absent = [(f"test_eval[model{n}-mps-fp32]", "skipped", "torch sees no MPS device") for n in range(20)]
        absent += [("test_train[crashes-cuda-fp32]", "crashed", "killed by SIGSEGV")] * (number >= 29)
        machine = {"pytorch_version": "2.14.1" if number >= 25 else "2.13.0"}
        stored_run(folder, number, results, machine=machine, unmeasured=absent)
    return folder
