"""The part of the plugin that turns tests into the sweep's cases. Under xdist, each worker has one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_xfail_marks

from stepbench.catalog.registry import Catalog
from stepbench.core.cases.axes import MODES
from stepbench.core.cases.case import Case
from stepbench.core.cases.context import check_length
from stepbench.core.errors import UsageError
from stepbench.core.messages import failures, lifetime
from stepbench.core.results.run import FAILED_STATUSES, Outcome
from stepbench.launch import preflight
from stepbench.launch.missing import Cases
from stepbench.launch.plan import Plan
from stepbench.launch.sweep import Sweep
from stepbench.launch.workers.slots import Slot, Slots
from stepbench.plugin import benchmark_adapter, functions, keywords, options, settings
from stepbench.plugin.collection import Collection
from stepbench.plugin.state import COLLECTED, is_marked
from stepbench.report import escape
from stepbench.report.console import progress
from stepbench.verdict.matching import function_name

OUTCOME = pytest.StashKey[Outcome]()
SUITE_FILES = ("test_bench.py", "test_sanity.py")


@contextlib.contextmanager
def usage_errors(config: pytest.Config) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(options.spelt_for(config, escape.one_line(str(error)))) from None


def case_of(item: pytest.Item) -> Case | None:
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return case if isinstance(case, Case) else None


class Runner:
    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self.config, self.plan, self.processes = config, plan, settings.processes(config)
        self.sweep = Sweep(plan, lambda line: progress.say(f"stepbench: {line}"))
        self.sweep.launcher.raw_errors = config.option.usepdb
        self.runs = not (config.option.collectonly or config.option.setuponly or config.option.setupplan)
        self.catalog: Catalog | None = None
        self.finished: Callable[[], Mapping[str, Outcome]] = dict
        """In an xdist worker, what the interrupted run had finished. Only the controller has the journal."""
        self._cases: Cases = {}
        """The catalogue's, and then those of the tests that will run."""
        self._shared = Path(config.workerinput["stepbench"]) if hasattr(config, "workerinput") else None
        if self._shared:
            lifetime.end_with_parent()

    def add_catalog(self) -> None:
        self.catalog, self._cases = self.plan.selection.catalog(), self.sweep.catalog_cases()

    def cases_of(self, test: str) -> list[Case]:
        return [case for name, (_, case) in self._cases.items() if name.startswith(f"{test}[")]

    def collect(self, items: list[pytest.Item]) -> Collection:
        """The tests of other shards are taken out of `items`."""
        benchmarks = self.config.stash.get(COLLECTED, [])
        known = {**self._cases, **functions.cases_of(benchmarks)}
        if self.catalog is None:
            self.plan.selection.check_params(spec for spec, _ in known.values())
        named = {
            item.nodeid: name
            for item in items
            if (case := case_of(item)) and (name := _name(item, case)) in known
        }
        self._cases = {name: known[name] for name in named.values()}
        for spec, case in self._cases.values():
            check_length(spec, case)
        selected, timed = {item.nodeid for item in items}, {item.nodeid for item in benchmarks}
        names = {nodeid: name for nodeid, name in named.items() if nodeid in timed}
        cases = {name: known[name] for name in names.values()}
        plain = [item.nodeid for item in benchmarks if not (case_of(item) or is_marked(item))]
        machine = self.sweep.launcher.machine if self.runs else None
        for item in items if machine and self.plan.gate.on else ():
            if device := functions.named_device(item):
                preflight.check_device(device, machine)  # type: ignore[arg-type]
        running = [nodeid for nodeid in plain if nodeid in selected]
        if share := self.plan.share:
            others = share.others(cases or self._cases, running)
            theirs = [item for item in items if named.get(item.nodeid, item.nodeid) in others]
            items[:] = [item for item in items if named.get(item.nodeid, item.nodeid) not in others]
            self.config.hook.pytest_deselected(items=theirs)
        return Collection(
            names,
            cases,
            deselected={name: pair for name, pair in known.items() if name not in cases},
            plain=running,
            deselected_plain=[nodeid for nodeid in plain if nodeid not in selected],
            instant=[
                nodeid
                for nodeid, name in named.items()
                if machine and preflight.absence(machine, known[name][1])
            ],
        )

    def select(self, collection: Collection) -> None:
        if not self.runs:
            return
        if collection.cases:
            settings.refuse_unsupported(self.config, with_plain=bool(collection.plain))
        for name, (_, case) in collection.cases.items():
            if self.processes and case.has_ranks:
                raise UsageError(f"{name} shares out the devices itself, so it cannot be run with -n")
        for name in collection.plain:
            if self.processes and self.plan.gate.for_model(function_name(name)).needs_times:
                raise UsageError(f"-n turns off the timing of {name}, so no gate could judge it")
        some_files = any(path.is_file() for path in settings.paths(self.config))
        models = list(self.catalog.models) if self.catalog else None if some_files else []
        self.sweep.select(collection.scope(self.config, self.catalog), models)

    @cached_property
    def on_rocm(self) -> bool:
        return bool(self.sweep.launcher.machine.hip_version)

    def pytest_sessionstart(self) -> None:
        benchmark_adapter.configure(self.config, per_case=bool(self.plan.compare))

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
        """For a mode with no cases, pytest would leave a skipped placeholder."""
        ours = collector.path.name in SUITE_FILES and name.removeprefix("test_") in MODES
        return [] if ours and not self.cases_of(name) else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        assert self.catalog is not None  # a project's run has collected before it starts this plugin
        expression = self.config.option.keyword
        with usage_errors(self.config):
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
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A benchmark's fixtures are its workers' to set up. --setup-only and --setup-plan start none."""
        if self.runs and is_marked(item):
            vars(item)["setup"] = lambda: None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if not (is_marked(pyfuncitem) and (case := case_of(pyfuncitem))):
            return None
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
                # In CI, pytest's last lines would repeat the whole traceback.
                crash.message = self._why(outcome)
        return report

    def measure(self, item: pytest.Item, case: Case) -> None:
        marked: dict[str, Any] = {}
        for marker in reversed(list(item.iter_markers("benchmark"))):
            marked |= marker.kwargs
        name, budget = (
            _name(item, case),
            {key: marked[key] for key in asdict(self.plan.budget).keys() & marked},
        )
        if (outcome := self.finished().get(name)) is None:
            with self._slot(case) as slot:
                outcome = self.sweep.measure(name, slot, budget)
        if (result := outcome.measurement) and "group" in marked:
            outcome = replace(
                outcome, measurement=replace(result, setup=replace(result.setup, group=marked["group"]))
            )
        if outcome.status in FAILED_STATUSES and (why := _expected_failure(item, outcome)) is not None:
            # Its comparison stands, so that the mark cannot take a case that has broken through a gate.
            outcome = replace(outcome, status="skipped", reason=f"{failures.XFAIL}{why}", detail="")
        item.stash[OUTCOME] = outcome
        self._conclude(outcome)

    def check(self, case: Case) -> None:
        with self._slot(case) as slot:
            self._conclude(self.sweep.check(*self._cases[case.name], slot))

    def _slot(self, case: Case) -> contextlib.AbstractContextManager[Slot | None]:
        if not self._shared:
            return contextlib.nullcontext()
        machine = self.sweep.launcher.machine
        threads = [
            *(case.threads or 1 for _, case in self._cases.values()),
            *self.plan.against.changed.get("threads", ()),
        ]
        gpus = len(machine.from_device(replace(case.place, index=None)))
        return Slots(self._shared, self.processes, max(threads)).hold(case, gpus, machine.threads or 1)

    def _why(self, outcome: Outcome) -> str:
        objections = outcome.comparison.failures if outcome.comparison else []
        why = (
            f"{outcome.status}: {outcome.reason}"
            if outcome.status in FAILED_STATUSES
            else "; ".join(objections)
        )
        return options.spelt_for(self.config, escape.one_line(why))

    def _conclude(self, outcome: Outcome) -> None:
        if outcome.failed:
            detail = "\n".join(escape.lines(outcome.detail))
            # A traceback ends with its exception, which is then not said a second time.
            said = outcome.status == "error" and escape.one_line(outcome.reason) in detail
            pytest.fail(detail if said else f"{self._why(outcome)}\n\n{detail}".strip(), pytrace=False)
        if outcome.status == "skipped" and outcome.reason.startswith(failures.XFAIL):
            pytest.xfail(escape.one_line(outcome.reason.removeprefix(failures.XFAIL)))
        if outcome.status == "skipped":
            pytest.skip(options.spelt_for(self.config, escape.one_line(outcome.reason)))


def _expected_failure(item: pytest.Item, outcome: Outcome) -> str | None:
    """The reason of an xfail mark that covers it. Of a step's exception, only the name has left the worker."""
    if item.config.option.runxfail or not (mark := evaluate_xfail_marks(item)):
        return None
    kinds = mark.raises if isinstance(mark.raises, tuple) else (mark.raises,)
    raised = outcome.reason.partition(":")[0]
    covered = mark.raises is None or raised in (getattr(kind, "__name__", None) for kind in kinds)
    return mark.reason if covered else None


def _name(item: pytest.Item, case: Case) -> str:
    return item.nodeid if is_marked(item) else case.name
