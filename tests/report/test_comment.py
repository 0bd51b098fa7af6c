"""A pull request's comment gives the true verdict first, fits GitHub, and keeps users' text as text."""

import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from harness import command
from made_up import measured, save
from report_samples import run_command
from scripted_project import Project
from stepbench import UsageError
from stepbench.core.results.comparison import Cause, Comparison
from stepbench.core.results.run import Outcome, Run
from stepbench.report.console.answer import answer
from stepbench.report.formats import comment

COPY = Cause("time", "aten::copy_ 24 -> 48 calls", 0.022, 0.9, "src/layers.py", 41, touched=True)
SAME = Comparison("same", 1.0, 0.99, 1.01, "git:main", 0.1, "sliced", 0.05, gated=True, time_gated=True)
SLOWER = replace(SAME, verdict="slower", ratio=1.25, low=1.2, high=1.3, failures=["past 5%"], causes=[COPY])
CRASHED = Outcome("test_broken", "crashed", "killed by SIGSEGV")


def case(name, comparison=SAME):
    return replace(measured("net", 0.1, comparison=comparison), name=name)


def text_of(*outcomes, **run):
    failed = any(each.comparison and each.comparison.failures for each in outcomes)
    return comment.render(Run(list(outcomes), **{"gate_failed": failed} | run)).decode()


def shown(markdown):
    """What a reader sees, where nothing but our own markup is allowed."""
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown)
    html = "".join(token.content for token in tokens if token.type == "html_block")
    assert re.fullmatch(r"(<details><summary>[\w, ]+</summary>\n</details>\n)?", html)
    parts = [child for token in tokens for child in token.children or ()]
    assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
    return "\n".join(part.content for part in parts if part.content)


@pytest.mark.parametrize(
    ("change", "options", "start"),
    [
        ({"ms": 130}, {"gate": "5%"}, "FAILED: "),
        ({"ms": 130}, {"accept": True}, "ACCEPTED: "),
        ({"parameters": 6}, {}, "PASSED: "),
        ({"operators": 20}, {"gate": "operators:0"}, "FAILED: "),
        ({"skips": True}, {}, "FAILED: "),
        ({"answer": 2}, {}, "FAILED: "),
    ],
)
def test_a_saved_run_starts_with_the_terminals_last_line(tmp_path, monkeypatch, change, options, start):
    project = Project(tmp_path, monkeypatch).edit().edit("net_b")
    project.commit()
    run = project.edit(**change).run(against="git:HEAD", output=tmp_path / "run.json", **options)
    run_command(tmp_path / "run.json", "--comment", tmp_path / "comment.md")
    first = shown((tmp_path / "comment.md").read_text()).partition("\n")[0]
    assert first == f"stepbench: {answer(run, gated=True)}"
    assert first.startswith(f"stepbench: {start}")


def test_what_changed_comes_worst_first_with_its_lines_and_the_rest_is_folded():
    faster, worst = replace(SAME, verdict="faster", ratio=0.5), replace(SLOWER, ratio=2.0)
    cases = case("steady"), case("quick", faster), case("slow", SLOWER), case("worst", worst), CRASHED
    visible, folded = text_of(*cases).split("<details><summary>1 other case</summary>")
    assert re.findall(r"^\| (\w+) \| 100", visible, re.MULTILINE) == ["worst", "slow", "quick"]
    assert "| src/layers.py:41 | +22.0 ms | aten::copy_ 24 -&gt; 48 calls | changed |" in visible
    assert "killed by SIGSEGV" in visible
    assert ("steady" in visible, "| steady |" in folded) == (False, True)


def test_an_accepted_count_is_not_folded():
    accepted = replace(SAME, notes=["accepted: operators 10 -> 20, past the gate of 0%"])
    assert "accepted: operators" in text_of(case("a", accepted), accepted=True).partition("<details>")[0]


@pytest.mark.parametrize(
    ("outcomes", "run", "said"),
    [
        ([case("a"), Outcome("b", "not-run")], {"complete": False}, "INCOMPLETE"),
        ([case("a"), Outcome("b", "not-run")], {}, "INCOMPLETE"),
        (
            [Outcome("b", "not-run")],
            {"complete": False, "options": {"gate": {"by_default": True}}},
            "INCOMPLETE",
        ),
        ([case("a"), CRASHED], {}, "FAILED"),
        ([case("a"), replace(CRASHED, comparison=SAME)], {}, "FAILED"),
        ([CRASHED], {}, "1 crashed"),
        ([case("a", replace(SAME, gated=False))], {}, "no gate"),
        ([case("a", None)], {}, "no gate"),
        ([case("a", Comparison("new", gated=True))], {"gate_failed": True}, "nothing to compare"),
        ([case("a")], {"gate_failed": True, "overall": SLOWER}, "FAILED overall: past 5%"),
        ([case("a")], {"gate_failed": True}, "pytest-benchmark's own"),
    ],
)
def test_only_a_whole_gated_run_has_passed(outcomes, run, said):
    text = text_of(*outcomes, **run)
    assert (said in text, "PASSED" in text) == (True, False), text


@pytest.mark.parametrize("tail", ["", "&" * 2000, "\U0001f600" * 300], ids=["short", "escaped", "wide"])
@pytest.mark.parametrize("slower", [3, 1000])
def test_many_cases_fit_and_what_is_left_out_is_counted(slower, tail):
    cases = [case(f"test_{n}_of_many{tail}", SAME if n >= slower else SLOWER) for n in range(2000)]
    text = text_of(*reversed(cases))
    rows = [len(re.findall(r"^\| test_", part, re.MULTILINE)) for part in text.partition("<details>")[::2]]
    left_out = re.search(r"Left out .*?: (?:([\d,]+) changed cases and )?([\d,]+) other", text).groups("0")
    assert len(text.encode()) < 63_000
    assert [a + int(b.replace(",", "")) for a, b in zip(rows, left_out, strict=True)] == [
        slower,
        2000 - slower,
    ]
    assert text.count("src/layers.py:41") == rows[0] >= 3
    assert text.count("<details>") == text.count("</details>")


@pytest.mark.parametrize(
    "typed",
    [
        "a|b \\| `c` ``` **d** _e_ __e__ e_ e_. $f$ ~~g~~",
        "@octocat @org/team me@example.org #123 owner/repo#4 GH-5 :smile:",
        "</details><img src=x> <!-- &#64;octocat",
        "[a](b) ![a](b) https://example.org www.example.org",
        "a\n\n# b\r\n| c |",
    ],
)
def test_users_text_stays_text(typed):
    cause = replace(COPY, what=f"x {typed}", file=f"x {typed}")
    slower = replace(SLOWER, baseline=typed, failures=[typed], notes=[typed], counts=[typed], causes=[cause])
    saved = replace(slower, method="saved", causes=[])
    cases = case(f"a {typed}", slower), case("b", saved), case(f"c {typed}"), Outcome("d", "error", typed)
    text = text_of(*cases)
    seen = shown(text)
    assert seen.replace("\u200b", "").count(" ".join(typed.split())) >= 10
    assert not re.search(r"@\w|#\d|GH-\d|:smile:", seen)
    assert not re.search(r"[^\\]://|www\.", text)


def test_it_has_no_path_or_host_of_the_runner():
    private = "/home/alice/work/secret/net.py on gpu-box-7 at 10.1.2.3"
    slower = replace(SLOWER, baseline=private, failures=[private], causes=[replace(COPY, what=private)])
    cases = case("/home/alice/work/secret/test_a.py::test_a", slower), Outcome("c", "error", private)
    text = text_of(*cases, environment={"node": "gpu-box-7"})
    assert not re.search(r"alice|secret|gpu-box|10\.1", text)
    assert "net.py" in text


@pytest.mark.parametrize("arguments", [["."], ["a.json", "b.json"], ["a.json", "--model=a"]])
def test_it_refuses_what_is_not_one_whole_run(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        save(tmp_path / f"{name}.json", measured(name, 1))
    with pytest.raises(UsageError, match="one whole run"):
        run_command(*arguments, "--comment=comment.md")


def test_it_needs_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    save(tmp_path / "run.json", measured("a", 1, comparison=SLOWER))
    command(tmp_path, "report", "run.json", "--comment=comment.md").expect(0)
    assert "src/layers.py:41" in (tmp_path / "comment.md").read_text()


def test_a_crash_is_not_accepted():
    missing = replace(CRASHED, comparison=Comparison("missing", gated=True))
    assert text_of(case("a"), missing, accepted=True).startswith("**stepbench: FAILED")


def test_a_file_keeps_a_name_that_is_also_the_users(monkeypatch):
    monkeypatch.setenv("LOGNAME", "runner")
    assert "src/runner.py:41" in text_of(
        case("a", replace(SLOWER, causes=[replace(COPY, file="src/runner.py")]))
    )
