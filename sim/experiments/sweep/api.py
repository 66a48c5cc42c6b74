"""`sim.sweep`: the Python entry point for sweeps."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from sim.errors import BadInput
from sim.experiments.sweep.assignments import format_assignment
from sim.experiments.sweep.driver import WorkerOptions, run_sweep
from sim.experiments.sweep.matrix import Matrix
from sim.experiments.sweep.planning import SweepRequest, plan_sweep
from sim.experiments.sweep.reading import PathName
from sim.experiments.sweep.seeds import parse_seeds
from sim.experiments.sweep.summary import Summary
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import ScenarioName


def sweep(
    scenario: ScenarioName,
    *,
    out: PathName,
    seeds: str | int | Iterable[int] = "1-10",
    matrix: PathName | Mapping[str, Any] | None = None,
    variants: str | Sequence[str] = (),
    faults: PathName | None = None,
    overrides: Mapping[str, Any] | None = None,
    predictions: PathName | None = None,
    model: Literal["scripted", "anthropic"] = "scripted",
    record: PathName | None = None,
    cassette: PathName | None = None,
    draws: int | None = None,
    effects: Literal["auto", "real"] = "auto",
    live: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Summary:
    """Run or resume a sweep of `scenario`, a file or a command, in the directory `out`, and return its summary.

    `matrix` is a file name or its tables, and `overrides` maps dotted keys to values, as `--set` does. `seeds`,
    `variants`, `faults`, `predictions`, `model`, `record`, `cassette`, `draws`, `effects`, `live`, `jobs` and
    `cluster` are the options of `sim sweep`. Runs that raise or miss the cassette are counted: see `Summary.ok`.

    Raises `BadInput` for invalid input or if `out` holds a different sweep, and `GaveOut` if the provider,
    the budget, the cluster or the disk fails.
    """
    if callable(scenario) or isinstance(faults, Mapping):
        raise BadInput(
            "a sweep runs in other processes, so its scenario and its fault plan must be files. "
            'The smallest scenario is the line: topology = "agents.py:main"'
        )
    source_options = SourceOptions(
        "anthropic" if live else model,
        Path(record) if record else None,
        Path(cassette) if cassette else None,
        draws,
        effects=effects,
    )
    worker_options = WorkerOptions(jobs, cluster)
    worker_options.validate(source_options)
    request = SweepRequest(
        os.fspath(scenario)
        if isinstance(scenario, str | os.PathLike)
        else [os.fspath(word) for word in scenario],
        parse_seeds(seeds),
        Matrix.open(matrix) if isinstance(matrix, str | os.PathLike) else Matrix(matrix or {}, "matrix="),
        [variants] if isinstance(variants, str) else variants,
        os.fspath(faults) if faults else None,
        [format_assignment(key, value) for key, value in (overrides or {}).items()],
        source_options,
        os.fspath(predictions) if predictions else None,
    )
    return run_sweep(plan_sweep(request), Path(out), worker_options)
