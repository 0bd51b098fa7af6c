"""A script's few steps must not reach the user's files, trackers or other processes."""

import json
import textwrap
from pathlib import Path

import pytest

import harness
from stepbench.worker.script import landlock

LOOP = "opt = torch.optim.SGD(net.parameters(), lr=0.01)\nwhile True: spend(10); net(x).sum().backward(); opt.step()\n"


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_overlay_behaves_as_real_files_do_and_leaves_them_alone(tmp_path):
    moves = Path(__file__).with_name("scripts") / "random_moves.py"
    real, shielded = (
        json.loads(harness.python(tmp_path, moves, tmp_path / kind, kind).expect(0).out)
        for kind in ("real", "shielded")
    )
    for did, would in zip(shielded, real, strict=True):
        assert did == would
    assert sum(result == "done" for _, result, _ in real) > len(real) / 4
    assert contents(tmp_path / "shielded") == contents(tmp_path / "shielded.before")
    assert contents(tmp_path / "real") != contents(tmp_path / "real.before")


@pytest.mark.slow
def test_the_usual_ways_to_save_change_nothing_and_can_be_read_back(measured, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in ("a.pt", "b.safetensors", "c.npy", "d.pkl", "e.jit", "f.log", "g.pt", "é.pt", "h.pt", "old"):
        (out / name).write_text("real\n")
    before = contents(out)
    measured(f"""
import glob, logging, pathlib, pickle, shutil, tarfile, tempfile
import numpy, safetensors.torch
from torch.utils.tensorboard import SummaryWriter
for name in "out/a.pt", pathlib.Path("out/é.pt").resolve():
    torch.save(x, name); assert torch.load(name).equal(x)
torch.serialization.save(obj=x, f="out/h.pt"); assert torch.load("out/h.pt", mmap=True).equal(x)
safetensors.torch.save_file({{"x": x}}, "out/b.safetensors")
assert safetensors.torch.load_file("out/b.safetensors")["x"].equal(x)
numpy.save("out/c.npy", x.numpy()); assert numpy.load("out/c.npy", mmap_mode="r+").shape == (8, 4)
pathlib.Path("out/d.pkl").write_bytes(pickle.dumps(1))
torch.jit.trace(net, x).save("out/e.jit"); torch.jit.load("out/e.jit")
logging.basicConfig(filename="out/f.log"); logging.error("ours")
assert open("out/f.log").read().split() == ["real", "ERROR:root:ours"]
torch.save(x, "out/g.tmp"); os.replace("out/g.tmp", "out/g.pt"); shutil.copy2("out/g.pt", "out/old")
with tempfile.NamedTemporaryFile(dir="out"), tarfile.open("out/all.tar", "w") as tar: tar.add("out/old")
SummaryWriter().add_scalar("loss", 1); assert len(glob.glob("runs/*/events*")) == 1
shutil.rmtree("out"); os.makedirs("out/deep"); os.chdir("out/deep"); assert os.listdir("..") == ["deep"]
assert os.getcwd() == os.path.dirname(__file__) + "/out/deep" and open("../../train.py")
{LOOP}""")
    assert contents(out) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "train.py"]


@pytest.mark.slow
@pytest.mark.skipif(landlock.version() < landlock.LEAST_VERSION, reason="this kernel has no Landlock")
def test_a_write_that_no_wrapper_sees_is_refused(timed, tmp_path):
    (tmp_path / "real.db").write_text("")
    source = "os.system('rm real.db; touch new')\nimport sqlite3\n"
    source += "sqlite3.connect('real.db').execute('create table t (a)')\n"
    assert "--writable" in timed(source + LOOP).reason
    assert contents(tmp_path).keys() == {"real.db", "train.py"} and not (tmp_path / "real.db").read_bytes()


@pytest.mark.slow
def test_a_tracker_is_turned_off_whatever_the_script_asks_for(measured, tmp_path):
    (tmp_path / "wandb.py").write_text(
        "import os\ndef init(mode=None): return mode, os.environ['WANDB_MODE']"
    )
    assert measured(f"from wandb import init\nassert init(mode='online') == ('disabled', 'disabled')\n{LOOP}")


TRAINS_AND_SAVES = "def train(*_):\n    torch.save(x, 'real.pt')\n" + textwrap.indent(LOOP, "    ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            f"{TRAINS_AND_SAVES}if __name__ == '__main__': torch.multiprocessing.spawn(train)",
            "other processes",
        ),
        (
            f"{TRAINS_AND_SAVES}p = torch.multiprocessing.Process(target=train); p.start(); p.join()",
            "other processes",
        ),
        ("import subprocess\nsubprocess.run(['true'], env={'LOCAL_RANK': '1'})", "other processes"),
        ("os.system(f'{sys.executable} -u real_train.py --epochs 3')", "another Python script"),
        ("import huggingface_hub\nhuggingface_hub.create_repo(None)", "Hugging Face Hub"),
    ],
    ids=["spawn", "fork", "ranks", "wrapper", "upload"],
)
def test_what_is_not_covered_is_refused(timed, tmp_path, source, reason):
    (tmp_path / "real.pt").write_text("real")
    outcome = timed(source)
    assert outcome.status == "error" and reason in outcome.reason, outcome.detail
    assert (tmp_path / "real.pt").read_text() == "real"
