"""`sim.hunt`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sim.errors import Inconclusive, SimError
from sim.experiments.hunt.junit import write_junit
from sim.experiments.hunt.options import DEFAULT_MAX_FAULTS, DEFAULT_RUNS, HuntOptions, parse_time_budget
from sim.experiments.hunt.result import Hunt
from sim.experiments.hunt.saved import load_saved_trials, save_failure
from sim.experiments.hunt.search import Search
from sim.runtime.api import PathName, build_program, to_optional_path
from sim.runtime.code import Function
from sim.runtime.result import Origin
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import ScenarioName


def hunt(
    scenario: ScenarioName | Function,
    *,
    variant: str | None = None,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    checks: Sequence[str] = (),
    kinds: Sequence[str] = (),
    max_faults: int = DEFAULT_MAX_FAULTS,
    keep_going: bool = False,
    faults: PathName | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    roles: Mapping[str, Function] | None = None,
    responder: Function | None = None,
    cassette: PathName | None = None,
    draws: int | None = None,
    effects: Literal["auto", "real"] = "auto",
    record: PathName | None = None,
    live: bool = False,
    strategy: Literal["systematic", "random"] = "systematic",
    time_budget: float | str | None = None,
    jobs: int | None = 1,
    cluster: str | None = None,
    strict_cassette: bool = False,
    out: PathName | None = None,
    junit: PathName | None = None,
) -> Hunt:
    """Search one `variant` of `scenario` for faults that fail a check or stop the run, and shrink each failure.

    Return a `Hunt`. In a test: `assert not sim.hunt(main).failures`. No model is paid unless `live`. `runs`,
    `seed`, `checks`, `kinds`, `max_faults`, `keep_going`, `effects`, `record`, `live`, `strategy`, `time_budget`,
    `jobs` (None for all cores), `cluster`, `strict_cassette`, `out` and `junit` are the command's options.
    Without the last two, no file is written.
    `scenario`, `faults`, `overrides`, `roles`, `responder`, `cassette` and `draws` are as for
    `sim.simulate`.

    Raise `Inconclusive` if no failure was found but some runs could not be judged, `CassetteMiss` if the
    fault-free run is not covered, and `BadInput` for an invalid argument. `Inconclusive`, and a
    `KeyboardInterrupt` or `GaveOut` that ends the search, have the `Hunt` so far as their `result`.
    """
    program = build_program(scenario, variant, faults, overrides, roles, responder)
    options = HuntOptions(
        runs,
        seed,
        _to_names(checks),
        _to_names(kinds),
        max_faults,
        keep_going,
        strategy,
        parse_time_budget(time_budget),
        jobs,
        cluster,
        strict_cassette,
    )
    source_options = SourceOptions(
        "anthropic" if live else "scripted",
        to_optional_path(record),
        to_optional_path(cassette),
        draws,
        effects=effects,
    )
    cassette_path = source_options.get_cassette_path(program.scenario)

    def get_result() -> Hunt:
        result = search.get_result()
        for index, failure in enumerate(result.failures):  # `sim.explain` reruns a result from its origin
            origin = Origin(program.replace_scenario(failure.result.scenario), cassette_path, failure.draws)
            result.failures[index] = replace(failure, result=replace(failure.result, origin=origin))
        return result

    with source_options.open(program.scenario) as source:
        search = Search(
            program, source, options, load_saved_trials(program.scenario, Path(out)) if out else ()
        )
        try:
            search.run()
        except (KeyboardInterrupt, SimError) as error:
            vars(error)["result"] = partial_result = get_result()
            for failure in partial_result.failures:
                error.add_note(f"The hunt had found: {failure}")
            raise
    result = get_result()
    if out:
        for failure in result.failures:
            save_failure(failure, program, cassette_path, Path(out))
    if junit:
        write_junit(Path(junit), program.scenario.name, [result], {})
    if result.inconclusive:
        inconclusive = Inconclusive("\n".join(["the hunt is inconclusive.", *result.describe_gaps()]))
        inconclusive.result = result
        raise inconclusive
    return result


def _to_names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
