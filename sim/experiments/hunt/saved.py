"""Saves a failure as JSON, for the next hunt to try first, and as a recording, for `sim report`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sim.codec import encode
from sim.errors import BadInput
from sim.exchange.source import Source
from sim.experiments.hunt.plan_file import build_file_stem
from sim.experiments.hunt.result import Counterexample
from sim.experiments.hunt.runner import execute_quietly
from sim.experiments.hunt.trial import Trial
from sim.faults.plan import parse_plan
from sim.runtime.program import Program
from sim.scenario.spec import Scenario
from sim.storage import write_atomically
lazy from sim.recording.cassette import Cassette
lazy from sim.runtime.stored_runs import store_run


class _SavedFailure(msgspec.Struct):
    scenario: str
    variant: str
    seed: int
    faults: dict[str, Any]
    overrides: dict[str, Any]


def save_failure(
    failure: Counterexample,
    program: Program,
    cassette_path: Path | None,
    output_directory: Path,
    command: str | None = None,
) -> Path:
    """Write `failure` of `program` with its `command` in `output_directory`, and return the recording's path.

    `cassette_path` is the hunt's cassette, if it had one. Raise `OSError` or `SimError` if a write fails.
    """
    result = failure.result
    path = output_directory / f"{build_file_stem(failure)}-{result.digest[:8]}.jsonl"
    output_directory.mkdir(parents=True, exist_ok=True)
    fields = failure.to_json() | {"scenario": result.scenario.name, "command": command}
    write_atomically(path.with_suffix(".json"), msgspec.json.format(encode(fields)) + b"\n")
    path.unlink(missing_ok=True)
    if cassette_path:  # the run is not repeated, since a miss would then be a live call
        with Cassette.open(cassette_path) as original:
            with Cassette.open_for_writing(path, original.source, salt=original.salt) as recording:
                for call in original.iter_calls():
                    recording.add_call(call, durable=False)
            with Source(original.source, record=path, draws=failure.draws) as source:
                store_run(source, result)
    else:
        with Source(record=path, draws=failure.draws) as source:
            store_run(source, execute_quietly(program, result.scenario, failure.seed, source))
    return path


def load_saved_trials(scenario: Scenario, output_directory: Path) -> list[Trial]:
    """Return the trials of the failures of `scenario` in `output_directory`. Other files are ignored."""
    return list({encode(trial): trial for trial in _iter_trials(scenario, output_directory)}.values())


def _iter_trials(scenario: Scenario, output_directory: Path) -> Iterator[Trial]:
    for path in sorted(output_directory.glob("hunt-*.json")):
        with suppress(OSError, msgspec.DecodeError, BadInput):
            saved = msgspec.json.decode(path.read_bytes(), type=_SavedFailure)
            if (saved.scenario, saved.variant) == (scenario.name, scenario.variant):
                yield Trial(
                    saved.seed, _get_schedule(saved.overrides, scenario), *parse_plan(saved.faults, path)
                )


def _get_schedule(overrides: Mapping[str, Any], scenario: Scenario) -> Any:
    return overrides["schedule"] if overrides.get("schedule") in ("fifo", "random") else scenario.schedule
