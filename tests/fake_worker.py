"""A worker with scripted step times, so that sweeps and A/B runs are tested without a process or torch."""

from dataclasses import asdict

from stepbench.core import wire
from stepbench.core.messages.job import Job, Ready, Sliced
from stepbench.launch.workers.launcher import Launcher
from stepbench.store.format import extra_info


class FakeLauncher(Launcher):
    """`step(case, n)` is the seconds that a process's step n takes, and may raise. `info(case)` adds to its
    `extra_info`. Any other keyword answers the worker's call of that name: a value, or a function."""

    def __init__(self, step=lambda case, n: 0.01, info=lambda case: {}, card="Chip", imports=(), **answers):
        super().__init__()
        self.step, self.info, self.card, self.imports = step, info, card, list(imports)
        self.calls, self.forks = [], False
        self.answers = {
            "environment": {
                "pytorch_version": "2.14.1",
                "threads": 1,
                "devices": [{"device": "cpu", "name": card}],
                "variables": {},
                "packages": {"torch": "2.14.1"},
            },
            "compare_answer": {"error": 0.0, "problem": None, "unchecked": None},
            "operators": {},
            "lines": {},
            "diagnose": {},
            "diagnose_ranks": {},
            "has_benchmark": True,
            "obstacle": None,
            "cores": [0],
            "imports": self.imports,
            **dict.fromkeys(("pin", "sanity", "check_backend", "export_answer", "pin_threads", "is_crowded")),
            **answers,
        }

    def start(self):
        """There is no torch to import."""

    def _new_worker(self, *_):
        return FakeWorker(self)


class FakeWorker:
    pid = None
    WARMUP = 3

    def __init__(self, launcher):
        self.launcher, self.steps, self.size = launcher, 0, 1

    def call(self, name, /, **arguments):
        self.launcher.calls.append((name, arguments))
        answer = self.launcher.answers[name] if name in self.launcher.answers else getattr(self, name)
        return answer(**arguments) if callable(answer) else answer

    def pause(self, paused):
        pass

    def stop(self):
        pass

    def tear_down(self):
        pass

    def close(self):
        pass

    def send(self, name, /, **arguments):
        self.reply = self.call(name, **arguments)

    def has_replied(self, seconds):
        return True

    def receive(self):
        return self.reply

    def prepare(self, job):
        asked = wire.from_json(Job, job)
        self.case = asked.case
        self.warm = min(self.samples(1, self.WARMUP))
        return wire.to_json(Ready(self.warm, 1, self.launcher.imports))

    def samples(self, size, count):
        self.size = size
        return [self._seconds(size) / size for _ in range(count)]

    def sliced_sample(self, steps):
        return wire.to_json(Sliced(self._seconds(steps), 0, 0))

    def _seconds(self, steps):
        self.steps += steps
        return sum(self.launcher.step(self.case, n) for n in range(self.steps - steps, self.steps))

    def measure(self):
        return self.finish(self.samples(1, 20))

    def finish(self, samples):
        case = self.case
        info = case.work() | {
            "threads": case.threads or 1,
            "device_name": self.launcher.card,
            "runtime": case.device_type,
            "unit": "samples/s",
            "items_per_step": case.batch_size,
            "process_samples": [len(samples)],
            "peak_memory_bytes": None,
            "warmup": [{"steps": self.WARMUP, "seconds": 0.1, "step_seconds": self.warm, "settled": True}],
        }
        return asdict(extra_info.parse(case.name, samples, info | self.launcher.info(case), self.size))
