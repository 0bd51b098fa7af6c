"""`-k` and `--model` for results that are already saved."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Sequence

from stepbench.core import values
from stepbench.core.errors import UsageError
from stepbench.core.results.run import Outcome


def saved_filter(
    expression: str, models: Sequence[str] | None, outcomes: Sequence[Outcome]
) -> Callable[[Outcome], bool]:
    """As in the suite, a word that is exactly a model's name means that model alone."""
    known = {each.name: each.measurement.work.case.model.lower() for each in outcomes if each.measurement}
    names = set(known.values())
    patterns = values.several(values.word)(models, "--model") if models else ()
    for pattern in patterns:
        if not any(_is(name, pattern) for name in names):
            raise UsageError(f"--model {pattern}: no result matches{values.suggestion(pattern, names)}")
    evaluate = compiled(expression) if expression.strip() else None

    def keeps(outcome: Outcome) -> bool:
        name = outcome.name.lower()
        model = known.get(outcome.name) or max((n for n in names if f"[{n}-" in name), key=len, default=name)

        def has(word: str, /, **_: object) -> bool:
            return word.lower() == model if word.lower() in names else word.lower() in name

        chosen = not patterns or any(_is(model, pattern) for pattern in patterns)
        return chosen and (evaluate is None or evaluate(has))

    if not any(map(keeps, outcomes)):
        raise UsageError(f"-k {expression}: no result matches")
    return keeps


def _is(model: str, pattern: str) -> bool:
    return model == pattern or fnmatch.fnmatchcase(model, pattern)


def compiled(expression: str) -> Callable[..., bool]:
    from _pytest.mark.expression import Expression

    try:
        return Expression.compile(expression).evaluate
    except Exception as error:  # its type differs between versions of pytest
        raise UsageError(f"-k {expression}: {getattr(error, 'msg', error)}") from None
