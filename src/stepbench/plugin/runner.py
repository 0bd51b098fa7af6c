"""The part of the plugin that turns tests into the sweep's cases. Under xdist, each worker has one."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pytest

from stepbench.catalog.registry import Catalog
from stepbench.catalog.selection import check_length
from stepbench.core.cases.axes import MODES
from stepbench.core.cases.case import Case
from stepbench.core.errors import UsageError
from stepbench.core.messages import lifetime
from stepbench.core.results.run import FAILED_STATUSES, Outcome
from stepbench.launch import preflight
from stepbench.launch.plan import Plan
from stepbench.launch.sweep import Sweep
from stepbench.launch.task import Task, attempt
from stepbench.launch.workers.slots import Slots
from stepbench.plugin import benchmark_adapter, keywords, settings
from stepbench.plugin.entry import is_marked
from stepbench.report import escape
from stepbench.store.files import write_json
from stepbench.verdict.matching import CaseKey

OUTCOME = pytest.StashKey[Outcome]()
SUITE_FILES = ("test_bench.py", "test_sanity.py")


@dataclass(frozen=True)
class Collected:
    names: dict[str, str]
    """For each test that measures a case, the name that it is saved under."""
    instant: list[str]
    """The tests whose device is absent, which take no time."""
    plain: list[str]
    """pytest-benchmark's own tests."""


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(escape.one_line(str(error))) from None


def case_of(item: pytest.Item) -> Case | None:
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return case if isinstance(case, Case) else None


class Runner:
    # In the folder where xdist's controller and workers meet.
    COLLECTED, FINISHED = "collected.json", "finished.json"

    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self.config, self.plan, self.processes = config, plan, settings.processes(config)
        self.sweep = Sweep(
            plan, lambda line: print(f"stepbench: {escape.one_line(line)}", file=sys.stderr, flush=True)
        )
        self.sweep.launcher.raw_errors = config.option.usepdb
        self.runs = not (config.option.collectonly or config.option.setuponly or config.option.setupplan)
        self.catalog: Catalog | None = None
        self._meeting = Path(config.workerinput["stepbench"]) if hasattr(config, "workerinput") else None
        if self._meeting:
            lifetime.end_with_parent()

    def add_catalog(self) -> None:
        self.catalog = self.sweep.add_catalog(with_vanished=self.runs)

    def cases_of(self, test: str) -> list[Case]:
        return [case for name, (_, case) in self.sweep.cases.items() if name.startswith(f"{test}[")]

    def select(self, items: Sequence[pytest.Item]) -> Collected:
        sweep = self.sweep
        ours = {item.nodeid: self._name(item, case) for item in items if (case := case_of(item))}
        ours = {nodeid: name for nodeid, name in ours.items() if name in sweep.cases}
        if not self._meeting:  # an xdist worker cannot refuse, so there the case fails instead
            for name in ours.values():
                check_length(*sweep.cases[name])
        timed = [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]
        names = {item.nodeid: ours[item.nodeid] for item in timed if item.nodeid in ours}
        plain = [item.nodeid for item in timed if item.nodeid not in ours and not is_marked(item)]
        if not self.runs:
            return Collected(names, [], plain)
        if self.catalog is None:
            self.plan.gate.check_models(case.model for _, case in sweep.cases.values())
        sweep.select(list(names.values()), [] if self.plan.gate.limits else map(CaseKey, plain))
        absent = [
            i for i, name in ours.items() if preflight.absence(sweep.launcher.machine, sweep.cases[name][1])
        ]
        return Collected(names, absent, plain)

    def write_collection(self, found: Collected) -> None:
        assert self._meeting is not None
        self._meeting.mkdir(mode=0o700, exist_ok=True)
        write_json(self._meeting / self.COLLECTED, asdict(found))

    @cached_property
    def finished(self) -> dict[str, Outcome]:
        """By an interrupted run that this one resumes."""
        if self._meeting:
            found = map(Outcome.from_json, json.loads((self._meeting / self.FINISHED).read_text()))
            return {each.name: each for each in found}
        return dict(self.sweep.saver.journal.outcomes) if self.sweep.saver else {}

    @cached_property
    def on_rocm(self) -> bool:
        return bool(self.sweep.launcher.machine.hip_version)

    def pytest_sessionstart(self) -> None:
        benchmark_adapter.settle(self.config, per_case=bool(self.plan.compare))

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
        """For a mode with no cases, pytest would leave a skipped placeholder."""
        ours = collector.path.name in SUITE_FILES and name.removeprefix("test_") in MODES
        return [] if ours and not self.cases_of(name) else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        assert self.catalog is not None  # a project's run has collected before it starts this plugin
        expression = self.config.option.keyword
        with usage_errors():
            on_rocm = keywords.asks_for_rocm(expression) and self.on_rocm
        for item in items:
            if case := case_of(item):
                item.extra_keyword_matches |= keywords.tags(case, on_rocm, item.path.name == "test_sanity.py")
        self.config.option.keyword = keywords.rewrite(expression, self.catalog)
        try:
            return (yield)
        finally:
            self.config.option.keyword = expression

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if not (is_marked(pyfuncitem) and (case := case_of(pyfuncitem))):
            return None
        benchmark_adapter.mark_used(pyfuncitem.funcargs["benchmark"])
        self.measure(pyfuncitem, case)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """The report carries the outcome, through xdist if need be, to the recorder."""
        report = yield
        if call.when == "call" and OUTCOME in item.stash:
            outcome = item.stash[OUTCOME]
            del item.stash[OUTCOME]
            vars(report)["stepbench"] = outcome.to_json()
            if outcome.failed and (crash := getattr(report.longrepr, "reprcrash", None)):
                crash.message = _why(outcome)  # in CI, pytest's last lines would repeat the whole traceback
        return report

    def measure(self, item: pytest.Item, case: Case) -> None:
        marked: dict[str, Any] = {}
        for marker in reversed(list(item.iter_markers("benchmark"))):
            marked |= marker.kwargs
        name = self._name(item, case)
        outcome = self.finished.get(name)
        if outcome is None:
            with self._task(name) as task:
                known = {key: marked[key] for key in asdict(task.budget).keys() & marked.keys()}
                outcome = self.sweep.outcome(name, replace(task, budget=replace(task.budget, **known)))
        if (found := outcome.measurement) and "group" in marked:
            outcome = replace(
                outcome, measurement=replace(found, setup=replace(found.setup, group=marked["group"]))
            )
        item.stash[OUTCOME] = outcome
        _conclude(outcome)

    def check(self, case: Case) -> None:
        with self._task(case.name) as task:
            _conclude(attempt(case, task.sanity))

    def _name(self, item: pytest.Item, case: Case) -> str:
        return item.nodeid if is_marked(item) else case.name

    @contextlib.contextmanager
    def _task(self, name: str) -> Iterator[Task]:
        task = self.sweep.task(name)
        if not self._meeting:
            yield task
            return
        machine, other = self.sweep.launcher.machine, self.plan.other_side
        asked = [case.threads or 1 for _, case in self.sweep.cases.values()]
        slots = Slots(
            self._meeting, self.processes, max([*asked, *(other.selection.axis("threads") if other else ())])
        )
        gpus = len(machine.from_device(replace(task.case.place, index=None)))
        with slots.hold(task.case, gpus, machine.threads or 1) as slot:
            yield replace(task, slot=slot)


def _why(outcome: Outcome) -> str:
    failures = outcome.comparison.failures if outcome.comparison else []
    broken = outcome.status in FAILED_STATUSES
    return escape.one_line(f"{outcome.status}: {outcome.reason}" if broken else "; ".join(failures))


def _conclude(outcome: Outcome) -> None:
    if outcome.failed:
        _fail(outcome)
    if outcome.status == "skipped":
        pytest.skip(escape.one_line(outcome.reason))


def _fail(outcome: Outcome) -> NoReturn:
    """A traceback ends with its exception, which is then not said a second time."""
    detail = "\n".join(escape.lines(outcome.detail))
    said = outcome.status == "error" and escape.one_line(outcome.reason) in detail
    pytest.fail(detail if said else f"{_why(outcome)}\n\n{detail}".strip(), pytrace=False)
