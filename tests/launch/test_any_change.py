"""Whatever is changed, a gate passes only on evidence: against a saved run, its replay, or a commit."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from scripted_project import Project, comparison
from stepbench import UsageError

MODELS = st.sampled_from(["net_a", "net_b"])
CHANGES = {
    "deleted": (lambda project: project.delete("net_a"), "missing"),
    "skipped": (lambda project: project.edit(skips=True), "missing"),
    "less work": (lambda project: project.edit(length=4, ms=50), "incomparable"),
    "another answer": (lambda project: project.edit(answer=2), "incomparable"),
    "slower": (lambda project: project.edit(ms=150), "slower"),
}


@pytest.fixture
def project(monkeypatch, tmp_path):
    made = Project(tmp_path, monkeypatch).edit().edit("net_b")
    made.commit()
    return made


@pytest.mark.parametrize(
    "baseline", [{"against": "git:main"}, {"compare": True, "save_as": "run"}], ids=["commit", "saved"]
)
@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_change_fails_until_it_is_accepted(project, change, baseline):
    project.save()
    edit, verdict = CHANGES[change]
    run = edit(project).run(gate="5%", **baseline)
    assert (run.gate_failed, comparison(run).verdict, comparison(run, "net_b").failures) == (
        True,
        verdict,
        [],
    )
    assert not project.run(gate="5%", accept=True, **baseline).gate_failed
    assert project.run(gate="5%", **baseline).gate_failed == ("against" in baseline)


def test_a_gate_refuses_its_own_commit_and_a_check_of_noise_runs(project):
    with pytest.raises(UsageError, match="git:main~1"):
        project.run(against="git:main", gate="5%")
    assert comparison(project.run(against="git:main")).verdict == "same"


def test_the_default_limit_covers_what_no_other_does(project):
    project.edit(ms=140).edit("net_b", ms=140)
    failed = [outcome.failed for outcome in project.run(against="git:main", gate="net_a=50%").outcomes]
    assert failed == [False, True]
    assert not project.run(against="git:main", checks=["median:80%"]).gate_failed


def test_a_gate_on_counts_stops_at_the_fewest_pairs_and_passes_a_slowdown(project):
    run = project.edit(ms=300).run(against="git:main", gate="operators:0")
    found = comparison(run)
    assert (run.gate_failed, found.verdict, len(found.baseline_samples)) == (False, "slower", 4)


class AnyChange(RuleBasedStateMachine):
    """`accepted` is what the saved gate must hold to, and `merged` what the gate on a commit must."""

    def __init__(self):
        super().__init__()
        self.scratch, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.project = (
            Project(Path(self.scratch.name), self.patch).edit("net_a").edit("net_b").edit("net_fixed")
        )
        self.commit()
        self.project.save()
        self.accepted = self.passed = self.running()

    def teardown(self):
        self.patch.undo()
        self.scratch.cleanup()

    def running(self):
        return {model: script for model, script in self.project.scripts.items() if not script["skips"]}

    def holds_to(self, agreed):
        now = self.running()
        return all(
            model in now
            and (now[model]["length"], now[model]["answer"]) == (old["length"], old["answer"])
            and now[model]["ms"] <= 1.05 * old["ms"]
            for model, old in agreed.items()
        )

    @rule(model=MODELS, factor=st.sampled_from([1.03, 1.03, 1.15, 4, 0.5]))
    def change_speed(self, model, factor):
        self.project.edit(model, ms=self.project.scripts.get(model, {"ms": 100})["ms"] * factor)

    @rule(
        model=MODELS,
        change=st.sampled_from([{"length": 4}, {"answer": 2}, {"skips": True}, {"skips": False}]),
    )
    def change_work(self, model, change):
        self.project.edit(model, **change)

    @rule(model=MODELS)
    def delete(self, model):
        if model in self.project.scripts:
            self.project.delete(model)

    @rule()
    def commit(self):
        self.project.commit()
        self.merged, self.committed = self.running(), dict(self.project.scripts)

    @precondition(lambda self: self.project.scripts != self.committed)
    @rule()
    def pull_request(self):
        assert self.project.run(against="git:HEAD", gate="5%").gate_failed != self.holds_to(self.merged)

    @rule(accept=st.sampled_from([False, False, False, True]))
    def night(self, accept):
        run = self.project.night(accept=accept)
        failed = run.gate_failed
        assert "other packages" not in repr(run.outcomes)  # or nothing would be replayed
        assert failed != (accept or (self.holds_to(self.accepted) and self.holds_to(self.passed)))
        if not failed:
            self.passed = self.running()
            self.accepted = self.passed if accept else self.passed | self.accepted


TestAnyChange = AnyChange.TestCase
TestAnyChange.settings = settings(
    max_examples=8,
    stateful_step_count=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
