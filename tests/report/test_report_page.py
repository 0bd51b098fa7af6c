"""The HTML page in a real browser, at the width of a desktop and of a phone."""

from dataclasses import asdict

import pytest
from fleet_samples import save_healthy, save_node
from history_samples import commit_of, eventful_history, generation, label_of
from report_browser import DESKTOP, ESCAPE, PHONE, chromium

from report_samples import card_folder, result, run_command, saved_run, timings_file, write_json
from stepbench.cli import main as cli
from stepbench.core.results.comparison import Cause

pytestmark = pytest.mark.slow
MARKUP = "</script><script>document.title='run'</script><img src=x><a href='x'>%{x}$x$"
NO_MATCH = "Nothing here matches the filters."
at_both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of `tmp_path`. What the test then does must cause no error, request or overflow."""
    path = tmp_path / "report.html"

    def opened(width=DESKTOP):
        run_command(tmp_path, "-o", path)
        browser.open(path, width)
        assert browser.out_of_view() == []
        return browser

    yield opened
    assert browser.complaints() == []
    assert set(browser.requests()) == {path.as_uri()}
    assert browser.out_of_view() == []


@at_both_widths
def test_any_two_cards(tmp_path, show, width):
    card_folder(tmp_path, "One", float={"resnet50": 100.0, "vgg16": 100.0, "alexnet": 100.0})
    card_folder(tmp_path, "Two", float={"resnet50": 50.0, "vgg16": 800.0, "alexnet": 50.0})
    card_folder(tmp_path, "Partial", float={"resnet50": 400.0})
    card_folder(tmp_path, "Unknown", batch=None)
    page = show(width)
    assert page.texts("h2")[:2] == ["Overall score", "Side by side"]
    assert page.bar_names("ranking")[:3] == ["1. Two", "2. One", "3. Partial"]
    assert page.texts("#ranking .textpoint")[:5] == [
        *("240", "120", "30.0", "0.50x of the Two", "0.12x of the Two")
    ]
    assert page.texts("#pair .answer") == [
        "One is 1.26 times as fast as Two, over the 3 cases that both have."
    ]
    assert page.rows("pair")[0][:5] == ["vgg16, train, fp32", "100 ms", "800 ms", "One", "8.00x"]
    page.choose(side_a="Partial")
    assert page.texts("#pair .answer") == [
        "Two is 8.00 times as fast as Partial, over the 1 case that both have."
    ]


def test_two_sides_that_share_nothing_say_why_under_any_filter(tmp_path, show):
    for card in ("A", "Alike"):
        card_folder(tmp_path, card, float={"resnet50": 100.0})
    card_folder(tmp_path, "Other", float={"vgg16": 100.0})
    card_folder(tmp_path, "Small", batch=4)
    card_folder(tmp_path, "Unknown", batch=None)
    evaluating = timings_file(
        tmp_path / "Eval", "Eval_float_model_inference_benchmark.csv", {"resnet50": 9.5}
    )
    write_json(evaluating.with_name("config.json"), {"BATCH_SIZE": 12})
    page = show()
    assert page.texts("#side-b [label='Shares cases with A'] option") == ["Alike"]
    assert page.texts("#side-b option") == ["Alike", "Eval", "Other", "Small", "Unknown"]
    page.choose(mode="eval")
    assert page.texts("#pair .answer") == ["The filters hide the 1 case that these two share."]
    for side, cause in {
        "Unknown": "do not record its batch size. If you know it, write the report again with --batch-size",
        "Small": "resnet50, with batch size 12 against 4. Measure one of them again",
        "Eval": "with mode train against eval",
        "Other": "no model in common",
    }.items():
        page.choose(side_b=side)
        assert page.texts("#pair .answer") == ["These two share no case."]
        assert cause in page.find("#pair .cause").text
    page.choose(side_a="Other")
    assert page.texts("#pair option:checked") == ["Other", "A"]


def test_searching_for_a_model_and_keeping_the_place(tmp_path, show):
    models = ["timm:convnext_t", "timm:convnext_tiny", *(f"timm:m{number}" for number in range(20))]
    for card in "AB":
        saved_run(tmp_path / f"{card}.json", [result(model) for model in models], card)
    page = show()
    run = page.session.execute_script
    top = "return Math.round(document.getElementById('results').getBoundingClientRect().top)"
    page.click("nav a", "All results")
    place, entries = pytest.approx(run(top), abs=1), run("return history.length")
    page.find("#model").send_keys("ConvNext_tiny")
    assert {row[0] for row in page.rows("results")} == {"timm:convnext_tiny, train, fp32"}
    assert (run(top), run("return history.length")) == (place, entries + 1)
    page.open(tmp_path / "report.html", address=run("return location.hash"))
    assert (run(top), len(page.rows("results")), page.find("#unknown").text) == (place, 2, "")
    assert 0 < run(top) < 200 < run("return scrollY")
    run("location.hash = 'precision=fp8&<b>gpu=A&a=C'")
    page.click("#device summary")
    assert 'no precision "fp8" and no filter "<b>gpu" and no side "C"' in page.find("#unknown").text
    page.find("#device summary").send_keys(ESCAPE)
    assert not page.find("#device div").is_displayed()
    page.choose(model="absent")
    assert page.find("#unknown").text == 'This report has no model "absent", so that is ignored.'


@at_both_widths
def test_history_with_runs_that_are_not_devices(tmp_path, show, width):
    eventful_history(tmp_path)
    page = show(width)
    assert page.texts("h2") == [
        *("History", "Side by side", "By model", "Failed", "All results", "Skipped", "Environment")
    ]
    crash, slowdown, *_ = events = page.rows("history")
    assert [row[1].split()[0] for row in events] == ["crashed", "slower", "more", "work", "faster"]
    assert (crash[2], slowdown[2]) == (label_of(29), label_of(21))
    assert (crash[3:5], slowdown[3:5]) == (["2026-01-02", "open"], ["2026-01-01", "open"])
    assert page.texts("#history th")[-1] == "Command that finds the commit"
    assert slowdown[6].startswith(f"stepbench bisect {commit_of(20)[:12]} {commit_of(21)[:12]} --model slows")
    assert page.texts("#history h3")[:2] == ["crashes, train, fp32", "slows, train, fp32"]
    assert page.texts("#history .ytitle")[:2] == ["ms per step", "peak MiB"]
    assert page.texts("#history .xtick tspan.line")[:3] == [*label_of(1).split(), "2026-01-01"]
    assert page.texts("#side-b option:checked") == [f"Card ({label_of(30)})"]
    assert [row[0] for row in page.rows("skipped")] == ["test_eval[model0-mps-fp32] and 19 more"]
    assert not [text for text in page.texts("main :is(td, li, option)") if ".json" in text or "host" in text]
    page.choose(model="reworked")
    assert [text.partition(" (")[0] for text in page.texts("#history li")] == [
        f"{label_of(16)}: work changed",
        f"{label_of(25)}: torch 2.13.0 -> 2.14.1",
    ]
    assert len(page.texts("#history .chart:first-of-type .js-line")) == 2


@at_both_widths
def test_generation(tmp_path, show, width):
    saved_run(tmp_path / "a.json", [generation("llama", 40, 50), generation("gpt2", 5, 400)], card="Slow")
    saved_run(tmp_path / "b.json", [generation("llama", 20, 125)], card="Fast")
    page = show(width)
    assert page.texts("h2")[0] == "Generation"
    assert page.texts("#generation h4")[0] == "batch 12, prompt length 128, 32 new tokens"
    assert "prompt time included" in page.texts("#ranking .xtitle")[0]
    axes = ["ms to the first token (lower is better)", "decode tokens/s (higher is better)"]
    assert page.texts("#generation .xtitle") == axes * 2
    assert page.bar_names("generation") == ["1. Fast", "2. Slow"] * 2 + ["gpt2"] * 2
    assert page.texts("#generation .textpoint") == ["20.0", "40.0", "125", "50.0", "5.00", "400"]


@at_both_widths
def test_sorting_searching_and_filters_in_the_address(tmp_path, show, width):
    for card, factor in (("A", 1), ("B", 2), ("C", 3)):
        card_folder(tmp_path, card, float={f"m{number}": 20.0 * number * factor for number in range(1, 21)})
    page = show(width)
    page.choose(model="m7")
    assert page.texts("#score .unfiltered") == ["This section does not follow the model filter."]
    page.click("#device summary")
    for card in "AC":
        page.click("#device label", card)
    page.session.refresh()
    page.settle()
    assert page.bar_names("ranking") == page.bar_names("score") == ["1. A", "3. C"]
    assert page.texts("#ranking .textpoint")[-1] == "0.33x of the A"
    assert page.texts("#pair .answer") == ["A is 3.00 times as fast as C, over the 1 case that both have."]
    assert [row[4] for row in page.rows("results")] == ["C", "A"]
    page.session.back()
    page.settle()
    assert page.bar_names("ranking") == ["1. A"]
    page.session.execute_script("location.hash = 'results.sort=Time+per+step&model=absent'")
    page.click("#results th", "Time per step")
    assert [row[1] for row in page.rows("results")[:5]] == ["1.20 s", "1.14 s", "1.08 s", "1.02 s", "960 ms"]
    assert len(page.rows("results")) == 25
    page.find("#results input").send_keys("M1, b_")
    assert "No row matches the search." in page.texts("#results p")
    page.find("#results input").send_keys("\b\b")
    assert [row[1] for row in page.rows("results")] == ["60.0 ms", "40.0 ms", "20.0 ms"]


def test_one_run_with_verdicts_and_scaling(tmp_path, show):
    judged = {"comparison": {"verdict": "slower", "ratio": 1.1, "low": 1.05, "high": 1.2}}
    results = [result(f"model{number:02}", "eval") for number in range(30)]
    results += [result(info=judged), result(batch_size=64, shown=("batch_size",))]
    saved_run(tmp_path / "run.json", results, unmeasured=[("test_eval[big-cuda-fp32]", "oom", "no memory")])
    page = show()
    assert page.texts("h2")[:3] == ["Verdicts", "Failed", "By model"]
    assert page.texts("#verdicts .textpoint") == ["slower +10.0%"]
    assert len(page.texts("#verdicts .xerror")) == 1
    assert len(page.texts("#overview .bars .point")) == 32
    assert page.texts("#scaling .xtick text") == ["12", "64"]
    assert "torch 2.13.0" in page.texts("#environment td")
    page.click("#results .more")
    assert len(page.rows("results")) == 32
    page.choose(model="model07")
    assert (page.bar_names("overview"), page.texts("#scaling p")) == (["model07"], [NO_MATCH])


def test_a_verdicts_lines_come_first_and_its_operators_after(tmp_path, show):
    copy = {"name": "aten::copy_", "calls_before": 24, "calls_after": 48}
    operators = [copy | {"seconds_before": 0.02, "seconds_after": 0.042}]
    causes = [
        Cause("time", "aten::copy_ 24 -> 48 calls", 0.022, 0.55, "layers.py", 41, touched=True),
        Cause("time", MARKUP, 0.01, 0.25, "<b>.py", 7),
        Cause("waits", "aten::item", 2, 1.0, "loss.py", 9),
    ]
    slower = {"verdict": "slower", "ratio": 1.4, "operators": operators}
    judged = {
        "steady": {"verdict": "same", "ratio": 1.0},
        "older": slower,
        "named": slower | {"causes": list(map(asdict, causes)), "failures": ["too slow"]},
    }
    saved_run(tmp_path / "run.json", [result(model, info={"comparison": c}) for model, c in judged.items()])
    page = show(PHONE)
    assert page.texts("h2")[:2] == ["Causes", "Verdicts"]
    assert page.texts("#causes h3") == [
        "test_train[named-cuda-fp32]: slower, FAILED, time +40.0%",
        "test_train[older-cuda-fp32]: slower, time +40.0%",
    ]
    assert page.rows("causes") == [
        ["layers.py:41", "+22.0 ms", "aten::copy_ 24 -> 48 calls", "changed"],
        ["<b>.py:7", "+10.0 ms", MARKUP, ""],
        ["loss.py:9", "+2", "aten::item"],
        *[["aten::copy_", "24 -> 48", "20.0 ms", "42.0 ms", "+22.0 ms"]] * 2,
    ]
    assert "80%" in page.texts("#causes .part p")[0]
    run_command(tmp_path / "run.json", "-o", tmp_path / "out.md")
    assert "| layers.py:41 | +22.0 ms |" in (tmp_path / "out.md").read_text()


def test_names_stay_text(tmp_path, show):
    for day, card in enumerate(("<b>Bold</b>", MARKUP, MARKUP), 1):
        results = [
            result(MARKUP, info={"warnings": [MARKUP], "unit": "<a href='x'>a</a>", "revision": day // 3})
        ]
        saved_run(tmp_path / f"<b>{day}.json", results, card, day, unmeasured=[(MARKUP, "error", MARKUP)])
    page = show(PHONE)
    assert page.session.title == "stepbench report"
    assert page.texts(":is(main, #filters) :is(img, a, b, script)") == []
    assert MARKUP in page.texts("#failed td")
    assert "<b>Bold</b>" in page.texts("#side-a option")
    assert "<b>2.json" in page.texts("#history .xtick tspan.line")


@at_both_widths
def test_the_fleet(tmp_path, browser, width):
    save_healthy(tmp_path)
    save_node(tmp_path, f"a{MARKUP}", [0.013] * 4, file="odd")
    path = tmp_path / "page.html"
    assert cli.main(["report", str(tmp_path), "--outliers=10%", "-o", str(path)]) == 1
    browser.open(path, width)
    assert browser.texts("h2")[0] == "Fleet"
    assert browser.rows("fleet")[0][:2] == [f"a{MARKUP} cuda:0", "slower"]
    assert len(browser.texts("#fleet .point")) == 6
    assert (browser.complaints(), browser.out_of_view()) == ([], [])
