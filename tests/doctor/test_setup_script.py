"""scripts/setup with a stub torch and a stub pip, so that nothing is installed."""

import shutil
import subprocess
import sys

import pytest

from harness import ROOT, environment

PIP = """
import os, sys
if "install" in sys.argv:
    open(os.environ["PIP_LOG"], "a").write(" ".join(sys.argv[1:]))
    if "HAS_PYTEST" not in os.environ:
        os.close(os.open(sys.prefix + "/bin/pytest", os.O_CREAT, 0o755))
    sys.exit(int(os.environ.get("PIP_EXIT", 0)))
"""
# The user's Python, which is itself a virtual environment that is not active. ensurepip would take seconds.
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then exec "$0.real" -m venv --without-pip "$3"; fi
exec "$0.real" "$@"
"""


@pytest.fixture
def setup(tmp_path):
    (tmp_path / "checkout/scripts").mkdir(parents=True)
    for name in ("scripts/setup", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    (tmp_path / "pip.py").write_text(PIP)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "it's mine"], check=True)
    python = tmp_path / "it's mine/bin/user"
    python.with_suffix(".real").symlink_to("python")
    python.write_text(PYTHON)
    python.chmod(0o755)

    def run(torch=None, **variables):
        if torch:
            (site,) = python.parents[1].glob("lib/*/site-packages")
            metadata = "Name: torch\nVersion: 2.9.1+rocm6.4\n"
            for name, text in {
                "torch/__init__.py": torch,
                "torch-2.9.1.dist-info/METADATA": metadata,
            }.items():
                (site / name).parent.mkdir()
                (site / name).write_text(text)
        own = {"PYTHON": python, "PYTHONPATH": tmp_path, "PIP_LOG": tmp_path / "log", "VIRTUAL_ENV": None}
        script = [tmp_path / "checkout/scripts/setup", "dev"]
        done = subprocess.run(script, env=environment(**own, **variables), capture_output=True, text=True)
        return done, (tmp_path / "log").read_text()

    return run


def test_a_working_torch_is_used_and_pinned(setup, tmp_path):
    done, pip = setup("print('a greeting'); BUILD = 'ROCm'")
    assert done.stdout == f"{tmp_path}/checkout/.venv/bin/python\n", done.stderr
    assert pip.endswith("[dev] torch==2.9.1+rocm6.4")
    found = subprocess.check_output(
        [done.stdout.strip(), "-c", "import torch; print(torch.BUILD)"], text=True
    )
    assert found.split()[-1] == "ROCm"


@pytest.mark.parametrize("torch", [None, "raise ImportError('libamdhip64.so')"])
def test_without_a_working_torch_pip_chooses_one(setup, tmp_path, torch):
    done, pip = setup(torch)
    assert done.returncode == 0 and pip.endswith("[dev]"), done.stderr
    assert not list(tmp_path.glob("checkout/.venv/lib/*/site-packages/*.pth"))


def test_a_torch_that_does_not_suit_is_not_replaced(setup, tmp_path):
    done, _ = setup("pass", PIP_EXIT=1)
    assert (done.returncode, done.stdout) == (1, "") and "torch==2.9.1+rocm6.4 was kept" in done.stderr
    assert not (tmp_path / "checkout/.venv/.stepbench-dev").exists()


def test_the_environment_gets_a_pytest_command_although_the_users_python_has_pytest(setup):
    assert setup("pass", HAS_PYTEST=1)[1].endswith("--ignore-installed --no-deps pytest")
