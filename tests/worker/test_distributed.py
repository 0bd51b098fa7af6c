"""Real ranks over gloo, on loopback."""

import socket

import pytest

from harness import PLANTED, finish, gone, python, start, stored, strict_json, suite

pytestmark = pytest.mark.slow

TRAIN = ["--mode=train", "--device=cpu", "--precision=fp32"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def name(model, size=2):
    return f"test_train[{model}-cpu-fp32-ws{size}]"


def torchrun(*options, model):
    run = ["-m", "stepbench", "run", model, "-t", "train", "--max-time=0", f"--models-dir={PLANTED}"]
    return ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", *options, *run]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def two_nodes(folder, model):
    port = free_port()
    commands = [
        torchrun("--nnodes=2", f"--node-rank={n}", f"--master-port={port}", model=model) for n in (0, 1)
    ]
    return [finish(each, folder) for each in [start(folder, command, **LOOPBACK) for command in commands]]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    models = "--model=tiny,slow_rank,dead_rank,hung_rank,diverged_rank"
    arguments = [models, *TRAIN, "--world-size=1,2", "-k", "tiny or ws2", "--case-timeout=15"]
    return suite(folder, *arguments, TRACE_DIR=folder, **LOOPBACK).expect(1)


def test_throughput_is_overall_and_the_weights_stay_equal(sweep):
    benchmark = sweep.benchmarks[name("tiny")]
    info = benchmark["extra_info"]
    assert (info["world_size"], info["batch_size"], info["ranks"]["weights_equal"]) == (2, 2, True)
    assert info["throughput"] == pytest.approx(4 / benchmark["stats"]["mean"])
    efficiency = sweep.benchmarks[name("tiny", 1)]["stats"]["mean"] / benchmark["stats"]["mean"]
    assert "scaling efficiency" in sweep.out
    assert f"{efficiency:.1%}" in sweep.out


def test_the_slowest_rank_sets_the_time_and_shows(sweep):
    benchmark = sweep.benchmarks[name("slow_rank")]
    assert benchmark["stats"]["min"] >= 0.2
    assert any(
        each.startswith("straggler") and "rank 1" in each for each in benchmark["extra_info"]["warnings"]
    )


@pytest.mark.parametrize(
    ("model", "status", "reason"),
    [
        ("dead_rank", "crashed", "rank 1"),
        ("hung_rank", "timeout", "rank 1 hung"),
        ("diverged_rank", "invalid", "differ"),
    ],
)
def test_a_bad_rank_ends_the_case(sweep, model, status, reason):
    assert sweep.outcomes[name(model)]["status"] == status
    assert reason in sweep.outcomes[name(model)]["reason"]


def test_no_rank_is_left(sweep):
    pids = [int(path.stem) for path in sweep.folder.glob("*.rank")]
    assert len(pids) == 10  # the ranks of four cases, and those that count the one that was measured
    assert all(map(gone, pids))


def test_torchrun_saves_one_file(tmp_path):
    command = torchrun("--nproc-per-node=2", f"--master-port={free_port()}", model="googlenet")
    result = python(tmp_path, *command, "--min-rounds=1", "--global-batch-size=4", **LOOPBACK).expect(0)
    (path,) = stored(tmp_path)
    (benchmark,) = strict_json(path)["benchmarks"]
    assert benchmark["name"] == "test_train[googlenet-cpu-fp32-bs2-ws2]"
    assert result.out.count("images/s") == 1


def test_two_nodes(tmp_path):
    assert [each.code for each in two_nodes(tmp_path, "slow_rank")] == [0, 0]
    (path,) = stored(tmp_path)
    (benchmark,) = strict_json(path)["benchmarks"]
    assert benchmark["stats"]["min"] >= 0.2
    info = benchmark["extra_info"]
    assert info["ranks"]["weights_equal"]
    assert info["flops_per_step"] and "counts" not in info


def test_a_rank_that_dies_on_another_node_is_named(tmp_path):
    first, second = two_nodes(tmp_path, "dead_rank")
    assert (first.code, second.code) == (1, 1)
    assert "rank 1 died" in first.out
