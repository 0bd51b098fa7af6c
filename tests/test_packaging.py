"""Installed outside the checkout, the suite runs and has the same ids."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, command, python, stored
from stepbench import read

pytestmark = pytest.mark.slow


def pip(*arguments):
    options = ["--no-deps", "--no-build-isolation", "--no-index", "-q"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy(tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    target = tmp_path / "site"
    pip("install", "--target", target, next(tmp_path.glob("*.whl"), f"git+file://{ROOT}"))
    (work := tmp_path / "work").mkdir()

    collect = ["suite", "--collect-only", "-q", "--model=resnet*,llama"]
    assert (
        command(work, *collect, PYTHONPATH=target).expect(0).out.splitlines()[:-1]
        == (command(work, *collect).expect(0).out.splitlines()[:-1])
    )
    assert (
        str(target)
        in python(work, "-c", "import stepbench; print(stepbench.__file__)", PYTHONPATH=target).out
    )
    assert "pytest11" in next(target.glob("*.dist-info/entry_points.txt")).read_text()
    if source == "wheel":
        follow_the_examples_readme(tmp_path, target)


def follow_the_examples_readme(folder, site):
    project = shutil.copytree(ROOT / "examples" / "ranker", folder / "ranker")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=project, check=True)
    lines = re.findall("^(?:pytest|stepbench) .*", (project / "README.md").read_text(), flags=re.MULTILINE)
    variables = {"PYTHONPATH": site, "PYTEST_ADDOPTS": "--benchmark-max-time=0.2", "XDG_CACHE_HOME": folder}

    def run(line, code=0):
        return python(project, "-m", *shlex.split(line), **variables).expect(code)

    saved = run(lines[0])
    model = project / "src/ranker/model.py"
    model.write_text(model.read_text() + "\n# A change\n")
    counted, against = run(lines[1]), run(lines[2])
    names = [each.name for each in read(stored(project)[0]).measurements]
    assert [name.partition("::")[2] for name in names] == [
        "test_attention[eval-cpu-fp32-64]",
        "test_attention[eval-cpu-fp32-80]",
        "test_training[train-cpu-fp32-bs8]",
    ]
    assert ("4 passed" in saved.out, "baseline: 0001" in counted.out, "git:HEAD" in against.out) == (
        True,
    ) * 3
    assert "aten::addmm" in run(f"{lines[3]} --max-time=0.01").out
    trainer = project / "src/ranker/trainer.py"
    trainer.write_text(trainer.read_text().replace("loss.backward()", "(loss * 1).backward()"))
    more = run("pytest -k training --stepbench-against git:HEAD --stepbench-gate operators:0", code=1)
    assert "aten::mul" in more.out and "src/ranker/trainer.py:" in more.out
