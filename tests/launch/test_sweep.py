"""The sweep over the fake worker: baselines, gates, the journal, and any order of them."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fake_worker import FakeLauncher
from harness import PLANTED
from scripted_project import skip_the_catalogue
from stepbench import CaseFailed, UsageError, read
from stepbench.catalog.selection import Selection
from stepbench.core.cases.budget import Budget
from stepbench.launch.plan import Plan
from stepbench.launch.sweep import Sweep
from stepbench.store.runs.storage import Storage

MODELS = ("tiny", "tiny_b", "tiny_c")


@pytest.fixture(autouse=True)
def outside_any_repository(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    skip_the_catalogue(monkeypatch)
    monkeypatch.setattr("pytest_benchmark.utils.get_commit_info", lambda *_: {"id": "unversioned"})


def sweep(
    folder, seconds=0.01, gate=(), save=True, accept=False, resume=False, budget=Budget(), fake=(), **options
):
    """`seconds` is a number, or a function of the case that may raise."""
    given = {
        "model": "tiny",
        "mode": "eval",
        "device": "cpu",
        "precision": "fp32",
        "models_dir": str(PLANTED),
    }
    asked = {"storage": folder, "save_as": "run" if save else None, "resume": resume, "accept": accept}
    plan = Plan.from_options(
        Selection.parse(given | options), asked | {"compare": bool(gate), "gate": gate}, budget
    )
    step = (lambda case, n: seconds(case)) if callable(seconds) else (lambda case, n: seconds)
    with Sweep(plan, launcher=FakeLauncher(step, **dict(fake))) as one:
        return one.run(one.catalog_cases()).run


def verdicts(run):
    return [(each.comparison.verdict, each.failed) for each in run.outcomes]


def raising(error):
    def step(case):
        raise error

    return step


def stop_at(model, seconds=lambda case: 0.01):
    return lambda case: raising(KeyboardInterrupt())(case) if case.model == model else seconds(case)


def test_a_case_that_raises_while_it_is_accepted_keeps_its_baseline(tmp_path):
    sweep(tmp_path)
    sweep(tmp_path, raising(CaseFailed("error", "planted")), gate="5%", accept=True)
    assert verdicts(sweep(tmp_path, 0.04, gate="5%")) == [("slower", True)]


@pytest.mark.parametrize("saved", [True, False], ids=["the failure is saved", "it is not"])
@pytest.mark.parametrize("between", [{}, {"batch_size": 2}], ids=["same id", "another id"])
def test_an_ungated_save_does_not_clear_a_failed_gate(tmp_path, saved, between):
    sweep(tmp_path)
    assert sweep(tmp_path, 0.04, gate="5%", save=saved).gate_failed
    sweep(tmp_path, 0.04, **between)
    assert sweep(tmp_path, 0.04, gate="5%", save=False).gate_failed
    assert not sweep(tmp_path, gate="5%", save=saved).gate_failed
    assert sweep(tmp_path, 0.04, gate="5%", save=False).gate_failed
    assert not sweep(tmp_path, gate="5%", save=saved).gate_failed
    sweep(tmp_path, 0.04)
    assert not sweep(tmp_path, 0.04, gate="5%").gate_failed


def test_an_unsure_slowdown_that_passes_does_not_become_the_baseline(tmp_path):
    counted = {"info": lambda case: {"counts": {"operators": 3}}}
    sweep(tmp_path, fake=counted)
    assert verdicts(sweep(tmp_path, 0.0115, gate="10%", fake=counted)) == [("unsure", False)]
    assert sweep(tmp_path, gate="10%").outcomes[0].comparison.baseline == "0001_run.json"


def test_other_settings_under_one_id_keep_their_own_baselines(tmp_path):
    sweep(tmp_path, mode="train")
    sweep(tmp_path, 0.04, mode="train", optimizer="adamw")
    assert verdicts(sweep(tmp_path, mode="train", gate="50%")) == [("same", False)]
    assert verdicts(sweep(tmp_path, mode="train", gate="50%", optimizer="adam")) == [("incomparable", True)]


def test_a_suites_limit_gives_way_only_to_one_on_the_same_metric():
    def limits(*given):
        selection = Selection.parse({"gate": {"time": "5%", "big": "9%", "memory": "1%"}})
        gate = Plan.from_options(selection, {"compare": True, "gate": given}).gate
        return [
            {limit.metric: limit.percent for limit in gate.for_model(name).limits}
            for name in ("small", "big")
        ]

    assert limits("memory:10%") == [{"time": "5%", "memory": "10%"}, {"time": "9%", "memory": "10%"}]
    assert limits("20%") == [{"time": "20%", "memory": "1%"}] * 2
    assert [own["time"] for own in limits("big=50%")] == ["5%", "50%"]


def test_results_of_other_options_are_not_missing(tmp_path):
    sweep(tmp_path)
    sweep(tmp_path, precision="bf16", batch_size=7)
    sweep(tmp_path, model="tiny_b")
    assert verdicts(sweep(tmp_path, gate="50%")) == [("same", False)]


def test_a_run_in_which_all_is_skipped_is_not_saved(tmp_path):
    sweep(tmp_path, raising(CaseFailed("skipped", "planted")))
    assert Storage(str(tmp_path)).files() == []


def test_a_default_that_is_spelt_out_finds_its_baseline(tmp_path):
    sweep(tmp_path)
    assert verdicts(sweep(tmp_path, 0.04, gate="5%", batch_size=2)) == [("slower", True)]


def test_other_work_under_another_id_is_not_taken_for_a_new_case(tmp_path):
    sweep(tmp_path, fake={"info": lambda case: {"inputs": "2x8"}})
    grown = sweep(tmp_path, gate="5%", batch_size=2, fake={"info": lambda case: {"inputs": "2x4"}})
    assert verdicts(grown) == [("incomparable", True)]


def test_a_new_case_fails_only_if_a_baseline_of_its_kind_went_unused(tmp_path):
    sweep(tmp_path, batch_size=[4, 1024])
    assert verdicts(sweep(tmp_path, gate="50%", batch_size=[4, 512], save=False))[1:] == [("new", True)]
    assert verdicts(sweep(tmp_path, gate="50%", batch_size=[4, 512, 1024]))[1] == ("new", False)


def test_a_renamed_card_fails_until_it_is_accepted(tmp_path):
    sweep(tmp_path)
    renamed = {"fake": {"card": "Chip 2"}, "gate": "50%"}
    (failure,) = sweep(tmp_path, **renamed).outcomes[0].comparison.failures
    assert "on Chip went unused" in failure
    sweep(tmp_path, accept=True, **renamed)
    assert verdicts(sweep(tmp_path, **renamed)) == [("same", False)]


def test_cards_of_one_name_have_their_own_baselines_and_older_runs_match_either(tmp_path):
    def card(hardware):
        return {"fake": {"info": lambda case: {"device_hardware": hardware}}}

    sweep(tmp_path, 0.01)
    sweep(tmp_path, 0.04, **card("gfx1100"))
    for hardware, baseline in (("gfx1100", "0002"), ("gfx950", "0001")):
        run = sweep(tmp_path, gate="5%", save=False, **card(hardware))
        assert run.outcomes[0].comparison.baseline.startswith(baseline)


def test_the_order_of_saving_decides_and_an_edited_file_is_read_again(tmp_path):
    sweep(tmp_path, 0.04)
    sweep(tmp_path)
    first, second = Storage(str(tmp_path)).files()
    first.write_text(json.dumps(json.loads(first.read_text()) | {"datetime": "2999-01-01T00:00:00+00:00"}))
    assert verdicts(sweep(tmp_path, 0.04, gate="5%", save=False)) == [("slower", True)]
    second.write_text(second.read_text()[:300])
    with pytest.raises(UsageError, match="0002_run"):
        sweep(tmp_path, gate="5%")


def test_an_interruption_keeps_what_finished_and_resuming_runs_the_rest(tmp_path):
    assert [o.status for o in sweep(tmp_path, stop_at("tiny_c"), model=MODELS).outcomes][1:] == [
        "measured",
        "not-run",
    ]
    sweep(tmp_path, 0.02, model=MODELS, resume=True)
    (path,) = Storage(str(tmp_path)).files()
    assert [each.median for each in read(path).measurements] == [0.01, 0.01, 0.02]


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"precision": "fp64"}, "precision"),
        ({"budget": Budget(precision=0.1)}, "budget"),
        ({"fake": {"card": "B"}}, "devices"),
    ],
)
def test_resuming_refuses_another_experiment_whose_end_leaves_the_journal(tmp_path, change, word):
    sweep(tmp_path, stop_at("tiny_b"), model=MODELS)
    with pytest.raises(UsageError, match=word):
        sweep(tmp_path, model=MODELS, resume=True, **change)
    assert sweep(tmp_path, model=MODELS, **change).complete
    assert sweep(tmp_path, 0.02, model=MODELS, resume=True).measurements[0].median == 0.01


def test_resuming_measures_again_a_case_whose_code_was_edited(tmp_path):
    (helper := tmp_path / "layers.py").write_text("WIDTH = 1")
    options = {"model": MODELS, "fake": {"imports": [str(helper)]}}
    sweep(tmp_path, stop_at("tiny_b"), **options)
    helper.write_text("WIDTH = 2")
    assert [each.median for each in sweep(tmp_path, 0.02, resume=True, **options).measurements] == [0.02] * 3


class AnyOrder(RuleBasedStateMachine):
    """Each model takes 1, 4 or 16 units. `agreed` is what its baseline may take at most."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.cost = dict.fromkeys(MODELS, 1)
        self.agreed = dict(self.cost)
        self.failed = set()
        self.kept = {}
        self.interrupted = None
        self.go({})

    def teardown(self):
        self.scratch.cleanup()

    def go(self, options, stop=None, broken=None, resume=False):
        def seconds(case):
            if case.model == broken:
                raise CaseFailed("error", "planted")
            return self.cost[case.model] / 100

        before = set(Storage(str(self.folder)).files())
        run = sweep(self.folder, stop_at(stop, seconds), model=MODELS, resume=resume, **options)
        costs = {each.work.case.model: round(each.median * 100) for each in run.measurements}
        gated, accepted = "gate" in options, options.get("accept")
        for model, outcome in zip(MODELS, run.outcomes, strict=True):
            fresh = not (resume and outcome.name in self.interrupted[1])
            if gated and not accepted and fresh and costs.get(model, 0) > self.agreed[model]:
                assert outcome.failed
            if gated and not accepted and outcome.failed:
                self.failed.add(model)
        good = run.complete and not run.gate_failed
        for model, cost in costs.items() if good else ():
            if options.get("save", True) and (accepted or (not gated and model not in self.failed)):
                self.agreed[model] = cost
            self.failed -= {model} if gated else set()
        finished = {each.name: each.median for each in run.measurements}
        if resume:
            assert finished.items() >= self.interrupted[1].items()
        for path in set(Storage(str(self.folder)).files()) - before:
            self.kept[path] = finished
        self.interrupted = None if run.complete else (options, finished)

    @rule(model=st.sampled_from(MODELS), cost=st.sampled_from([1, 4, 16]))
    def commit(self, model, cost):
        self.cost[model] = cost

    @rule(
        options=st.sampled_from(
            [{}, {"gate": "5%"}, {"gate": "5%", "save": False}, {"gate": "5%", "accept": True}]
        ),
        stop=st.sampled_from([None, None, *MODELS]),
        broken=st.sampled_from([None, None, None, "tiny_b"]),
    )
    def run(self, options, stop, broken):
        self.go(options, stop, broken)

    @precondition(lambda self: self.interrupted)
    @rule(stop=st.sampled_from([None, None, "tiny_c"]))
    def resume(self, stop):
        self.go(self.interrupted[0], stop, resume=True)

    @invariant()
    def no_finished_result_is_lost(self):
        for path, finished in self.kept.items():
            assert {each.name: each.median for each in read(path).measurements}.items() >= finished.items()


TestAnyOrder = pytest.mark.slow(AnyOrder.TestCase)
TestAnyOrder.settings = settings(
    max_examples=20,
    stateful_step_count=14,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def test_single_steps_are_not_compared_with_a_steady_stream(tmp_path):
    sweep(tmp_path)
    singles = {"info": lambda case: {"latency": {"p50": 0.01}}}
    assert verdicts(sweep(tmp_path, gate="5%", latency=True, fake=singles)) == [("new", True)]
