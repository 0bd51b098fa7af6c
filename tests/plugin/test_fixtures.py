"""A benchmark is an ordinary test, which pytest sets up in the worker."""

import importlib.metadata
import sys
from pathlib import Path

import pytest

from ab_fakes import commit
from harness import command, python

pytestmark = pytest.mark.slow

INSTALLED = any(each.name == "stepbench" for each in importlib.metadata.entry_points(group="pytest11"))
FILES = {
    "pytest.ini": """
[pytest]
addopts = --import-mode=importlib --strict-markers --junitxml=junit.xml
filterwarnings = error
pythonpath = lib
""",
    "lib/sizes.py": "ROWS = 1",
    "tests/__init__.py": "",
    "tests/conftest.py": """
import os, pytest, torch

def note(text):
    with open("events", "a") as file:
        print(os.getpid(), text, file=file)

def pytest_addoption(parser):
    parser.addoption("--rows", type=int, default=1)

def pytest_benchmark_update_json():
    note("supervisor")

@pytest.fixture(scope="session", autouse=True)
def shared():
    note("up")
    yield
    note("down")

@pytest.fixture(scope="module")
def net():
    return torch.nn.Linear(2048, 2048)

@pytest.fixture
def broken():
    raise OSError("no data")
""",
    "tests/test_speed.py": """
import unittest, warnings, pytest, torch, sizes, stepbench

benchmark = stepbench.benchmark(mode="eval", device="cpu")

def model(*shape, function=torch.tanh):
    return stepbench.Model(function, (torch.ones(shape),))

class Base:
    @benchmark
    @pytest.mark.parametrize("width", [4, 8])
    def test_sized(self, case, width, monkeypatch, tmp_path, pytestconfig):
        monkeypatch.setattr(sizes, "ROWS", pytestconfig.getoption("rows"))
        (tmp_path / "file").touch()
        return model(self.depth, width, function=lambda x: x.view(sizes.ROWS, width))

class TestSized(Base):
    def setup_method(self):
        self.depth = 3

@benchmark
def test_shared(net):
    return stepbench.Model(net, (torch.ones(2048),))

@benchmark
def test_broken(broken): ...

@benchmark
def test_absent(no_such_fixture): ...

@benchmark
def test_half_converted(benchmark): ...

@benchmark
def test_warns():
    warnings.warn("old")

@benchmark
def test_skips():
    pytest.importorskip("no_such_library")

@benchmark
@pytest.mark.xfail(raises=OSError, reason="known")
def test_xfail_in_fixture(broken): ...

@benchmark
@pytest.mark.xfail(raises=ZeroDivisionError, reason="known")
def test_xfail_in_step():
    return model(1, function=lambda x: 1 / 0)

@benchmark
@pytest.mark.xfail(strict=True)
def test_xpass():
    return model(1)

class Old(unittest.TestCase):
    @benchmark
    def test_old(self): ...
""",
}
QUICK = ["--benchmark-max-time=0.01", "--benchmark-warmup=off"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def run_pytest(folder, *arguments, **variables):
    own = [] if INSTALLED else ["-p", "stepbench.plugin.entry"]
    return python(folder, "-m", "pytest", *own, *QUICK, *arguments, **variables)


def events(folder):
    by_process = {}
    for line in Path(folder, "events").read_text().splitlines():
        by_process.setdefault(line.split()[0], []).append(line.split()[1])
    return list(by_process.values())


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("project"), FILES)
    options = ["--rows", "3", "--benchmark-json=run.json", "--benchmark-group-by=param:width", "-rA"]
    return folder, run_pytest(folder, "tests", *options).expect(1)


def test_fixtures_options_and_variants_reach_the_timed_step(ran):
    _, result = ran
    sized = [each["extra_info"] for each in result.saved["benchmarks"] if "sized" in each["name"]]
    assert [(each["inputs"], each["params"]) for each in sized] == [
        ("3x4", {"width": 4}),
        ("3x8", {"width": 8}),
    ]
    assert "benchmark 'width=8'" in result.out


def test_a_fixtures_model_counts_as_memory_and_pytest_does_not(ran):
    found = {each["name"].partition("[")[0]: each["extra_info"] for each in ran[1].saved["benchmarks"]}
    weights = 4 * 2048 * 2048
    assert found["test_shared"]["counts"]["peak_tensor_bytes"] > weights
    assert found["test_shared"]["peak_memory_bytes"] >= weights > found["test_sized"]["peak_memory_bytes"]


def test_the_supervisor_sets_up_no_fixture_and_alone_writes_reports(ran):
    by_process = events(ran[0])
    assert by_process[-1] == ["supervisor"]
    assert all(each[0] == "up" and "supervisor" not in each for each in by_process[:-1])
    assert 'tests="12"' in (ran[0] / "junit.xml").read_text()


def test_each_test_ends_alone_as_pytest_would_end_it(ran):
    out = ran[1].out
    assert "5 failed, 3 passed, 1 skipped, 2 xfailed, 1 error" in out
    for words in (
        'raise OSError("no data")',
        "'no_such_fixture' not found",
        "UserWarning: old",
        "XPASS(strict)",
        "drop its `benchmark` fixture",
    ):
        assert words in out
    assert "unittest.TestCase; move" in out
    assert "pluggy" not in out.partition("FAILURES")[2]


FORKS = """
import os, sys, threading, torch
from stepbench import Case
from stepbench.core.cases.node import Node
from stepbench.core.cases.spec import ModelSpec
from stepbench.worker.step import model_file

here, case = os.getcwd(), Case("test_files")
assert "pytest" not in sys.modules
spec = ModelSpec("test_files", f"{here}/tests/test_files.py", test=Node(("test_files",), here, here))
files = set(os.listdir("/proc/self/fd"))
model_file.load(spec, case, fixtures=True)
assert (set(os.listdir("/proc/self/fd")), threading.active_count()) == (files, 1)
for _ in range(2):
    if not os.fork():
        print(model_file.build(spec, case, torch.device("cpu"), 0).built, flush=True)
        try:
            model_file.tear_down()
        except Exception as failure:
            print(failure.reason, file=sys.stderr, flush=True)
        os._exit(0)
    os.wait()
model_file.tear_down()
"""
USES_FILES = """
import pytest, torch, stepbench
from .conftest import note

@pytest.fixture
def own(net):
    yield torch.rand(())
    note("own")
    raise OSError("still open")

@stepbench.benchmark
def test_files(tmp_path, net, own):
    return stepbench.Model(net, (), built=f"{tmp_path} {net.bias[0]},{own}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_forked_workers_share_wide_fixtures_and_tear_down_only_their_own(tmp_path):
    write(tmp_path, FILES | {"tests/test_files.py": USES_FILES})
    result = python(tmp_path, "-c", FORKS).expect(0)
    folders, values = zip(*map(str.split, result.out.splitlines()), strict=True)
    assert (len(set(folders)), len(set(values)), any(Path(each).exists() for each in folders)) == (
        2,
        1,
        False,
    )
    assert events(tmp_path) == [["up", "down"], ["own"], ["own"]]
    assert result.text.count("its teardown failed: OSError: still open") == 2
    assert not (tmp_path / "junit.xml").exists()


def test_ranks_and_in_process_runs_tear_down(tmp_path):
    write(tmp_path, FILES)
    test = "tests/test_speed.py::test_shared"
    run_pytest(tmp_path, test, "--stepbench-in-process", "--stepbench-batch-size=1,2").expect(0)
    assert events(tmp_path) == [["up", "down"] * 4 + ["supervisor"]]
    (tmp_path / "events").unlink()
    command(tmp_path, "run", test, "--world-size=1", "--max-time=0.01").expect(0)
    assert events(tmp_path) == [["up", "down"]] * 2


VARIANTS = """
import pytest, torch, stepbench

@stepbench.benchmark(mode="eval", device="cpu")
@pytest.mark.parametrize("shape", {})
def test_layer(shape, layer):
    return stepbench.Model(layer, (torch.ones(shape),))
"""
LAYER = """
import pytest, torch

@pytest.fixture(scope="session")
def layer():
    weight = torch.randn(4, 4)
    return lambda x: {}
"""


def test_a_commit_has_its_own_fixtures_and_finds_a_variant_that_moved(tmp_path):
    before = {"test_speed.py": VARIANTS.format([(2, 4), (3, 4)]), "conftest.py": LAYER.format("x @ weight")}
    commit(tmp_path, before | {"pytest.ini": "", ".gitignore": "*.json\n__pycache__\n.*_cache\ncache"})
    after = {
        "test_speed.py": VARIANTS.format([(3, 4), (2, 4)]),
        "conftest.py": LAYER.format("x @ weight * 1"),
    }
    write(tmp_path, after)
    gate = ["--against=git:HEAD", "--gate=operators:0", "--max-time=0.01", "-o", "run.json"]
    result = command(tmp_path, "run", "test_speed.py::test_layer[eval-cpu-fp32-shape0]", *gate).expect(1)
    comparison = result.info["comparison"]
    assert (result.info["params"], comparison["outputs_compared"]) == ({"shape": "(3,4)"}, True)
    assert "aten::mul" in result.out and "has no benchmark" not in result.out
