"""What is taken as a script's step, and the figures that follow."""

import psutil
import pytest
from pytest import approx

import harness

pytestmark = pytest.mark.slow
SGD = "opt = torch.optim.SGD(net.parameters(), lr=0.01)\n"
UPDATE = "net(x).sum().backward(); opt.step(); opt.zero_grad()"


def warnings(result):
    return {warning.kind: warning.text for warning in result.warnings}


LOOPS = {
    "plain": (f"while True: spend(10); {UPDATE}", "from one SGD.step() to the next"),
    "accumulation": (
        """
while True:
    for _ in range(4): spend(2.5); net(x).sum().backward()
    opt.step()
""",
        "from one SGD.step() to the next, with 4 backward passes",
    ),
    "GAN": (
        """
critic = nn.Linear(2, 1); other = torch.optim.Adam(critic.parameters())
while True:
    spend(3); critic(net(x).detach()).sum().backward(); other.step()
    spend(7); critic(net(x)).sum().backward(); opt.step()
""",
        "from one Adam.step() to the next, with 1 more optimizer (SGD), 2 backward passes",
    ),
    "a generator that steps every fifth time": (
        """
critic = nn.Linear(2, 1); other = torch.optim.Adam(critic.parameters())
while True:
    for _ in range(5): spend(6); critic(net(x).detach()).sum().backward(); other.step()
    spend(20); critic(net(x)).sum().backward(); opt.step()
""",
        "from one Adam.step() to the next, with 1 more optimizer (SGD), 1.2 backward passes",
    ),
    "closure": (
        """
class Twice(torch.optim.SGD):
    def step(self, closure):
        closure(); super().step(); closure(); super().step()
opt = Twice(net.parameters(), lr=0.01)
while True: opt.step(lambda: (spend(5), net(x).sum().backward()))
""",
        "from one Twice.step() to the next, with 2 backward passes",
    ),
    "an optimizer made anew": (
        f"while True:\n    {SGD}    spend(10); {UPDATE}",
        "from one SGD.step() to the next",
    ),
    "an optimizer for each weight": (
        """
for weight in net.parameters():
    weight.register_post_accumulate_grad_hook(lambda w, own=torch.optim.Adam([weight]): own.step())
while True: spend(10); net(x).sum().backward()
""",
        "from one Adam.step() to the next, with 1 more optimizer (Adam)",
    ),
    "a first phase": (
        f"""
head = nn.Linear(4, 1); first = torch.optim.Adam(head.parameters())
for _ in range(40): spend(1); head(x).sum().backward(); first.step()
while True: spend(10); {UPDATE}
""",
        "from one SGD.step() to the next",
    ),
    "by hand": (
        """
del opt
while True:
    spend(10); net(x).sum().backward()
    for w in net.parameters(): w.data -= 0.01 * w.grad
""",
        "from one backward pass to the next",
    ),
    "by hand, with an optimizer that only clears": (
        """
while True:
    spend(10); opt.zero_grad(); net(x).sum().backward()
    for w in net.parameters(): w.data -= 0.01 * w.grad
""",
        "from one backward pass to the next",
    ),
    "by hand, with autograd.grad": (
        """
del opt
while True: spend(10); net.weight.data -= 0.01 * torch.autograd.grad(net(x).sum(), net.weight)[0]
""",
        "from one call of autograd.grad to the next",
    ),
    "a trial before the optimizer": (
        f"del opt\nnet(x).sum().backward()\n{SGD}while True: spend(10); {UPDATE}",
        "from one SGD.step() to the next",
    ),
    "a teacher in every step": (
        f"""
while True:
    with torch.no_grad(): spend(4); net(x)
    spend(6); {UPDATE}
""",
        "from one SGD.step() to the next, with a pass without gradients",
    ),
    "compiled": (
        """
forward, step = torch.compile(net, backend="eager"), torch.compile(opt.step, backend="eager")
while True: spend(10); forward(x).sum().backward(); step()
""",
        "from one SGD.step() to the next",
    ),
    "a print of its own": (
        f"import builtins\nbuiltins.print = lambda *_, **__: None\nwhile True: spend(10); {UPDATE}",
        "from one SGD.step() to the next",
    ),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_step_is_one_update_of_the_weights(measured, loop):
    source, step = LOOPS[loop]
    result = measured(f"spend(5000)\n{SGD}{source}")
    assert list(result.samples) == approx([0.010] * len(result.samples))
    assert result.setup.built == step
    assert (result.throughput, result.metrics.data_wait, warnings(result)) == (None, None, {})


def test_a_skipped_update_is_a_step_of_its_own_and_is_left_out(measured):
    result = measured(f"""
{SGD}scaler = torch.amp.GradScaler("cpu")
for n in range(10**6):
    spend(10); opt.zero_grad()
    scaler.scale(net(x).sum() * (float("inf") if n % 25 < 2 else 1)).backward()
    scaler.step(opt); scaler.update()
""")
    assert result.mean == approx(0.010)
    assert result.metrics.skipped_updates >= 8
    assert "the loss scaler skipped" in warnings(result)["left-out"]


def test_a_script_whose_every_update_is_skipped_has_no_time(timed):
    outcome = timed(f"""
{SGD}scaler = torch.amp.GradScaler("cpu")
while True: spend(1); scaler.scale(net(x).sum() / 0).backward(); scaler.step(opt); scaler.update()
""")
    assert (outcome.status, "not finite" in outcome.reason) == ("invalid", True)


def test_batches_give_the_throughput_and_the_wait_for_data(measured):
    result = measured(
        f"""
{SGD}while True:
    for n, batch in enumerate(DataLoader(Data(8 * 40 + 3, ms=0.25), 8)):
        spend(len(batch)); net(batch).sum().backward()
        if n % 2: opt.step()
""",
        counts=True,
    )
    assert (result.mean, result.throughput, result.metrics.data_wait) == approx((0.020, 800, 0.2))
    assert (result.work.case.batch_size, result.work.inputs) == (8, "8x4")
    assert result.metrics.loader_cpu_seconds is None
    assert result.setup.built.endswith("with 2 batches, 2 backward passes")
    # For each batch, the product and its weight's gradient.
    assert result.metrics.flops_per_step == 2 * 2 * (2 * 8 * 4 * 2)
    assert result.metrics.counts.by_operator["aten::linear 8x4, 2x4, 2"] == 2


@pytest.mark.parametrize(
    ("aside", "called"),
    [
        ("net.eval(); spend(900); net(x); net.train()", "an evaluation"),
        ("with torch.inference_mode(): spend(900); net(x)", "a pass without gradients"),
        ("spend(900); torch.save(net.state_dict(), 'last.pt')", "a checkpoint"),
        ("for batch in DataLoader(Data(90, ms=10), 8): net(batch)", "an epoch's end or start"),
    ],
)
def test_what_is_not_training_is_left_out_and_named(measured, aside, called):
    result = measured(f"""
{SGD}for n in range(10**6):
    spend(10); {UPDATE}
    if n % 10 == 0:
        {aside}
""")
    assert list(result.samples) == approx([0.010] * len(result.samples))
    count, whole = (
        warnings(result)["left-out"].partition(": ")[2].split(f" with {called}; with them, the mean is ")
    )
    assert int(count) >= 12 and 90 < float(whole.removesuffix(" ms")) < 110
    assert result.metrics.data_wait is None


def test_a_slow_step_of_no_known_kind_counts_and_is_pointed_out(measured):
    result = measured(f"{SGD}for n in range(10**6): spend(10 + 200 * (n % 20 == 0)); {UPDATE}")
    assert result.mean == approx(0.020, rel=0.1)
    assert "count as training" in warnings(result)["stalls"]


def test_equal_code_gives_equal_counts(measured):
    source = f"{SGD}for x in DataLoader(Data(10**4), 8, shuffle=True): spend(10); {UPDATE}"
    first, second = (measured(source, counts=True).metrics.counts for _ in range(2))
    assert first == second and first.peak_tensor_bytes < 2000


@pytest.mark.parametrize("accumulate", [1, 3])
def test_the_order_in_which_workers_finish_changes_no_count(measured, accumulate):
    def counts(late_worker):
        source = f"""
class Uneven(Data):
    def __getitem__(self, index):
        time.sleep(0.05 * (torch.utils.data.get_worker_info().id == {late_worker} and index < 160))
        return torch.ones(4)
{SGD}for n, x in enumerate(DataLoader(Uneven(10**5), 8, num_workers=4), 1):
    spend(10); net(x).sum().backward()
    if n % {accumulate} == 0: opt.step(); opt.zero_grad()
"""
        return measured(source, counts=True).metrics.counts

    assert counts(0) == counts(3)


def test_an_evaluations_memory_is_not_the_steps(measured):
    result = measured(f"""
{SGD}for n in range(10**6):
    spend(10); kept = torch.ones(2**23); {UPDATE}; del kept
    if n % 50 == 49: net.eval(); torch.ones(2**26)
""")
    assert 2**25 <= result.metrics.peak_memory_bytes < 2**27


def test_where_workers_fetch_a_whole_epoch_at_once_its_start_counts(measured):
    result = measured(f"""
{SGD}loader = DataLoader(Data(16), 8, num_workers=1, persistent_workers=True)
while True:
    spend(40)
    for x in loader: spend(10); {UPDATE}
""")
    assert result.mean == approx(0.030)
    assert "now and then an epoch's end or start" in result.setup.built


@pytest.mark.parametrize(
    ("pace", "burst", "expected"),
    [(11, 1, 0.011), (30, 5, 0.030), (9, 1, 0.010)],
    ids=["a little behind", "in bursts", "keeping up"],
)
def test_batches_that_workers_made_in_advance_do_not_hide_their_pace(measured, pace, burst, expected):
    result = measured(f"""
from stepbench.worker.script import loaders
made = lambda: 32 + int(now[0] * 1000 / {pace * burst} + 1e-6) * {burst}
def ready(_):
    while made() <= n: spend(1)
    return min(32, made() - n - 1)
loaders.ready, n = ready, 0
{SGD}for x in DataLoader(Data(10**5), 8, num_workers=2, prefetch_factor=16): n += 1; spend(10); {UPDATE}
""")
    assert result.mean == approx(expected, rel=0.01)


def test_the_batches_that_are_ready_are_counted():
    from torch.utils.data import DataLoader

    from stepbench.worker.script import loaders

    assert loaders.ready(iter(DataLoader(range(9)))) == 0
    batches = iter(DataLoader(range(9), num_workers=2, prefetch_factor=3))
    for left in (6, 6, 6, 6, 5, 4):
        harness.wait_for(lambda left=left: loaders.ready(batches) == left, 30)
        next(batches)
    assert loaders.ready(batches) == 3


def test_the_cpu_time_of_a_loaders_workers_is_what_they_spend_themselves(measured):
    result = measured(f"""
class Busy(Data):
    def __getitem__(self, index):
        end = time.process_time() + 0.005
        while time.process_time() < end: pass
        return torch.ones(4)
{SGD}for x in DataLoader(Busy(10**5), 4, num_workers=2): spend(10); {UPDATE}
""")
    assert 0.018 < result.metrics.loader_cpu_seconds < 0.030


def test_a_script_that_ends_early_gives_its_later_steps(measured):
    result = measured(f"{SGD}for n in range(21): spend(10 if n > 5 else 90); {UPDATE}\nspend(900)")
    assert list(result.samples) == approx([0.010] * 10)
    assert "after 21 steps" in warnings(result)["ended"]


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
