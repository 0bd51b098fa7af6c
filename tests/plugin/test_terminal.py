"""What a run prints, and the ways in which it is started from a project's folder."""

import re

import pytest

from harness import CPU_EVAL, PLANTED, ROOT, command, eval_name, python, suite

pytestmark = pytest.mark.slow

FAKE = {"fake_workers": True}


@pytest.mark.parametrize("columns", [80, 100])
def test_a_run_and_its_comparison_fit_the_terminal(tmp_path, columns):
    arguments = [
        "--model=tiny,lraspp_mobilenet_v3_large",
        "--device=cpu",
        "--benchmark-autosave",
        "--no-header",
    ]
    suite(tmp_path, *arguments, **FAKE).expect(0)
    out = (
        suite(tmp_path, *arguments, "--benchmark-compare", "--gate=5", COLUMNS=columns, **FAKE).expect(0).out
    )
    own = out[out.index("= stepbench =") :]
    assert [
        line
        for line in own.splitlines()
        if len(line) > columns and not line.startswith(("PASSED", "saved: "))
    ] == []


def test_the_header_is_of_our_timing_and_columns_can_be_chosen(tmp_path):
    out = suite(tmp_path, "--model=tiny", *CPU_EVAL, "--benchmark-columns=ops", "-v", **FAKE).expect(0).out
    assert ("warmup=False" in out, "warms up until" in out, "OPS" in out) == (False, True, True)


def test_an_exception_is_text_and_its_traceback_is_printed_once(tmp_path):
    out = suite(tmp_path, "--model=tiny", *CPU_EVAL, FAILS="tiny", CI="true", **FAKE).expect(1).out
    assert (out.count("Traceback"), "\x1b" in out, "hunter2" in out) == (1, False, False)
    assert out.partition("short test summary")[0].count("planted") == 1


def test_the_suites_help_is_ours(tmp_path):
    out = command(tmp_path, "suite", "--help").expect(0).out
    assert all(words in out for words in ("examples:", "--against", "--param", "pytest --help"))
    assert len(out.splitlines()) < 120


@pytest.mark.parametrize("more", [[], ["-n1"]])
def test_a_projects_own_conftest_is_left_alone(tmp_path, more):
    (tmp_path / "conftest.py").write_text("raise SystemExit('it was loaded')")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "ours.py").touch()
    (tmp_path / "x.toml").write_text('model = "ours"')
    arguments = ["--suite", "x.toml", "--models-dir", "models", *CPU_EVAL, "-p", "no:cacheprovider", *more]
    assert "1 passed" in command(tmp_path, "suite", *arguments, **FAKE).expect(0).out


def test_resuming_with_last_failed_loses_nothing(tmp_path):
    arguments = [
        "-m",
        "pytest",
        ROOT / "test_bench.py",
        f"--models-dir={PLANTED}",
        "--model=tiny*",
        *CPU_EVAL,
    ]
    arguments += ["--benchmark-json=run.json", "-o", f"cache_dir={tmp_path}/cache"]
    python(tmp_path, *arguments, "-x", FAILS="tiny_b", **FAKE).expect(1)
    again = python(tmp_path, *arguments, "--resume", "--lf", **FAKE).expect(1)
    assert list(again.statuses.values()) == ["measured", "error", "not-run"]
    assert not again.saved["stepbench"]["complete"]
    assert python(tmp_path, *arguments, "--resume", **FAKE).statuses[eval_name("tiny_c")] == "measured"


def test_pytests_help_lists_each_option_once(tmp_path):
    in_suite, in_project = (
        python(folder, "-m", "pytest", "--help").expect(0).out for folder in (ROOT, tmp_path)
    )
    listed = re.compile(r"^  --((?:stepbench-)?gate)\b", re.MULTILINE)
    assert (listed.findall(in_suite), listed.findall(in_project)) == (["gate"], ["stepbench-gate"])
