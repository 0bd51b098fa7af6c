import pytest

import stepbench
from report_samples import ROCM_HEADER, write_json
from stepbench.core.errors import UsageError
from stepbench.store.format import extra_info
from stepbench.store.sources import read_sources

START = "OK: finished running benchmark..\n-----SUMMARY-----\nMicrobenchmark for network : toy\n"
OVERALL = "\n--------Overall (all ranks) (assuming same num/type devices for each rank)--------\n"


def measurements(path):
    return {m.name: m for run in read_sources([path]).runs for m in run.measurements}


def outcomes(path):
    return [[(each.name, each.status) for each in run.outcomes] for run in read_sources([path]).runs]


def block(gpus=1, batch=10, seconds=0.5, dtype="FP32"):
    return (
        f"Num devices: {gpus}\nDtype: {dtype}\nMini batch size [img] : {batch}\n"
        f"Throughput [img/sec] : {batch / seconds}\nTime per mini-batch : {seconds}\n"
    )


def rank(number):
    return f"{START}--------This process: rank {number}--------\n{block(seconds=0.4)}"


def test_rocm_json_gives_no_mode_or_precision(tmp_path):
    entry = dict(zip(ROCM_HEADER.split(","), ["resnet50", 2, 64, 32.0, 512.0, 0.125], strict=True))
    found = measurements(write_json(tmp_path / "out.json", entry))["test_step[resnet50-cuda-bs32-ws2]"]
    assert (extra_info.of(found)["batch_size"], found.throughput, found.warnings) == (32, 512, [])
    assert (found.work.unknowns, found.setup.device_name) == (["mode", "precision"], None)


@pytest.mark.parametrize("european", [False, True])
def test_rocm_rows_that_repeat_are_separate_runs(tmp_path, european):
    text = f"{ROCM_HEADER}\nvgg16,1,64,64,512.0,0.125\nvgg16,1,64,64,256.0,0.25\nvgg16,1,8,8,999.0,0.5\n"
    (tmp_path / "out.csv").write_text(text.upper().translate(str.maketrans(",.", ";,")) if european else text)
    first, second = read_sources([tmp_path]).runs
    assert [[m.throughput for m in run.measurements] for run in (first, second)] == [[512, 16], [256]]
    assert "does not match its time" in first.measurements[1].warnings[0].text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,2,64,64,512.0,0.125", "do not make 64"),
        ("a,1,64,64,512.0,0.0", "not a positive"),
        ("", "no results"),
        ("a,1,10,10,20.0,0.5\n" * 1_001, "limit of 1,000 times"),
        ("a,1,10,10,20.0,0.5\n" * 10_001, "limit of 10,000 results"),
        (("a" + "," * 9_999 + "\n") * 101, "limit of 1,000,000 cells"),
    ],
    ids=["batch", "time", "empty", "repeats", "rows", "cells"],
)
def test_rocm_refusals(tmp_path, row, cause):
    (tmp_path / "out.csv").write_text(f"{ROCM_HEADER}\n{row}\n")
    with pytest.raises(UsageError, match=cause):
        read_sources([tmp_path / "out.csv"])


def test_a_row_keeps_its_name_when_others_are_added_and_an_empty_one_is_listed(tmp_path):
    (tmp_path / "old.csv").write_text(f"{ROCM_HEADER}\ntoy,1,10,10,20.0,0.5\n")
    (tmp_path / "new.csv").write_text(f"{ROCM_HEADER}\ntoy,1,10,10,20.0,0.5\ntoy,1,20,20,,OOM\nbig\n")
    assert outcomes(tmp_path / "old.csv") == [[("test_step[toy-cuda-bs10]", "measured")]]
    assert outcomes(tmp_path / "new.csv")[0] == [
        ("test_step[toy-cuda-bs10]", "measured"),
        ("test_step[toy-cuda-bs20]", "not-run"),
        ("test_step[big-cuda]", "not-run"),
    ]


@pytest.mark.parametrize(("name", "seconds", "runs"), [("toy", 0.5, 1), ("", 0.5, 1), ("toy", 0.501, 2)])
def test_an_output_folder_holds_each_result_twice(tmp_path, name, seconds, runs):
    (tmp_path / "benchmark_summary.csv").write_text(f"{ROCM_HEADER}\n{name},1,10,10,20.0,0.5\n")
    entry = dict(zip(ROCM_HEADER.split(","), [name, 1, 10, 10, 20.0, seconds], strict=True))
    write_json(tmp_path / "toy.json", entry)
    read = read_sources([tmp_path])
    assert (len(read.runs), len(read.files), read.ignored) == (runs, 2, [])


def test_two_files_whose_rows_have_no_name_compare(tmp_path):
    for name, seconds in (("old", 0.5), ("new", 1.0)):
        (tmp_path / f"{name}.csv").write_text(f"{ROCM_HEADER}\n,1,10,10,{10 / seconds},{seconds}\n")
    (outcome,) = stepbench.compare(tmp_path / "old.csv", tmp_path / "new.csv")
    assert outcome.comparison.ratio == 2


@pytest.mark.parametrize(("encoding", "prefix"), [("utf-8", ""), ("utf-16", "12:00:01 \x1b[0m> ")])
def test_a_log(tmp_path, encoding, prefix):
    text = f"$ python run\n{START}{block()}{START}{block(seconds=0.25, dtype='FP16')}{START}Num devices: 1\n"
    (tmp_path / "run.log").write_text(
        text.replace(" ", "\xa0").replace("\n", f"\r\n{prefix}"), encoding=encoding
    )
    found = {name: each.throughput for name, each in measurements(tmp_path).items()}
    assert found == {"test_step[toy-cuda-fp32-bs10]": 20, "test_step[toy-cuda-fp16-bs10]": 40}
    assert outcomes(tmp_path)[0][-1] == ("test_step[toy-cuda]", "not-run")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rank(1) + rank(0) + OVERALL + block(2, 20), ("test_step[toy-cuda-fp32-bs10-ws2]", "measured")),
        (rank(0) + OVERALL + block(2, 20) + rank(1), ("test_step[toy-cuda-fp32-bs10-ws2]", "measured")),
        (rank(1) + rank(0), ("test_step[toy-cuda-fp32]", "not-run")),
        (rank(0) + OVERALL + block(2, 20) + block(), ("test_step[toy-cuda]", "not-run")),
    ],
)
def test_a_log_of_several_ranks_gives_the_whole_job_or_nothing(tmp_path, text, expected):
    (tmp_path / "output").write_text(text)
    assert outcomes(tmp_path / "output") == [[expected]]
