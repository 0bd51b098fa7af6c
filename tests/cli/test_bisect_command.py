"""`stepbench bisect`, with real git and scripted workers."""

import json
import re
import sys
from pathlib import Path

import pytest

from ab_fakes import commit, git, project, script_checkouts, scripted
from harness import command
from stepbench.cli.main import main
from stepbench.launch.ab.pairs import Pairs
from stepbench.launch.builds import cache
from stepbench.launch.builds.build import BuildEnvironment

# Milliseconds, then operators.
HISTORY = ["100 5", "100 5", "100 6", "broken", "100 6", "100 6", "110 6", "110 6", "broken", "110 9"]


@pytest.fixture
def commits(monkeypatch, tmp_path):
    script_checkouts(monkeypatch)
    tree, model = project(monkeypatch, tmp_path), {"models/probe.py": "def build(case): ..."}
    return [commit(tree, {"net.py": text} | model, f"step \x1b[31m{n}") for n, text in enumerate(HISTORY)]


def bisect(*arguments):
    code = main(
        ["bisect", *arguments, "--models-dir=models", "--model=probe", "--max-time=0.1", "--json=found.json"]
    )
    if code > 1:
        return code, None
    return code, json.loads(Path("found.json").read_text())


@pytest.mark.slow
def test_it_names_the_commit_and_its_operators_even_after_ctrl_c(commits, monkeypatch, capsys):
    taken, take, stop_at = [], Pairs.take, [7]

    def counted(self):
        if len(taken) in stop_at:
            raise KeyboardInterrupt
        taken.append(self)
        return take(self)

    monkeypatch.setattr(Pairs, "take", counted)
    assert bisect(commits[0], "HEAD") == (2, None)
    stop_at.clear()
    code, found = bisect(commits[0], "HEAD")
    assert (code, found["culprit"], found["range"]) == (0, commits[6], [commits[6]])
    assert found["probability"] >= 0.95 and found["ratio"] == pytest.approx(1.1)
    printed = capsys.readouterr()
    assert f"culprit: {commits[6][:10]} step" in printed.out and "aten::mm" in printed.out
    assert "resuming" in printed.err and "\x1b" not in printed.out
    assert not any(entry.folder.name.startswith("bisect") for entry in cache.entries())
    in_two_goes = len(taken)
    assert bisect(commits[0], "HEAD")[1] == found and len(taken) == 2 * in_two_goes


def test_a_count_is_searched_exactly_and_a_broken_neighbour_leaves_a_range(commits):
    code, found = bisect(commits[0], "HEAD", "--gate=operators:0")
    assert (code, found["culprit"], found["probability"]) == (0, commits[2], 1)
    code, found = bisect(commits[0], "HEAD", "--gate=operators:50%")
    assert (code, found["culprit"], found["range"]) == (1, None, commits[8:])
    assert "SyntaxError" in found["skipped"][commits[8]]


def test_ends_that_do_not_differ_name_nothing(commits):
    for gate in ("5%", "operators:0"):
        code, found = bisect(commits[2], commits[5], f"--gate={gate}")
        assert (code, found["culprit"], found["range"]) == (1, None, [])


def test_a_list_of_builds_is_searched_in_its_order(commits, monkeypatch, tmp_path):
    pythons = [tmp_path / f"python{n}" for n in range(3)]
    for python, text in zip(pythons, ("100", "120", "120"), strict=True):
        (python / "bin").mkdir(parents=True)
        (python / "bin/python").symlink_to(sys.executable)
        (python / "net.py").write_text(text)
    homes = {str(python / "bin/python"): python for python in pythons}
    monkeypatch.setattr(BuildEnvironment, "launcher", lambda self, *_: scripted(homes[self.python]))
    code, found = bisect(commits[0], *map(str, pythons))
    assert (code, found["culprit"]) == (0, str(pythons[1] / "bin/python"))


def test_bad_usage_is_one_line(commits, capsys):
    git(".", "tag", "v1", commits[3])
    for arguments, words in (
        (["HEAD"], "a good build and a bad one"),
        (["HEAD", "HEAD~3"], "older commit first"),
        (["mian", "HEAD"], "'mian' is no commit"),
        (["v1", "HEAD"], "must run, and does not: SyntaxError"),
        (["HEAD~2", "HEAD", "--gate=waits:0"], "no value for waits"),
        (["HEAD~2", "HEAD", "--gate=5%", "--gate=waits:0"], "one --gate"),
        (["HEAD~2", "HEAD", "--batch-size=1,2"], "expected one case"),
    ):
        assert bisect(*arguments) == (4, None)
        assert words in capsys.readouterr().err.splitlines()[-1]


BENCHMARK = """
import stepbench, torch
from net import layers

@stepbench.benchmark(mode="eval", params={"width": [4, 8]})
def test_speed(case):
    return stepbench.Model(layers, (torch.ones(case.batch_size, case.params["width"]),))
"""


@pytest.mark.slow
def test_a_projects_own_test_is_bisected_on_each_commits_code(monkeypatch, tmp_path):
    tree, source = project(monkeypatch, tmp_path), "def layers(x):\n    return x{}\n"
    settings = {"pytest.ini": "[pytest]\npythonpath = src\n", "tests/test_other.py": ""}
    good = commit(tree, settings | {"src/net.py": source.format(".relu()")})
    bad = commit(tree, {"src/net.py": source.format(".relu().sort()[0]"), "tests/test_speed.py": BENCHMARK})
    arguments = ["--test=tests/test_speed.py::test_speed", "--param=width=8", "--gate=operators:0"]
    result = command(tree, "bisect", good, bad, *arguments, "--max-time=0", "--json=found.json").expect(0)
    assert json.loads((tree / "found.json").read_text())["culprit"] == bad
    assert re.search(r"src/net.py:2 .* aten::\w+ 0 -> \d calls +changed", result.out), result.out
    assert json.loads((tree / "found.json").read_text())["causes"][0]["line"] == 2
