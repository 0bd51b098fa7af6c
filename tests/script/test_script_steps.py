"""What is taken as a script's step, and the figures that follow."""

import pytest
from pytest import approx

from script_parts import SGD, UPDATE, warnings

pytestmark = pytest.mark.slow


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


def test_an_evaluations_memory_is_not_the_steps(measured):
    result = measured(f"""
{SGD}for n in range(10**6):
    spend(10); kept = torch.ones(2**23); {UPDATE}; del kept
    if n % 50 == 49: net.eval(); torch.ones(2**26)
""")
    assert 2**25 <= result.metrics.peak_memory_bytes < 2**27


def test_a_script_that_ends_early_gives_its_later_steps(measured):
    result = measured(f"{SGD}for n in range(21): spend(10 if n > 5 else 90); {UPDATE}\nspend(900)")
    assert list(result.samples) == approx([0.010] * 10)
    assert "after 21 steps" in warnings(result)["ended"]
