"""A real Slurm with two nodes of two GPUs, in a network of its own. Its processes all end with it."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from harness import wait_for

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "unshare", "nsenter", "ip")
NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=100000 Gres=gpu:2
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port=17001
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port=17002
PartitionName=all Nodes=one,two Default=YES
"""
# Without a second address, no name resolves.
START = """
set -e
ip link set lo up
ip address add 192.0.2.1/32 dev lo
mungekey --create --keyfile munge.key
munged -F -f --socket "$PWD/munge.socket" --key-file munge.key --pid-file munge.pid --seed-file munge.seed &
while [ ! -S munge.socket ]; do sleep 0.05; done
slurmctld -D -c &
slurmd -D -N one &
slurmd -D -N two &
touch started
wait
"""


class Cluster:
    def __init__(self, folder, pid):
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def ask(self, *command):
        variables = os.environ | self.variables
        done = subprocess.run([*self.prefix, *command], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


@contextlib.contextmanager
def cluster(folder):
    if absent := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs Slurm, as .ci/run installs it: there is no {', '.join(absent)}")
    if os.geteuid() or subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        pytest.skip("needs root, and the right to make a network namespace")
    (folder / "state").mkdir(parents=True)
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, host=host))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    variables = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with (folder / "log").open("w") as log:
        daemons = subprocess.Popen(
            [*NAMESPACES, "sh", "-c", START], cwd=folder, env=variables, stdout=log, stderr=log
        )
    try:
        wait_for(lambda: (folder / "started").exists() or daemons.poll() is not None)
        assert daemons.poll() is None, (folder / "log").read_text()
        slurm = Cluster(folder, daemons.pid)
        wait_for(lambda: slurm.ask("sinfo", "-hN", "-o%t") == ["idle", "idle"])
        yield slurm
    finally:
        daemons.kill()
        daemons.wait()
