import runpy
import signal
import sys
import time

import pytest

from fake_worker import FakeLauncher
from harness import ROOT, needs_fake_gpu, python
from stepbench.catalog.selection import Selection

SCRIPT = ROOT / "benchmarks/real_gpu.py"
NOT_ON_A_STOCK_IMAGE = (
    "scipy msgspec charset_normalizer rich transformers torchao plotly pytest pytest_benchmark psutil"
)


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Its names, with one GPU that fake workers serve."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SCRIPT.parent)
    names = runpy.run_path(SCRIPT)["main"].__globals__
    launcher = FakeLauncher()
    launcher.answers["environment"]["devices"].append({"device": "cuda:0", "name": "Card"})
    names["Launcher"] = lambda: launcher

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["real_gpu.py", *arguments])
        return names["main"]()

    handler = signal.getsignal(signal.SIGALRM)
    yield type("Script", (), {"names": names, "run": staticmethod(run), "launcher": launcher})
    signal.signal(signal.SIGALRM, handler)


def sections(out):
    """The statuses of each check's lines."""
    found = {}
    for line in out.splitlines()[1:-1]:
        if not line.startswith(" "):
            statuses = found.setdefault(line, [])
        elif not line.startswith("  ("):
            statuses.append(line.split()[0])
    return found


@pytest.mark.slow
@needs_fake_gpu
def test_every_check_runs_on_a_stock_image_and_the_fake_gpu_passes_only_what_it_shows(script, tmp_path):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_STOCK_IMAGE.split()}))"
    fake_gpus = f"exec(open({str(ROOT / 'tests/fake-gpu/sitecustomize.py')!r}).read())"
    (tmp_path / "sitecustomize.py").write_text(f"{hiding}\n{fake_gpus}\n")
    first = f"import os, sys; os.environ['PYTHONPATH'] = {str(tmp_path)!r}; "
    start = first + "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    result = python(
        tmp_path,
        "-c",
        start,
        SCRIPT,
        *script.names["GROUPS"],
        "--quick",
        "--seconds=1e5",
        fake_gpu=True,
        FAKE_GPU_MEMORY_MB=256,
    )
    found = sections(result.expect(0).out)
    assert (tmp_path / "real_gpu.log").read_text() == result.out
    assert list(found) == list(script.names["CHECKS"]) and all(found.values())
    passing = {"models", "models-more", "gpus", "attention", "oom", "graphs-limits", "models-eval"}
    passing |= {"profiler", "leaks", "ab-same", "ab-slower"}
    assert {name for name, statuses in found.items() if "pass" in statuses} == passing
    assert found["models"] == ["fake", "pass", "fake"] * 2
    assert found["quantize"] == ["skip"] * 4 and "needs torchao" in result.out


def test_each_group_fits_in_nine_minutes_and_the_profilers_effect_comes_first(script):
    groups, allowed = script.names["GROUPS"], script.names["GROUP_SECONDS"]
    assert (
        max(sum(check.seconds for check in group.values()) for group in groups.values()) <= allowed < 9 * 60
    )
    assert not groups.keys() & script.names["CHECKS"].keys()
    assert next(iter(script.names["CHECKS"])) == "profiler"


def test_a_check_that_fails_or_is_late_does_not_stop_the_next(script, capsys):
    check, line = script.names["Check"], script.names["Line"]

    def slow(rig):
        yield line("pass", "in time")
        time.sleep(60)

    script.names["CHECKS"] = {
        "broken": check(lambda rig: 1 / 0, 60),
        "slow": check(slow, 0.05),
        "lacking": check(lambda rig: __import__("not_a_library"), 600),
    }
    script.names["GROUPS"] = {"only": script.names["CHECKS"]}
    assert script.run() == 1
    out = capsys.readouterr().out
    assert "pass  in time\n  late" in out and "skip  it needs not_a_library" in out
    assert out.splitlines()[-2].endswith("real_gpu.py slow") and out.endswith("FAILED: broken\n")
    assert script.run("lacking", "--seconds", "1") == 2


@pytest.mark.parametrize(("extra", "check", "code"), [(0, "ab-same", 0), (0.2, "ab-slower", 1)])
def test_on_a_gpu_a_wrong_ratio_fails(script, capsys, extra, check, code):
    script.launcher.step = lambda case, n: 0.01 * (1 + extra * case.params["extra"])
    script.launcher.answers["diagnose"] = lambda job: {
        "metrics": {"counts": {"operators": 20 + job["case"]["params"]["extra"]}}
    }
    assert script.run(check) == code
    assert sections(capsys.readouterr().out)[check] == ["FAIL" if code else "pass", "pass", "pass"]


def test_its_cases_are_the_catalogs_defaults_and_cover_every_domain(script):
    catalogue, catalog = script.names["catalogue"], Selection().catalog()
    for model, mode in [*((name, "train") for name in catalogue.MODELS), ("gpt2", "generate")]:
        spec, case = Selection.parse(
            {"model": model, "mode": mode, "device": "cuda:0", "precision": "fp16"}
        ).single()
        own_spec, own_case = catalogue.default_case(model, mode, "cuda:0", "fp16")
        assert (own_case, own_spec.path, own_spec.requires) == (case, spec.path, spec.requires)
    domains = {spec.domain for spec in catalog.models.values()}
    assert {catalog.models[name].domain for name in catalogue.MODELS} == domains


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--device cuda:1", "sees no CUDA or ROCm GPU"), ("nope", "no check"), ("--output .", "cannot write")],
)
def test_bad_usage(script, capsys, flags, words):
    assert script.run(*flags.split()) == 4
    out, err = capsys.readouterr()
    assert words in err and out == ""
