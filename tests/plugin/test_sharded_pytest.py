"""`--shard` in real pytest runs, with fake workers."""

import pytest
from test_own_project import PLAIN, project

from harness import CPU_EVAL, command, python, suite
from stepbench import read

pytestmark = pytest.mark.slow

__all__ = ["project"]
# The merging job of docs/github-shards.yml installs none of these.
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "numpy", "scipy", "psutil", "plotly", "matplotlib"]))
runpy.run_module("stepbench", run_name="__main__")
"""


def test_the_suite_with_xdist_and_an_empty_shard(tmp_path):
    def shard(index, *more, **options):
        own = [f"--shard={index}/3", f"--benchmark-json={index}.json", *more]
        return suite(tmp_path, "--model=tiny,tiny_b", *CPU_EVAL, *own, fake_workers=True, **options)

    assert shard(2, "--collect-only", "-q").expect(0).ids == ["test_eval[tiny_b-cpu-fp32]"]
    assert shard(1, "--collect-only", "-q", file="test_sanity.py").expect(0).ids == [
        "test_eval[tiny-cpu-fp32]"
    ]
    lasts = [shard(index, *["-n1"] * (index != 2)).expect(0).out.splitlines()[-1] for index in (1, 2, 3)]
    assert lasts[0] == "shard 1/3, 1 case: 1 measured; `stepbench merge` joins the shards"
    assert lasts[2].startswith("shard 3/3, 0 cases;")
    merged = python(tmp_path, "-c", WITHOUT_TORCH, "merge", "1.json", "2.json", "3.json", "-o", "run.json")
    assert list(merged.expect(0).statuses.values()) == ["measured"] * 2
    shard(1, "-k", "nothing_at_all").expect(5)


def test_plain_and_ordinary_tests_count_in_the_verdict(project, tmp_path):
    (tmp_path / "test_plain.py").write_text(
        PLAIN + "def test_other():\n    assert 'BREAK' not in os.environ\n"
    )
    project("--stepbench-device=cpu", "--benchmark-json=old.json").expect(0)

    def shard(index, **variables):
        gate = ["--benchmark-compare=old.json", "--stepbench-gate=1000%", "--stepbench-device=cpu"]
        return project(*gate, f"--stepbench-shard={index}/2", f"--benchmark-json={index}.json", **variables)

    def merged():
        return command(tmp_path, "merge", "1.json", "2.json", "-o", "run.json")

    shard(1, PLAIN_MS=300).expect(1)
    shard(2, PLAIN_MS=300).expect(0)
    assert "FAILED: 1 slower (test_plain.py::test_plain)" in merged().expect(1).out
    assert read(tmp_path / "run.json").gate_failed
    assert len(read(tmp_path / "run.json").measurements) == 4
    shard(1, PLAIN_MS=0, BREAK=1).expect(1)
    assert "FAILED: pytest failed test_plain.py::test_other" in merged().expect(1).out
    assert not read(tmp_path / "run.json").gate_failed
    project("test_plain.py", "--stepbench-shard=1/2").refused("a shard needs a benchmark")
