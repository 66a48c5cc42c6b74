"""Executes and judges the trials of one program."""

import copy
import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from sim.analysis.checks import CHECK_NAMES
from sim.duration import Duration
from sim.exchange.source import Source
from sim.experiments.hunt.failures import (
    Failure,
    Judgement,
    has_corrupt_value,
    has_damaged_tool_call,
    judge_run,
    list_assumed_endpoints,
    select_certain_failures,
)
from sim.experiments.hunt.options import HuntOptions
from sim.experiments.hunt.single_faults import escape_pattern
from sim.experiments.hunt.trial import Trial
from sim.journal.events import Event
from sim.kernel import TimeLimit
from sim.recording.miss import CassetteMiss
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.runner import FileOptions, execute_run
from sim.scenario.spec import Limits, Scenario

_LIMIT_FACTOR = 100  # a run's limits, as a multiple of the fault-free run
_MIN_EVENT_LIMIT = 20_000
_MIN_TIME_LIMIT_S = 86_400
_BASELINE_CACHE_SIZE = 64


def apply_trial(scenario: Scenario, trial: Trial) -> Scenario:
    """Return `scenario` with the schedule and the fault plan of `trial`."""
    return replace(scenario, schedule=trial.schedule, faults=trial.faults, candidates=trial.candidates)


def execute_quietly(program: Program, scenario: Scenario, seed: int, source: Source) -> RunResult:
    """Return `execute_run` of `program` with `scenario`, `seed` and `source`. A topology's prints are its `stderr`."""
    with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        result = execute_run(program.replace_scenario(scenario), seed, source)
    return copy.replace(result, stderr=result.stderr + text) if (text := output.getvalue()) else result


class TrialRunner:
    """Runs the trials of `program`, whose calls `source` answers, and judges them as `options` say."""

    def __init__(self, program: Program, source: Source, options: HuntOptions) -> None:
        self.program = program
        self.source = source
        self.scenario = replace(
            program.scenario, checks=replace(program.scenario.checks, builtin=CHECK_NAMES)
        )
        if source.replays and not options.strict_cassette:
            scripted = replace(self.scenario.scripted, after_fault=True, assume_replies=("*",))
            self.scenario = replace(self.scenario, scripted=scripted)
        self.run_count = 0
        self._options = options
        self._find_baseline = lru_cache(_BASELINE_CACHE_SIZE)(self._run_baseline)

    def run_trial(self, trial: Trial) -> RunResult:
        """Return the result of `trial`. Raise `BadInput` or `GaveOut` as `execute_run` does."""
        return execute_quietly(self.program, apply_trial(self.scenario, trial), trial.seed, self.source)

    def run_extra_trial(self, trial: Trial) -> RunResult:
        """Return `run_trial(trial)`, and add it to `run_count`."""
        self.run_count += 1
        return self.run_trial(trial)

    def run_without_hunt_checks(self, trial: Trial) -> RunResult:
        """Return the result of `trial` with only the built-in checks that the scenario itself has."""
        scenario = replace(apply_trial(self.scenario, trial), checks=self.program.scenario.checks)
        return execute_quietly(self.program, scenario, trial.seed, self.source)

    def has_durable_state(self, baseline: RunResult) -> bool:
        """Return True if the program of `baseline` looks for a file that it also writes, other than a log."""
        written = {
            Path(path).name for path in baseline.written_files if "log" not in Path(path).name.split(".")
        }
        if not written:
            return False
        program = self.program.replace_scenario(baseline.scenario)
        inputs = execute_run(
            program, baseline.seed, self.source, files=FileOptions(requires_inputs=True)
        ).inputs
        return any(Path(each.path).name in written for each in inputs)

    def judge_run(self, result: RunResult) -> Judgement:
        """Return the judgement of `result`, which may take one more run for its baseline."""
        judgement = judge_run(
            result, partial(self._get_baseline, result), self._options.checks, self._options.kinds
        )
        return select_certain_failures(judgement, result, self.list_unapproved_endpoints(result))

    def list_unapproved_endpoints(self, result: RunResult) -> list[str]:
        """Return the endpoints with an assumed reply in `result` that the user's `assume_replies` does not match."""
        patterns = self.program.scenario.scripted.assume_replies
        return [
            name
            for name in list_assumed_endpoints(result)
            if not any(fnmatchcase(name, each) for each in patterns)
        ]

    def is_covered(self, result: RunResult) -> bool:
        """Return True if `result` can count towards a pass: it had no miss, and no reply that only the hunt assumed."""
        return not (isinstance(result.error, CassetteMiss) or self.list_unapproved_endpoints(result))

    def list_failures(self, result: RunResult) -> list[Failure]:
        """Return the failures of `result`."""
        return self.judge_run(result).failures

    def has_invalid_value(self, result: RunResult) -> bool:
        """Return True if a kind that the user did not name put an invalid value in a tool's reply or arguments."""
        baseline, kinds = self._get_baseline(result), self._options.kinds
        return has_corrupt_value(result, lambda: baseline, kinds) or has_damaged_tool_call(
            result, baseline, kinds
        )

    def _get_baseline(self, result: RunResult) -> Sequence[Event]:
        scenario = result.scenario
        return self._find_baseline(result.seed, scenario.schedule) if scenario.faults else result.events

    def _run_baseline(self, seed: int, schedule: Literal["fifo", "random"]) -> list[Event]:
        return list(self.run_trial(Trial(seed, schedule)).events)

    def set_limits(self, baseline: RunResult) -> None:
        """Lower the default limits in proportion to `baseline`, since a fault can make a run endless."""
        configured, default = self.program.scenario.limits, Limits()
        seconds = min(
            max(_MIN_TIME_LIMIT_S, round(_LIMIT_FACTOR * baseline.virtual_seconds)),
            configured.virtual_time.seconds,
        )
        events = min(max(_MIN_EVENT_LIMIT, _LIMIT_FACTOR * len(baseline.events)), configured.events)
        limits = Limits(
            virtual_time=Duration(seconds)
            if configured.virtual_time == default.virtual_time
            else configured.virtual_time,
            events=events if configured.events == default.events else configured.events,
        )
        self.scenario = replace(self.scenario, limits=limits)

    def get_overrides(self, result: RunResult) -> dict[str, Any]:
        """Return the settings that repeat `result`, in addition to its plan and its seed."""
        configured, actual = self.program.scenario, result.scenario
        overrides: dict[str, Any] = {}
        if actual.schedule != configured.schedule:
            overrides["schedule"] = actual.schedule
        if isinstance(result.error, TimeLimit):
            overrides["limits.virtual_time"] = str(actual.limits.virtual_time)
        if len(result.events) > actual.limits.events:
            overrides["limits.events"] = actual.limits.events
        if actual.scripted.after_fault != configured.scripted.after_fault:
            overrides["scripted.after_fault"] = True
        if self.list_unapproved_endpoints(result):
            overrides["scripted.assume_replies"] = list(map(escape_pattern, list_assumed_endpoints(result)))
        if actual.checks != configured.checks:
            # Any one name gives the same journal.
            failed = [name for name in CHECK_NAMES if name in result.checks and not result.checks[name].ok]
            overrides["checks.builtin"] = failed or ["valid_conversation"]
        return overrides
