"""A fault costs its own case, and an interruption costs nothing that had finished."""

import shutil
import signal
import threading

import pytest

from harness import (
    CPU_EVAL,
    builds,
    eval_name,
    finish,
    gone,
    pytest_arguments,
    start,
    stored,
    strict_json,
    suite,
    wait_for,
)
from stepbench import read
from stepbench.core.results.run import Outcome
from stepbench.store.format import extra_info
from stepbench.store.runs.journal import Header, Journal
from stepbench.store.runs.storage import Storage

pytestmark = pytest.mark.slow

FAULTS = {
    "fault_raise": ("error", "ValueError: planted failure"),
    "fault_exit": ("error", "SystemExit"),
    "fault_import": ("error", "a_library_that_is_not_installed"),
    "fault_oom": ("oom", "--batch-size 1"),
    "fault_abort": ("crashed", "SIGABRT; its last output: last words"),
    "fault_segfault": ("crashed", "SIGSEGV"),
    "fault_kill": ("crashed", "SIGKILL"),
    "fault_hang": ("timeout", "--case-timeout"),
    "fault_nan": ("invalid", "not finite"),
    "late_nan": ("invalid", "not finite"),
}
SWEEP = ["--model=tiny,pause,tiny_b", *CPU_EVAL, "--benchmark-autosave"]


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    models = f"--model={','.join(FAULTS)},tiny"
    return suite(folder, models, *CPU_EVAL, "--case-timeout=8", "--benchmark-min-rounds=12", TRACE_DIR=folder)


@pytest.mark.parametrize("model", FAULTS)
def test_a_fault_has_its_status_and_reason(faults, model):
    status, reason = FAULTS[model]
    assert faults.outcomes[eval_name(model)]["status"] == status
    assert reason in faults.outcomes[eval_name(model)]["reason"]


def test_the_sweep_goes_on_and_exits_1(faults):
    assert list(faults.expect(1).benchmarks) == [eval_name("tiny")]
    assert "11 cases: 1 measured, 1 oom, 3 crashed, 1 timeout, 2 invalid, 3 error" in faults.out
    assert all(gone(int(pid)) for pid in (faults.folder / "hanging").read_text().split())


def interrupt(folder, number, *arguments):
    """Signal pytest while the model `pause` hangs, and check that no process is left."""
    (trace := folder / "trace").mkdir()
    process = start(folder, pytest_arguments(*arguments), TRACE_DIR=trace)
    wait_for((trace / "hanging").exists)
    process.send_signal(number)
    result = finish(process, folder)
    wait_for(lambda: all(gone(int(pid)) for pid in (trace / "hanging").read_text().split()), 20)
    return result


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_what_finished(tmp_path, number):
    result = interrupt(tmp_path, number, *SWEEP).expect(2)
    assert list(result.statuses.values()) == ["measured", "not-run", "not-run"]
    assert "--resume" in result.out
    assert not read(stored(tmp_path)[0]).complete


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_resume_runs_only_the_rest_and_gives_one_file(tmp_path, number):
    interrupt(tmp_path, number, *SWEEP)
    result = suite(tmp_path, *SWEEP, "--resume", TRACE_DIR=tmp_path / "trace").expect(0)
    assert list(result.statuses.values()) == ["measured"] * 3
    assert [each["model"] for each in builds(tmp_path / "trace")] == ["tiny", "tiny", "tiny_b", "tiny_b"]
    (path,) = stored(tmp_path)
    assert (read(path).complete, len(read(path).measurements)) == (True, 3)
    assert not list(tmp_path.glob(".benchmarks/.journal/*.jsonl"))


def test_resume_refuses_other_options_or_another_environment(tmp_path):
    interrupt(tmp_path, signal.SIGKILL, *SWEEP)
    suite(tmp_path, *SWEEP, "--resume", "--batch-size=3").refused("batch-size")
    suite(tmp_path, *SWEEP, "--resume", MIOPEN_FIND_MODE=1).refused("MIOPEN_FIND_MODE")
    assert list(tmp_path.glob(".benchmarks/.journal/*.jsonl"))


def test_no_worker_outlives_a_killed_xdist_run(tmp_path):
    assert interrupt(tmp_path, signal.SIGKILL, *SWEEP, "-n1").code == -signal.SIGKILL
    result = suite(tmp_path, *SWEEP, "-n1", "--resume", TRACE_DIR=tmp_path / "trace").expect(0)
    assert list(result.statuses.values()) == ["measured"] * 3


def test_ctrl_c_before_the_first_sample(tmp_path):
    result = interrupt(tmp_path, signal.SIGINT, "--model=pause", *CPU_EVAL).expect(2)
    assert result.statuses == {eval_name("pause"): "not-run"}
    assert "Traceback" not in result.text


def test_skip_fail_and_odd_extra_info_lose_nothing(tmp_path):
    (tmp_path / "odd.py").write_text(
        "import pytest\n"
        "@pytest.hookimpl(wrapper=True)\n"
        "def pytest_runtest_call(item):\n"
        "    if 'tiny_b' in item.name: pytest.skip('not today')\n"
        "    if 'tiny_c' in item.name: pytest.fail('refused')\n"
        "    yield\n"
        "    assert 'zeros' not in item.name, 'after timing'\n"
        "def pytest_benchmark_update_json(output_json):\n"
        "    info = output_json['benchmarks'][0]['extra_info']\n"
        "    info['odd'] = {(1, 2): float('nan'), 'self': info}\n"
    )
    result = suite(tmp_path, "--model=tiny*,zeros", *CPU_EVAL, "-p", "odd", PYTEST_XDIST_WORKER="gw7").expect(
        1
    )
    assert list(result.statuses.values()) == ["measured", "skipped", "error", "error"]
    assert result.info["odd"] == {"(1, 2)": None, "self": "<cycle>"}


@pytest.mark.parametrize(
    "arguments",
    [["--benchmark-json=missing/run.json"], ["--benchmark-autosave", "--benchmark-storage=file/storage"]],
)
def test_unwritable_storage_is_reported_first(tmp_path, arguments):
    (tmp_path / "file").touch()
    suite(tmp_path, "--model=tiny", *arguments, TRACE_DIR=tmp_path).refused("cannot write")
    assert not builds(tmp_path)


def test_a_failed_last_write_can_be_recovered(tmp_path):
    (trace := tmp_path / "trace").mkdir()
    arguments = ["--model=tiny", *CPU_EVAL]
    full = suite(tmp_path, *arguments, "--benchmark-json=/dev/full", TRACE_DIR=trace, TMPDIR=tmp_path).expect(
        1
    )
    assert "No space left" in full.out
    assert "--resume" in full.out
    (copy,) = tmp_path.glob("stepbench-*/recovered.json")
    assert str(copy.relative_to(tmp_path)) in full.out
    again = suite(tmp_path, *arguments, "--resume", TRACE_DIR=trace).expect(0)
    assert again.saved["benchmarks"][0]["stats"] == strict_json(copy)["benchmarks"][0]["stats"]
    assert len(builds(trace)) == 2  # to time it, and to count


def test_two_runs_at_once_both_survive(tmp_path):
    arguments = [*CPU_EVAL, "--benchmark-save=same"]
    runs = [start(tmp_path, pytest_arguments(f"--model={model}", *arguments)) for model in ("tiny", "tiny_b")]
    assert [finish(each, tmp_path).code for each in runs] == [0, 0]
    assert [path.name for path in stored(tmp_path)] == ["0001_same.json", "0002_same.json"]
    assert {extra_info.of(read(path).measurements[0])["model"] for path in stored(tmp_path)} == {
        "tiny",
        "tiny_b",
    }


def test_saves_at_the_same_instant_take_different_numbers(tmp_path):
    storage = Storage(str(tmp_path / ".benchmarks"))
    storage.prepare()
    threads = [threading.Thread(target=storage.save, args=({"n": n}, "same")) for n in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(strict_json(path)["n"] for path in stored(tmp_path)) == list(range(12))


def test_a_torn_journal_line_costs_that_case_alone(tmp_path):
    journal = Journal.create(tmp_path / "a", Header({}, {}))
    journal.record(Outcome("first", "skipped"))
    with journal.path.open("a") as file:
        file.write('\n{"outcome": {"name": "sec')
    journal.record(Outcome("third", "skipped"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert list(Journal.resume(tmp_path / "b", Header({}, {})).outcomes) == ["first", "third"]
