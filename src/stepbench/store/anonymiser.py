"""Hides folders, hosts and users in what is meant to be posted, such as a report or a job summary.

A name, such as a test's or a version, loses only its folders, since a host may be called `a100` or `desktop`.
Prose, such as a reason, also loses addresses, and the host and users of its own run and of this machine.
"""

from __future__ import annotations

import contextlib
import functools
import getpass
import ipaddress
import re
import socket
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from stepbench.core.results.comparison import Comparison
from stepbench.core.results.measurement import Measurement
from stepbench.core.results.run import Outcome, Run
from stepbench.core.secrets import without_secrets

_WORD = r"""(?:[^\s/\\'"<>|,;:()\[\]=]|(?<=\w)'(?=\w)){1,255}"""
# A folder's name may have spaces. One that starts like a file's name is a file, and then a sentence.
_FOLDER = rf"(?:(?![^\s/\\]{{0,255}}\.[A-Za-z]\w{{0,3}},? ){_WORD}(?:,? \(?{_WORD}\)?){{1,8}}|{_WORD})"
_HOME = re.compile(rf"(?:/home/|/Users/|[A-Za-z]:[\\/]+Users[\\/]+)({_FOLDER}(?=[\\/])|{_WORD})")
_BELOW_HOME = re.compile(rf"{_HOME.pattern}(?:[\\/]+{_FOLDER}(?=[\\/]))*")
_PATH = re.compile(
    rf"(?:file://|(?<![\w/>.~]))(?:~[\w-]*)?(?:/{_FOLDER})+(?=/)"
    rf"|(?:\b[A-Za-z]:|(?<![\w\\>])\\(?=\\))(?:\\+{_FOLDER})+(?=\\)"
)
# Advice on a machine's settings names these, and they are the same everywhere.
_SYSTEM_FOLDER = re.compile(r"/(sys|proc|dev|etc|usr|opt/rocm[\d.-]*)(/|$)")

_NUMERIC_ADDRESS = re.compile(
    r"(?<![\w.])(?<![=<>]=)[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\.?\w)|(?<![\w:])[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}(?![\w:])"
)
_NAME = r"[A-Za-z0-9][\w.-]{0,252}"
# A plain web link is to a public page. A port, a login or another scheme marks somebody's own server.
_NAMED_ADDRESS = re.compile(
    rf"(?<=://)(?<!http://)(?<!https://)(?<!file://){_NAME}|(?<=<hidden>@){_NAME}|(?<=://){_NAME}(?=:[0-9])"
    r"|(?<![\w./\\-])[\w-]{1,63}(?:\.[\w-]{1,63}){2,8}(?=:[0-9]{4,5}\b)"
)
_NO_NAME = re.compile(r".?|localhost|\d+|<\w+>")
_PLAIN_WORD = re.compile(r"[^\W_]+|$")
_COMPARISON_PROSE = {field.name for field in fields(Comparison)} - {
    *("verdict", "method", "statistic", "operators", "causes", "baseline_samples")
}
# Searching takes half a second a megabyte, and nobody reads more than this of one reason.
LONGEST_PROSE = 2_000

T = TypeVar("T")
Hide = Callable[[str], str]


class Anonymiser:
    """Each host and folder gets a number, so that those that differed still differ."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._hosts: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        self._local: dict[str, str] = {}
        everyone = {word: label for run in runs for word, label in self._names_in(run).items()}
        with contextlib.suppress(OSError, KeyError, RuntimeError):  # a container's user may have no name
            self._local = self._labels(socket.gethostname(), [])
            self._local |= self._labels(None, [Path.home().name, getpass.getuser()])
        self._everyone = _hiding(everyone | self._local)
        self.name: Hide = functools.cache(self._name)
        self._placeless: Hide = functools.cache(self._without_places)

    def text(self, text: str) -> str:
        """For prose that belongs to no one run, such as a file's name."""
        users = _hiding(self._labels(None, _HOME.findall(text)))
        return self._everyone(users(self._placeless(text)))

    def run(self, run: Run) -> Run:
        names = _hiding(self._local | self._names_in(run))

        def prose(text: str) -> str:
            return text and names(self._placeless(text[:LONGEST_PROSE]))

        environment = {key: _mapped(value, self.name) for key, value in run.environment.items()}
        if node := run.environment.get("node"):
            environment["node"] = self._host(node)
        return replace(
            run,
            outcomes=[self._outcome(outcome, prose) for outcome in run.outcomes],
            environment=environment,
            overall=_comparison(run.overall, prose, self.name),
            options={},
            earlier={},
            machines={},
        )

    def _outcome(self, outcome: Outcome, prose: Hide) -> Outcome:
        measurement = outcome.measurement and self._measurement(outcome.measurement, prose)
        comparison = _comparison(outcome.comparison, prose, self.name)
        return Outcome(
            self.name(outcome.name), outcome.status, prose(outcome.reason), measurement, comparison
        )

    def _measurement(self, measurement: Measurement, prose: Hide) -> Measurement:
        work = _changed(measurement.work, self.name, "test", "inputs")
        case = _changed(work.case, self.name, "model", "params", "compile_options")
        return replace(
            measurement,
            name=self.name(measurement.name),
            work=work if case is work.case else replace(work, case=case),
            setup=_changed(measurement.setup, self.name, "built", "group", "device_name", "libraries"),
            warnings=[_changed(warning, prose, "text") for warning in measurement.warnings],
            comparison=None,
            extra={},
        )

    def _name(self, text: str) -> str:
        clean = self._without_folders(text)
        # `images/s` has a slash too, but only a model's or a test's name has one after a colon.
        return self._everyone(clean) if clean != text or re.search(r":[^:]*[/\\]", text) else clean

    def _without_folders(self, text: str) -> str:
        """A path keeps its last part."""
        text = _BELOW_HOME.sub(lambda match: self._folder(match[0]), without_secrets(text))
        return _PATH.sub(
            lambda match: match[0] if _SYSTEM_FOLDER.match(match[0]) else self._folder(match[0]), text
        )

    def _without_places(self, text: str) -> str:
        text = self._without_folders(text)
        text = _NUMERIC_ADDRESS.sub(
            lambda match: self._host(match[0]) if _is_address(match[0]) else match[0], text
        )
        return _NAMED_ADDRESS.sub(lambda match: self._host(match[0]), text)

    def _names_in(self, run: Run) -> dict[str, str]:
        """Its hosts, and the users whose home folders it names."""
        texts = [str(run.path.absolute()) if run.path else "", *map(str, run.options.values())]
        for outcome in run.outcomes:
            texts += (outcome.name, outcome.reason)
            texts += map(str, outcome.measurement.warnings if outcome.measurement else ())
            if comparison := outcome.comparison:
                texts += (comparison.baseline or "", *comparison.notes, *comparison.failures)
        labels = self._labels(None, _HOME.findall("\n".join(texts)))
        origins = (run, *run.machines.values())
        for host in dict.fromkeys(o.environment.get(key) for o in origins for key in ("node", "slurm_node")):
            labels |= self._labels(host, [])
        return labels

    def _labels(self, host: str | None, users: Iterable[str]) -> dict[str, str]:
        labels = dict.fromkeys(users, "<user>")
        if host and not _NO_NAME.fullmatch(host):
            labels |= dict.fromkeys((host, host.partition(".")[0]), self._host(host))
        return {word.lower(): label for word, label in labels.items() if not _NO_NAME.fullmatch(word)}

    def _host(self, host: str) -> str:
        if _NO_NAME.fullmatch(host):
            return host
        return self._hosts.setdefault(host.lower(), f"<host{len(self._hosts) + 1}>")

    def _folder(self, folder: str) -> str:
        return self._folders.setdefault(folder, f"<dir{len(self._folders) + 1}>")


def _hiding(labels: dict[str, str]) -> Hide:
    """Replaces whole words, in any case, but not those of the labels themselves."""
    words = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    pattern = rf"(?i)(?<![^\W_])(?<!<(?=user>|host\d|dir\d|hidden\b))(?:{words})(?![^\W_])"
    openings = {_PLAIN_WORD.findall(word)[0] for word in labels}  # a history may have thousands of hosts

    def hide(text: str) -> str:
        if openings.isdisjoint(_PLAIN_WORD.findall(text.lower())):
            return text
        return re.sub(pattern, lambda match: labels.get(match[0].lower(), "<user>"), text)

    return hide


def _comparison(comparison: Comparison | None, prose: Hide, name: Hide) -> Comparison | None:
    if comparison is None:
        return None
    if comparison.causes:
        comparison = replace(
            comparison, causes=[_changed(_changed(c, prose, "what"), name, "file") for c in comparison.causes]
        )
    return _changed(comparison, prose, *_COMPARISON_PROSE)


def _changed(value: T, hide: Hide, *keys: str) -> T:
    """A dataclass with the texts of those fields hidden. It is copied only if they hold something private."""
    stated = ((key, item) for key in keys if (item := getattr(value, key)))
    changes = {key: clean for key, item in stated if (clean := _mapped(item, hide)) != item}
    return replace(value, **changes) if changes else value  # type: ignore[type-var]


def _mapped(value: Any, hide: Hide, depth: int = 3) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, hide, depth - 1) for key, item in value.items()} if depth else {}
    if isinstance(value, list):
        return [_mapped(item, hide, depth - 1) for item in value] if depth else []
    return hide(value) if isinstance(value, str) else value


def _is_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)
