"""A tuning switch is saved with its value. No other variable's value is saved, or shown from an older run."""

from pathlib import Path

import pytest

from report_samples import run_command
from stepbench import read
from stepbench.cli.main import main
from stepbench.core.results import variables
from stepbench.core.results.environment import Environment, differences

OLDER_RUN = Path(__file__).parents[1] / "saved" / "format-1-against.json"
PRIVATE = ("hunter2", "swordfish", "//builder", ".example", "192.0.2.17")


def leaks(text):
    return [each for each in PRIVATE if each in text]


def test_switches_keep_their_values():
    switches = {
        "NVIDIA_TF32_OVERRIDE": "0",
        "CUDA_LAUNCH_BLOCKING": "1",
        "TORCHINDUCTOR_MAX_AUTOTUNE": "1",
        "TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS": "ATEN,TRITON",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "ROCBLAS_USE_HIPBLASLT": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,max_split_size_mb:128",
        "HSA_OVERRIDE_GFX_VERSION": "10.3.0",
        "CUDA_VISIBLE_DEVICES": "",
        "DISABLE_ADDMM_CUDA_LT": "1",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_NUM_THREADS": "4",
        "CUDNN_CONV_WSCAP_DBG": "128",
        "KMP_AFFINITY": "granularity=fine,compact",
        "MALLOC_CONF": "background_thread:true",
    }
    others = {"HOME": "/home/a", "TORCH_API_KEY": "1", "CUDNN_VERSION": "9", "CUDA_HOME": "/opt/cuda"}
    assert variables.recorded(switches | others) == switches


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TORCH_INDEX_URL", "https://builder:hunter2@packages.example/simple"),
        ("TORCHINDUCTOR_REDIS_URL", "redis://:hunter2@cache.example"),
        ("TORCHINDUCTOR_LOGIN", "hunter2"),
        ("PYTORCH_PIN", "1234"),
        ("LD_PRELOAD", "/home/hunter2/libtcmalloc.so"),
        ("NCCL_COMM_ID", "192.0.2.17:29500"),
        ("TORCH_LOGS", "https://builder:hunter2@packages.example"),
    ],
)
def test_others_show_only_that_they_changed(name, value):
    saved = variables.recorded({name: value})
    assert saved[name].startswith("<hidden ") and len(saved[name]) == len("<hidden 00>")
    same, other = (Environment(variables=variables.recorded({name: text})) for text in (value, value + "x"))
    assert differences(Environment(variables=saved), same) == []
    (change,) = differences(same, other)
    assert change.startswith(f"{name} <hidden") and not leaks(change)


def test_a_password_has_no_say_in_the_digest():
    assert (
        len({variables.shown("TORCH_INDEX_URL", f"https://a:p/@{n}@host/x?token={n}") for n in range(9)}) == 1
    )


def test_a_variable_that_an_older_run_did_not_look_for_is_no_difference():
    now = {"OMP_NUM_THREADS": "2", "CUDA_LAUNCH_BLOCKING": "1", "DISABLE_ADDMM_CUDA_LT": "1"}
    new = Environment(variables=now, variables_method=variables.METHOD)
    for method in (1, 2, 3):
        changes = differences(Environment(variables={}, variables_method=method), new)
        assert {change.split()[0] for change in changes} == set(list(now)[:method])


def test_an_older_runs_password_is_shown_nowhere(tmp_path, capsys):
    assert leaks(OLDER_RUN.read_text()) == list(PRIVATE)
    run = read(OLDER_RUN)
    assert run.machine.variables["MIOPEN_FIND_MODE"] == "FAST"
    assert run.outcomes[0].comparison.environment[0].startswith("TORCH_INDEX_URL <hidden")
    run_command(OLDER_RUN)
    run_command(
        OLDER_RUN, *(f"-o{tmp_path}/out.{ending}" for ending in ("html", "md", "csv", "json")), "--share"
    )
    changed = tmp_path / "changed.txt"
    changed.write_text(OLDER_RUN.read_text().replace("192.0.2.17", "192.0.2.170"))
    assert main(["compare", str(OLDER_RUN), str(changed)]) == 0
    printed = "".join(capsys.readouterr())
    assert "NCCL_COMM_ID" in printed
    written = [path.read_text() for path in tmp_path.glob("out.*")]
    assert [leaks(text) for text in (repr(run), printed, *written)] == [[]] * 6
