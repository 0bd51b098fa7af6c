import pytest

from report_samples import card_folder, result, saved_run, write_json
from stepbench.core.errors import UsageError
from stepbench.store.format import extra_info
from stepbench.store.runs.named import one_run
from stepbench.store.sources import read_sources


def measurements(*paths, **options):
    return {m.name: m for run in read_sources(paths, **options).runs for m in run.measurements}


def plain_run(path, extra_infos):
    entries = [{"name": n, "stats": {"median": 0.5}, "extra_info": info} for n, info in extra_infos.items()]
    return write_json(path, {"benchmarks": entries})


def test_all_that_is_not_read_in_a_folder_is_listed(tmp_path):
    saved_run(tmp_path / "Linux/0001.json", [result()])
    for name in ("notes.txt", "cut.json", "table.csv", ".git/config", "Linux/.lock", "Linux/.journal/a.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.json").symlink_to("nowhere")
    read = read_sources([tmp_path])
    assert len(read.runs) == 1
    reasons = {path.name: reason for path, reason in read.ignored}
    assert set(reasons) == {"notes.txt", "cut.json", "table.csv", ".git", "loop", "gone.json"}
    assert reasons["cut.json"].startswith("damaged")
    assert {path.name for path in read.may_hold_results} == {"cut.json", "gone.json"}
    with pytest.raises(UsageError, match="a gate needs every result"):
        one_run(tmp_path, strict=True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no such file"), ("f/cut.json", "damaged"), ("f", r"holds no result \(cut.json: damaged")],
)
def test_a_named_path_must_hold_a_result(tmp_path, name, cause):
    (tmp_path / "f").mkdir()
    (tmp_path / "f/cut.json").write_text("{")
    with pytest.raises(UsageError, match=cause):
        read_sources([saved_run(tmp_path / "good.json", [result()]), tmp_path / name])


def test_a_file_reached_twice_is_read_once(tmp_path):
    folder = card_folder(tmp_path, "Card", float={"vgg16": 2.5}, half={"vgg16": 1.5})
    read = read_sources([*folder.iterdir(), tmp_path, folder])
    assert ([len(run.outcomes) for run in read.runs], read.ignored) == ([2], [])


def test_limits_on_a_folder(tmp_path, monkeypatch):
    saved_run(tmp_path / "run.json", [result()])
    saved_run(tmp_path.joinpath(*"d" * 40, "deep.json"), [result()])
    assert "limit of 32 folders" in read_sources([tmp_path]).ignored[0][1]
    monkeypatch.setattr("stepbench.store.sources.MAX_FILES", 1)
    with pytest.raises(UsageError, match="limit of 1 files"):
        read_sources([tmp_path])


def test_torchbench_ids_become_ours_as_far_as_they_are_known(tmp_path):
    infos = {
        "test_eval[BERT_pytorch-cuda]": {"batch_size": 32, "precision": "fp16", "test": "eval"},
        "test_train[resnet50-cpu-eager]": {},
        "test_train[resnet50-cpu-jit]": {},
    }
    found = measurements(plain_run(tmp_path / "run.json", infos))
    bert, eager, jit = found.values()
    assert list(found) == [
        "test_eval[BERT_pytorch-cuda-fp16]",
        "test_train[resnet50-cpu]",
        "test_train[resnet50-cpu-jit]",
    ]
    assert (bert.throughput, extra_info.of(bert)["protocol"]) == (64, "torchbench")
    assert not {"batch_size", "precision"} & extra_info.of(eager).keys()
    assert extra_info.of(jit)["backend"] == "jit"


def test_another_projects_use_of_our_keys_is_not_trusted(tmp_path):
    (found,) = measurements(
        plain_run(tmp_path / "run.json", {"test_sort": {"items_per_step": "many"}})
    ).values()
    assert (found.throughput, found.work.case.protocol) == (None, "pytest-benchmark")
    assert "items_per_step: expected int | number, got str" in found.warnings[0].text


def test_torchbench_metrics_are_milliseconds(tmp_path):
    metrics = {"test_eval[vgg16-cuda-eager]_latency": 12.5, "x_latency": "failed", "x_gmem": 3.0}
    read = read_sources([write_json(tmp_path / "m.json", {"name": "n", "environ": {}, "metrics": metrics})])
    good, bad = read.runs[0].outcomes
    assert (good.name, good.measurement.median, bad.status) == ("test_eval[vgg16-cuda]", 0.0125, "invalid")
    assert "x_gmem" in read.ignored[0][1]


def metrics_run(folder, metrics, **environ):
    (run,) = read_sources([write_json(folder / "m.json", {"environ": environ, "metrics": metrics})]).runs
    return run


def test_torchbenchs_other_userbenchmarks(tmp_path):
    key = "model={}, test=eval, device=cuda, bs={}, extra_args={}, metric=latencies".format
    metrics = {
        key("toy", 8, []): 20.0,
        key("toy", 8, ["--precision", "fp16", "--torchdynamo", "inductor"]): 10.0,
        key("llama", None, []): 4.0,
        key("big", 8, []): "CUDA out of memory",
        key("odd", 8, []): "not_implemented",
        "timm_regnet-train_latency": 50.0,
    }
    run = metrics_run(tmp_path, metrics, device="Example Card 9")
    assert [(each.name, each.status) for each in run.outcomes] == [
        ("test_eval[toy-cuda-bs8]", "measured"),
        ("test_eval[toy-cuda-fp16-bs8-extra_args:--torchdynamo inductor]", "measured"),
        ("test_eval[llama-cuda]", "measured"),
        ("test_eval[big-cuda-bs8]", "invalid"),
        ("test_eval[odd-cuda-bs8]", "skipped"),
        ("test_train[timm_regnet-cpu]", "measured"),
    ]
    assert [(each.throughput, each.setup.device_name) for each in run.measurements] == [
        (400, "Example Card 9"),
        (800, "Example Card 9"),
        (None, "Example Card 9"),
        (None, None),
    ]
    assert "CUDA out of memory" in run.outcomes[3].reason


def test_the_metrics_that_we_write_keep_their_axes(tmp_path):
    (found,) = metrics_run(
        tmp_path, {"test_eval[vgg16-cuda-inductor-fp16-bs8-ws2]_latency": 10.0}
    ).measurements
    assert (found.name, found.throughput) == ("test_eval[vgg16-cuda-fp16-bs8-inductor-ws2]", 1600)


def published(folder, device, steps, batch=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{device}_float_model_train_benchmark.csv").write_text("\n".join(["vgg16", *map(str, steps)]))
    if batch:
        write_json(folder / "config.json", {"BATCH_SIZE": batch})
    return folder


STEPS = [30.5 + step / 7 for step in range(50)]


@pytest.mark.parametrize(
    ("device", "steps", "others", "batch", "count"),
    [
        ("DGX", STEPS, STEPS, 12, 1),
        ("DGX", STEPS, STEPS, None, 1),
        ("A100-SXM4", STEPS[:3], STEPS[:3], 12, 1),
        ("DGX", STEPS[:3], STEPS[:3], 12, 2),
        ("A100-SXM4", STEPS, [*STEPS[:-1], 99.5], 12, 2),
        ("A100-SXM4", STEPS, STEPS, 4, 2),
    ],
)
def test_samples_that_were_published_twice_count_once(tmp_path, device, steps, others, batch, count):
    fork = published(tmp_path / "fork", device, others, batch)
    read = read_sources([fork, published(tmp_path / "origin", "A100_SXM4", steps, 12)])
    assert (len(read.runs), len(read.ignored)) == (count, 2 - count)
    assert read.runs[-1].measurements[0].work.case.batch_size == 12


def test_a_copy_gives_way_to_the_run_that_has_more(tmp_path):
    published(tmp_path / "fork", "A100", STEPS)
    published(tmp_path / "origin", "A100_1_gpus", STEPS)
    published(tmp_path / "origin", "A100_2_gpus", [2 * step for step in STEPS])
    read = read_sources([tmp_path])
    assert [[m.work.case.world_size for m in run.measurements] for run in read.runs] == [[1, 2]]
    assert read.ignored == [(tmp_path / "fork", "the same samples as in origin, for 1 of its results")]
