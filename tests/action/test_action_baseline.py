"""The action's first step gets the right commit into any checkout."""

import base64
import os
import shutil
import subprocess

import pytest
from fake_github import TOKEN

from ab_fakes import git

FIRST = slice(1)


def baseline(runner):
    job = runner.run(FIRST)
    assert not job.failed, job.log
    commit = job.outputs["against"].removeprefix("git:")
    assert "layers.py" in git(runner.workspace, "-c", "safe.directory=*", "ls-tree", commit)
    return commit


def test_a_merge_is_held_to_the_base_that_it_was_merged_into(runner):
    newer = runner.commit("main", {"other.py": ""})
    assert baseline(runner.push({"mine.py": ""})) == newer != runner.base


def test_a_branch_is_held_to_where_it_left_its_base(runner):
    start, runner.base = runner.base, runner.commit("main", {"other.py": ""})
    runner.commit("feature", {"first.py": ""})
    assert baseline(runner.push({"mine.py": ""}, ref="feature")) == start


def test_a_checkout_without_the_pull_request_is_refused(runner):
    runner.commit("main", {"other.py": ""})
    job = runner.push({"mine.py": ""}, ref="main").run(FIRST)
    assert job.failed
    assert "other code would be measured" in job.commands[0]


def test_a_whole_clone_needs_no_fetch(runner):
    git(runner.push({}).workspace, "fetch", "--unshallow")
    shutil.rmtree(runner.origin)
    assert baseline(runner) == runner.base


def test_other_events_are_held_to_the_commit_before(runner):
    parent = runner.commit("main", {"a.py": ""})
    runner.commit("main", {"b.py": ""})
    for event, expected in [
        ({"before": runner.base}, runner.base),
        ({"merge_group": {"base_sha": runner.base}}, runner.base),
        ({"before": "0" * 40}, parent),
        ({}, parent),
    ]:
        runner.event = event
        assert baseline(runner.check_out("main")) == expected


def test_the_fetch_alone_gets_the_token(runner, tmp_path):
    (tmp_path / "serve").write_text(
        f"git config --get-all http.https://github.com/.extraheader >{tmp_path}/seen\n"
    )
    (tmp_path / "bin").mkdir()
    spy = f'#!/bin/sh\n[ "$1" = fetch ] && . {tmp_path}/serve\nexec {shutil.which("git")} "$@"\n'
    (tmp_path / "bin/git").write_text(spy)
    (tmp_path / "bin/git").chmod(0o755)
    runner.variables["PATH"] = f"{tmp_path / 'bin'}:{runner.variables['PATH']}"
    baseline(runner.push({}))
    assert base64.b64decode((tmp_path / "seen").read_text().split()[-1]).decode() == f"x-access-token:{TOKEN}"
    assert "extraheader" not in (runner.workspace / ".git/config").read_text()
    assert not (tmp_path / "home/.gitconfig").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_a_containers_checkout_has_another_owner(runner, tmp_path):
    runner.push({})
    git(runner.workspace, "-c", "protocol.file.allow=always", "submodule", "add", runner.origin, "vendor")
    subprocess.run(["chown", "-R", "1001", runner.workspace], check=True)
    assert baseline(runner) == runner.base
    trusted = git(tmp_path, "config", "--file=home/.gitconfig", "--get-all", "safe.directory").split()
    assert trusted == [str(runner.workspace), str(runner.workspace / "vendor")]
