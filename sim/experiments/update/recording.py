"""Executes the runs of an update, and replaces a recorded run only with one that is no worse."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from sim.exchange.source import Source
from sim.recording.cassette import Cassette
from sim.recording.cassette.prune import PrunePlan, plan_pruning, prune_cassette
from sim.recording.miss import CassetteMiss
from sim.runtime.current_program import apply_overrides
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.sources import SourceOptions, print_spend
from sim.runtime.stored_runs import StoredRun, store_run
from sim.runtime.tracebacks import describe_error
from sim.scenario.loading import Layer


class RunUpdate(NamedTuple):
    outcome: Literal["unchanged", "updated", "failed"]
    result: RunResult
    failure: str = ""  # why the recorded run was kept


class UpdateSource(Source):
    """Appends to the cassette at `path`, whose model is `name`, as `options` allow."""

    def __init__(self, path: Path, name: str, options: SourceOptions) -> None:
        effects: Literal["always", "never"] = "always" if options.effects == "real" else "never"
        super().__init__(name, record=path, effects=effects, on_spend=print_spend)
        if self.is_live and not options.is_live:  # a real model's cassette, to which no script may add
            self.is_live = self.stand_ins = False

    @property
    def has_unstored_runs(self) -> bool:
        """That mark would protect the superseded calls too. Pruning keeps the calls of a failed run anyway."""
        return False


def update_run(
    stored: StoredRun, program: Program, source: Source, budget: Sequence[Layer], accepts_failures: bool
) -> RunUpdate:
    """Execute `program` as `stored` was, with `source` and the unstored overrides `budget`, and store the run.

    A run with a new error or a newly failed check is stored only if `accepts_failures`, and a miss never.
    Raise as `execute_run` does.
    """
    source.draws = stored.line.draws
    # A run may be older than the cassette's salt, which a real effect needs.
    source.salt_override = stored.line.salt if source.effects == "never" else None
    budgeted_program = program.replace_scenario(apply_overrides(program.scenario, budget))
    result = execute_run(budgeted_program, stored.line.seed, source)
    result = copy.replace(result, scenario=replace(result.scenario, budget=program.scenario.budget))
    failure = _describe_new_failure(stored, result)
    if failure and (isinstance(result.error, CassetteMiss) or not accepts_failures):
        return RunUpdate("failed", result, failure)
    return RunUpdate("updated" if store_run(source, result, program, stored.line) else "unchanged", result)


def _describe_new_failure(stored: StoredRun, result: RunResult) -> str:
    if result.error:
        return "" if type(result.error).__name__ == stored.line.error else describe_error(result.error)
    known_failures = {name for name, check in stored.result.checks.items() if not check.ok}
    lines = [
        f"the check {name} now fails{': ' * bool(check.detail)}{check.detail}"
        for name, check in result.checks.items()
        if not (check.ok or check.expected_to_fail or name in known_failures)
    ]
    return "\n".join([*lines, result.stderr.rstrip()]).rstrip() if lines else ""


def drop_superseded(path: Path) -> PrunePlan:
    """Delete the superseded runs of the cassette at `path`, and the calls that only they used. Return the plan."""
    plan = plan_pruning(Cassette.open(path), drop_format1=True)
    return prune_cassette(path, drop_format1=True) if plan.dropped_run_count else plan
