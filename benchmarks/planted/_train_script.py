"""A training script that also times itself: KIND WORKERS WAIT_MS [--end | --log FILE].

With --end, it ends and prints its mean step and share of waiting.
With --log, it keeps to one core and logs each step's end.
"""

import json
import os
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH, WARMUP_SECONDS, SECONDS = 16, 2.0, 4.0
kind, workers, wait = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]) / 1000


class Images(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> torch.Tensor:
        if wait and index % BATCH == 0:
            time.sleep(wait)
        return torch.ones(3, 32, 32)


torch.set_num_threads(1)
log = os.open(sys.argv[-1], os.O_WRONLY | os.O_CREAT) if "--log" in sys.argv else None
if log:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
net = (
    nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3))
    if kind == "convolution"
    else nn.PReLU()
)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-6)
start = last = time.perf_counter()
steps, waits = [], []
for batch in DataLoader(Images(), BATCH, num_workers=workers):
    fetched = time.perf_counter()
    optimizer.zero_grad()
    net(batch).mean().backward()
    # Most of a paced step is a sleep, which the machine's changing speed does not move.
    time.sleep(0.02) if kind == "paced" else None
    optimizer.step()
    now = time.perf_counter()
    if last - start > WARMUP_SECONDS:
        steps.append(now - last)
        waits.append(fetched - last)
    last = now
    if log:
        os.write(log, b"%f\n" % now)
    if "--end" in sys.argv and now - start > WARMUP_SECONDS + SECONDS:
        break
print(json.dumps([sum(steps) / len(steps), sum(waits) / sum(steps)]))
