"""Runs the steps of action.yml as GitHub's runner does, in a shallow checkout of a pull request."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from fake_github import TOKEN

from ab_fakes import commit, git
from harness import ROOT, environment

ACTION = yaml.safe_load((ROOT / "action/action.yml").read_text())


@dataclass
class Job:
    failed: bool = False
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)

    @property
    def commands(self):
        """The lines that the runner would obey. It finds the older `##[` anywhere in a line."""
        obeyed = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::$", "", self.log)
        return [line for line in obeyed.split("\n") if line.lstrip().startswith("::") or "##[" in line]


class Runner:
    def __init__(self, folder, github, files):
        self.folder, self.origin, self.event = folder, folder / "origin", {}
        self.base = commit(self.origin, files)
        git(self.origin, "branch", "feature")
        (folder / "home").mkdir()
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": folder / "home",
            "no_proxy": "127.0.0.1",
            "GITHUB_ACTION_PATH": ROOT / "action",
            "GITHUB_API_URL": github.url,
            "GITHUB_EVENT_PATH": folder / "event.json",
            "GITHUB_REPOSITORY": "owner/project",
            "GITHUB_RUN_ID": 100,
            "RUNNER_TEMP": folder,
        }

    def commit(self, branch, files):
        git(self.origin, "switch", "-q", branch)
        return commit(self.origin, files)

    def push(self, files, labels=(), ref="merge"):
        """To the pull request. The event names the base as it was when that was opened."""
        self.head = self.commit("feature", files)
        git(self.origin, "switch", "-qC", "merge", "main")
        git(self.origin, "merge", "-q", "--no-ff", "--no-edit", "feature")
        commits = {"base": {"sha": self.base}, "head": {"sha": self.head}}
        self.event = {"pull_request": {"number": 7, "labels": [{"name": name} for name in labels], **commits}}
        return self.check_out(ref)

    def check_out(self, ref):
        self.workspace = Path(tempfile.mkdtemp(dir=self.folder))
        git(self.folder, "clone", "-q", "--depth=1", f"--branch={ref}", self.origin.as_uri(), self.workspace)
        return self

    def run(self, steps=slice(None), context=(), **inputs):
        job, values = Job(), {"github.token": TOKEN, **dict(context)}

        def filled(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: values.get(match[1], ""), text)

        for name, declared in ACTION["inputs"].items():
            values[f"inputs.{name}"] = inputs.pop(name.replace("-", "_"), filled(declared["default"]))
        assert not inputs
        (self.folder / "event.json").write_text(json.dumps(self.event))
        for step in ACTION["runs"]["steps"][steps]:
            if not job.failed or step.get("if") == "always()":
                own = {name: filled(value) for name, value in step["env"].items()}
                for name, value in self._step(job, filled(step["run"]), own):
                    values[f"steps.{step['id']}.outputs.{name}"] = job.outputs[name] = value
        job.outputs |= {name: filled(output["value"]) for name, output in ACTION["outputs"].items()}
        return job

    def _step(self, job, script, variables):
        files = {name: self.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for path in files.values():
            path.write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            cwd=self.workspace,
            env=environment(**self.variables, **files, **variables),
            capture_output=True,
            text=True,
            timeout=400,
        )
        job.failed |= done.returncode != 0
        job.log += done.stdout + done.stderr
        job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        return [line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines()]
