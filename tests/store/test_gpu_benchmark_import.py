import pytest

from report_samples import PUBLISHED, card_folder, parts_of, report_of, timings_file, write_json
from stepbench.core.errors import UsageError
from stepbench.store.format import extra_info
from stepbench.store.importers.gpu_benchmark import FileName, parse_name
from stepbench.store.importers.imported import STATED_BATCH
from stepbench.store.sources import read_sources

SYSTEM_INFO = """benchmark start : 2024/06/07 10:40:31
uname_result(system='Linux', node='den', release='6.6', machine='x86_64')
Number of GPUs on current device : 4
CUDA Version : None
Cudnn Version : 3001000
Device Name : Card B
"""


def only(path, **options):
    (run,) = read_sources([path], **options).runs
    (measurement,) = run.measurements
    return measurement


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("RX_6800__half_model_inference_benchmark", ("RX 6800", None, "fp16", "eval")),
        ("GTX 1080 Ti_single_model_training_benchmark", ("GTX 1080 Ti", None, "fp32", "train")),
        ("RTX 2080 Ti_2_gpus__double_model_train_benchmark", ("RTX 2080 Ti", 2, "fp64", "train")),
        ("RTX_3090__2X__FLOAT_MODEL_TRAIN_BENCHMARK (1)", ("RTX 3090", 2, "fp32", "train")),
        ("Radeon_R9_290X__float_model_train_benchmark", ("Radeon R9 290X", None, "fp32", "train")),
        ("float_model_train_benchmark", ("My card", None, "fp32", "train")),
        ("dgx", None),
    ],
)
def test_file_names(tmp_path, name, expected):
    assert parse_name(tmp_path / "My_card" / f"{name}.csv") == (expected and FileName(*expected))


def test_the_configs_batch_is_shared_between_its_gpus(tmp_path):
    found = only(card_folder(tmp_path, "Card", batch=12, gpus=2))
    assert found.name == "test_train[resnet50-cuda-fp32-ws2]"
    assert (extra_info.of(found)["batch_size"], extra_info.of(found)["protocol"]) == (
        12,
        "pytorch-gpu-benchmark",
    )
    assert (found.median, found.throughput) == pytest.approx((0.1, 24 / found.mean))


def test_an_unknown_batch_stays_unknown_until_it_is_stated(tmp_path):
    folder = card_folder(tmp_path, "Card", batch=None)
    assert "batch_size" not in extra_info.of(only(folder))
    assert only(folder).throughput is None
    stated = only(folder, batch_size=16)
    assert (stated.throughput, list(map(str, stated.warnings))) == (
        pytest.approx(16 / stated.mean),
        [STATED_BATCH],
    )
    assert extra_info.of(only(folder, batch_size=16, batch_sizes={tmp_path: 30}))["batch_size"] == 30


def test_a_stated_batch_does_not_replace_a_recorded_one(tmp_path):
    assert extra_info.of(only(card_folder(tmp_path, "Card", batch=4), batch_size=12))["batch_size"] == 4


def test_a_config_left_by_a_run_on_more_gpus_is_not_used(tmp_path):
    timings_file(tmp_path, "Card_1_gpus__float_model_train_benchmark.csv", {"resnet50": 50.0})
    write_json(tmp_path / "config.json", {"BATCH_SIZE": 24, "GPU_COUNT": 2})
    assert "batch_size" not in extra_info.of(only(tmp_path))
    assert "on 2 GPU(s), not 1" in only(tmp_path).warnings[0].text


def test_a_config_among_several_cards_is_the_last_ones(tmp_path):
    files = [
        timings_file(tmp_path, f"Card_{c}__float_model_train_benchmark.csv", {"vgg16": 9.5}) for c in "AB"
    ]
    write_json(tmp_path / "config.json", {"BATCH_SIZE": 12, "NUM_GPU": 1})
    (tmp_path / "system_info.txt").write_text(SYSTEM_INFO)
    first, second = (extra_info.of(only(file)) for file in files)
    assert "batch_size" not in first
    assert (second["batch_size"], second["world_size"], second["runtime"]) == (12, 1, "hip")


def test_a_config_that_was_typed(tmp_path):
    folder = card_folder(tmp_path, "Card")
    write_json(folder / "config.json", {"batch_size": "24", "NUM_GPU": 2.0})
    assert only(folder).work.case.batch_size == 12


def test_a_damaged_config_is_listed_and_gives_no_batch(tmp_path):
    folder = card_folder(tmp_path, "Card")
    write_json(folder / "config.json", {"BATCH_SIZE": 0})
    assert "batch_size" not in extra_info.of(only(folder))
    assert "BATCH_SIZE: expected int >= 1" in dict(read_sources([folder]).ignored)[folder / "config.json"]


def test_a_second_file_of_one_case_is_a_second_run(tmp_path):
    for ending, ms in (("", 10.0), (" (1)", 20.0)):
        timings_file(tmp_path, f"Card__float_model_train_benchmark{ending}.csv", {"resnet50": ms})
    assert sorted(run.measurements[0].median for run in read_sources([tmp_path]).runs) == [0.01, 0.02]


def test_float2_is_a_second_run_in_fp32(tmp_path):
    for precision, ms in (("float", 10.0), ("float2", 12.0), ("half", 5.0)):
        timings_file(tmp_path, f"Card_{precision}_model_train_benchmark.csv", {"net": ms})
    runs = read_sources([tmp_path]).runs
    found = [[(each.work.case.precision, each.median) for each in run.measurements] for run in runs]
    assert found == [[("fp32", 0.01), ("fp16", 0.005)], [("fp32", 0.012)]]


def test_an_empty_column_is_a_case_that_did_not_run(tmp_path):
    (tmp_path / "Card__half_model_train_benchmark.csv").write_text("vgg16,vgg19\n1.5,\n2.5,\n")
    assert [o.status for o in read_sources([tmp_path]).runs[0].outcomes] == ["measured", "not-run"]


def test_a_named_config_alone_is_no_result(tmp_path):
    with pytest.raises(UsageError, match="not a saved run"):
        read_sources([card_folder(tmp_path, "Card") / "config.json"])


@pytest.fixture(scope="module")
def published():
    if not PUBLISHED.is_dir():
        pytest.skip("the published pytorch-gpu-benchmark results are not beside this checkout")
    return report_of(PUBLISHED)


@pytest.mark.parametrize(
    ("folder", "ms", "batch", "gpus"),
    [
        ("AMD/AMD_Radeon_RX_6800", 61.686, 12, 1),
        ("AMD/AMD_Radeon_RX_7800_XT", 28.496, 4, 1),
        ("AMD/AMD_Radeon_RX_7900_XTX", 33.604, None, 1),
        ("Nvidia/GeForce_RTX_3090", 50.701, 12, 1),
        ("Nvidia/GeForce_RTX_3090__2X", 82.507, None, 2),
        ("older/1080TI", 68.879, None, 1),
    ],
)
def test_published_medians(published, folder, ms, batch, gpus):
    (run,) = read_sources([PUBLISHED / folder]).runs
    (found,) = (each for each in run.measurements if each.name.startswith("test_train[resnet50-cuda-fp32"))
    case = found.work.case
    assert (round(found.median * 1e3, 3), case.batch_size or None, case.world_size) == (ms, batch, gpus)


def test_published_batch_4_is_in_no_chart_with_batch_12(published):
    cards = [card for key in ("score", "ranking", "gain") for card in published.sections[key].cards]
    labels = {bar.label for card in cards for part in card.parts for bar in getattr(part, "bars", ())}
    assert "GeForce RTX 3090" in labels
    assert "AMD Radeon RX 7800 XT" not in labels
    assert ["AMD Radeon RX 7800 XT", "batch 4, not 12"] in parts_of(published, "score")[-1].rows
    assert {name.rpartition("/")[2] for name, _ in published.ignored} == {"LICENSE", "README.md", "dgx.csv"}
