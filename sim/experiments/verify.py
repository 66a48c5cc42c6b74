"""Checks that runs are reproducible in new processes, whose heaps have a different layout."""

from collections.abc import Sequence
from functools import partial

from sim.codec import decode, encode
from sim.errors import RunFailed
from sim.journal.events import AnyEvent
from sim.runtime.program import Program
from sim.runtime.replay import format_difference
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.sources import SourceOptions
from sim.scenario.spec import Scenario
from sim.workers.pool import open_local_pool
from sim.workers.processes import WorkerCrash


def verify_results(results: Sequence[RunResult], options: SourceOptions) -> None:
    """Repeat each of `results` in two new processes, offline, with the cassette of `options`.

    Raises `RunFailed` at the first event that differs.
    """
    offline = SourceOptions(cassette=options.get_cassette_path(results[0].scenario), draws=options.draws)
    for result in results:
        with open_local_pool(partial(_load_scenario, encode(result.scenario)), 2) as pool:
            for _, journal in pool.map(partial(_run_seeds, offline), [result.seed] * 2):
                if isinstance(journal, WorkerCrash):
                    difference: str | None = f"a new process ended with {journal.reason}"
                else:
                    events = decode(journal, list[AnyEvent])
                    difference = format_difference(("this process", "a new process"), result.events, events)
                if difference:
                    raise RunFailed(f"{result.variant}, seed {result.seed} does not repeat: {difference}")


def _load_scenario(data: bytes) -> Scenario:
    return decode(data, Scenario)


def _run_seeds(options: SourceOptions, scenario: Scenario, seeds: Sequence[int]) -> list[bytes]:
    with options.open(scenario) as source:
        return [encode(execute_run(Program(scenario), seed, source).events) for seed in seeds]
