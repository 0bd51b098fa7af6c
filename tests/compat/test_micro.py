import csv
import json
import re
import shlex
import socket
import sys
import tempfile
from dataclasses import replace

import pytest
from micro_flags import parse

from harness import ROOT, finish, needs_fake_gpu, python, start
from stepbench.cli.main import main
from stepbench.compat.micro import summary
from stepbench.compat.micro.files import COLUMNS, Files
from stepbench.core.cases.budget import Budget
from stepbench.store.format import extra_info
from stepbench.store.importers import rocm
from stepbench.worker.timing.runner import BenchmarkRunner

SCRIPT = ROOT / "micro_benchmarking_pytorch.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", **LOOPBACK}
TINY = ("--network", "tiny", "--models-dir", "models", "--iterations", "4")
MODEL = """
import os, torch
from stepbench import Model

def build(case):
    if torch.distributed.is_initialized() and os.environ.get("DIES") == str(torch.distributed.get_rank()):
        os._exit(7)
    with open("built", "a") as file:
        print(case.device, case.batch_size, case.precision, case.protocol, file=file)
    return Model(torch.nn.Linear(8, 4), (torch.randn(case.batch_size, 8),), lambda out: out.square().mean())
"""
WITHOUT_NCCL = """
torch.nn.parallel.comm.broadcast_coalesced = lambda tensors, ids: [[t.to(i) for t in tensors] for i in ids]
"""
BLOCK = re.compile(
    r"Num devices: (\d+)\nDtype: (.+)\nMini batch size \[img\] : (\d+)\n"
    r"Time per mini-batch : (\d+\.\d+)\nThroughput \[img/sec\] : (\d+\.\d+)\n"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/tiny.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def micro_here(folder, monkeypatch, capsys, tmp_path_factory):
    """Runs the command in this process, briefly and on the CPU."""
    monkeypatch.setattr("stepbench.worker.device.count", lambda kind: int(kind == "cpu"))
    monkeypatch.setattr(
        "stepbench.compat.micro.request.Budget", lambda rounds, counts: Budget(rounds, 0, 0, 2, counts=False)
    )
    monkeypatch.setattr("stepbench.worker.counting.memory.hold_freed_memory", lambda: True)
    monkeypatch.setattr("pytest_benchmark.utils.get_commit_info", lambda *_: {"id": "unversioned"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))

    def run(flags, code=0):
        found = main(["micro", *TINY, *shlex.split(flags)])
        out, err = capsys.readouterr()
        assert found == code, out + err
        return out, err

    return run


def blocks(out, err=""):
    """Devices, type and batch of each block. Nothing else may look like one of its lines."""
    found = BLOCK.findall(out)
    assert (out + err).count("Throughput") == (out + err).count("batch size") == len(found)
    for _, _, batch, seconds, throughput in found:
        assert float(throughput) == pytest.approx(int(batch) / float(seconds), rel=1e-4)
    return [(int(devices), dtype, int(batch)) for devices, dtype, batch, _, _ in found]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.slow
def test_alone_with_every_output(folder, micro_here):
    flags = "--batch-size 6 --opt-step 2 --kineto --autograd_profiler --flops-prof-step 10 --output-dir a/b"
    context = "{'backend': 'aot_eager', 'fullgraph': 'True'}"
    out, err = micro_here(f'{flags} --compile --compileContext "{context}"')
    assert blocks(out, err) == [(1, "FP32", 6)]
    assert "runs on the CPU" in err and "compiling took" in err
    assert "aten::addmm" in out and "(whole model)" in out
    assert json.loads((folder / "a/b/trace.json").read_text())["traceEvents"]
    saved = json.loads((folder / "a/b/tiny.json").read_text())
    assert tuple(saved) == COLUMNS and list(saved.values())[:4] == ["tiny", 1, 6, 6]
    assert saved["Throughput [img/sec]"] == float(out.split()[-1])
    (imported,) = rocm.json_runs(saved, folder / "tiny.json")
    assert imported.outcomes[0].measurement.warnings == []
    assert (folder / "a/b/benchmark_summary.csv").read_text().count("\n") == 2


@pytest.mark.slow
def test_the_flags_whose_meaning_that_script_changed(folder, micro_here):
    out, _ = micro_here("--output-file first --kineto --profiler-output profile --throughput-first")
    assert [line.split()[0] for line in out.splitlines()[-2:]] == ["Throughput", "Time"]
    assert json.loads((folder / "first.json").read_text())["Name"] == "first"
    assert (folder / "benchmark_summary.csv").read_text().splitlines()[1].startswith("first,1,64,64,")
    assert json.loads((folder / "profile.json").read_text())["traceEvents"]
    assert (folder / "built").read_text() == "cpu 64 fp32 rocm-micro-benchmarking\n"


@pytest.mark.parametrize(
    ("flags", "traces"),
    [
        ("--profiler-output a", ["a.json"]),
        ("--kineto --profiler-output a/", ["a/trace.json"]),
        ("--kineto --profiler-output .", ["trace.json"]),
        ("--kineto --profiler-output a.JSON", ["a.JSON"]),
        ("--kineto --profiler-output v1.2", ["v1.2.json"]),
    ],
)
def test_where_the_trace_goes(flags, traces):
    files = Files.named(parse(flags), "resnet50")
    assert [path.as_posix() for path in files.traces(()).values()] == traces


@pytest.mark.slow
def test_it_warns_as_a_sweep_does_and_advises_only_its_own_flags(micro_here, monkeypatch):
    monkeypatch.setattr(BenchmarkRunner, "measure", lambda bench: bench.finish([0.1, 0.1, 0.2, 0.9]))
    _, err = micro_here("")
    assert "WARNING: noisy" in err and "WARNING: stalls" in err and "WARNING: unsettled" in err
    assert "--benchmark" not in err


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        ("ValueError('odd batch size')", 1, "error: ValueError: odd batch-size"),
        ("stepbench.UsageError('no')", 4, "error: no"),
        ("KeyboardInterrupt", 2, "interrupted"),
    ],
)
@pytest.mark.slow
def test_a_failure_prints_and_saves_no_result(folder, micro_here, error, code, words):
    (folder / "models/tiny.py").write_text(f"import stepbench\ndef build(case): raise {error}")
    out, err = micro_here("--csv-file r.csv", code)
    assert out == "" and err.splitlines()[-1].endswith(words) and not (folder / "r.csv").exists()


@pytest.mark.slow
def test_ranks_launched_by_hand_meet_those_that_have_torchruns_variables(folder):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **NO_GPU}
    flags = "--distributed_dataparallel --rank 0 --world-size 2 --dist-backend nccl --dist-url env://"
    first = f"{flags} --device_ids 0,1 --batch-size 6 --csv-file r.csv --kineto".split()
    # One import of torch serves both of the others.
    others = (
        "import os, sys, torch._dynamo; from stepbench.cli.main import main\n"
        "child = os.fork(); os.environ['RANK'] = '2' if child else '3'\n"
        "sys.exit(main() or child and os.wait()[1])"
    )
    second = ["-c", others, "micro", *TINY, "--batch-size", "12", "--kineto"]
    both = [start(folder, [SCRIPT, *TINY, *first], **meeting)]
    both.append(start(folder, second, LOCAL_RANK=0, WORLD_SIZE=4, **meeting))
    try:
        by_hand, launched = (finish(each, folder).expect(0) for each in both)
    finally:
        both[1].kill()
    assert blocks(by_hand.out, by_hand.err) == [(1, "FP32", 3), (1, "FP32", 3), (4, "FP32", 12)]
    assert blocks(launched.out, launched.err) == [(1, "FP32", 3)] * 2 and "over gloo" in launched.err
    assert sorted(re.findall(r"This process: rank (\d)", by_hand.out + launched.out)) == list("0123")
    assert (folder / "r.csv").read_text().splitlines()[1].startswith("tiny,4,12,3,")
    assert sorted(path.name for path in folder.glob("trace*")) == [f"trace.rank{n}.json" for n in range(4)]


def one_invocation():
    url = f"tcp://127.0.0.1:{free_port()}"
    return f"--distributed_dataparallel --rank 0 --world-size 1 --dist-backend gloo --dist-url {url}".split()


@needs_fake_gpu
@pytest.mark.slow
def test_on_gpus_a_process_for_each_device_id_and_dataparallel(folder):
    (folder / "models/tiny.py").write_text(MODEL + WITHOUT_NCCL)
    common = ["micro", *TINY, "--mode", "inference"]
    ranks = [*common, *one_invocation(), "--device_ids", "1,0", "--fp16", "1"]
    parallel = [*common, "--dataparallel", "--amp", "--autograd_profiler"]
    both = f"import sys; from stepbench.cli.main import main; sys.exit(main({ranks}) or main({parallel}))"
    paths = f"{ROOT / 'tests/fake-smi'}:{ROOT / 'src'}"
    result = python(folder, "-c", both, fake_gpu=True, PYTHONPATH=paths, **LOOPBACK).expect(0)
    amp = "AMP: PyTorch Native Automatic Mixed Precision"
    assert blocks(result.out, result.err) == [(1, "FP16", 32), (1, "FP16", 32), (2, "FP16", 64), (2, amp, 64)]
    built = sorted(line.rpartition(" ")[0] for line in (folder / "built").read_text().splitlines())
    assert built == ["cuda:0 32 fp16", "cuda:0 64 amp", "cuda:1 32 fp16"]
    assert "WARNING: throttled: cuda:1" in result.err and "ROCTX markers" in result.out


@pytest.mark.slow
def test_a_rank_that_dies_ends_the_invocation(folder):
    result = python(folder, SCRIPT, *TINY, *one_invocation(), "--device_ids", "0,1", DIES=1, **NO_GPU)
    assert "rank 1" in result.expect(1).err.splitlines()[-1] and result.out == ""


def test_the_summary_of_ranks():
    info = {"world_size": 2, "batch_size": 32, "precision": "fp32", "ranks": {"step_seconds": [0.1, 0.125]}}
    assert summary.lines("resnet50", extra_info.parse("", [0.1, 0.1, 0.175], info), rank=0) == [
        "OK: finished running benchmark..",
        "--------------------SUMMARY--------------------------",
        "Microbenchmark for network : resnet50",
        "--------This process: rank 0--------",
        *("Num devices: 1", "Dtype: FP32", "Mini batch size [img] : 32"),
        *("Time per mini-batch : 0.1", "Throughput [img/sec] : 320.0"),
        "",
        "--------Overall (all ranks) (assuming same num/type devices for each rank)--------",
        *("Num devices: 2", "Dtype: FP32", "Mini batch size [img] : 64"),
        *("Time per mini-batch : 0.125", "Throughput [img/sec] : 512.0"),
    ]
    assert [summary.decimal(x) for x in (1.5e-6, 12345678.9)] == ["0.0000015", "12345700.0"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_csv_is_appended_to_however_it_was_saved_and_names_stay_text(tmp_path, encoding):
    files = Files("=café()", csv=tmp_path / "r.csv")
    files.csv.touch()
    files.save(summary.Result(2, 32, 0.125))
    files.csv.write_text(files.csv.read_text(encoding="utf-8").strip(), encoding=encoding)
    files.prepare(True, ())
    replace(files, name="a,b").save(summary.Result(1, 8, 0.5))
    assert list(csv.reader(files.csv.read_text(encoding="utf-8-sig").splitlines())) == [
        list(COLUMNS),
        ["'=café()", "2", "64", "32", "512.0", "0.125"],
        ["a,b", "1", "8", "8", "16.0", "0.5"],
    ]


DDP = "--distributed_dataparallel --world-size 2 --dist-url tcp://127.0.0.1:1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--network resnet5", "did you mean resnet50"),
        ("--network 'vgg*'", "takes one name"),
        ("--network bert", "stepbench run"),
        ("--batch-size 0", "--batch-size"),
        ("--iterations -1", "--iterations"),
        ("--fp16 2", "--fp16"),
        ("--fp16 1 --amp", "different precisions"),
        ("--amp-opt-level 3", "--amp-opt-level"),
        ("--mode generate", "--mode"),
        ("--compile --compileContext \"open('evaluated', 'w')\"", "expected a literal"),
        ("--compile --compileContext \"{'fulgraph': True}\"", "did you mean fullgraph"),
        ("--compile --compileContext \"{'mode': 'default', 'options': {'a': 1}}\"", "not both"),
        ("--compile --compileContext \"{'mode': 'quick'}\"", "quick"),
        (
            "--compile --compileContext \"{'options': {'static-memory': 'True', 'matmul-padding': 'True'}}\"",
            "no longer has static-memory or matmul-padding",
        ),
        ("--device_ids 0,0 --dataparallel", "different numbers"),
        ("--device_ids 0,1", "several need"),
        ("--distributed_dataparallel", "needs --rank, --world-size, --dist-url"),
        (f"{DDP} --rank 2", "below --world-size 2"),
        (f"{DDP} --rank 0 --dist-url 127.0.0.1", "--dist-url"),
        (f"{DDP} --rank 0 --dataparallel", "one process"),
        (f"{DDP} --rank 0 --device_ids 0,1,2", "64 does not divide among 3"),
        ("--csv-file models/tiny.py", "other columns"),
        ("--csv-file models", "is a folder"),
        ("--output-dir models/tiny.py/x", "cannot write"),
        ("--output-file trace --kineto", "different files"),
    ],
)
def test_bad_input_is_one_line(folder, capsys, monkeypatch, flags, words):
    monkeypatch.setattr("stepbench.worker.device.count", lambda kind: int(kind == "cpu"))
    assert main(["micro", "--network", "resnet50", *shlex.split(flags)]) == 4
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert words in line and out == ""
    assert [path.name for path in folder.iterdir()] == ["models"]
