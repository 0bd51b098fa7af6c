"""The part of the plugin that gathers outcomes, saves the run and prints it. There is one, even under xdist."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from stepbench.core.results.run import FAILED_STATUSES, Outcome, Run
from stepbench.launch import preflight, signals
from stepbench.launch.sweep import NO_BASELINE
from stepbench.plugin import benchmark_adapter, keywords, neighbours, settings
from stepbench.plugin.progress import Progress
from stepbench.plugin.runner import Collected, Runner, usage_errors
from stepbench.report.console import comparison_table, results_table
from stepbench.report.console.closing import closing_lines
from stepbench.report.table import wrapped
from stepbench.store.format import writer
from stepbench.verdict.judge import concluded


class Recorder:
    def __init__(self, runner: Runner, measures: bool) -> None:
        self._runner, self._sweep, self._plan, self._config = runner, runner.sweep, runner.plan, runner.config
        self._measures = measures and runner.runs
        self._names: dict[str, str] = {}
        self._reported: set[str] = set()
        self._vanished: list[Outcome] = []
        self._plain: list[Outcome] = []
        self._run: Run | None = None
        self._progress = Progress(None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        with usage_errors():
            self.begin()

    def begin(self, announce: bool = False) -> None:
        """`announce` is for a start after pytest has printed its header."""
        runner, sweep = self._runner, self._sweep
        if not runner.runs:
            return
        sweep.check()
        if self._measures:
            sweep.open_journal(**settings.context(self._config))
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        for line in self._header() if announce and terminal and terminal.verbosity >= 0 else ():
            terminal.write_line(line)  # type: ignore[union-attr]
        if runner.processes:
            sweep.select([])
            sweep.launcher.close()  # the workers have their own
        if sys.stdout.isatty() and terminal:
            self._progress = Progress(sys.stdout)
        sweep.enter_context(signals.interrupting())

    def select(self, found: Collected, ids: Sequence[str]) -> None:
        self._names = found.names
        if found.plain and self._runner.processes and self._plan.gate.checks:
            raise pytest.UsageError(f"-n turns off the timing of {found.plain[0]}, so no gate could judge it")
        if self._sweep.saver:
            done = {nodeid for nodeid, name in found.names.items() if name in self._runner.finished}
            self._sweep.saver.select(list(found.names.values()))
            self._progress.expect(len(ids), found.names.keys() - done - set(found.instant))
            self._vanished = neighbours.vanished(self._config, self._sweep, ids)
        elif self._runner.runs:
            self._progress.expect(len(ids), set(ids) - set(found.instant))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_header(self) -> Generator[None, list[Any], list[Any]]:
        """pytest-benchmark's line describes its own timing loop, which no case goes through."""
        others = yield
        return [self._header(), *(each for each in others if not str(each).startswith("benchmark: "))]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> Generator[None, None, None]:
        self._progress.erase()
        yield
        self._progress.draw(nodeid.partition("::")[2])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        carried = vars(report).pop("stepbench", None)
        name, saver = self._names.get(report.nodeid), self._sweep.saver
        if name and saver and name not in self._reported and (carried or not report.passed):
            outcome = Outcome.from_json(carried) if carried else None
            if outcome is None or (report.failed and not outcome.failed):  # it failed after it was timed
                outcome = self._sweep.judged(_from_report(name, report))
            self._reported.add(name)
            if name not in self._runner.finished:
                saver.record(outcome)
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
        saver = self._sweep.saver
        if saver and not (self._names and session.exitstatus != pytest.ExitCode.USAGE_ERROR):
            saver.abandon()
        elif saver:
            with signals.ignored():
                fine = self._save()
            if not fine and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        with contextlib.suppress(OSError):
            self._progress.erase()
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        run, saver, plan = self._run, self._sweep.saver, self._plan
        if run is None or saver is None:
            return
        listed = terminalreporter.hasopt("f")  # pytest's own last lines then name each failure
        shown = [each for each in run.outcomes if not (listed and each.status in FAILED_STATUSES)]
        lines = [] if self._config.option.benchmark_quiet else results_table.results(shown)
        last = [*saver.messages, results_table.count_line(run.outcomes)]
        if plan.compare or plan.other_side:
            lines += comparison_table.comparison(
                [*run.outcomes, *(each for each in self._plain if each.failed)]
            )
            last += closing_lines(run)
        last += self._unseen_cards()
        if self._plain and plan.gate.limits:
            last.insert(
                0, "the gate does not cover plain pytest-benchmark tests; --benchmark-compare-fail does"
            )
        if run.gate_failed and plan.compare:
            flag = "--accept" if self._runner.catalog else "--stepbench-accept"
            last.append(f"the baseline stays; to make this run the new one, add {flag} --benchmark-autosave")
        terminalreporter.section("stepbench")
        for line in (*lines, *(part for each in last for part in wrapped(each))):
            terminalreporter.write_line(line, red=line.startswith(("FAILED", "ERROR", "WARNING")))

    def _header(self) -> list[str]:
        runner, sweep, expression = self._runner, self._sweep, self._config.option.keyword
        lines = [results_table.environment_line(sweep.launcher.machine)] if runner.runs else []
        lines += self._unseen_cards()
        if self._measures:
            budget = self._plan.budget
            warms = "until the step time settles" if budget.max_warmup_steps else "for one step"
            lines.append(f"each case warms up {warms}, then samples for {budget.max_time:g} s")
            if fixed := self._plan.selection.rules.fixed_steps:
                lines[-1] = f"each case warms up for {fixed[0]} steps, then times {fixed[1]}"
        for word, name in keywords.exact_words(expression, runner.catalog).items() if runner.catalog else ():
            lines.append(f"-k {word} means the model {name} alone; for similar names, use --model '*{name}*'")
        with usage_errors():
            if runner.catalog and keywords.asks_for_rocm(expression) and not runner.on_rocm:
                lines.append("-k hip matches nothing, as this torch is not a ROCm build")
        if runner.runs and sweep.baselines and not sweep.baselines.saved:
            lines.append(NO_BASELINE.format(self._plan.outputs.storage.root))
        if runner.runs and sweep.baselines and (held := sweep.baselines.held):
            lines.append(
                f"after a failed gate, {held} of the baselines stay until a gated run passes or is accepted"
            )
        if sweep.saver and self._plan.outputs.resume:
            stale = len(sweep.saver.journal.stale)
            edited = f"; {stale} more run again, as their files were edited" * bool(stale)
            lines.append(f"resuming: {len(runner.finished)} cases are done already{edited}")
        return [part for line in lines for part in wrapped(f"stepbench: {line}")]

    def _unseen_cards(self) -> list[str]:
        """Unless the user chose the devices, a gate would then pass on the CPU alone."""
        unasked = self._runner.runs and not self._plan.selection.devices
        return (
            [f"WARNING: {each}" for each in preflight.unseen_cards(self._sweep.launcher.machine)]
            if unasked
            else []
        )

    def _save(self) -> bool:
        sweep, plan = self._sweep, self._plan
        run = sweep.conclude(self._vanished)
        self._plain, plain_baselines = neighbours.judge_plain(self._config, sweep)
        run = self._run = concluded(run, plan.gate, self._plain)
        measured = [outcome for outcome in run.outcomes if outcome.measurement]
        baselines = {o.name: found for o in measured if sweep.judge and (found := sweep.judge.baseline_of(o))}
        benchmark_adapter.show(self._config, measured, baselines | plain_baselines, plan.budget)
        document = benchmark_adapter.document(self._config, run.environment) | writer.own_part(
            run, sweep.options
        )
        return sweep.save(run, document) and not run.gate_failed


def _from_report(name: str, report: pytest.TestReport) -> Outcome:
    """For a test that ended outside the harness: a skip mark, a fixture's error, or an xdist worker's death."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped"
        return Outcome(name, "skipped", reason.removeprefix("Skipped: "))
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = crash.message if crash else report.longreprtext
    return Outcome(name, "error" if report.when in ("setup", "call", "teardown") else "crashed", reason[:300])
