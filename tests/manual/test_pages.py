"""The manual's links lead somewhere, its generated page is current, and the workflows are valid."""

import re
import runpy
import shutil
import subprocess

import pytest

from harness import ROOT

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*MANUAL, *sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def anchors(page):
    """As GitHub makes them."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in readme] == []


def test_the_page_of_commands_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_commands.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `python scripts/write_commands.py`"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    workflows = [*ROOT.glob("docs/github-*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
