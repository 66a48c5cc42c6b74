"""Running and replaying from Python."""

import inspect
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sim.errors import BadInput, RunFailed
from sim.runtime.code import Function
from sim.runtime.program import Program
from sim.runtime.result import Origin, RunResult
from sim.runtime.runner import FileOptions, execute_run
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import Layer, ScenarioFile, ScenarioName, make_layer
lazy from sim.runtime.replay import describe_truncation, replay_runs
lazy from sim.runtime.stored_runs import read_runs, store_run

PathName = str | os.PathLike[str]


def simulate(
    scenario: ScenarioName | Function,
    *,
    seed: int = 0,
    variant: str | None = None,
    faults: PathName | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    roles: Mapping[str, Function] | None = None,
    responder: Function | None = None,
    model: Literal["scripted", "anthropic"] = "scripted",
    record: PathName | None = None,
    cassette: PathName | None = None,
    draws: int | None = None,
    effects: Literal["auto", "real"] = "auto",
    live: bool = False,
    save_files: PathName | None = None,
) -> RunResult:
    """Run `variant` of `scenario` with `seed`.

    `scenario` is a file, a shipped name, an `async def main(run)`, or a command such as `["python", "app.py"]`.
    `faults` is the name or the tables of a plan, and `overrides` are as for `--set`: `{"bus.lease": "10s"}`.
    `roles` replace a role's model call with `function(run, task)`, and `responder` scripts SDK calls.
    `model`, `record`, `cassette`, `draws`, `effects`, `live` and `save_files` are the command-line options.

    Return the result, in which a failed check makes `ok` false. Raise whatever stopped the run early.
    """
    program = build_program(scenario, variant, faults, overrides, roles, responder)
    options = SourceOptions(
        "anthropic" if live else model,
        to_optional_path(record),
        to_optional_path(cassette),
        draws,
        effects=effects,
    )
    with options.open(program.scenario, is_single_run=True) as source:
        result = execute_run(program, seed, source, files=FileOptions(to_optional_path(save_files)))
        if source.records:
            store_run(source, result, program)
    if result.error:
        raise result.error
    return replace(result, origin=Origin(program, options.get_cassette_path(program.scenario), draws))


def build_program(
    scenario: ScenarioName | Function,
    variant: str | None,
    faults: PathName | Mapping[str, Any] | None,
    overrides: Mapping[str, Any] | None,
    roles: Mapping[str, Function] | None,
    responder: Function | None,
) -> Program:
    """Return the program that `simulate` runs for these arguments. Raise `BadInput` for an invalid one."""
    functions: dict[str, Function] = {}

    def register_function(function: Function) -> str:
        file = Path(inspect.getfile(function)).resolve() if inspect.isroutine(function) else "unknown.py"
        reference = f"{file}:{getattr(function, '__qualname__', 'function')}"
        while functions.setdefault(reference, function) is not function:
            reference += "_"
        return reference

    code: dict[str, Any] = {
        "roles": {role: {"use": register_function(use)} for role, use in (roles or {}).items()}
    }
    if responder:
        code["scripted"] = {"responder": register_function(responder)}
    if callable(scenario):
        file = ScenarioFile({"topology": "given"}, "simulate()", getattr(scenario, "__name__", "main"))
        code["topology"] = register_function(scenario)
    else:
        file = ScenarioFile.open(scenario)
    if variant is None and len(file.variants) > 1:
        raise BadInput(
            f"{file.origin} has several variants. Pass variant= one of: {', '.join(file.variants)}."
        )

    layers = []
    if isinstance(faults, Mapping):
        layers += [make_layer({"faults": "none"}, "faults="), make_layer({"faults": dict(faults)}, "faults=")]
    elif faults is not None:
        layers.append(make_layer({"faults": os.fspath(faults)}, "faults="))
    layers += [make_layer(overrides or {}, "overrides="), Layer(code, "simulate()")]
    program = Program.from_file(file, variant or file.variants[0], layers, functions)
    if program.has_user_code:
        _warn_about_hash_seed()
    return program


def replay(cassette: PathName) -> list[RunResult]:
    """Replay every run in `cassette`, and return the results. Raise `RunFailed` unless each one matches."""
    runs = read_runs(path := Path(cassette))
    if truncation := describe_truncation(path):
        raise RunFailed(truncation)
    if any(run.result.scenario.has_user_code for run in runs):
        _warn_about_hash_seed()
    results = []
    for replayed_run in replay_runs(runs, path):
        if replayed_run.divergence:
            change_notes = "".join(
                f"\n{name} has changed since the recording" for name in replayed_run.changed_files
            )
            raise RunFailed(f"{cassette}: {replayed_run.divergence}{change_notes}")
        results.append(replayed_run.result)
    return results


def to_optional_path(name: PathName | None) -> Path | None:
    """Return `name` as a path, or None."""
    return None if name is None else Path(name)


def _warn_about_hash_seed() -> None:
    """The command line restarts itself with a fixed hash seed, which a library call cannot do."""
    if sys.flags.hash_randomization:
        warnings.warn(
            "PYTHONHASHSEED is not 0, so the order of a set of strings is not repeatable between processes, and "
            "neither is a run that depends on it. Start Python with PYTHONHASHSEED=0, as the `sim` command does.",
            RuntimeWarning,
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
