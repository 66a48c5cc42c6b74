"""Runs batches of trials in worker processes, with the results that this process would get."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from os import process_cpu_count
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from sim.codec import decode, encode
from sim.exchange.source import Source
from sim.experiments.hunt.options import HuntOptions
from sim.experiments.hunt.runner import TrialRunner, apply_trial, execute_quietly
from sim.experiments.hunt.trial import Trial
from sim.runtime.isolation.import_observer import Imports
from sim.runtime.isolation.preload import add_imports, get_known_imports
from sim.runtime.packed_result import PackedResult
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.scenario.spec import Scenario
from sim.workers.pool import Pool, open_local_pool
lazy from sim.runtime.stored_runs import relocate_scenario
lazy from sim.runtime.user_files import UserCode
lazy from sim.workers.cluster import open_cluster_pool

_POOL_AFTER_S = 2.0  # workers must import the program's libraries, which a short hunt would not repay


class _Job(NamedTuple):
    scenario: bytes
    cassette: Path | None
    draws: int | None
    imports: Imports  # without them, a worker imports the libraries twice: in its first run, and to preload

    def load(self, directory: Path | None = None) -> tuple[Program, Source]:
        """Return the state of a worker. On a cluster, `directory` holds the code and the cassette."""
        scenario, cassette = decode(self.scenario, Scenario), self.cassette
        if directory:
            scenario = scenario.map_code_paths(lambda name: str((directory / "code" / name).resolve()))
            cassette = cassette and directory / "cassette.jsonl"
        add_imports(self.imports)
        return Program(scenario), Source(cassette=cassette, draws=self.draws)


def _run_trials(state: tuple[Program, Source], indexes: Sequence[int], trials: list[bytes]) -> list[object]:
    """Return each result, or None for an error other than a miss, which the parent then reproduces."""
    program, source = state
    results = (
        execute_quietly(program, apply_trial(program.scenario, trial), trial.seed, source)
        for trial in (decode(trials[index], Trial) for index in indexes)
    )
    return [None if (packed := PackedResult.pack(each)).result.error else packed for each in results]


class BatchRunner:
    """Runs trials on `runner`, or on the workers that `options` name. `stack` closes the workers."""

    def __init__(self, runner: TrialRunner, options: HuntOptions, stack: ExitStack) -> None:
        self._runner = runner
        self._options = options
        self._stack = stack
        self._pool: Pool | None = None
        self._started_at = monotonic()
        # Workers only replay, and cannot import a function that the caller passed.
        self._is_parallel = not (runner.source.records or runner.program.functions) and bool(
            options.cluster or (options.jobs or process_cpu_count() or 1) > 1
        )

    def run_trials(self, trials: Sequence[Trial]) -> Iterator[RunResult]:
        """Yield the result of each of `trials`, in order. Raise `BadInput` or `GaveOut`."""
        runner, options = self._runner, self._options
        is_due = options.cluster or options.jobs or monotonic() - self._started_at > _POOL_AFTER_S
        if self._is_parallel and is_due and not self._pool:
            self._pool = self._open_pool()
        if not self._pool:
            yield from map(runner.run_trial, trials)
            return
        task = partial(_run_trials, trials=[encode(trial) for trial in trials])
        for index, reply in self._pool.map(task, range(len(trials))):
            trial = trials[index]
            if type(reply) is PackedResult:
                yield copy.replace(reply.unpack(runner.source), scenario=apply_trial(runner.scenario, trial))
            else:
                yield runner.run_trial(trial)

    def _open_pool(self) -> Pool:
        scenario, source, address = self._runner.scenario, self._runner.source, self._options.cluster
        cassette = source.cassette.path.absolute() if source.cassette else None
        if not address:
            job = _Job(encode(scenario), cassette, source.draws, get_known_imports())
            return self._stack.enter_context(open_local_pool(job.load, self._options.jobs))
        entry_files = [Path(each.rpartition(":")[0]) for each in scenario.get_code_references()]
        code = UserCode.find(entry_files, self._runner.program.files, scenario.services.values())
        scenario = relocate_scenario(scenario, lambda path: Path(path).relative_to(code.directory).as_posix())
        files = {f"code/{name}": code.directory / name for name in code.hashes}
        files |= {"cassette.jsonl": cassette} if cassette else {}
        job = _Job(encode(scenario), cassette, source.draws, {})
        return self._stack.enter_context(open_cluster_pool(job.load, files, address))
