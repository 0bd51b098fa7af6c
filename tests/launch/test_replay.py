"""A saved baseline is settled by its commit: the whole sweep, with real git and scripted workers."""

import pytest

from harness import stored
from scripted_project import Project, ScriptedWorker, comparison
from stepbench import read
from stepbench.core.errors import CaseFailed
from stepbench.core.results.comparison import Cause
from stepbench.launch.builds import cache


@pytest.fixture
def project(monkeypatch, tmp_path):
    (tmp_path / "library.py").write_text("0")
    monkeypatch.setenv("LIBRARY", str(tmp_path / "library.py"))
    made = Project(tmp_path, monkeypatch).edit()
    made.environment = {"packages": {"NumPy": "2.0"}, "driver_version": "1"}
    made.commit()
    made.save()
    return made


@pytest.mark.parametrize(("ms", "verdict"), [(110, "slower"), (101, "same"), (90, "faster")])
def test_the_replay_decides_what_the_saved_times_could_not(project, ms, verdict):
    project.edit(ms=ms).commit()
    run = project.night()
    found = comparison(run)
    assert (found.verdict, found.method, found.baseline) == (verdict, "sliced", "0001_run.json")
    assert run.gate_failed == (verdict == "slower")
    assert run.measurements[0].median / found.baseline_median == pytest.approx(found.ratio)
    assert found.baseline_samples[0][0] == pytest.approx(0.1) and len(found.baseline_samples) >= 4
    assert found.outputs_compared and not any("noise" in note for note in found.notes)


@pytest.mark.parametrize("way", ["replay", "commit"])
def test_lines_are_saved_for_time_and_for_a_count_and_sought_only_on_a_failure(project, way):
    def gate():
        limits = ["5%", "operators:0"]
        project.night(limits) if way == "replay" else project.save(against="git:HEAD~1", gate=limits)
        return comparison(read(stored(project.tree)[-1])).causes, "lines" in dict(project.launcher.calls)

    project.edit(ms=101).commit()
    assert gate() == ([], False)
    project.edit(ms=121, operators=13).commit()
    line = {"file": "models/net_a.py", "line": 1, "touched": True, "what": "aten::mm 10 -> 13 calls"}
    whole = {"share": pytest.approx(1), **line}
    assert gate()[0] == [
        Cause("time", rise=pytest.approx(0.02), **whole),
        Cause("operators", rise=3, **whole),
    ]


def test_a_profile_that_fails_leaves_the_verdict(project, monkeypatch):
    def crash(self, **_):
        raise CaseFailed("error", "it crashed")

    monkeypatch.setattr(ScriptedWorker, "lines", crash)
    project.edit(ms=120).commit()
    found = comparison(project.night())
    assert (found.verdict, found.causes) == ("slower", []) and "the profile failed: it crashed" in found.notes


def test_a_baseline_with_uncommitted_changes_is_replayed_with_them(project):
    project.edit(ms=51234).save()
    assert "51234" not in "".join(path.read_text() for path in project.tree.glob(".benchmarks/*/*.json"))
    assert "this same code" in comparison(project.night()).notes[-1]
    found = comparison(project.edit(ms=55000).night())
    assert (found.verdict, found.method, found.ratio) == (
        "slower",
        "sliced",
        pytest.approx(55000 / 51234),
    )


@pytest.mark.parametrize(("ms", "replicates"), [(25, 1), (100, 5)], ids=["faster", "same by the saved times"])
def test_a_wrong_answer_fails_on_every_path(project, ms, replicates):
    project.save(replicates=replicates)
    project.edit(ms=ms, answer=0).commit()
    run = project.night(replicates=replicates)
    assert (run.gate_failed, run.outcomes[0].status) == (True, "invalid")
    assert not project.night(replicates=replicates, no_check_outputs=True).gate_failed


@pytest.mark.parametrize(
    ("library", "cause"), [("3", "operators 10 -> 13"), ("0 edited", "imports from elsewhere")]
)
def test_a_library_outside_the_repository_fails_and_is_named(project, monkeypatch, tmp_path, library, cause):
    project.commit()
    (tmp_path / "library.py").write_text(library)
    monkeypatch.setenv("MACHINE", "1.77")
    (failure,) = comparison(project.night()).failures
    assert "outside the repository" in failure and cause in failure


@pytest.mark.parametrize(("machine", "fails"), [("1.5", False), ("2.5", True)])
def test_a_slowdown_that_nothing_explains_never_becomes_the_baseline(project, monkeypatch, machine, fails):
    project.commit()
    monkeypatch.setenv("MACHINE", machine)
    run = project.night()
    assert (run.gate_failed, comparison(run).baseline_drift) == (fails, pytest.approx(float(machine)))
    assert comparison(project.night()).baseline == "0001_run.json"


@pytest.mark.parametrize(
    ("environment", "given", "words"),
    [
        ({"packages": {"numpy": "2.1"}}, {}, "--against pip:numpy==2.0"),
        ({"driver_version": "2"}, {}, "driver 1 -> 2"),
        ({}, {"against_build": "exit 1"}, "exited with code 1"),
        ({}, {"no_replay": True}, ""),
    ],
)
def test_without_a_replay_an_estimate_past_the_gate_is_measured_further_and_fails(
    project, environment, given, words
):
    project.edit(ms=115).commit()
    project.environment |= environment
    run = project.night(**given)
    found = comparison(run)
    assert (found.verdict, found.method, len(run.measurements[0].processes)) == ("unsure", "saved", 4)
    assert "to settle it" in found.failures[0] and words in "".join(found.notes)


def test_an_estimate_past_the_gate_passes_only_if_nothing_has_changed(project, monkeypatch, tmp_path):
    monkeypatch.setenv("MACHINE", "1.15")
    run = project.night()
    assert (comparison(run).verdict, run.gate_failed) == ("unsure", False)
    assert project.night(fail_unsure=True).gate_failed
    (tmp_path / "library.py").write_text("0 edited")
    assert project.night().gate_failed


def test_changes_that_the_cache_has_lost_are_not_replayed(project):
    project.edit(ms=101).save()
    for entry in cache.entries():
        entry.remove()
    assert "not replayed" in comparison(project.edit(ms=102).night()).notes[-1]


@pytest.mark.parametrize("given", [{}, {"no_replay": True}], ids=["replayed", "by saved times"])
def test_small_slowdowns_add_up_against_the_last_accepted_run(project, given):
    def night(ms, **more):
        project.edit(ms=ms).commit()
        return project.night("30%", **given, **more)

    assert [night(ms).gate_failed for ms in (115, 129)] == [False, False]
    (failure,) = comparison(night(148)).failures
    assert "added up since 0001_run.json" in failure and "+48.0%" in failure
    assert [night(148, accept=True).gate_failed, night(170).gate_failed, night(196).gate_failed] == [
        False,
        False,
        True,
    ]


def test_small_rises_of_a_count_add_up_too(project):
    assert [project.edit(operators=count).night("operators:15%").gate_failed for count in (11, 12)] == [
        False,
        True,
    ]


def test_more_weights_get_a_verdict_and_a_note(project):
    found = comparison(project.edit(ms=110, parameters=6).night())
    assert (found.verdict, "parameters 5 -> 6" in found.notes) == ("slower", True)


def test_a_new_leak_fails_a_gate_on_memory(project):
    assert "keeps 1,048,576 bytes" in comparison(project.edit(leak=2**20).night("memory:10%")).failures[0]
    project.night(accept=True)
    assert not project.edit(leak=1.1 * 2**20).night("memory:10%").gate_failed
