"""`stepbench merge`, over fake workers."""

from pathlib import Path

import pytest
from pytest_benchmark.utils import get_commit_info

import harness
import stepbench
from scripted_project import Project
from shard_runs import GATED, MODELS, edit, shards, sweep, verdict
from stepbench import CaseFailed, UsageError, read
from stepbench.catalog.registry import Catalog
from stepbench.cli import main as cli

pytestmark = pytest.mark.usefixtures("shard_folder")


@pytest.fixture
def command(capsys, tmp_path):
    def run(*arguments):
        capsys.readouterr()
        return harness.Result(cli.main(list(map(str, arguments))), *capsys.readouterr(), tmp_path)

    return run


@pytest.fixture
def merge(command):
    return lambda *files: command("merge", *files, "-o", "run.json")


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        (MODELS, {}, 0),
        (MODELS, {"seconds": {"tiny_b": 0.04}}, 1),
        (MODELS, {"seconds": {"tiny_b": 0.04}, "accept": True, "save_as": "x"}, 0),
        (MODELS, {"seconds": {"tiny_c": CaseFailed("skipped", "planted")}}, 1),
        (MODELS[:1], {"seconds": {"tiny_c": CaseFailed("error", "planted")}}, 1),
        (MODELS[:1], {}, 0),
        (("fault_segfault",), {}, 1),
    ],
    ids=["same", "slower", "accepted", "skipped", "broken", "mostly new", "nothing to compare"],
)
def test_the_verdict_is_that_of_one_machine(merge, count, before, now, code):
    sweep("old.json", cases={"model": before})
    sweep("whole.json", **GATED, **now)
    merge(*reversed(shards(count, **GATED, **now))).expect(code)
    assert verdict(read("run.json")) == verdict(read("whole.json"))


def test_a_slowdown_that_only_the_whole_run_shows(merge):
    sweep("old.json", cases={"batch_size": [1, 2, 3, 4]})
    same = {"cases": {"batch_size": [1, 2, 3, 4]}, "seconds": 0.0128, "compare": "old.json", "gate": "5%"}
    files = shards(4, **same)
    assert all(read(file).overall is None for file in files)
    merge(*files).expect(1)
    run = read("run.json")
    assert run.overall.verdict == "slower"
    assert {each.comparison.verdict for each in run.outcomes} == {"unsure"}


def test_a_shard_fails_only_by_its_own_cases_and_never_says_passed(command):
    sweep("old.json", cases={"model": "tiny"})
    files = shards(4, seconds={"tiny": 0.04}, **GATED)
    assert [read(file).gate_failed for file in files] == [True, False, False, False]
    command("report", files[1], "--comment=comment.md").expect(0)
    assert "shard 2/4" in Path("comment.md").read_text()
    assert "PASSED" not in Path("comment.md").read_text()


def test_an_ab_run_with_a_deleted_and_a_slower_case(tmp_path, monkeypatch, merge, command):
    monkeypatch.setattr("pytest_benchmark.utils.get_commit_info", get_commit_info)
    monkeypatch.setattr("stepbench.catalog.selection.Catalog", Catalog)
    project = Project(tmp_path, monkeypatch)
    for model in ("net_a", "net_b", "net_c", "net_d"):
        project.edit(model)
    project.commit()
    project.delete("net_b").edit("net_d", ms=130)
    options = {"against": "git:HEAD", "gate": "5%"}
    project.run(output="whole.json", **options)
    for index in (1, 2):
        project.run(output=f"{index}.json", shard=f"{index}/2", **options)
    assert "FAILED: 1 slower" in merge("1.json", "2.json").expect(1).out
    assert verdict(read("run.json")) == verdict(read("whole.json"))
    assert read("run.json").outcomes[-1].comparison.verdict == "missing"
    project.edit("net_c", ms=101).run(output="2.json", shard="2/2", **options)
    merge("1.json", "2.json").refused("2.json", "its commit is")


def test_missing_repeated_and_unfinished_shards_are_all_named(merge):
    shards(3)
    merge("1.json", "3.json").refused("shard 2/3 is missing")
    merge("1.json", "1.json").refused("shard 1/3 is repeated", "shards 2/3, 3/3 are missing")
    sweep("2.json", {"tiny_b": KeyboardInterrupt()}, shard="2/3")
    merge("1.json", "2.json", "3.json").refused("shard 2/3 (2.json) is unfinished", "tiny_b")
    assert not Path("run.json").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda own: own["shard"].update(index=4), "damaged"),
        (lambda own: own.pop("shard"), "not a shard"),
        (lambda own: own.update(outcomes=[], shard=own["shard"] | {"places": {}}), "2 of the 3 cases"),
        (
            lambda own: own["shard"]["places"].update({harness.eval_name("tiny"): 0}),
            "repeats test_eval[tiny-",
        ),
        (lambda own: own.update(version="0.0"), "its stepbench is 0.0"),
    ],
)
def test_an_edited_shard(merge, change, words):
    files = shards(3)
    edit("2.json", lambda document: change(document["stepbench"]))
    merge(*files).refused(words)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"shard": "1/4"}, "shard count is 4, not 3"),
        ({"gate": "50%"}, "its gate is"),
        ({"accept": True}, "its gate is"),
        ({"max_time": 0.5}, "its budget is"),
        ({"cases": {"model": MODELS[:2]}}, "its model is"),
        ({"compare": "other.json"}, "their baseline"),
        ({"no_check_outputs": True}, "their options for the baseline"),
        ({"shard_durations": "other.json"}, "their --shard-durations"),
        ({"machine": {"pytorch_version": "2.13.0"}}, "its torch is 2.13.0, not 2.14.1"),
    ],
)
def test_a_foreign_shard_is_named_even_if_it_comes_first(merge, other, words):
    sweep("old.json")
    sweep("other.json", {"tiny_c": 9})
    edit("other.json", lambda old: old["stepbench"].update(durations={}))
    files = shards(3, **GATED)
    sweep("1.json", **GATED | {"shard": "1/3"} | other)
    result = merge(*files)
    result.refused("(1.json) is not of the same run", words)
    assert "(3.json)" not in result.err


def test_a_node_that_has_lost_its_gpu_does_not_pass_by_skipping(merge):
    both = {"device": None}
    with_gpu = {"devices": [{"device": "cpu", "name": "Chip"}, {"device": "cuda:0", "name": "Chip"}]}
    files = shards(3, cases=both, machine=with_gpu)
    sweep("3.json", cases=both, shard="3/3")
    merge(*files).refused("(3.json)", "their devices")


def test_a_shard_is_no_baseline(command):
    sweep("old.json", 0.01, save_as="whole")
    shards(2, seconds=0.04, save_as="part")
    assert sweep(None, 0.04, compare=True, gate="5%").outcomes[0].comparison.baseline == "0001_whole.json"
    with pytest.raises(UsageError, match="is shard 1/2 of a run"):
        sweep(None, compare="1.json")
    command("compare", "2.json", "old.json", "--gate=5%").refused("is shard 2/2 of a run")
    command("report", "2.json", "--share", "-o", "copy.json").expect(0)
    command("compare", "copy.json", "old.json", "--gate=5%").expect(4)


def test_the_merged_run_counts_in_the_storage_as_one_machines_would(command):
    command("merge", *shards(2), "--benchmark-autosave").expect(0)
    command("merge", *shards(2, seconds=0.04, compare=True, gate="5%")).expect(1)
    sweep(None, 0.04, save_as="ungated")
    command("merge", *shards(2, seconds=0.04, compare=True, gate="5%")).expect(1)
    accepted = shards(2, seconds=0.04, compare=True, gate="5%", accept=True)
    assert "ACCEPTED" in command("merge", *accepted, "--benchmark-autosave").expect(0).out
    assert not sweep(None, 0.04, compare=True, gate="5%").gate_failed


def test_only_a_merge_that_passes_replaces_its_baseline_and_none_a_shard(command):
    sweep("old.json")
    files = shards(2, seconds=0.04, **GATED)
    command("merge", *files, "-o", "2.json").refused("one of the files to merge")
    command("merge", *files, "-o", "old.json").expect(1)
    assert read("old.json").measurements[0].median == 0.01
    assert read("old.failed.json").gate_failed


def test_a_run_in_which_all_is_skipped(merge):
    merge(*shards(2, seconds=CaseFailed("skipped", "planted"))).expect(5)
    assert not Path("run.json").exists()


def test_each_case_keeps_its_machine(merge, command):
    for index, (node, driver) in enumerate([("ant", "550"), ("bee", "535")], 1):
        sweep(f"{index}.json", shard=f"{index}/2", machine={"node": node, "driver_version": driver})
    edit("2.json", lambda run: run["benchmarks"][0]["extra_info"].update(warnings=["noisy: on bee"]))
    assert "driver 550 -> 535" in merge("1.json", "2.json").expect(0).out

    def hosts():
        run = read("run.json")
        return {each.work.case.model: run.origin_of(each.name).machine.node for each in run.measurements}

    assert hosts() == {"tiny": "ant", "tiny_b": "bee", "tiny_c": "ant"}
    assert read("run.json").machine.versions == {"torch": "2.14.1"}
    assert "bee" not in command("report", "run.json").expect(0).out
    sweep("new.json", machine={"driver_version": "550"})
    differing = [each.comparison.environment for each in stepbench.compare("run.json", "new.json")]
    assert differing == [[], ["driver 535 -> 550"], []]
    sweep("run.json", compare="run.json", cases={"model": "tiny"}, machine={"node": "cat"})
    assert hosts() == {"tiny": "cat", "tiny_b": "bee", "tiny_c": "ant"}
