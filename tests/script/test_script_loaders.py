"""What a script's DataLoader and its workers do to its figures."""

import pytest
from pytest import approx

import harness
from script_parts import SGD, UPDATE

pytestmark = pytest.mark.slow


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
