"""Runs the manual's examples. CONTRIBUTING.md says which blocks are run, and how to leave one out."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import ROOT, command, environment, python

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SUITE_FILES = ("test_bench.py", "test_sanity.py", "conftest.py", "pytest.ini")
WITH_FAKES = f"{shlex.quote(sys.executable)} -c 'import fake_machine, runpy, sys; " + (
    'runpy.run_module(sys.argv.pop(1), run_name="__main__")\''
)
PRELUDE = f"""set -ex
pytest() {{ {WITH_FAKES} pytest "$@"; }}
stepbench() {{ {WITH_FAKES} stepbench "$@"; }}
"""
BENCHMARK = """import stepbench

@stepbench.benchmark(mode="train", batch_size=8)
def test_training(case): ...
"""


@dataclass
class Block:
    language: str
    text: str

    @property
    def file(self):
        named = re.match(r"# (\S+\.(py|toml))\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        typed = re.findall(r"^\$ (.*)", self.text, flags=re.MULTILINE)
        return "\n".join(typed) if self.language == "console" else self.text


def blocks(page):
    return [
        Block(language, text) for left_out, language, text in BLOCK.findall(page.read_text()) if not left_out
    ]


PAGES = [page for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def repository(folder, file):
    """Two commits on main, of which the first is v1.0, and an uncommitted change. Each adds a line to the file."""

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)

    git("init", "-b", "main")
    git("add", ".")
    for version in ("v1.0", "v1.1"):
        git("commit", "-am", version)
        git("tag", version)
        write(folder / file, (folder / file).read_text() + "# A change\n")
    return folder


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "clone").mkdir()
    for name in (*SUITE_FILES, ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in ("src", "models"):
        shutil.copytree(ROOT / name, folder / name)
    return repository(folder, "test_bench.py")


@pytest.fixture
def project(tmp_path):
    """A user's, with the files that the manual supposes."""
    folder = tmp_path / "project"
    write(folder / "tests/test_speed.py", BENCHMARK)
    write(folder / "models/our_ranker.py", "")
    write(folder / "pytest.ini", "[pytest]\n")
    for name in ("old.json", "new.json", "published/theirs.json"):
        write(folder / name, (ROOT / "tests/saved/baseline-0.2.json").read_text())
    return repository(folder, "tests/test_speed.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, clone, project):
    fakes = {"PYTHONPATH": f"{clone / 'src'}:{Path(__file__).parent}", "PYTEST_PLUGINS": "fake_machine"}
    for block in blocks(page):
        if block.file:
            write(project / block.file, block.text)
        elif block.language == "python":
            python(project, "-c", f"import fake_machine\n{block.text}", **fakes).expect(0)
        else:
            assert block.language in ("sh", "console"), f"give this block a file's name:\n{block.text}"
            done = subprocess.run(
                ["bash", "-c", PRELUDE + block.commands],
                cwd=clone if any(name in block.commands for name in SUITE_FILES) else project,
                env=environment(**fakes, GITHUB_STEP_SUMMARY="summary.md"),
                capture_output=True,
                text=True,
                timeout=400,
            )
            assert done.returncode == 0, done.stdout[-5000:] + done.stderr


def test_the_examples_files_work_with_torch(tmp_path):
    files = {block.file: block.text for page in PAGES for block in blocks(page) if block.file}
    for name, text in files.items():
        write(tmp_path / name, text)
    brief = ["--benchmark-max-time=0.01", "--benchmark-json=run.json"]
    tests = python(tmp_path, "-m", "pytest", "tests", "--stepbench-device=cpu", *brief).expect(0)
    assert set(tests.statuses.values()) == {"measured"}
    assert {name.partition("[")[0] for name in tests.benchmarks} == {
        name for text in files.values() for name in re.findall(r"^def (test_\w+)", text, flags=re.MULTILINE)
    }
    command(tmp_path, "run", "embedder", "--models-dir=mine", "--mode=train", *brief).expect(0)
