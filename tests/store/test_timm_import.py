import pytest

from report_samples import PUBLISHED
from stepbench.catalog.options import read
from stepbench.core.cases.case import Case
from stepbench.core.errors import UsageError
from stepbench.core.results.work import Work
from stepbench.store.sources import read_sources

TIMM_RESULTS = PUBLISHED.with_name("timm-results")
NAME = "benchmark-infer-amp-nchw-pt291-cu128-4090.csv"
HEADER = "model,infer_img_size,infer_samples_per_sec,infer_step_time,infer_batch_size,param_count\n"
ROWS = "resnet50,224,5115.20,200.000,1024,25.56\nresnet50,288,2047.10,250.000,512,25.56\n"


def run_of(folder, text=HEADER + ROWS, name=NAME):
    (folder / name).write_text(text)
    (run,) = read_sources([folder / name]).runs
    return run


def suite_work():
    """What a run of the suite saves as the work of each model."""
    suite = read({"suite": "timm-compare"})
    axes = {key: value[0] for key, value in suite.items() if key not in ("model", "params")}
    params = {name: value for name, (value,) in suite["params"].items()}
    for model in suite["model"]:
        case = Case(model, **axes, params=params, autotune=True)
        yield Work.of(case, items_per_step=case.batch_size).for_ranking()


def test_a_row_is_the_same_work_as_the_suites_case(tmp_path):
    run = run_of(tmp_path)
    small, large = run.measurements
    assert small.name == "test_eval[timm:resnet50-cuda-amp-bs1024-image_size:224]"
    assert (small.throughput, large.throughput, small.setup.device_name) == (5120, 2048, "RTX 4090")
    assert (run.machine.pytorch_version, run.machine.cuda_version) == ("2.9.1", "12.8")
    assert [each.work.for_ranking() in set(suite_work()) for each in (small, large)] == [True, False]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amp_bf16-nhwc-pt112-cu113-rtx3090 (1)", ("cuda", "amp_bf16", True, "eager", "RTX 3090", "1.12")),
        ("fp32-nchw-pt2100-cpu-i7_12700h-dynamo", ("cpu", "fp32", False, "inductor", "i7 12700h", "2.10.0")),
        ("mine", ("cuda", "unknown", False, "eager", None, None)),
    ],
)
def test_the_name_says_how_it_ran(tmp_path, name, expected):
    run = run_of(tmp_path, name=f"benchmark-infer-{name}.csv")
    case, setup = run.measurements[0].work.case, run.measurements[0].setup
    found = (setup.device, case.precision, case.channels_last, case.backend, setup.device_name)
    assert (*found, run.machine.pytorch_version) == expected


def test_both_modes_in_one_file_and_rows_without_a_result(tmp_path):
    train = "train_step_time,train_batch_size,train_img_size,train_samples_per_sec,error"
    rows = "a,224,100.0,80.0,8,1.5,160.0,8,224,50.0,\nb,224,100.0,80.0,8,1.5,,,,,out of memory\nc,,,,,,,,,,\n"
    run = run_of(tmp_path, f"{HEADER.strip()},{train}\n{rows}")
    assert [each.status for each in run.outcomes] == [*["measured"] * 3, "error", "not-run", "not-run"]
    assert [(each.work.case.mode, each.throughput) for each in run.measurements[:2]] == [
        ("eval", 100),
        ("train", 50),
    ]
    assert run.outcomes[3].reason == "out of memory"


def test_a_european_spreadsheet_changes_nothing(tmp_path):
    text = (HEADER + ROWS).translate(str.maketrans(",.", ";,")).replace("1024", "1.024").upper()
    assert run_of(tmp_path, f"My card\n\n{text}").outcomes == run_of(tmp_path).outcomes


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,224,5115.20,200000,1024,25.56", "changed the decimal marks"),
        ("a,224,5115.20,200.0,10", "cut short"),
        ("a,224,5115.20,200.0,10.5,1", "not possible"),
        ("Total,224,5115.20,200.0,1024,1", "not a result"),
    ],
)
def test_refusals(tmp_path, row, cause):
    with pytest.raises(UsageError, match=f"line 2.*{cause}"):
        run_of(tmp_path, f"{HEADER}{row}\n")


@pytest.mark.skipif(not TIMM_RESULTS.is_dir(), reason="timm's published results are not beside this checkout")
@pytest.mark.parametrize(
    ("ending", "rows", "ms", "rate", "in_suite"),
    [
        ("4090", 1627, 237.959, 4302.84, 12),
        ("5090", 1627, 161.077, 6356.02, 12),
        ("5090-dynamo", 1627, 82.556, 12400.78, 0),
        ("rtx3090", 834, 419.528, 1218.01, 0),
    ],
)
def test_published_figures(ending, rows, ms, rate, in_suite):
    (run,) = read_sources(list(TIMM_RESULTS.glob(f"*-{ending}.csv"))).runs
    (found,) = (m for m in run.measurements if "[timm:resnet50-" in m.name and m.name.endswith(":224]"))
    assert (len(run.measurements), round(found.step_seconds * 1e3, 3)) == (rows, ms)
    assert found.throughput == pytest.approx(rate, rel=0.003)
    assert len({each.work.for_ranking() for each in run.measurements} & set(suite_work())) == in_suite
