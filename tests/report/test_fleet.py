"""`stepbench report --outliers`."""

import random
import re

import pytest
from fleet_samples import save_healthy, save_node

import harness
from stepbench.cli import main as cli

SLOW = [0.013] * 4


@pytest.fixture
def outliers(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")

    def run(*more, limit="10%"):
        code = cli.main(["report", str(tmp_path), f"--outliers={limit}", *map(str, more)])
        return harness.Result(code, *capsys.readouterr(), tmp_path)

    return run


def row(result, name):
    """Its device, verdict, time, cases and what differs."""
    (paragraph,) = (each for each in result.out.split("\n\n") if each.startswith(name))
    heading, *lines = paragraph.splitlines()
    return [*re.split(": |, ", heading), *(line.partition(": ")[2] for line in lines)]


def test_of_a_thousand_noisy_nodes_the_ten_slow_ones_are_named_and_no_other(tmp_path, outliers):
    chance = random.Random(0)
    slow = {f"node{number:03}" for number in chance.sample(range(1000), 10)}
    for host in (f"node{number:03}" for number in range(1000)):
        factor = 1.15 if host in slow else 1
        save_node(tmp_path, host, [0.01 * case * factor * chance.gauss(1, 0.03) for case in range(1, 6)])
    result = outliers().expect(1)
    assert set(re.findall(r"node\d+", result.out)) == slow
    assert {row(result, host)[1] for host in slow} == {"slower"}


def test_it_says_what_differs(tmp_path, outliers):
    usual = {"clock_mhz": 1980, "temperature_celsius": 60, "power_watts": 600, "throttling": ["power"]}
    save_healthy(tmp_path, telemetry=usual, machine={"packages": {"triton": "3.1"}})
    save_node(tmp_path, "aaa", [0.01] * 4, telemetry=usual, machine={"driver_version": "570"})
    hot = usual | {"clock_mhz": 1200, "temperature_celsius": 88, "throttling": ["power", "thermal"]}
    old = {"driver_version": "535", "packages": {"triton": "3.0"}}
    save_node(tmp_path, "hot", [0.0101, 0.0101, 0.0202, 0.01515], telemetry=hot, machine=old)
    assert row(outliers().expect(1), "hot") == [
        *("hot cuda:0", "slower", "+31.6%"),
        "2 of 4 are slow: test_eval[model2-cuda-fp32] +100.0%, test_eval[model3-cuda-fp32] +50.0%",
        "clock 1,980 -> 1,200 MHz; temperature 60 -> 88 deg C; throttled: thermal; driver 550 -> 535; "
        "triton 3.1 -> 3.0",
    ]
    assert "PASSED: none of 7 devices" in outliers("--model=model0,model1").expect(0).out


@pytest.mark.parametrize(
    "other",
    [{"device_name": "Old card"}, {"device_hardware": "sm_80"}, {"batch_size": 64}, {"world_size": 2}],
)
def test_another_kind_or_other_work_is_no_outlier(tmp_path, outliers, other):
    save_healthy(tmp_path)
    save_healthy(tmp_path, 2, prefix="odd", seconds=0.03, **other)
    out = outliers().expect(0).out
    assert "too few ran the same cases to judge odd0" in out
    assert "2 devices not judged" in out.splitlines()[-1]


def test_with_nothing_to_judge_it_does_not_pass(tmp_path, outliers):
    save_healthy(tmp_path, 2)
    save_node(tmp_path, "node1", SLOW, file="again", day=2)
    assert "NO VERDICT: 2 devices not judged, with too few of a kind" in outliers().expect(4).out


def test_half_of_a_small_fleet_may_be_slow_and_more_is_remarked_on(tmp_path, outliers):
    save_healthy(tmp_path, 2)
    save_healthy(tmp_path, 2, prefix="slow", seconds=0.013)
    assert "2 of 4 devices" in outliers().expect(1).out
    save_healthy(tmp_path, 3, prefix="slow", seconds=0.013)
    assert "the rest may be slow" in outliers().out


@pytest.mark.parametrize(
    ("where", "name"),
    [
        (lambda n: {"device": f"cuda:{n}", "device_index": n}, "host cuda:2"),
        (lambda n: {"machine": {"variables": {"CUDA_VISIBLE_DEVICES": f"{n},7"}}}, "host cuda:2"),
        (
            lambda n: {"machine": {"hip_version": "7", "variables": {"ROCR_VISIBLE_DEVICES": f"{n}"}}},
            "host cuda:2",
        ),
        (
            lambda n: {"machine": {"devices": [{"device": "cuda:0", "uuid": f"ab{n}"}]}},
            "host cuda:0 (UUID ab2)",
        ),
        (lambda n: {"machine": {"slurm_node": f"gpu{n}"}}, "gpu2 cuda:0"),
        (lambda n: {"machine": {"node": "<host1>"}}, "run2.json cuda:0"),
    ],
)
def test_the_gpus_of_one_host_name_are_told_apart(tmp_path, outliers, where, name):
    for number in range(4):
        save_node(tmp_path, "host", SLOW if number == 2 else [0.01] * 4, f"run{number}", **where(number))
    assert (
        outliers()
        .expect(1)
        .out.splitlines()[-1]
        .endswith(f"1 of 4 devices over 10% slower than their kind: {name}")
    )


def test_the_newest_result_counts(tmp_path, outliers):
    save_healthy(tmp_path, day=2)
    save_node(tmp_path, "node1", [*SLOW[1:], "crashed"], file="z-before-repair")
    outliers().expect(0)
    save_node(tmp_path, "node1", SLOW, file="a-broken-again", day=3)
    outliers().expect(1)


@pytest.mark.parametrize(
    ("times", "verdict"),
    [([0.013] * 3 + [0.01] * 17, "slower in some cases"), ([0.1] + [0.01] * 19, "unsure")],
)
def test_a_node_that_is_slow_in_part(tmp_path, outliers, times, verdict):
    save_healthy(tmp_path, cases=20)
    save_node(tmp_path, "odd", times)
    assert row(outliers().expect(1), "odd")[1] == verdict


def test_one_stray_case_is_only_remarked_on(tmp_path, outliers):
    save_healthy(tmp_path, cases=20)
    save_node(tmp_path, "odd", [0.015] + [0.01] * 19)
    assert "a stray case was slow on odd" in outliers().expect(0).out


def test_in_a_fleet_that_is_noisier_than_the_limit_it_is_unsure(tmp_path, outliers):
    for number in range(21):
        save_node(tmp_path, f"node{number}", [0.01 * (0.8 + number / 50)] * 4)
    out = outliers().expect(1).out
    assert set(re.findall(r"^node.*: (\w+),", out, flags=re.MULTILINE)) == {"unsure"}


@pytest.mark.parametrize(
    ("times", "machine"), [(["crashed", 0.01, 0.01, 0.01], {}), (["skipped"] * 4, {"devices": []})]
)
def test_a_node_without_results_does_not_pass(tmp_path, outliers, times, machine):
    save_healthy(tmp_path)
    save_node(tmp_path, "sick", times, machine=machine)
    assert row(outliers().expect(1), "sick")[1] == "no result"


def test_a_case_that_fails_on_all_of_a_kind_names_none(tmp_path, outliers):
    save_healthy(tmp_path)
    for number in range(3):
        save_node(tmp_path, f"small{number}", ["oom", 0.02, 0.02, 0.02], device_name="Small card")
    outliers().expect(0)


def test_bad_input(tmp_path, outliers):
    save_healthy(tmp_path)
    outliers(limit="0.1").refused("ambiguous")
    outliers(limit="much").refused("--outliers", "percentage")
    (tmp_path / "node1.json").write_text('{"benchmarks": [')
    outliers().refused("node1.json", "mend it or move it away")


def test_hosts_are_text_and_are_named_only_when_asked_for(tmp_path, outliers, capsys):
    save_healthy(tmp_path)
    save_node(tmp_path, "rack7\x1b[2J|*x*", SLOW, file="odd")
    page = tmp_path.parent / "fleet.md"
    assert "\x1b" not in outliers("-o", page).expect(1).text
    assert "rack7 [2J\\|\\*x\\*" in page.read_text()
    assert cli.main(["report", str(tmp_path), "-o", str(page)]) == 0
    assert "rack7" not in page.read_text()
