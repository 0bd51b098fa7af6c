"""The last step: writes the job's summary, and keeps one comment on the pull request up to date."""

from __future__ import annotations

import hashlib
import os
import re
import time
from pathlib import Path

import api
import workflow

TRIES = 3
# A runner is paid for by the minute, and an hour's allowance of requests may be far from renewed.
LONGEST_WAIT = 120
UNPROCESSABLE, FORBIDDEN = 422, 403


def main() -> int:
    path = workflow.given("comment")
    text = Path(path).read_text(encoding="utf-8") if path else f"{workflow.FAILED}the gate did not finish**"
    workflow.append("GITHUB_STEP_SUMMARY", f"{text.strip()}\n\n{_footer()}\n")
    if workflow.pull_request() and workflow.given("token"):
        try:
            _comment_patiently(text.strip())
        except api.Refused as refusal:
            why = f"no comment was written, and the verdict is in the job's summary: {refusal}"
            if refusal.status == FORBIDDEN and refusal.wait is None:
                why += ". A fork's token cannot write, and any other needs `pull-requests: write`"
            workflow.command("warning", why, title="stepbench")
    return 0


def _footer() -> str:
    """It names the commit, since a job that fails before the action leaves the comment as it was."""
    name = re.sub(r"[`\s]+", " ", workflow.given("name"))[:100].strip()
    commit, run = workflow.head_commit(), os.environ.get("GITHUB_RUN_ID")
    parts = [
        name and f"Job `{name}`.",
        commit and f"For commit {commit[:10]}.",
        run and f"[Log]({workflow.server()}/{os.environ['GITHUB_REPOSITORY']}/actions/runs/{run})",
    ]
    return " ".join(filter(None, parts))


def _comment_patiently(text: str) -> None:
    """Each try reads the comments again, as a request that failed may still have made one."""
    for tries in range(1, TRIES + 1):
        try:
            return _comment(text)
        except api.Refused as refusal:
            if tries == TRIES:
                raise
            if refusal.status == UNPROCESSABLE and "\n" in text:
                text = (
                    text.partition("\n")[0] + " GitHub refused the details, which are in the job's summary."
                )
            elif refusal.wait is None or refusal.wait > LONGEST_WAIT:
                raise
            else:
                time.sleep(refusal.wait)
    return None


def _comment(text: str) -> None:
    job = [os.environ.get("GITHUB_WORKFLOW"), os.environ.get("GITHUB_JOB"), workflow.given("name")]
    key, run = hashlib.sha256(ascii(job).encode()).hexdigest()[:12], int(os.environ.get("GITHUB_RUN_ID") or 0)
    marker = re.compile(rf"^<!-- stepbench {key}, run (\d+) -->", re.MULTILINE)
    content = {"body": f"{text}\n\n{_footer()}\n\n<!-- stepbench {key}, run {run} -->"}
    comments = f"issues/{int(workflow.pull_request()['number'])}/comments"
    own = {
        int(comment["id"]): int(found[1])
        for comment in api.listed(comments)
        if (comment.get("user") or {}).get("login", "").casefold()
        == workflow.given("comment-author").casefold()
        if (found := marker.search(comment.get("body") or ""))
    }
    if not own:
        api.request("POST", api.address(comments), content)
    for number, written_by in own.items():
        if written_by <= run:  # a later push's run may have finished first
            api.request("PATCH", api.address(f"issues/comments/{number}"), content)


if __name__ == "__main__":
    workflow.run_step(main)
