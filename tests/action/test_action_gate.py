"""The whole action, with fake workers: it fails whenever pytest does, and the comment says so."""

import json
import shutil
import subprocess
import venv
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_github import TOKEN
from fake_runner import ACTION

from ab_fakes import git
from harness import ROOT

pytestmark = pytest.mark.slow

COUNTS = {"gate": "operators:0", "args": "--stepbench-device cpu"}
WITH_CAUSES = """
def pytest_benchmark_update_json(output_json):
    output_json["benchmarks"][0]["extra_info"]["comparison"]["causes"] = {!r}
"""


def causes(*places, what="aten::copy_ 1 -> 2 calls"):
    found = [
        {"metric": "time", "what": what, "share": 0.5, "file": file, "line": line} for file, line in places
    ]
    return {"conftest.py": WITH_CAUSES.format(found)}


def test_one_comment_follows_the_pushes_and_a_label_accepts(runner, github):
    for files, labels, verdict in [
        ({"notes.txt": "a"}, [], "PASSED"),
        (runner.slower, ["bug"], "FAILED"),
        ({}, ["bug", "stepbench-accept"], "ACCEPTED"),
    ]:
        job = runner.push(files, labels).run(**COUNTS)
        (comment,) = github.own
        assert job.failed == (verdict == "FAILED"), job.log
        assert comment.startswith(f"**stepbench: {verdict}: test_speed.py::test_speed")
        assert comment.startswith(job.summary)
        assert f"For commit {runner.head[:10]}" in comment
        assert json.loads(Path(job.outputs["run"]).read_text())["stepbench"]["gate_failed"] == job.failed


@pytest.mark.parametrize(
    ("files", "inputs", "said"),
    [
        ({"test_speed.py": None}, {}, "exited with 4"),
        ({"test_speed.py": "import absent"}, {}, "exited with 2"),
        ({"conftest.py": "import os\nos.kill(os.getpid(), 9)"}, {}, "killed"),
        (
            {"test_other.py": "def test_other(): assert 0"},
            {"args": "-m '' --stepbench-device cpu"},
            "a test failed",
        ),
        ({}, {"args": "--collect-only"}, "measured no benchmark"),
        ({}, {"args": "'"}, "args: No closing quotation"),
        ({}, {"gate": " "}, "at least one limit"),
        ({}, {"working_directory": "absent"}, "working-directory: absent"),
        ({}, {"against": "git:main\nrun=x"}, "expected one line"),
    ],
)
def test_any_failure_fails_the_job_and_replaces_a_pass(runner, github, files, inputs, said):
    runner.push(files).run(slice(2, 3))
    github.comments[0]["body"] = github.own[0].replace("FAILED", "PASSED")
    job = runner.run(**COUNTS | inputs)
    assert job.failed
    assert any(said in line for line in job.commands), job.log
    for text in (*github.own, job.summary):
        assert (text.startswith("**stepbench: FAILED: "), "PASSED" in text) == (True, False)


def test_a_plugin_that_clears_the_exit_code_does_not_pass_the_gate(runner):
    conftest = "import atexit, os\natexit.register(os._exit, 0)"
    job = runner.push(runner.slower | {"conftest.py": conftest}).run(**COUNTS)
    assert (job.failed, "past the gate of 0%" in job.summary) == (True, True)


@pytest.mark.parametrize("slower", [False, True])
def test_a_fork_gets_the_gate_and_the_summary(runner, github, slower):
    github.refusals = [(403, "Resource not accessible by integration", {})]
    job = runner.push(runner.slower if slower else {}).run(**COUNTS)
    assert (job.failed, github.methods) == (slower, ["GET", "POST"])
    assert job.summary.startswith(f"**stepbench: {'FAILED' if slower else 'PASSED'}")
    assert "A fork's token cannot write" in job.commands[-1]


def test_lines_are_marked_where_the_branch_has_them(runner):
    runner.commit("main", {"layers.py": "new\nnew\na\nb\nc\nd\ne\n"})
    places = [("layers.py", 6), ("layers.py", 1), ("a,b:c.py", 1), ("functional.py", 3), (None, None)]
    files = runner.slower | {"a,b:c.py": "a\n"} | causes(*places, what="100%\n::error::x")
    message = "50%25 of the rise in time of test_speed[eval-cpu-fp32]: 100%25%0A::error::x"
    assert runner.push(files).run(**COUNTS).commands == [
        f"::error file=layers.py,line=4,title=stepbench::{message}",
        f"::error file=a%2Cb%3Ac.py,line=1,title=stepbench::{message}",
    ]


def test_ten_lines_are_marked_and_an_accepted_one_is_no_error(runner):
    files = runner.slower | {"long.py": "a\n" * 30} | causes(*(("long.py", 1 + n // 2) for n in range(40)))
    job = runner.push(files, ["stepbench-accept"]).run(**COUNTS)
    places = [line.partition(",title")[0] for line in job.commands]
    assert places == [f"::warning file=long.py,line={line}" for line in range(1, 11)]


def test_inputs_are_data_and_tests_get_neither_the_token_nor_the_runners_ear(runner):
    conftest = """import os, sys
print("\\n::error::planted\\nand ##[error]planted", dict(os.environ), sys.argv, file=sys.stderr)
"""
    typed = "$(touch planted) `touch planted`; touch planted"
    args = f"--stepbench-device cpu -s --deselect '{typed}'"
    job = runner.push({"conftest.py": conftest}).run(
        gate="operators:0", args=args, name=typed, accept_label=typed
    )
    assert (job.failed, job.commands) == (False, [])
    assert all(text in job.log for text in ("::error::planted", "RUNNER_TEMP", repr(typed)))
    assert TOKEN not in job.log + (runner.workspace / ".git/config").read_text()
    assert not (runner.workspace / "planted").exists()
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


def test_a_nightly_run_is_held_to_the_saved_one(runner, github, tmp_path):
    for files, more, said in [
        ({}, "", "FAILED: pytest exited with 4"),
        ({}, "--stepbench-accept", "ACCEPTED"),
        ({}, "", "PASSED"),
        (runner.slower, "", "FAILED: test_speed.py"),
    ]:
        runner.commit("main", files)
        args = f"--stepbench-device cpu --benchmark-storage={tmp_path / 'saved'} {more}"
        job = runner.check_out("main").run(against="saved", gate="operators:0", args=args)
        assert (job.failed, said in job.summary) == (said.startswith("FAILED"), True), job.log
    assert github.methods == []


def test_a_missing_stepbench_is_installed_from_the_actions_checkout_around_the_users_torch(runner, tmp_path):
    venv.create(tmp_path / "bare")
    site = tmp_path / "site"
    (site / "torch-2.9.1+cpu.dist-info").mkdir(parents=True)
    (site / "torch-2.9.1+cpu.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.1+cpu\n")
    (site / "pip.py").write_text(
        "import sys\nsys.exit([open(sys.argv[2].partition('=')[2]).read(), sys.argv[3:]])"
    )
    runner.variables |= {"PATH": f"{tmp_path / 'bare/bin'}:{runner.variables['PATH']}", "PYTHONPATH": site}
    job = runner.push({}).run()
    assert str(["torch==2.9.1+cpu\n", [str(ROOT)]]) in job.log
    assert job.failed
    assert "pip could not install stepbench" in job.commands[0]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("name", ["github-workflow.yml", "github-nightly.yml"])
def test_actionlint_holds_the_manuals_workflows_to_the_action(tmp_path, name):
    """It reads only an action that is in the same repository."""
    shutil.copytree(ROOT / "action", tmp_path / "action")
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    text = (ROOT / "docs" / name).read_text().replace("OWNER/stepbench/action@main", "./action")

    def findings(workflow):
        (tmp_path / ".github/workflows" / name).write_text(workflow)
        done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert findings(text) == ""
    assert 'input "gates" is not defined' in findings(text.replace("          gate:", "          gates:"))


def test_junit_xml_holds_a_failure_that_belongs_to_no_test(runner):
    runner.commit("main", {"test_more.py": runner.slower["test_speed.py"].replace("test_speed", "test_more")})
    git(runner.origin, "branch", "-f", "feature", "main")
    runner.push({"test_more.py": None}).run(args="--stepbench-device cpu --junitxml=junit.xml")
    (failure,) = ElementTree.parse(runner.workspace / "junit.xml").iter("failure")
    assert failure.get("message").startswith("FAILED: 1 missing (test_more.py::test_more")
