"""Scripted workers for `stepbench tune`, and the case that a search wrote."""

import random

from fake_worker import FakeLauncher
from stepbench.catalog.selection import Selection

MS, MIB = 1e-3, 2**20
MACHINE = {
    "pytorch_version": "2.14.1",
    "threads": 4,
    "devices": [
        {"device": "cpu", "name": "Chip"},
        {"device": "cuda:0", "name": "Card", "memory_bytes": 8192 * MIB},
    ],
}


class Scripted(FakeLauncher):
    """`seconds(case)` is a step, and `tail(case)` every 50th. Each process takes a second of the search's time."""

    def __init__(self, seconds, tail=None, memory=None, noise=0.0, extra=lambda case: {}, **answers):
        super().__init__(self._step, self._info, environment=MACHINE, **answers)
        self.seconds, self.tail, self.memory, self.extra = seconds, tail or seconds, memory, extra
        self.noise, self.chance, self.luck = noise, random.Random(0), {}

    @property
    def jobs(self):
        return [arguments["job"] for name, arguments in self.calls if name == "prepare"]

    def tried(self, axis):
        return {job["case"][axis] for job in self.jobs}

    def _step(self, case, n):
        if n == 0:
            self.luck[case] = self.chance.lognormvariate(0, self.noise)
        return self.seconds(case) * self.luck[case]

    def _info(self, case):
        info = dict(self.extra(case))
        if self.memory:
            key = "resident_bytes" if case.device == "cpu" else "peak_memory_bytes"
            info |= {key: self.memory(case), "memory_method": 2}
        if case.latency:
            steps = range(1, self.jobs[-1]["budget"]["min_rounds"] + 1)
            info["latency_seconds"] = [(self.seconds if n % 50 else self.tail)(case) for n in steps]
        return info


def linear(case):
    return (20 + case.batch_size) * MS


def only_batch(case):
    return linear(case) * (
        1 if (case.threads, case.backend, case.channels_last) == (4, "eager", False) else 1.5
    )


def winner(result, code=0):
    return Selection.parse({"suite": result.expect(code).folder / "best.toml"}).single()[1]
