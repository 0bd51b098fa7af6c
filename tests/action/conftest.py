import pytest
from fake_github import FakeGitHub
from fake_runner import Runner

from harness import ROOT

BENCHMARK = """import stepbench

@stepbench.benchmark(mode="eval")
def test_speed(case): ...
"""


@pytest.fixture
def github():
    with FakeGitHub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def runner(tmp_path, github):
    """Its workers are the manual's fakes, which count an operator for each line of the benchmark's file."""
    runner = Runner(tmp_path, github, {"test_speed.py": BENCHMARK, "layers.py": "a\nb\nc\nd\ne\n"})
    runner.variables["PYTHONPATH"] = f"{ROOT / 'src'}:{ROOT / 'tests/manual'}"
    runner.variables["PYTEST_PLUGINS"] = "fake_machine"
    runner.slower = {"test_speed.py": BENCHMARK + "# An operator\n"}
    return runner
