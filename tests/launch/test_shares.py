"""Which cases `--shard` gives each shard."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shard_runs import edit, shards, sweep
from stepbench import Case, UsageError, read
from stepbench.catalog.selection import Selection
from stepbench.launch.shares import Share


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.none() | st.floats(0.01, 1000), min_size=1, max_size=30), st.integers(1, 12), st.randoms())
def test_every_case_has_one_shard_whatever_the_order_and_the_loads_are_close(times, count, chance):
    cases = [(f"case{number}", (None, Case("m"))) for number in range(len(times))]
    durations = {name: seconds for (name, _), seconds in zip(cases, times, strict=True) if seconds}
    shares = [
        dict(cases).keys() - Share(index, count, durations).others(dict(chance.sample(cases, len(cases))))
        for index in range(1, count + 1)
    ]
    assert sorted(name for share in shares for name in share) == sorted(dict(cases))
    loads = [sum(durations.get(name, 0) for name in share) for share in shares]
    assert max(loads) - min(loads) <= max(durations.values(), default=0) + 1e-6
    unknown = [len(share - durations.keys()) for share in shares]
    assert max(unknown) - min(unknown) <= 1


def test_each_shard_of_the_catalogue_gets_every_kind_of_case():
    selection = Selection()
    cases = {case.name: (spec, case) for spec, case in selection.cases(selection.catalog())}
    dealt = Share(1, 4).dealt(cases)
    slowest = [dealt[name] for name in cases if "-cpu-fp16" in name]
    assert max(map(slowest.count, range(1, 5))) - min(map(slowest.count, range(1, 5))) <= 1


@pytest.mark.usefixtures("shard_folder")
@pytest.mark.parametrize("recorded", [True, False], ids=["by durations", "by an older run's samples"])
def test_a_long_case_gets_a_shard_to_itself(recorded):
    run = sweep("old.json", {"tiny_c": 0.01 if recorded else 9})
    assert all(each.seconds is not None for each in read("old.json").outcomes)
    durations = dict(zip((each.name for each in run.outcomes), (1, 1, 9), strict=True))
    edit("old.json", lambda old: old["stepbench"].update(durations=durations if recorded else {}))
    files = shards(2, shard_durations="old.json")
    assert [[m.work.case.model for m in read(file).measurements] for file in files] == [
        ["tiny_c"],
        ["tiny", "tiny_b"],
    ]


@pytest.mark.usefixtures("shard_folder")
@pytest.mark.parametrize(
    ("given", "words"),
    [
        *(({"shard": text}, "expected I/N") for text in ("0/2", "3/2", "1", "1/0", "a/b", "1/20001", "")),
        ({"shard_durations": "old.json"}, "needs --shard"),
        ({"shard": "1/2", "shard_durations": "none.json"}, "--shard-durations: none.json: no such file"),
        ({"shard": "1/2", "shard_durations": "old.json", "cases": {"mode": "train"}}, "none of the selected"),
        ({"shard": "1/2", "compare": "old.json"}, "cannot replace its baseline"),
    ],
)
def test_bad_options(given, words):
    sweep("old.json")
    with pytest.raises(UsageError, match=words):
        sweep("old.json", **given)
    assert len(read("old.json").measurements) == 3
