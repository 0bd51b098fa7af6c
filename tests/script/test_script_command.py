"""`stepbench script` as a user types it."""

import json
import subprocess
from types import SimpleNamespace

import pytest

import harness
from stepbench.cli import script, script_target
from stepbench.cli.main import Parser, main
from stepbench.core.cases.case import Case
from stepbench.core.results.comparison import Cause
from stepbench.core.results.measurement import Measurement, Setup
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.work import Work
from stepbench.launch.ab import causes
from stepbench.launch.ab.pair import BASELINE, CANDIDATE
from stepbench.launch.builds import untracked
from stepbench.launch.builds.import_roots import PathMap
from stepbench.verdict.causes.data import loading_grew

TRAIN = """\
import shutil, sys
import torch
from data import Rows

net = torch.nn.Linear(4, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
shutil.rmtree("out")
for batch in torch.utils.data.DataLoader(Rows(open("corpus/size").read(), open("../beside").read()), 4):
    net(batch).sum().backward()
    opt.step()
"""
DATA = """\
import time
import torch

class Rows(torch.utils.data.Dataset):
    def __init__(self, *sizes):
        self.size = min(map(int, sizes))

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(0.0005)
        return torch.ones(4)
"""


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=n", "-c", "user.email=e", *words], cwd=folder, check=True)


@pytest.fixture
def project(tmp_path):
    (top := tmp_path / "project").joinpath("corpus").mkdir(parents=True)
    (top / "out").mkdir()
    for name, text in {"train.py": TRAIN, "data.py": DATA, ".gitignore": "corpus"}.items():
        (top / name).write_text(text)
    git(top, "init", "-q")
    git(top, "add", ".")
    git(top, "commit", "-qm", "Begin")
    for name in ("corpus/size", "../beside", "out/real.pt"):
        (top / name).write_text("100000")
    return top


def slow_the_dataset(project):
    slower = DATA.replace("        return torch.ones", "        time.sleep(0.003)\n        return torch.ones")
    (project / "data.py").write_text(slower)
    git(project, "commit", "-qam", "Slow the dataset")


@pytest.mark.slow
def test_a_slower_dataset_fails_the_gate_with_its_line_and_nothing_leaks(project):
    slow_the_dataset(project)
    options = ["-o", "run.json", "--against", "git:HEAD~1", "--gate", "5%", "--max-time", "0.1"]
    result = harness.command(project, "script", *options, "train.py", "--token", "hunter2").expect(1)
    comparison = result.info["comparison"]
    assert comparison["verdict"] == "slower" and "data loading grew" in comparison["failures"][0]
    assert "data loading grew" in " ".join(result.out.split())
    assert (comparison["causes"][0]["file"], comparison["causes"][0]["line"]) == ("data.py", 13)
    assert 0.5 < result.info["data_wait"] <= 1 and result.info["counts"]["operators"] > 0
    assert "hunter2" not in result.text + json.dumps(result.saved)
    assert (project / "out" / "real.pt").read_text() == "100000"
    page = harness.command(
        project, "report", "run.json", "-o", "page.html", "--comment", "comment.md"
    ).expect(0)
    assert "data loading grew" in (page.folder / "comment.md").read_text()


def loading(seconds, wait, workers=None):
    metrics = Metrics(data_wait=wait, loader_cpu_seconds=workers)
    return Measurement("step", [seconds], 1, Work.of(Case("m")), Setup(), metrics)


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (loading(0.2, 0.55, 0.02), "data loading grew from 10% to 55% of a step"),
        (loading(0.2, 0.05, 0.16), "data loading grew, as its workers use 8.0 times the CPU time"),
        (loading(0.2, 0.05, 0.03), None),
        (loading(0.11, 0.09, 0.024), None),
        (loading(0.2, 0.05), None),
    ],
    ids=["waits", "takes the cores", "explains little", "within the noise", "unknown"],
)
def test_when_data_loading_is_the_cause(now, said):
    assert loading_grew(now, loading(0.1, 0.1, 0.02), now.mean / 0.1) == said


@pytest.mark.parametrize(("workers", "lines"), [(0.02, [1, 2]), (0.16, [2])])
def test_lines_that_busier_workers_slowed_are_not_blamed(monkeypatch, workers, lines):
    found = [Cause("time", "aten::mm", line=line, touched=line == 2) for line in (1, 2)]
    monkeypatch.setattr(causes, "_found", lambda *_: causes.Findings(found))
    sides = {CANDIDATE: loading(0.2, 0.05, workers), BASELINE: loading(0.1, 0.1, 0.02)}
    pairs = SimpleNamespace(stalls=False, tasks=(), last=None, timed=sides.get)
    assert [cause.line for cause in causes.of_time(pairs, 0.2, 2).causes] == lines


@pytest.mark.slow
def test_a_saved_run_is_a_baseline_and_less_work_does_not_pass(project):
    harness.command(project, "script", "--max-time=0.1", "--benchmark-autosave", "train.py").expect(0)
    (project / "train.py").write_text(TRAIN.replace("), 4):", "), 2):"))
    result = harness.command(
        project, "script", "--max-time=0.1", "--gate=5%", "--benchmark-compare", "train.py"
    )
    assert "batch_size 4 -> 2" in " ".join(result.expect(1).out.split())


@pytest.mark.slow
def test_under_torchrun_the_time_is_the_slowest_ranks(tmp_path):
    (tmp_path / "train.py").write_text("""\
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, now = dist.get_rank(), [0.0]
time.perf_counter = lambda: now[0]
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for n, batch in enumerate(torch.utils.data.DataLoader(torch.ones(10**5, 4), 8)):
    now[0] += 0.01 * (1 + rank)
    net(batch).sum().backward(); opt.step()
    if n % 30 == 0:
        now[0] += 5
        if rank == 0: torch.save(net.state_dict(), "last.pt")
""")
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = harness.python(
        tmp_path, *launch, "-m", "stepbench", "script", "-o", "run.json", "train.py"
    ).expect(0)
    assert result.saved["benchmarks"][0]["stats"]["mean"] == pytest.approx(0.02)
    assert result.info["ranks"]["step_seconds"] == pytest.approx([0.01, 0.02])
    assert (result.info["throughput"], result.info["world_size"]) == (pytest.approx(800), 2)
    assert result.out.count("1 case: 1 measured") == 1 and not (tmp_path / "last.pt").exists()


@pytest.mark.slow
@harness.needs_fake_gpu
def test_on_a_gpu_a_step_has_its_own_kernels_and_not_an_evaluations(tmp_path):
    (tmp_path / "train.py").write_text("""\
import torch
w, net = torch.ones(4, device="cuda:1", requires_grad=True), torch.nn.Identity()
for n in range(10**6):
    for _ in range(30): w.detach().neg()
    w.sum().backward()
    if n % 20 == 19:
        net.eval()
        for _ in range(1000): w.detach().neg()
""")
    result = harness.command(
        tmp_path, "script", "-o", "run.json", "train.py", fake_gpu=True, FAKE_GPU_KERNEL_US=500
    )
    assert result.expect(0).info["device"] == "cuda:1"
    # 33 kernels of 0.5 ms. With the evaluations it would be 41 ms, and without a wait under 1 ms.
    assert 0.015 <= result.saved["benchmarks"][0]["stats"]["min"] < 0.03


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["script"], "name the script"),
        (["script", "-m"], "name the script"),
        (["script", "nothing.py"], "nothing.py is not a Python file"),
        (["script", "python", "train.py"], "leave out `python`"),
        (["script", "-m", "no.such"], "no module no.such"),
        (["script", "torchrun", "train.py"], "-m stepbench script"),
        (["script", "-m", "torch.distributed.run", "train.py"], "-m stepbench script"),
        (["script", "train.py", "--against=git:main"], "put --against before train.py"),
        (["script", "--writable", "none", "train.py"], "none is not a folder"),
        (["script", "--gate", "5%", "train.py"], "a gate needs a baseline"),
        (["run", "train.py"], "use `stepbench script train.py`"),
        (["bisect", "a", "b", "--threads", "1", "--script", "train.py"], "chooses its own settings"),
    ],
)
def test_bad_usage_is_one_line_and_runs_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    assert main(words) == 4
    assert message in capsys.readouterr().err and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "compare", "words"),
    [
        ("--benchmark-compare train.py -o x -v", "", "train.py -o x -v"),
        ("--benchmark-compare 0001 train.py -m x", "0001", "train.py -m x"),
        ("--benchmark-compare old.json -v train.py -- --gate a", "old.json", "train.py -- --gate a"),
    ],
)
def test_our_options_end_at_the_file(line, compare, words):
    script.add_arguments(parser := Parser(allow_abbrev=False))
    args = parser.parse_args(script.prepared(line.split()))
    assert (args.compare, args.words, args.output) == (compare, words.split(), None)


def test_other_arguments_make_another_case_and_are_not_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    lines = ["train.py", "./train.py", "train.py --key a", "train.py -- --key a", "train.py --key b"]
    names = [script_target.resolve(line.split()).single()[1].name for line in lines]
    assert names[0] == names[1] == "train.py::step" and names[2] == names[3] != names[4]
    assert "key" not in names[2]


@pytest.mark.parametrize(
    ("now", "before", "differs"),
    [("8x?", "8x128", False), ("?", "8x4, 8", False), ("4x?", "8x?", True), ("8x?", "8x3x4", True)],
)
def test_a_size_that_varies_is_no_change_of_work(now, before, differs):
    assert bool(Work(Case("m"), inputs=now).differing(Work(Case("m"), inputs=before))) == differs


def test_a_checkout_has_links_to_data_and_not_to_code_until_its_next_use(project, tmp_path):
    (checkout := tmp_path / "cache" / "entry" / "tree").mkdir(parents=True)
    (project / "new.py").touch()
    links = untracked.link(PathMap(project, checkout), project / "train.py")
    assert sorted(path.name for path in checkout.iterdir()) == ["corpus", "out"]
    assert (checkout / "corpus" / "size").read_text() == (checkout / ".." / "beside").read_text() == "100000"
    assert untracked.link(PathMap(project, checkout), project / "train.py") == links
    untracked.unlink(checkout)
    assert [path.name for path in checkout.parent.rglob("*")] == ["tree"]
    assert (project / "corpus" / "size").exists()
