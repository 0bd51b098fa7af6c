"""The first step: chooses the baseline, and fetches its commit."""

from __future__ import annotations

import checkout
import workflow
from checkout import git
from workflow import StepError


def main() -> int:
    workflow.enter_working_directory()
    checkout.trust(checkout.top())
    against = workflow.given("against")
    if not against:
        against = f"git:{_base_of_pull_request() if workflow.pull_request() else _commit_before()}"
    workflow.set_output("against", against)
    return 0


def _base_of_pull_request() -> str:
    """The commit from which the checkout differs by the pull request alone. The event's base may be another."""
    head, parents = workflow.head_commit(), checkout.parents()
    if parents[1:] == [head]:
        checkout.fetch(*parents)
        return parents[0]
    base = workflow.pull_request()["base"]["sha"]
    checkout.fetch(base, head, history=True)
    if not checkout.succeeds("merge-base", "--is-ancestor", head, "HEAD"):
        raise StepError(
            f"the checkout lacks the pull request's commit {head[:10]}, so other code would be measured; "
            "run on `pull_request`, and give actions/checkout no `ref`"
        )
    return git("merge-base", base, "HEAD")


def _commit_before() -> str:
    """Before a push or in a merge queue, and otherwise the parent. A new branch's `before` is all zeros."""
    event = workflow.event()
    named = [event.get("merge_group", {}).get("base_sha", ""), event.get("before", ""), *checkout.parents()]
    for commit in named:
        if commit.strip("0"):
            checkout.fetch(commit)
            return str(commit)
    raise StepError("this is the first commit, so there is nothing to compare it with; set `against`")


if __name__ == "__main__":
    workflow.run_step(main)
