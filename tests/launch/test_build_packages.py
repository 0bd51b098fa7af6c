"""A build's own packages, with real pip and without torch."""

import os
import re
import sys
import zipfile

import pytest

from ab_fakes import commit
from builds import make, output, snapshot
from harness import ROOT
from stepbench.cli.main import main
from stepbench.launch.builds import cache
from stepbench.launch.builds.layered_venv import LayeredVenv
from stepbench.launch.builds.packages import Packages


def wheel(folder, name, version, needs=None):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        info = f"{name}-{version}.dist-info"
        file.writestr(f"{name}.py", f"VERSION = {version!r}")
        more = f"Requires-Dist: {needs}\n" if needs else ""
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{more}")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_pip_replaces_a_package_and_those_that_pin_it_and_leaves_the_candidates(
    tree, tmp_path, monkeypatch, capsys
):
    for version in "12":
        wheel(tree, "sbengine", version)
        wheel(tree, "sbvision", version, f"sbengine=={version}")
    candidate = LayeredVenv(tmp_path / "env")
    candidate.create()
    for path in tree.glob("*-2-*.whl"):
        zipfile.ZipFile(path).extractall(candidate.packages)
    before = snapshot(candidate.packages)
    versions = "import sbengine, sbvision, pytest; print(sbengine.VERSION, sbvision.VERSION)"
    script = f"""
import subprocess, sys
from stepbench.launch.builds import names
subprocess.run([names.parse("pip:sbengine>=1,<2").make(sys.stderr.write).python, "-B", "-c", {versions!r}])
"""
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tree), "PIP_TARGET": str(candidate.packages)}
    assert output(candidate.python, script, PYTHONPATH=str(ROOT / "src"), **settings) == "1 1"
    assert snapshot(candidate.packages) == before

    (stranger := cache.root() / "git-notes").mkdir()
    assert main(["cache"]) == 0 and "pip:sbengine>=1,<2" in capsys.readouterr().out
    assert main(["cache", "clear", "pipp"]) == 4
    assert main(["cache", "clear", "git"]) == 0 and len(cache.entries()) == 1
    assert main(["cache", "clear"]) == 0 and not cache.entries() and stranger.exists()


@pytest.mark.slow
def test_no_setting_sends_a_builds_installer_to_the_users_environment(tree, tmp_path, monkeypatch):
    commit(tree, {"net.py": ""})
    users = tmp_path / "users"
    places = [
        "UV_PROJECT_ENVIRONMENT",
        "UV_PYTHON",
        "UV_PROJECT",
        "PDM_PYTHON",
        "PDM_PROJECT",
        "CONDA_PREFIX",
    ]
    for name in (*places, "VIRTUAL_ENV", "PIP_TARGET", "PIP_PYTHON", "PYTHONUSERBASE"):
        monkeypatch.setenv(name, str(users))
    monkeypatch.setenv("UV_SYSTEM_PYTHON", "1")
    monkeypatch.setenv("PYO3_PYTHON", sys.executable)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    (tmp_path / "pip.conf").write_text(f"[global]\nprefix = {users}\n[install]\nonly-binary = a")
    (tmp_path / "uv.toml").write_text(f"[pip]\ntarget = '{users}'")
    built = make("git:main", "env > seen && ! conda env update 2> refused && ! uv pip install . 2>> refused")
    seen = (built.paths.checkout / "seen").read_text().splitlines()
    assert not [line for line in seen if line.endswith((str(users), sys.executable, "SYSTEM_PYTHON=1"))]
    assert {f"UV_PYTHON={built.python}", "PIP_ONLY_BINARY=a", f"PIP_CONFIG_FILE={os.devnull}"} <= set(seen)
    assert re.search("conda installs only.*\n`target` in", (built.paths.checkout / "refused").read_text())


def test_commas_part_requirements_but_not_their_bounds():
    found = Packages.parse("torch>=2.9, <2.12,numpy , hub[a,b]==1,")
    assert found.requirements == ("torch>=2.9, <2.12", "numpy", "hub[a,b]==1")
