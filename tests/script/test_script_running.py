"""A script runs unedited, and is stopped, or says why it cannot be timed."""

import psutil
import pytest
from pytest import approx

import harness
from script_parts import SGD, UPDATE, warnings

pytestmark = pytest.mark.slow


def test_it_stops_the_script_and_its_workers_and_runs_none_of_its_last_deeds(measured, tmp_path):
    (tmp_path / "seen").mkdir()
    measured(
        f"""
import atexit
{SGD}atexit.register(open, "seen/atexit", "w")
try:
    for x in DataLoader(Data(10**5), 8, num_workers=2, worker_init_fn=lambda _: open(f"seen/{{os.getpid()}}", "w")):
        spend(10); {UPDATE}
finally:
    open("seen/finally", "w")
""",
        writable=["seen"],
    )
    workers = [int(path.name) for path in (tmp_path / "seen").iterdir()]
    assert len(workers) == 2
    harness.wait_for(lambda: all(map(harness.gone, workers)), 10)
    assert not any("train.py" in " ".join(each.cmdline()) for each in psutil.Process().children(True))


def test_it_runs_as_python_would_run_it(measured, tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "helper.py").write_text("MS = 10")
    checks = "assert __name__ == '__main__' and sys.argv[1:] == ['-o', 'x y'] and os.path.isabs(__file__)\n"
    (tmp_path / "pack" / "__main__.py").write_text(
        f"from train import *\nfrom .helper import MS\n{checks}{SGD}while True: spend(MS); {UPDATE}"
    )
    assert measured("", "-o", "x y", words=("-m", "pack")).mean == approx(0.010)
    assert measured(f"from pack.helper import MS\n{checks}{SGD}while True: spend(MS); {UPDATE}", "-o", "x y")


def test_a_variable_that_is_set_before_torch_is_imported_holds(measured):
    source = "import os\nos.environ['OMP_NUM_THREADS'] = '2'\nimport torch\nw = torch.ones(2, requires_grad=True)\n"
    result = measured(source + "for _ in range(9): w.sum().backward()", prelude="")
    assert result.work.case.threads == min(2, psutil.cpu_count(logical=False))


@pytest.mark.parametrize(
    ("source", "status", "reason", "shown"),
    [
        ("print('done')", "error", "ended without a training step", "done"),
        ("sys.exit('no data')", "error", "exited with code 1", "no data"),
        (
            "print('hello'); raise KeyError(sys.argv[1])",
            "error",
            "raised KeyError from train.py:15",
            "hunter2",
        ),
        ("input()", "error", "raised EOFError", "input()"),
        ("print(sys.argv); os._exit(3)", "crashed", "exited with code 3", "hunter2"),
        (f"{SGD}for _ in range(3): {UPDATE}", "error", "ended after 3 steps", ""),
        (f"{SGD}for _ in range(30): spend(1); {UPDATE}\n1 / 0", "error", "raised ZeroDivisionError", "1 / 0"),
        ("print(sys.argv); time.sleep(999)", "timeout", "no training step within 3 s", "line 15"),
    ],
)
def test_a_script_that_cannot_be_timed_says_why(timed, source, status, reason, shown):
    outcome = timed(source, "hunter2", timeout=3 if status == "timeout" else 200)
    assert (outcome.status, outcome.measurement) == (status, None)
    assert reason in outcome.reason and "hunter2" not in outcome.reason
    assert shown in outcome.detail and "runpy" not in outcome.detail.partition("Thread 0x")[0]


LIGHTNING = """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__(); self.net = net
    def training_step(self, batch, _):
        spend(5); loss = self.net(batch).sum(); self.log("loss", loss); return loss
    def validation_step(self, batch, _): spend(300)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0.01)
trainer = lightning.Trainer(max_epochs=1000, accumulate_grad_batches=2, accelerator="cpu")
trainer.fit(Module(), DataLoader(Data(480), 8), DataLoader(Data(16), 8))
"""
TRAINER = """
import transformers
class Module(nn.Module):
    def __init__(self):
        super().__init__(); self.net = net
    def forward(self, x, labels):
        spend(5 if self.training else 300); return {"loss": self.net(x).sum()}
rows = [{"x": torch.ones(4), "labels": 0}] * 480
arguments = transformers.TrainingArguments(
    "out", num_train_epochs=1000, per_device_train_batch_size=8, gradient_accumulation_steps=2, use_cpu=True,
    eval_strategy="steps", eval_steps=40, save_steps=20, save_total_limit=1, logging_steps=10,
)
transformers.Trainer(Module(), arguments, train_dataset=rows, eval_dataset=rows[:16]).train()
"""
ACCELERATE = f"""
import accelerate
{SGD}accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
net, opt, loader = accelerator.prepare(net, opt, DataLoader(Data(480), 8))
while True:
    for x in loader:
        with accelerator.accumulate(net):
            spend(5); accelerator.backward(net(x).sum()); opt.step(); opt.zero_grad()
    accelerator.save_state("out")
"""


@pytest.mark.parametrize(
    "source", [LIGHTNING, TRAINER, ACCELERATE], ids=["lightning", "trainer", "accelerate"]
)
def test_a_framework_runs_unedited_and_leaves_the_folder_as_it_was(measured, tmp_path, source):
    (real := tmp_path / "out" / "checkpoint-5" / "model.safetensors").parent.mkdir(parents=True)
    real.write_text("a week of training")
    result = measured(source)
    assert (result.mean, result.throughput) == approx((0.010, 1600))
    assert "left-out" in warnings(result)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "checkpoint-5",
        "model.safetensors",
        "out",
        "train.py",
    ]
    assert real.read_text() == "a week of training"
