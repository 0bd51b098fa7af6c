"""Work in words. The phrases come from the table of axes, so a new axis needs nothing here."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stepbench.core.cases.axes import AXES, MODES, PRECISIONS
from stepbench.core.results.work import FINGERPRINTS, UNKNOWN, WORK_FIELDS, Work

KIND = ("model", "mode", "precision")
Kind = tuple[str, str, str]


def kind(work: Work) -> Kind:
    return work.case.model, work.case.mode, work.case.precision


def tags(work: Work) -> dict[str, str]:
    return dict(zip(KIND, kind(work), strict=True))


def title(work: Work) -> str:
    return ", ".join([work.case.model, *(part for part in kind(work)[1:] if part != UNKNOWN)])


def order(work: Work) -> tuple[str, int, str, int, str]:
    model, mode, precision = kind(work)
    return model, position(MODES, mode), mode, position(PRECISIONS, precision), precision


def position(usual: tuple[str, ...], value: str) -> int:
    return usual.index(value) if value in usual else len(usual)


@functools.lru_cache(maxsize=2**14)
def setting(work: Work, omit: tuple[str, ...] = ()) -> str:
    """The axes that are not at their default. Fingerprints are named only where two results differ in them."""
    fixed = ("optimizer",) if work.case.optimizer == work.case.rules.optimizer else ()
    keys = [key for key in work.stated if key not in (*KIND, *FINGERPRINTS, *fixed, *omit)]
    keys += ["test"] * (work.test not in (None, work.case.model) and "test" not in omit)
    return ", ".join(_phrase(key, work) for key in keys)


def full_setting(work: Work) -> str:
    unknown = ["batch unknown"] if not work.case.batch_size and work.unknowns else []
    return ", ".join(filter(None, [*unknown, setting(work)]))


def described(work: Work) -> str:
    return title(work) + f" ({full_setting(work)})" * bool(full_setting(work))


def _varying(works: Collection[Work]) -> tuple[str, ...]:
    first = next(iter(works))
    return tuple(key for key in WORK_FIELDS if any(work.get(key) != first.get(key) for work in works))


def shared_setting(works: Collection[Work]) -> str:
    return setting(next(iter(works)), _varying(works))


def telling_apart(works: Collection[Work]) -> dict[Work, str]:
    """For each, only the settings in which they differ."""
    shared = tuple(set(WORK_FIELDS).difference(_varying(works)))
    return {work: setting(work, shared) for work in works}


def unknowns(work: Work) -> str:
    return " and ".join(key.replace("_", " ") for key in work.unknowns)


def why_apart(work: Work, ranked: Work | None) -> str:
    """The reason that `work` is not in the ranking of `ranked`."""
    if work.unknowns:
        return f"{unknowns(work)} unknown"
    keys = _causes(key for key in WORK_FIELDS if work.get(key) != ranked.get(key)) if ranked else []
    return "; ".join(f"{_phrase(k, work)}, not {_value(ranked.get(k))}" for k in keys if ranked)


def stated(work: Work) -> dict[str, str]:
    """The values that are not at their default, for the page to say how any two differ."""
    return {key: _value(work.get(key)) for key in work.stated}


def defaults() -> dict[str, str]:
    return {key: _value(Work().get(key)) for key in WORK_FIELDS}


def changes(before: Work, after: Work) -> str:
    keys = _causes(after.differing(before))
    return "; ".join(f"{_phrase(key, before)} -> {_value(after.get(key))}" for key in keys)


def _causes(differing: Iterable[str]) -> list[str]:
    """Without the fields that only follow from another."""
    keys = list(differing)
    if "protocol" in keys:
        return [key for key in keys if key in ("batch_size", "world_size", "protocol")]
    axes = [key for key in keys if key in AXES and not (key == "parallel" and "world_size" in keys)]
    return axes or [key for key in keys if key != "items_per_step"] or keys


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {item}" for name, item in value.items()) or "unset"
    return {"None": "unset", "True": "on", "False": "off"}.get(str(value), str(value))


def _phrase(key: str, work: Work) -> str:
    value = work.get(key)
    if key == "seq_len":
        return f"{'prompt' if work.case.mode == 'generate' else 'sequence'} length {_value(value)}"
    if (key, value) == ("world_size", 1):
        return "1 device"
    own = AXES[key].phrase if key in AXES and value else ""
    return (own or key.replace("_", " ") + " {}").format(_value(value))
