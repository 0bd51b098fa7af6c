"""The part of the plugin that gathers outcomes, saves the run and prints it. There is one, even under xdist."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from stepbench.core.results.run import FAILED_STATUSES, Outcome
from stepbench.launch import preflight, signals
from stepbench.launch.baselines import SavedBaseline
from stepbench.launch.sweep import Result
from stepbench.plugin import benchmark_adapter, junit, keywords, options, settings
from stepbench.plugin.collection import Collection
from stepbench.plugin.progress import Progress
from stepbench.plugin.runner import Runner, usage_errors
from stepbench.report.console import progress, results_table
from stepbench.report.console.answer import answer
from stepbench.report.console.summary import summary
from stepbench.report.escape import one_line
from stepbench.report.table import wrapped


class Recorder:
    def __init__(self, runner: Runner, measures: bool) -> None:
        self._runner, self._sweep, self._plan, self._config = runner, runner.sweep, runner.plan, runner.config
        self._measures = measures and runner.runs
        self._collection = Collection()
        self._reported: set[str] = set()
        self._failed_tests: list[str] = []
        """Those that are no case."""
        self._result: Result | None = None
        self._progress = Progress(None)
        self._log = progress.now_and_then(lambda line: self._terminal.write_line(line))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        with usage_errors(self._config):
            self.begin()

    def begin(self, announce: bool = False) -> None:
        """`announce` is for a start after pytest has printed its header."""
        if not self._runner.runs:
            return
        self._sweep.begin(settings.context(self._config) if self._measures else None)
        terminal = self._terminal
        for line in self._header() if announce and terminal and terminal.verbosity >= 0 else ():
            terminal.write_line(line)
        if sys.stdout.isatty() and terminal:
            self._progress = Progress(sys.stdout)
        self._sweep.status = self._show_estimate
        self._sweep.enter_context(signals.interrupting())

    def select(self, collection: Collection, ids: Sequence[str]) -> None:
        self._runner.select(collection)
        self._collection = collection
        done = {nodeid for nodeid, name in collection.names.items() if name in self._sweep.finished}
        if self._runner.runs:
            timed = set(ids).intersection(collection.names or ids)
            self._progress.expect(len(ids), timed - done - set(collection.instant))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_header(self) -> Generator[None, list[Any], list[Any]]:
        """pytest-benchmark's line describes its own timing loop, which no case goes through."""
        others = yield
        return [self._header(), *(line for line in others if not str(line).startswith("benchmark: "))]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> Generator[None, None, None]:
        self._progress.erase()
        yield
        self._progress.draw(nodeid.partition("::")[2])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        carried = vars(report).pop("stepbench", None)
        name = self._collection.names.get(report.nodeid)
        if report.failed and not name:
            self._failed_tests.append(report.nodeid)
        if report.nodeid not in self._reported and (
            carried or not report.passed or report.when == "teardown"
        ):
            self._reported.add(report.nodeid)
            outcome = Outcome.from_json(carried) if carried else None
            if name and outcome and (outcome.failed or not report.failed):
                self._sweep.record(outcome)
            elif name:  # it never ran, or it failed after it was timed
                self._sweep.record(_from_report(name, report), measured=False)
        if report.when == "teardown":
            self._progress.finished(report.nodeid)
        if report.when == "setup" and report.passed:
            return (yield)
        self._progress.erase()
        yield
        if self._runner.processes:
            self._progress.draw()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Saves before anything is printed: after SIGHUP there may be no terminal to print to."""
        if not self._collection.names or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            self._sweep.abandon()
        elif self._measures:
            with signals.ignored():
                self._result = self._finish()
            empty_shard = self._plan.share and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
            if session.exitstatus == pytest.ExitCode.OK or empty_shard:
                session.exitstatus = self._exit_code(self._result)
                if self._result.run.gate_failed:
                    junit.add_failure(self._config, answer(self._result.run, self._result.plain, gated=True))
        with contextlib.suppress(OSError):
            self._progress.erase()
        yield
        if self._result and self._terminal:  # after pytest's own last line, which knows only of tests
            run, gated = self._result.run, self._plan.gate.on
            line = answer(run, self._result.plain, gated)
            self._terminal.write_line(
                line, bold=True, red=run.gate_failed, green=gated and not (session.exitstatus or run.shard)
            )

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if (result := self._result) is None:
            return
        run, option = result.run, self._config.option
        listed = terminalreporter.hasopt("f")  # pytest's own last lines then name each failure
        shown = [o for o in run.outcomes if o.comparison or not (listed and o.status in FAILED_STATUSES)]
        failed = terminalreporter.getreports("failed") if option.tbstyle not in ("no", "line") else []
        explained = {self._collection.names.get(report.nodeid, "") for report in failed}
        lines = summary(replace(run, outcomes=shown), result.plain, option.verbose > 0, explained)
        last = self._unseen_gpus()
        if run.gate_failed and any(outcome.comparison for outcome in (*run.outcomes, *result.plain)):
            last.append(f"if this change is meant, add {self._plan.accepting}")
        quiet = option.benchmark_quiet and not run.gate_failed
        terminalreporter.section("stepbench")
        for line in (*([] if quiet else lines), *map(one_line, result.messages), *last):
            terminalreporter.write_line(options.spelt_for(self._config, line))

    def _show_estimate(self, estimate: str) -> None:
        """While a test runs, so past pytest's capture."""
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            if sys.stdout.isatty():
                self._progress.erase()
                self._progress.draw(estimate)
            elif self._terminal and self._terminal.verbosity >= 0:
                self._log(f"stepbench: {estimate}")

    @property
    def _terminal(self) -> Any:
        return self._config.pluginmanager.get_plugin("terminalreporter")

    def _header(self) -> list[str]:
        runner, sweep, expression = self._runner, self._sweep, self._config.option.keyword
        lines = [results_table.environment_line(sweep.launcher.machine)] if runner.runs else []
        lines += self._unseen_gpus()
        if self._measures and self._config.option.verbose > 0:
            budget = self._plan.budget
            warms = "until the step time settles" if budget.max_warmup_steps else "for one step"
            lines.append(f"each case warms up {warms}, then samples for {budget.max_time:g} s")
            if fixed := self._plan.selection.rules.fixed_steps:
                lines[-1] = f"each case warms up for {fixed[0]} steps, then times {fixed[1]}"
        for word, name in keywords.exact_words(expression, runner.catalog).items() if runner.catalog else ():
            lines.append(f"-k {word} means the model {name} alone; for similar names, use --model '*{name}*'")
        with usage_errors(self._config):
            if runner.catalog and keywords.asks_for_rocm(expression) and not runner.on_rocm:
                lines.append("-k hip matches nothing, as this torch is not a ROCm build")
        if isinstance(sweep.baseline, SavedBaseline):
            lines += sweep.baseline.remarks
        if self._measures and self._plan.outputs.resume and not self._plan.share:
            edited = f"; {len(sweep.stale)} more run again, as their files were edited" * bool(sweep.stale)
            lines.append(f"resuming: {len(sweep.finished)} cases are done already{edited}")
        return [part for line in lines for part in wrapped(f"stepbench: {line}")]

    def _unseen_gpus(self) -> list[str]:
        """Unless the user chose the devices, a gate would then pass on the CPU alone."""
        if not self._runner.runs or self._plan.selection.devices:
            return []
        return [f"WARNING: {why}" for why in preflight.unseen_gpus(self._sweep.launcher.machine)]

    def _finish(self) -> Result:
        config, timed = (
            self._config,
            {result.name: result for result in benchmark_adapter.plain_results(self._config)},
        )
        plain = [
            Outcome(name, "measured", measurement=timed[name])
            if name in timed
            else Outcome(name, "skipped", "it gave no time")
            for name in self._collection.plain
            if name in self._reported
        ]
        uncollected = (
            [r.nodeid for r in self._terminal.getreports("error") if r.when == "collect"]
            if self._terminal
            else []
        )
        document = partial(benchmark_adapter.document, config, self._plan.budget)
        result = self._sweep.finish(plain, document, [*uncollected, *self._failed_tests])
        baseline, outcomes = self._sweep.baseline, [*result.run.outcomes, *result.plain]
        saved = baseline.comparator.baseline_of if isinstance(baseline, SavedBaseline) else lambda _: None
        baselines = {
            outcome.name: old for outcome in outcomes if outcome.measurement and (old := saved(outcome))
        }
        benchmark_adapter.show(config, baselines, ours=settings.asks_for_table(config))
        return result

    def _exit_code(self, result: Result) -> pytest.ExitCode:
        """In a project that asked for no results, a skipped benchmark is a skipped test like any other."""
        if result.lost or result.run.gate_failed:
            return pytest.ExitCode.TESTS_FAILED
        plan = self._plan
        wanted = self._runner.catalog or plan.outputs.save_as or plan.outputs.json_path or plan.compare
        nothing = result.is_empty and wanted and not plan.untimed
        return pytest.ExitCode.NO_TESTS_COLLECTED if nothing else pytest.ExitCode.OK


def _from_report(name: str, report: pytest.TestReport) -> Outcome:
    """For a test that ended outside the harness: a skip mark, a fixture's error, or an xdist worker's death."""
    if not report.failed:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped"
        return Outcome(name, "skipped", reason.removeprefix("Skipped: "))
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = crash.message if crash else report.longreprtext
    return Outcome(name, "error" if report.when in ("setup", "call", "teardown") else "crashed", reason[:300])
