"""A shard that was stopped goes on from its journal."""

import pytest

from shard_runs import GATED, sweep
from stepbench import CaseFailed, read

pytestmark = pytest.mark.usefixtures("shard_folder")


def node(name, gpu, memory):
    devices = [{"device": "cpu", "name": "Chip", "memory_bytes": memory, "uuid": name}]
    return {
        "node": name,
        "variables": dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"), gpu),
        "devices": devices,
    }


@pytest.mark.parametrize("resume", [False, True])
def test_the_same_command_goes_on_on_another_node_with_another_gpu(resume):
    options = {"shard": "1/2", "resume": resume}
    assert not sweep("1.json", {"tiny_c": KeyboardInterrupt()}, node("ant", "3", 100), **options).complete
    sweep("2.json", shard="2/2")
    sweep("1.json", 0.02, node("bee", "0", 101), **options)
    run = read("1.json")
    found = [(each.median, run.origin_of(each.name).machine.node) for each in run.measurements]
    assert found == [(0.01, "ant"), (0.02, "bee")]
    assert sweep("1.json", 0.03, node("bee", "0", 101), **options).measurements[0].median == 0.03


def test_a_case_whose_worker_got_the_schedulers_signal_first_runs_again():
    killed = CaseFailed("crashed", "its process was killed by SIGTERM")
    sweep("1.json", {"tiny": killed, "tiny_c": KeyboardInterrupt()}, shard="1/2")
    assert [each.status for each in sweep("1.json", shard="1/2").outcomes] == ["measured"] * 2


@pytest.mark.parametrize("change", ["baseline", "output", "torch"])
def test_a_journal_of_another_run_is_not_taken_up(change):
    sweep("old.json")
    sweep("1.json", {"tiny_c": KeyboardInterrupt()}, shard="1/2", **GATED)
    if change == "baseline":
        sweep("old.json", 0.02)
    machine = {"pytorch_version": "2.15.0"} if change == "torch" else {}
    run = sweep("new.json" if change == "output" else "1.json", 0.02, machine, shard="1/2", **GATED)
    assert [each.median for each in run.measurements] == [0.02, 0.02]
