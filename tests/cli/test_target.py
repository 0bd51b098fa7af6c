"""A test, wherever a command takes a model's name."""

import pytest

from stepbench import UsageError
from stepbench.catalog import options
from stepbench.catalog.selection import Selection
from stepbench.cli import target, tune
from stepbench.core.cases.node import variant
from stepbench.launch.tune import suite_file

SPEED = """
import pytest, stepbench

@stepbench.benchmark(mode="train", batch_size=8, backend="inductor", params={"depth": [1, 2]})
@pytest.mark.parametrize("width", [4, 16])
def test_step(case, width): ...
"""
STEP = "test_speed.py::test_step"


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --benchmark-skip -m 'not stepbench' -n2")
    (folder / "test_speed.py").write_text(SPEED)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return target._listed(STEP)


@pytest.fixture
def resolve(listed, monkeypatch):
    monkeypatch.setattr(target, "_listed", lambda name: listed)
    return lambda name, *more, **given: target.resolve(name, Selection.parse(given), *more)


def test_a_tests_cases_are_named_as_pytest_names_them(resolve, listed):
    assert list(resolve(STEP).cases()) == [
        name for name in sorted(listed, key=lambda n: n[-3:] == "16]") if "cpu" in name
    ]
    (name, (spec, case)), *others = (
        resolve(STEP, params=["width=16", "depth=5"], batch_size=3).cases().items()
    )
    assert (case.params, case.batch_size, case.backend, others) == (
        {"depth": 5, "width": 16},
        3,
        "inductor",
        [],
    )
    assert "bs3" in name and name.endswith("depth:5-16]") and spec.test.arguments == ()


def test_an_id_chooses_one_case_which_options_can_still_change(resolve, listed):
    for name, (_, case) in listed.items():
        assert {key: pair[1] for key, pair in resolve(name).cases().items()} == {name: case}
        assert resolve(name, batch_size=1).single()[1].batch_size == 1


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        (STEP, {"params": ["width=5"]}, "only with 4, 16"),
        (STEP, {"params": ["widht=4"]}, "it has depth, width"),
        (STEP, {"mode": "eval"}, "has no mode eval"),
        (STEP, {}, "expected one case"),
        (f"{STEP}[4]", {}, "no such id"),
    ],
)
def test_a_mistake_says_what_there_is(resolve, name, given, words):
    with pytest.raises(UsageError, match=words):
        resolve(name, **given).single()


def test_a_search_starts_from_the_decorator_and_answers_with_one(resolve):
    chosen = resolve(STEP, tune.DEFAULTS, tune.FREE, params=["width=4", "depth=1"])
    spec, case = chosen.single()
    assert (case.batch_size, case.backend, chosen.selection.axis("batch_size")) == (8, "eager", ())
    best = chosen.selection.changed({"batch_size": (64,), "channels_last": (True,)})
    written = eval(suite_file.decorator(best, spec).replace("@stepbench.benchmark", "dict"))
    assert options.read(written) == {
        **{"mode": ("train",), "device": ("cpu",), "precision": ("fp32",), "params": {"depth": (1, 2)}},
        **{"batch_size": (64,), "channels_last": (True,)},
    }


@pytest.mark.parametrize(
    ("params", "ids", "expected"),
    [
        ({"a": 4, "b": "x-y"}, ["4-x-y"], {"a": 4, "b": "x-y"}),
        ({"b": -1.5, "a": None}, ["-1.5", "None"], {"a": "None", "b": -1.5}),
        ({"shape": (2, 3), "op": max}, ["shape1", "max"], {"op": "max", "shape": "(2,3)"}),
        ({"data": object()}, ["data3"], {"data": "data3"}),
        ({"path": "/home/me/secret", "n": 1}, ["small", "1"], {"n": 1, "path": "small"}),
        ({"a": 1, "b": 1}, ["first", "1"], {"a": 1, "b": 1, "id": "first"}),
    ],
)
def test_a_variant_is_known_by_its_values_or_else_by_its_id(params, ids, expected):
    for order in (ids, ids[::-1]):
        assert variant({"case": None, **params}, ["ours", *order], "ours") == expected
