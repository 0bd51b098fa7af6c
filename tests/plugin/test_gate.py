"""The gate cannot pass by accident. The baseline says 20 ms, and a slow step takes 80."""

import json
import shutil
from functools import partial
from xml.etree import ElementTree

import pytest

import harness
from fake_worker import FakeLauncher
from harness import CPU_EVAL, PLANTED, ROOT, eval_name, stored
from stepbench import read
from stepbench.cli.main import main

pytestmark = pytest.mark.slow

STOCK = ["--benchmark-compare", "--benchmark-compare-fail=median:50%"]
TINY = ["--model=tiny", *CPU_EVAL]
SLOW = {"STEP_MS": 80}
suite, python = (partial(each, fake_workers=True) for each in (harness.suite, harness.python))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return suite(tmp_path_factory.mktemp("template"), "--model=tiny,tiny_b", *CPU_EVAL).expect(0).saved


@pytest.fixture
def baseline(template, tmp_path):
    def save(
        number=1, seconds=0.02, models=("tiny", "tiny_b"), folder="Linux-CPython-3.9-64bit", own=None, **info
    ):
        document = json.loads(json.dumps(template))
        names = [eval_name(model) for model in models]
        document["benchmarks"] = [each for each in document["benchmarks"] if each["name"] in names]
        document["stepbench"] |= {
            "outcomes": [{"name": name, "status": "measured"} for name in names],
            **(own or {}),
        }
        document["datetime"] = f"2020-01-{number:02}T00:00:00+00:00"
        document["machine_info"] |= {"pytorch_version": "2.0.0", "node": "elsewhere"}
        for each in document["benchmarks"]:
            each["stats"]["data"] = [seconds] * 5
            each["extra_info"] |= info
            each["fullname"] = "another/rootdir/" + each["fullname"]
        path = tmp_path / ".benchmarks" / folder / f"{number:04}_old.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))
        return path

    return save


@pytest.mark.parametrize("extra", [[], ["-n1"], ["--rootdir=."]], ids=["alone", "xdist", "other rootdir"])
def test_a_regression_is_an_ordinary_failed_test(tmp_path, baseline, extra):
    baseline()
    result = suite(tmp_path, *TINY, *STOCK, "--junitxml=junit.xml", *extra, **SLOW).expect(1)
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("failures") == "1"
    assert "Traceback" not in result.text
    comparison = result.info["comparison"]
    assert comparison["verdict"] == "slower"
    assert comparison["low"] < comparison["ratio"] == pytest.approx(4)
    assert comparison["environment"] == [f"torch 2.0.0 -> {result.saved['machine_info']['pytorch_version']}"]
    assert comparison["environment"][0] in result.out
    assert "machine_info" not in result.text


def test_a_retry_fails_again_until_the_slowdown_is_accepted(tmp_path, baseline):
    baseline()
    arguments = [*TINY, "--benchmark-autosave", "--benchmark-compare", "--gate=100%"]
    assert "--accept" in suite(tmp_path, *arguments, **SLOW).expect(1).out
    assert suite(tmp_path, *arguments, **SLOW).expect(1).info["comparison"]["baseline"] == "0001_old.json"
    suite(tmp_path, *arguments, "--accept", **SLOW).expect(0)
    assert suite(tmp_path, *arguments, STEP_MS=1).expect(0).info["comparison"]["baseline"].startswith("0004_")


def test_the_baseline_is_the_latest_good_run_on_this_device_that_has_the_case(tmp_path, baseline):
    baseline(1, seconds=9)
    baseline(2)
    baseline(3, seconds=9, models=["tiny_b"])
    baseline(4, seconds=9, device_name="Another chip")
    baseline(5, seconds=9, own={"complete": False})
    baseline(6, seconds=9, own={"gate_failed": True})
    result = suite(tmp_path, "--model=tiny*", *CPU_EVAL, *STOCK, "--benchmark-sort=name", **SLOW).expect(1)
    comparisons = [each["extra_info"]["comparison"] for each in result.saved["benchmarks"]]
    assert [(each["baseline"], each["verdict"]) for each in comparisons] == [
        ("0002_old.json", "slower"),
        ("0003_old.json", "faster"),
        (None, "new"),
    ]
    assert "1 failed, 2 passed" in result.out
    assert result.out.count("Name (time in") == 3  # so that no ratio is to another case


def test_nothing_to_compare_fails(tmp_path, baseline):
    baseline(models=["tiny_b"])
    result = suite(tmp_path, *TINY, *STOCK, "--benchmark-autosave").expect(1)
    assert "nothing to compare" in result.out
    assert read(stored(tmp_path)[-1]).gate_failed


def test_a_run_in_which_all_is_skipped_fails(tmp_path, baseline):
    baseline()
    assert "nothing to compare" in suite(tmp_path, "--model=giant", *CPU_EVAL, *STOCK).expect(1).out


def test_a_vanished_model_fails_until_that_is_accepted(tmp_path, baseline):
    baseline(seconds=9)
    (models := tmp_path / "models").mkdir()
    shutil.copy(PLANTED / "tiny.py", models)
    arguments = [
        "-m",
        "pytest",
        ROOT / "test_bench.py",
        f"--models-dir={models}",
        "-k",
        "tiny or tiny_b",
        *CPU_EVAL,
    ]
    arguments += [
        "--benchmark-max-time=0",
        "--benchmark-json=run.json",
        "--benchmark-compare",
        "--gate=10000%",
    ]
    result = python(tmp_path, *arguments).expect(1)
    assert result.outcomes[eval_name("tiny_b")]["comparison"]["verdict"] == "missing"
    python(tmp_path, *arguments, "--accept", "--benchmark-autosave").expect(0)
    assert list(python(tmp_path, *arguments).expect(0).statuses) == [eval_name("tiny")]


def test_other_work_under_the_same_id_fails_and_names_the_field(tmp_path, baseline):
    baseline(seconds=9, batch_size=8)
    result = suite(tmp_path, *TINY, *STOCK).expect(1)
    assert result.info["comparison"]["verdict"] == "incomparable"
    assert "batch_size 8 -> 2" in result.out


def test_a_damaged_latest_file_is_not_passed_over(tmp_path, baseline):
    baseline(1, seconds=9)
    latest = baseline(2)
    latest.write_text(latest.read_text()[:500])
    suite(tmp_path, *TINY, *STOCK).refused("0002_old.json", "damaged")


def test_every_check_counts_when_the_flag_is_given_twice(tmp_path, baseline):
    baseline()
    result = suite(
        tmp_path, *TINY, *STOCK, "--benchmark-compare-fail", "min:99999%", "mean:0.01", **SLOW
    ).expect(1)
    assert [failure.split()[0] for failure in result.info["comparison"]["failures"]] == ["median", "mean"]


def test_a_bare_number_is_not_taken_for_seconds(tmp_path, baseline):
    baseline()
    suite(tmp_path, *TINY, "--benchmark-compare", "--benchmark-compare-fail=min:5").refused("min:5%")


def test_a_glob_that_matches_no_model_is_refused(tmp_path, baseline):
    baseline()
    suite(tmp_path, *TINY, "--benchmark-compare", "--gate=resnt*=5%").refused("nor any model")


def test_a_missing_baseline_is_reported_first(tmp_path):
    suite(tmp_path, *TINY, *STOCK).refused("no baseline")
    suite(tmp_path, *TINY, "--benchmark-compare=0007").refused("0007")
    out = suite(tmp_path, *TINY, "--benchmark-compare").expect(0).out
    assert out.index("no baseline") < out.index("collected")


def test_a_path_after_the_flag_is_the_test_file(tmp_path, baseline):
    storage = baseline().parents[1]
    arguments = [f"--models-dir={PLANTED}", *TINY, "--gate=50", f"--benchmark-storage={storage}"]
    arguments += ["--benchmark-max-time=0", "-p", "no:cacheprovider", "--benchmark-compare", "test_bench.py"]
    assert "is slower" in python(ROOT, "-m", "pytest", *arguments, **SLOW).expect(1).out


def test_a_named_baseline_without_a_gate_only_reports(tmp_path, baseline):
    baseline(1, own={"gate_failed": True})
    baseline(2, seconds=9)
    assert (
        suite(tmp_path, *TINY, "--benchmark-compare=0001", **SLOW).expect(0).info["comparison"]["verdict"]
        == "slower"
    )


def test_a_failing_run_does_not_replace_the_file_that_is_its_baseline(tmp_path):
    suite(tmp_path, *TINY, STEP_MS=20).expect(0)
    before = (tmp_path / "run.json").read_bytes()
    suite(tmp_path, *TINY, "--benchmark-compare=run.json", "--gate=5", **SLOW).expect(1)
    assert (tmp_path / "run.json").read_bytes() == before
    accepting = ["--benchmark-compare=run.json", "--gate=5", "--accept"]
    suite(tmp_path, *TINY, *accepting, **SLOW).expect(0)
    assert read(tmp_path / "run.json").accepted
    assert read(tmp_path / "run.failed.json").measurements[0].median == pytest.approx(0.08)


def test_a_passing_gate_is_short_and_ends_with_its_answer(tmp_path, baseline):
    baseline()
    lines = (
        suite(tmp_path, *TINY, "--benchmark-compare", "--gate=15", STEP_MS=22, COLUMNS=100)
        .expect(0)
        .out.splitlines()
    )
    assert lines[-1].startswith(f"PASSED: {eval_name('tiny')} is unsure, estimated within the limit, +10.0%")
    assert len(lines) <= 32 and "Name (time in" not in "".join(lines)


def test_a_run_without_a_gate_in_which_all_is_skipped_is_exit_5_and_saves_nothing(tmp_path):
    suite(tmp_path, "--model=giant", *CPU_EVAL, "--benchmark-autosave").expect(5)
    assert not stored(tmp_path) and not (tmp_path / "run.json").exists()


def test_the_run_command_and_pytest_save_and_gate_alike(tmp_path, baseline, monkeypatch):
    baseline()
    arguments = [*CPU_EVAL, "--benchmark-compare", "--gate=5%", "--benchmark-max-time=0.01"]
    by_pytest = suite(tmp_path, "--model=tiny", *arguments, **SLOW).expect(1).saved
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "stepbench.launch.sweep.Launcher",
        lambda **_: FakeLauncher(lambda case, n: 0.08, lambda case: {"counts": {"operators": 1}}),
    )
    assert main(["run", "tiny", f"--models-dir={PLANTED}", *arguments, "-o", "other.json"]) == 1
    by_command = json.loads((tmp_path / "other.json").read_text())
    assert [saved["benchmarks"][0]["extra_info"] for saved in (by_command, by_pytest)] == [
        by_pytest["benchmarks"][0]["extra_info"]
    ] * 2
    assert by_command["stepbench"]["outcomes"] == by_pytest["stepbench"]["outcomes"]


def test_a_run_that_is_slower_as_a_whole_fails_although_no_test_does(tmp_path):
    """Nothing has changed, so each case passes as `unsure`."""
    many = [*TINY, f"--batch-size={','.join(map(str, range(1, 41)))}", "--benchmark-autosave"]
    suite(tmp_path, *many, STEP_MS=20).expect(0)
    result = suite(tmp_path, *many, "--benchmark-compare", "--gate=5", STEP_MS=27).expect(1)
    assert "40 passed" in result.out
    assert "FAILED overall" in result.out
    assert read(tmp_path / "run.json").overall.verdict == "slower"


def test_a_suite_files_gates_hold_when_there_is_a_baseline(tmp_path, baseline):
    (tmp_path / "suite.toml").write_text('model = ["tiny", "tiny_b"]\n[gate]\ntime = "5%"\ntiny_b = "900%"\n')
    arguments = ["--suite=suite.toml", *CPU_EVAL]
    suite(tmp_path, *arguments).expect(0)
    baseline()
    assert "1 failed, 1 passed" in suite(tmp_path, *arguments, "--benchmark-compare", **SLOW).expect(1).out
