"""Which place is named for a rise in time, from made-up profiles with noise."""

import random

import pytest

from stepbench.core.messages.profile import HITS, OUTSIDE, LineProfile, Site, Spent
from stepbench.verdict.causes import operators
from stepbench.verdict.causes.diff import Diff, Source
from stepbench.verdict.causes.explanation import Explanation

OLD = "a = conv(x)\nb = norm(a)\nc = act(b)\n"
USUAL = {1: ("conv", 60), 2: ("norm", 25), 3: ("act", 15)}


def diff(old, new):
    return Diff(*({"m.py": Source("m.py", text.splitlines(True))} for text in (old, new)))


def profile(lines, rng=None, **more):
    """The machine's speed changes by 10% between profiles, and each line's by 2%."""
    speed, rows = rng.gauss(1, 0.1) if rng else 1, []
    for line, (operator, ms) in lines.items():
        seconds = ms / 1000 * speed * (rng.gauss(1, 0.02) if rng else 1)
        stack = (f"m.py:{line}",)
        rows.append(
            Spent(Site(operator, stack, None, f"{operator.title()} body"), {"time": seconds, "operators": 1})
        )
        rows.append(Spent(Site(OUTSIDE, stack), {"time": 0, HITS: 1}))
    return LineProfile(rows, **more)


def causes(new_text, lines, rise_ms, seed=0, turns=8):
    rng = random.Random(seed)
    explanation = Explanation(profile(USUAL), profile(lines), diff(OLD, new_text), new_text == OLD)
    before, after = ([profile(side, rng) for _ in range(turns)] for side in (USUAL, lines))
    return explanation.of_time(before, after, 0.1, rise_ms / 1000)


@pytest.mark.parametrize("seed", range(30))
def test_a_small_new_line_is_named_alone_beside_a_heavy_one_that_was_rewritten(seed):
    text = "y = conv(x)\ny = y.contiguous()\nb = norm(y)\nc = act(b)\n"
    lines = {1: ("conv", 60), 2: ("copy", 8), 3: ("norm", 25), 4: ("act", 15)}
    first, *others = causes(text, lines, 8, seed)
    assert (first.line, first.touched, first.what) == (2, True, "copy 0 -> 1 calls")
    assert first.rise == pytest.approx(0.008, rel=0.2) and sum(each.share for each in others) < 0.25


@pytest.mark.parametrize("seed", range(30))
def test_the_same_work_that_takes_longer_is_named_with_its_module(seed):
    (cause,) = causes(OLD + "# an edit", USUAL | {2: ("norm", 35)}, 10, seed)
    assert (cause.line, cause.touched, cause.what) == (2, False, "norm, in Norm body")
    assert cause.rise == pytest.approx(0.010, rel=0.2)


def test_with_the_same_code_no_line_is_blamed_for_its_operator():
    (cause,) = causes(OLD, USUAL | {2: ("norm", 35)}, 10)
    assert (cause.file, cause.line, cause.what) == (None, None, "norm, in Norm body")


def test_a_rise_that_the_profiles_missed_or_that_is_everywhere_blames_no_line():
    everywhere = {line: (operator, ms * 1.1) for line, (operator, ms) in USUAL.items()}
    missed = [causes(OLD + "# an edit", USUAL, 10, seed) for seed in range(100)]
    spread = [causes(OLD + "# an edit", everywhere, 10, seed) for seed in range(100)]
    assert not any(cause.file for found in (*missed, *spread) for cause in found)
    assert sum(map(bool, missed)) <= 2


def test_a_part_of_the_rise_is_called_a_part():
    (cause,) = causes(OLD + "d = c + 1\n", USUAL | {4: ("add", 4)}, 10)
    assert (cause.line, cause.share) == (4, pytest.approx(0.4, abs=0.08))


def test_new_work_is_not_shrunk_where_the_old_work_grew_too():
    first, second = causes(OLD + "d = c + 1\n", USUAL | {3: ("act", 215), 4: ("add", 300)}, 500, turns=3)
    assert [(each.line, each.rise) for each in (first, second)] == [
        (4, pytest.approx(0.3, rel=0.1)),
        (3, pytest.approx(0.2, rel=0.1)),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_where_all_the_work_is_new_the_measured_rise_cancels_the_machines_speed(seed):
    lines = {line: (f"other_{operator}", ms * 1.1) for line, (operator, ms) in USUAL.items()}
    first, *_ = causes(OLD + "# an edit", lines, 10, seed, turns=3)
    assert (first.line, first.rise) == (1, pytest.approx(0.006, rel=0.25))


def test_a_new_line_that_explains_little_is_not_named_alone():
    assert causes(OLD + "d = c + 1\n", USUAL | {4: ("add", 1.5)}, 10) == []


def test_the_profilers_own_time_is_taken_off_a_line_of_small_operators():
    """Each call takes 2 us, and 5 us under the profiler. The new line is half of the rise."""

    def calling(*counts):
        amounts = [{"time": count * 5e-6, "operators": count} for count in counts]
        return LineProfile([Spent(Site("add", (f"m.py:{n}",)), each) for n, each in enumerate(amounts, 1)])

    old, new = calling(10_000), calling(10_000, 1000)
    explanation = Explanation(old, new, diff("a", "a\nb + 1"), same_code=False)
    (cause,) = explanation.of_time([old] * 3, [new] * 3, 0.02, 0.004)
    assert (cause.line, cause.share) == (2, pytest.approx(0.5, abs=0.06))


def test_lines_are_never_given_more_than_the_measured_rise():
    (cause,) = causes(OLD + "d = c + 1\n", USUAL | {4: ("add", 30)}, 10)
    assert (cause.rise, cause.share) == pytest.approx((0.010, 1))


def test_operators_are_ranked_by_their_change_and_one_noisy_profile_is_ignored():
    def table(**ms):
        return profile(dict(enumerate(ms.items())))

    after = [table(conv=90, add=4, new=2), table(conv=50, add=4, new=2)]
    rows, notes = operators.grown([table(conv=50, add=1, old=1)] * 2, after, 0.004)
    assert [row["name"] for row in rows] == ["add", "new"]
    assert notes == ["the operators themselves differ (new: new; gone: old)"]
    assert operators.grown([table(add=1)], [table(add=1.1)], 0.01) == ([], [])


def test_moving_indenting_and_formatting_change_no_statement():
    old = "def f(x):\n    return g(x, 1)\ndef g(x, n):\n    y = x * n\n    return y\n"
    new = "def g(x, n):  # moved\n    if n:\n        y = x*n\n    return y\ndef f(x):\n    return g(\n x,\n 1)\n"
    found = diff(old, new)
    twins = [found.at(f"m.py:{line}", is_new=True).match for line in range(1, 9)]
    assert [twin and twin.span.start for twin in twins] == [3, None, 4, 5, 1, 2, 2, 2]


def test_a_long_statement_is_named_by_the_line_that_changed():
    found = diff("y = f(\n    a,\n    b,\n)\n", "y = f(\n    a,\n    b.double(),\n)\n")
    assert found.line_of(found.at("m.py:1", is_new=True)) == 3


def test_every_kind_of_block_is_read_and_a_file_that_cannot_be_has_no_statements():
    text = "try:\n    a\nexcept E:\n    b\nelse:\n    c\nmatch x:\n    case 1:\n        d\nif p: q\n"
    found = diff("def (", text)
    headers = [found.at(f"m.py:{line}", is_new=True).header.span.start for line in (2, 4, 6, 9, 10)]
    assert headers == [1, 3, 1, 8, 10] and found.at("m.py:1", is_new=False) is None
