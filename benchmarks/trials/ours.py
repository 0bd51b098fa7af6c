"""Trials of stepbench: a gate against a commit or a saved run, and a bisection."""

from __future__ import annotations

import contextlib
import json
import random
import re
from pathlib import Path
from typing import Any

from trials import commands, sizes
from trials.commands import Done
from trials.project import Project
from trials.trial import Finding, Outcome, Trial

COMMITS = 32


def against_commit(trial: Trial) -> Outcome:
    return _gate(Project(trial), "--against=git:HEAD~1")


def against_saved(trial: Trial) -> Outcome:
    """The baseline is saved with no busy process beside it."""
    project = Project(trial)
    project.take_baseline("stepbench", lambda: _measure(project, "baseline", "--benchmark-autosave").check())
    return _gate(project, "--benchmark-compare")


def bisection(trial: Trial) -> Outcome:
    project, place = Project(trial), random.randrange(COMMITS)
    commits = [project.commit(trial.row.percent * (n >= place)) for n in range(COMMITS)]
    test = f"--test=models/test_speed.py::test_{trial.settings[0].name}"
    words = ["stepbench", "bisect", project.first, "HEAD", *([test] if trial.is_test else _case(project))]
    saved = trial.folder / "result.json"
    done = _run(project, "printed", *words, f"--gate={trial.row.gate}%", f"--json={saved}", *trial.options)
    found = _read(saved)
    named, notes = found.get("culprit"), [f"planted in commit {place + 1}"]
    verdict = "right" if named == commits[place] else "wrong" if named else "none named" if found else "error"
    return Outcome(
        verdict == "right", done.exit_code, done.seconds, [Finding(verdict, found.get("ratio"), notes=notes)]
    )


def _gate(project: Project, baseline: str) -> Outcome:
    trial, row = project.trial, project.trial.row
    project.commit(row.percent)
    saved = trial.folder / "result.json"
    with commands.busy_process() if row.busy else contextlib.nullcontext():
        done = _measure(
            project, "printed", baseline, f"--gate={row.gate}%", f"--benchmark-json={saved}", *trial.options
        )
    findings = [_finding(each) for each in _read(saved).get("benchmarks", [])]
    findings += [Finding("error")] * (row.cases - len(findings))
    allowed = {"slower"} if row.percent else {"same", "unsure"} if row.may_be_unsure else {"same"}
    right = done.exit_code == int(row.percent > 0) and all(each.verdict in allowed for each in findings)
    return Outcome(right, done.exit_code, done.seconds, findings)


def _finding(benchmark: dict[str, Any]) -> Finding:
    comparison = benchmark["extra_info"].get("comparison")
    if not comparison:
        return Finding("error")
    pairs = len(comparison.get("baseline_samples") or [])
    notes = [comparison.get("method"), f"{pairs} pairs" if pairs else None, *comparison.get("notes", [])]
    figures = {key: comparison.get(key) for key in ("ratio", "low", "high")}
    return Finding(
        comparison["verdict"], **figures, step=benchmark["stats"]["median"], notes=list(filter(None, notes))
    )


def _measure(project: Project, log: str, *options: str) -> Done:
    if project.trial.is_test:
        return _run(
            project, log, "pytest", *(re.sub("^--(?!benchmark-)", "--stepbench-", each) for each in options)
        )
    cache = f"cache_dir={project.path / '.pytest_cache'}"
    return _run(project, log, "stepbench", "suite", "-o", cache, *_case(project), *options)


def _case(project: Project) -> list[str]:
    (setting,) = project.trial.settings
    options = [
        "--models-dir=models",
        "--model=planted",
        f"--mode={setting.mode}",
        f"--device={project.device}",
    ]
    return [*options, "--precision=fp32", *([f"--threads={setting.threads}"] if setting.threads else [])]


def _run(project: Project, log: str, *words: str) -> Done:
    """Its cache starts empty, so no trial gains from another's work."""
    folder = project.trial.folder
    variables = {"STEPBENCH_CACHE": str(folder / "cache")}
    return commands.python(
        ["-m", *words], project.path, folder / f"{log}.txt", variables, sizes.kernel_us(project.trial)
    )


def _read(path: Path) -> dict[str, Any]:
    """Empty if the command saved nothing."""
    return dict(json.loads(path.read_text() or "{}")) if path.exists() else {}
