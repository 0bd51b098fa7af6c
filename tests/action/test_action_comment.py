"""The action's last step keeps one comment of its own, and never fails the job."""

import pytest


@pytest.fixture
def publish(runner, tmp_path):
    runner.push({})

    def publish(text, **inputs):
        (tmp_path / "comment.md").write_text(text)
        job = runner.run(slice(2, 3), {"steps.gate.outputs.comment": str(tmp_path / "comment.md")}, **inputs)
        assert not job.failed
        assert job.summary.startswith(text)
        return job

    return publish


def verdicts(github):
    return [body.split()[0] for body in github.own]


def test_it_finds_its_comment_on_a_later_page_and_edits_nobody_elses(publish, github):
    publish("first")
    copy = github.comments.pop()["body"]
    for login in ["mallory", "other[bot]"] * 120:
        github.add(copy, login)
    github.add("unrelated")
    publish("second")
    publish("third")
    assert verdicts(github) == ["unrelated", "third"]
    assert {comment["body"] for comment in github.comments[:240]} == {copy}
    assert github.methods[-4:] == ["GET", "GET", "GET", "PATCH"]


def test_each_job_and_name_has_its_own(publish, runner, github):
    publish("first")
    publish("named", name="cuda")
    publish("renewed", name="cuda")
    runner.variables["GITHUB_JOB"] = "other"
    publish("other")
    assert verdicts(github) == ["first", "renewed", "other"]


def test_an_earlier_run_that_ends_later_leaves_the_comment(publish, runner, github):
    publish("newer")
    runner.variables["GITHUB_RUN_ID"] -= 1
    publish("older")
    assert verdicts(github) == ["newer"]


@pytest.mark.parametrize(
    "refusal",
    [
        (403, "secondary rate limit", {"Retry-After": "0"}),
        (403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}),
        (429, "Too Many Requests", {"Retry-After": "0"}),
        (502, "Bad Gateway", {}),
    ],
)
def test_a_passing_refusal_is_tried_again(publish, github, refusal):
    github.refusals = [refusal]
    assert (publish("first").commands, verdicts(github)) == ([], ["first"])


@pytest.mark.parametrize(
    ("refusal", "tries"),
    [
        ((403, "Resource not accessible by integration", {"X-RateLimit-Remaining": "999"}), 1),
        ((403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "9" * 11}), 1),
        ((403, "secondary rate limit", {"Retry-After": "0"}), 3),
        ((422, "Validation Failed\n::error::planted", {}), 2),
    ],
)
def test_a_lasting_refusal_is_one_warning(publish, github, refusal, tries):
    github.refusals = [refusal] * 9
    (warning,) = publish("first\n\ndetails").commands
    assert warning.startswith("::warning title=stepbench::no comment was written")
    assert github.methods.count("POST") == tries


def test_a_refused_body_gives_way_to_its_verdict(publish, github):
    publish("first")
    github.longest = 500
    publish("second\n\n" + "details" * 100)
    assert (verdicts(github), "job's summary" in github.own[0]) == (["second"], True)


def test_the_token_follows_no_link_out_of_the_api(publish, github):
    github.link_root = github.url.replace("127.0.0.1", "localhost")
    for _ in range(101):
        github.add("", "someone")
    assert "not part of the API" in publish("first").commands[0]
    assert github.methods == ["GET"]


def test_without_a_token_there_is_only_the_summary(publish, github):
    assert (publish("first", token="").commands, github.methods) == ([], [])
