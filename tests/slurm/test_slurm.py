"""docs/slurm.sh as it is written, on a real Slurm, with real workers on the fake GPU."""

import os
import shlex
import subprocess
import sys

import pytest
from slurm_cluster import cluster

from harness import BRIEF, FAKE_GPU, ROOT, environment, needs_fake_gpu, wait_for
from stepbench import read

pytestmark = [pytest.mark.slow, needs_fake_gpu]

MODEL = """
import os, pathlib, time, torch
from stepbench import Model

class Net(torch.nn.Linear):
    def forward(self, features):
        if self.hangs:
            pathlib.Path("hanging").touch()
            time.sleep(300)
        return super().forward(features)

def build(case):
    net, again = Net(4, 4), "SLURM_RESTART_COUNT" in os.environ
    net.hangs = case.model == "net_d" and not again
    with open("built", "a") as file:
        print(case.model, "again" if again else "first", file=file)
    return Model(net, (torch.randn(case.batch_size, 4),))
"""


def test_a_task_that_is_requeued_in_a_case_goes_on_on_another_node_and_gpu(tmp_path):
    for folder in ("models", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "models/net.py").write_text(MODEL)
    (tmp_path / "models/net.toml").write_text("[models]\n" + "".join(f"net_{x} = {{}}\n" for x in "abcd"))
    command = shlex.join([*FAKE_GPU, sys.executable, "-m", "stepbench"])
    (tmp_path / "bin/stepbench").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (tmp_path / "bin/stepbench").chmod(0o755)
    options = ["--models-dir=models", "--model=net_*", "--mode=eval", "--precision=fp32", *BRIEF]
    hanging, merged = tmp_path / "hanging", tmp_path / "the results/merge.log"

    with cluster(tmp_path / "slurm") as slurm:
        submitted = subprocess.run(
            [
                *slurm.prefix,
                "bash",
                ROOT / "docs/slurm.sh",
                "the results",
                *options,
                "-p",
                "no:cacheprovider",
            ],
            cwd=tmp_path,
            env=environment(SHARDS=2, PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}", **slurm.variables),
            capture_output=True,
            text=True,
        )
        assert submitted.returncode == 0, submitted.stderr
        wait_for(lambda: hanging.exists() or merged.exists())
        assert hanging.exists(), (tmp_path / "the results/shard-2.log").read_text()
        (task,) = (job for job in slurm.ask("squeue", "-hr", "-o%i") if job.endswith("_2"))
        slurm.ask("scontrol", "requeue", task)
        wait_for(lambda: slurm.ask("squeue", "-h", "-j", task, "-o%t") == ["PD"])
        slurm.ask("scontrol", "update", f"JobId={task}", "ExcNodeList=one", "StartTime=now")
        wait_for(lambda: merged.exists() and not slurm.ask("squeue", "-h"))
        assert "ExitCode=0:0" in slurm.ask("scontrol", "show", "job", submitted.stdout.split()[-1])

    assert merged.read_text().splitlines()[-1] == "4 cases: 4 measured"
    assert set((tmp_path / "built").read_text().splitlines()) == {
        *(f"net_{letter} first" for letter in "abcd"),
        "net_d again",
    }
    run = read(tmp_path / "the results/run.json")
    machines = [(each.work.case.model, run.origin_of(each.name).machine) for each in run.measurements]
    assert [(model, own.host, own.variables["CUDA_VISIBLE_DEVICES"]) for model, own in machines] == [
        ("net_a", "one", "0"),
        ("net_b", "one", "1"),
        ("net_c", "one", "0"),
        ("net_d", "two", "0"),
    ]
