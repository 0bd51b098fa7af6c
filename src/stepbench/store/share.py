"""Takes host names, user names, addresses and private folders out of a run before others see it.

What is hidden depends on the field. One that names a host or a folder is replaced whole. One that the core
types, such as a version or a device's name, loses only folders, since a host may be called `a100` or `desktop`.
The rest is prose, which is also searched for addresses, and for the names of its own run and of this machine.
"""

from __future__ import annotations

import contextlib
import getpass
import re
import socket
from collections.abc import Container, Iterable, Iterator
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from stepbench.core.cases.case import Case
from stepbench.core.results import variables
from stepbench.core.results.comparison import Comparison
from stepbench.core.results.environment import Environment
from stepbench.core.results.measurement import Setup
from stepbench.core.results.metrics import Metrics
from stepbench.core.results.run import Outcome, Run
from stepbench.core.results.work import Work
from stepbench.core.secrets import without_secrets
from stepbench.store import private_text
from stepbench.store.files import JsonFile
from stepbench.store.format import extra_info
from stepbench.store.format.reader import parse_run

VOCABULARY = frozenset(
    {field.name for kind in (Case, Work, Setup, Metrics, Environment) for field in fields(kind)} - {"node"}
    | {"name", "fullname", "param", "status", "verdict", "method", "environment", "datetime", "stats"}
)
# The rest of `commit_info` names the project's folder and branch.
COMMIT_FIELDS = ("id", "time", "author_time", "dirty")
# The reader has checked these. They hold numbers, and names that torch gives.
_FIGURES = frozenset({*(field.name for field in fields(Metrics)), "comparison"})
_COMPARISON_TEXTS = [field.name for field in fields(Comparison) if re.search("str|list", str(field.type))]
_PATH_KINDS = (PurePosixPath, PureWindowsPath)

_HOST_KEY = re.compile(r"node|(.*_)?(host(name)?|addr|computername|nodename)", re.IGNORECASE)
_USER_KEY = re.compile(r"(.*_)?(user(name)?|logname)|home|userprofile", re.IGNORECASE)
_FOLDER_KEY = re.compile(r"(.*_)?(dir|folder|storage)", re.IGNORECASE)
_NO_NAME = re.compile(r".?|localhost|127\.0\.0\.1|\d+|<\w+>")

Texts = Iterable[tuple[str, str]]
"""Each with the key that it is under."""


class _Names:
    def __init__(self, labels: dict[str, str]) -> None:
        self._labels = labels

    def hide(self, text: str) -> str:
        if not any(map(text.lower().__contains__, self._labels)):
            return text
        return self._pattern.sub(lambda match: self._labels.get(match[0].lower(), "<user>"), text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = "|".join(map(re.escape, sorted(self._labels, key=len, reverse=True)))
        label = r"<(?=user>|host\d|dir\d|hidden\b)"
        return re.compile(rf"(?<![^\W_])(?<!{label})(?:{words})(?![^\W_])", re.IGNORECASE)


class Anonymiser:
    """Each host and folder gets a number, so that those that differed still differ."""

    def __init__(self, data: Any, runs: Iterable[Run] = ()) -> None:
        """Learns the names in `data` and `runs`, and those of this machine."""
        self._hosts: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        self._terms: dict[str, str] = {}
        self._sentences: dict[str, str] = {}
        self._by_run = {id(run): self._learn(_run_texts(run)) for run in runs}
        self._common = self._learn((*_texts(data), *_local_names()))
        everyone = (self._common, *self._by_run.values())
        self._everyone = _Names({word: label for names in everyone for word, label in names.items()})

    def text(self, text: str) -> str:
        """For text that belongs to no one run, such as a file's name."""
        return self._prose(text, self._everyone)

    def data(self, value: Any) -> Any:
        return self._hidden(value, "", self._everyone)

    def run(self, run: Run) -> Run:
        """What holds nothing private is not copied."""
        names = _Names(self._common | self._by_run[id(run)]) if id(run) in self._by_run else self._everyone
        return replace(
            run,
            outcomes=[self._outcome(outcome, names) for outcome in run.outcomes],
            environment=run.environment | self._changes(run.environment, names, {"packages"}),
            overall=run.overall and self._comparison(run.overall, names),
        )

    def _outcome(self, outcome: Outcome, names: _Names) -> Outcome:
        name, reason = self._term(outcome.name), outcome.reason and self._prose(outcome.reason, names)
        comparison = outcome.comparison and self._comparison(outcome.comparison, names)
        found = outcome.measurement
        if found:
            info = extra_info.of(found)
            changes = self._changes(info, names, _FIGURES)
            if changes or name != found.name or found.comparison:
                found = extra_info.parse(
                    name, found.samples, info | changes, found.steps_per_sample, found.stats
                )
        kept = found is outcome.measurement and comparison is outcome.comparison
        if kept and (name, reason, "") == (outcome.name, outcome.reason, outcome.detail):
            return outcome
        return Outcome(name, outcome.status, reason, found, comparison)

    def _comparison(self, comparison: Comparison, names: _Names) -> Comparison:
        changes = self._changes({key: getattr(comparison, key) for key in _COMPARISON_TEXTS}, names)
        return replace(comparison, **changes) if changes else comparison

    def _changes(self, data: dict[str, Any], names: _Names, skipped: Container[str] = ()) -> dict[str, Any]:
        changes, terms = {}, self._terms
        for key, value in data.items():
            if type(value) not in (str, list, dict) or not value or key in skipped:
                continue
            if type(value) is str and key in VOCABULARY and terms.get(value) == value:  # most are
                continue
            if (clean := self._hidden(value, key, names)) != value:
                changes[key] = clean
        return changes

    def _hidden(self, value: Any, key: str, names: _Names | None) -> Any:
        """Without `names`, it lies below a field of the vocabulary."""
        names = None if key in VOCABULARY else names
        if isinstance(value, dict):
            return {self._term(name): self._hidden(item, name, names) for name, item in value.items()}
        if isinstance(value, list):
            return [self._hidden(item, key, names) for item in value]
        if not isinstance(value, str):
            return value
        if names is None:
            return self._term(variables.safe_change(value) if key == "environment" else value)
        if _HOST_KEY.fullmatch(key) and not _NO_NAME.fullmatch(value):
            return self._host(value)
        if _FOLDER_KEY.fullmatch(key) and any(kind(value).is_absolute() for kind in _PATH_KINDS):
            return self._folder(value)
        return self._prose(value, names)

    def _term(self, text: str) -> str:
        if text not in self._terms:
            clean = private_text.without_folders(without_secrets(text), self._folder)
            # `images/s` has a slash too, but only a model's or a test's name has one after a colon.
            if clean != text or re.search(r":[^:]*[/\\]", text):
                clean = self._everyone.hide(clean)
            self._terms[text] = clean
        return self._terms[text]

    def _prose(self, text: str, names: _Names) -> str:
        if text not in self._sentences:
            clean = private_text.without_folders(without_secrets(text), self._folder)
            self._sentences[text] = private_text.without_addresses(clean, self._host)
        return names.hide(self._sentences[text])

    def _learn(self, texts: Texts) -> dict[str, str]:
        """A label for each word that names a user or a host."""
        labels: dict[str, str] = {}
        for key, text in texts:
            found = dict.fromkeys(private_text.users_in(text), "<user>")
            if key and _USER_KEY.fullmatch(key):
                found[re.split(r"[/\\]", text.rstrip("/\\"))[-1]] = "<user>"
            if key and _HOST_KEY.fullmatch(key) and not _NO_NAME.fullmatch(text):
                found |= dict.fromkeys((text, text.partition(".")[0]), self._host(text))
            for word, label in found.items():
                if not _NO_NAME.fullmatch(word):
                    labels.setdefault(word.lower(), label)
        return labels

    def _host(self, host: str) -> str:
        return self._hosts.setdefault(host.lower(), f"<host{len(self._hosts) + 1}>")

    def _folder(self, folder: str) -> str:
        return self._folders.setdefault(folder, f"<dir{len(self._folders) + 1}>")


def anonymiser_for(runs: list[Run]) -> Anonymiser:
    return Anonymiser(None, runs)


def shareable_copy(path: Path) -> dict[str, Any]:
    """A saved run with the same numbers, which opens as any other."""
    file = JsonFile(path)
    run, _ = parse_run(file)
    document = file.decode(Any)
    anonymiser = Anonymiser([document, str(path.absolute())])
    # The list of packages names the user's own, private ones.
    document["machine_info"] = {key: value for key, value in run.environment.items() if key != "packages"}
    if isinstance(commit := document.get("commit_info"), dict):
        document["commit_info"] = {key: commit[key] for key in COMMIT_FIELDS if key in commit}
    copy: dict[str, Any] = anonymiser.data(document)
    return copy


def _run_texts(run: Run) -> Iterator[tuple[str, str]]:
    """The fields that can say whose run it is."""
    yield from _texts({key: value for key, value in run.environment.items() if key != "packages"})
    texts = [str(run.path.absolute()) if run.path else ""]
    for outcome in run.outcomes:
        texts += (
            outcome.name,
            outcome.reason,
            *map(str, outcome.measurement.warnings if outcome.measurement else ()),
        )
        if comparison := outcome.comparison:
            texts += (comparison.baseline or "", *comparison.notes, *comparison.failures)
    yield "", "\n".join(texts)


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)


def _local_names() -> Iterator[tuple[str, str]]:
    yield "node", socket.gethostname()
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # a container's user may have no name
        yield "user", Path.home().name
        yield "user", getpass.getuser()
