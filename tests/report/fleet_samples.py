"""A folder with a saved run for each node."""

import json

from stepbench import Case


def save_node(folder, host, times, file=None, day=1, machine=(), **info):
    """`times` has seconds for each case, or a status."""
    benchmarks, outcomes = [], []
    for number, seconds in enumerate(times):
        case = Case(f"model{number}", device=info.get("device", "cuda"))
        failed = isinstance(seconds, str)
        outcomes.append({"name": case.name, "status": seconds if failed else "measured"})
        extra = case.work() | {"device_name": "Card", "device_index": 0} | info
        benchmarks += (
            [] if failed else [{"name": case.name, "stats": {"data": [seconds]}, "extra_info": extra}]
        )
    devices = [{"device": "cuda:0", "name": info.get("device_name", "Card")}]
    document = {
        "machine_info": {"node": host, "driver_version": "550", "devices": devices} | dict(machine),
        "datetime": f"2026-01-{day:02}T00:00:00+00:00",
        "benchmarks": benchmarks,
        "stepbench": {"format": 1, "outcomes": outcomes},
    }
    (folder / f"{file or host}.json").write_text(json.dumps(document))


def save_healthy(folder, count=5, cases=4, prefix="node", seconds=0.01, **options):
    for number in range(count):
        times = [seconds * (1 + (number + case) % 3 / 100) for case in range(cases)]
        save_node(folder, f"{prefix}{number}", times, **options)
