"""What the workers of a case share through a fork, and what they must not."""

import sys

import pytest

from ab_fakes import commit
from harness import python
from stepbench.launch.workers.launcher import Launcher

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")]

TESTS = """
import os, threading, pytest, torch, stepbench

def noting(name, value):
    def note(what):
        with open(os.environ["EVENTS"], "a") as file:
            print(name, what, file=file)
    note("up")
    yield value
    note("down")

@pytest.fixture(scope="module")
def costly():
    yield from noting("costly", torch.ones(256, 256) @ torch.ones(256, 256))  # it starts torch's threads

@pytest.fixture(scope="module")
def reader():
    yield from noting("reader", open(__file__, "rb", buffering=0))

@pytest.fixture(scope="module")
def server():
    (thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()
    yield from noting("server", thread)

@pytest.fixture(scope="module")
def untidy():
    yield
    raise OSError("left a mess")

@pytest.fixture
def own():
    yield from noting("own", None)

benchmark = stepbench.benchmark(mode="eval", device="cpu")

@benchmark
def test_costly(costly, own):
    return stepbench.Model(torch.mm, (costly, costly))

@benchmark
def test_reader(reader):
    assert reader.read(10) == b"\\nimport os"
    return stepbench.Model(torch.tanh, (torch.ones(2),))

@benchmark
def test_server(server):
    assert server.is_alive()
    return stepbench.Model(torch.tanh, (torch.ones(2),))

@benchmark
def test_untidy(untidy):
    return stepbench.Model(torch.tanh, (torch.ones(2),))
"""


def test_a_shared_fixture_is_set_up_once_a_side_unless_a_fork_would_break_it(tmp_path):
    project, events = tmp_path / "project", tmp_path / "events"
    commit(project, {"test_speed.py": TESTS, ".gitignore": "run.json\n__pycache__"})
    commit(project, {"test_speed.py": TESTS + "# An edit.\n"})
    options = ["--stepbench-against=git:HEAD~1", "--stepbench-gate=operators:0", "--benchmark-json=run.json"]
    plugin = ["-p", "no:stepbench", "-p", "stepbench.plugin.entry", "--benchmark-max-time=0.01"]
    variables = {"EVENTS": events, "STEPBENCH_CACHE": tmp_path / "cache", "OMP_NUM_THREADS": 2}
    result = python(project, "-m", "pytest", *plugin, *options, **variables).expect(1)
    assert list(result.statuses.values()) == ["measured", "measured", "measured", "error"], result.text
    assert "left a mess" in result.out and "1 failed, 3 passed" in result.out
    seen = events.read_text().splitlines()
    ups = {name: seen.count(f"{name} up") for name in ("costly", "own", "reader", "server")}
    assert ups == {name: seen.count(f"{name} down") for name in ups}
    assert ups["costly"] == 2 and min(ups["own"], ups["reader"], ups["server"]) >= 2 * 4


def test_a_side_shares_the_server_only_if_its_imports_would_be_the_same(tmp_path):
    for folder, file in (("plain", "mine.py"), ("shadowing", "sitecustomize.py")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("import os; print(os.getcwd())")
    with Launcher() as host:
        host.start()
        for folder, shares in (("plain", True), ("shadowing", False)):
            with Launcher(variables={"PYTHONPATH": str(tmp_path / folder)}, cwd=tmp_path) as side:
                side.start_beside(host)
                assert side.machine == host.machine and (side._server is None) == shares
                assert not shares or side.run_module("mine", [], {}) == f"{tmp_path}\n"
        with Launcher(variables={"OMP_NUM_THREADS": "3"}) as side:
            assert not side.start_beside(host)
