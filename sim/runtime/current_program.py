"""Rebuilds a recorded run's program from today's files, since prompts are in scenario files as well as in code."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from sim.codec import to_plain
from sim.config.keys import merge
from sim.config.validation import validate
from sim.errors import BadInput
from sim.recording.directories import Directories
from sim.runtime.program import Program
from sim.runtime.stored_runs import StoredRun, find_code, locate_code, relocate_scenario, to_portable_path
from sim.scenario.loading import CORE_KEYS, Layer, ScenarioFile, make_layer
from sim.scenario.services import MAIN
from sim.scenario.spec import Scenario


def load_current_program(
    stored: StoredRun,
    cassette: Path,
    scenario_name: str | None,
    overrides: Sequence[Layer],
    report: Callable[[str], None],
) -> Program:
    """Return today's program for the run `stored` in `cassette`, with `overrides`.

    `scenario_name` replaces the scenario file that the run names. `report(message)` says what is used if it
    names none. Raise `BadInput` if a file is missing or invalid, and `RunFailed` if code raises on import.
    """
    recorded = stored.result.scenario
    if scenario_name is None and stored.line.scenario_file is None:
        scenario = _refresh_prompts(locate_code(recorded, cassette.parent), cassette, report)
        return Program(apply_overrides(scenario, overrides))
    file = ScenarioFile.open(scenario_name or _find_scenario_file(stored.line.scenario_file or "", cassette))
    directories = Directories.for_project(Path.cwd())
    layers = [
        make_layer(directories.expander.replace(each), f"{cassette}: overrides")
        for each in stored.line.overrides
    ]
    layers += overrides
    scenario = file.resolve(recorded.variant, layers)
    if stored.line.scenario_file is None:  # the recording may have used --faults, or come from a hunt
        faults = {"faults": recorded.faults, "candidates": recorded.candidates, "schedule": recorded.schedule}
        scenario = replace(scenario, **faults)
    if (main := scenario.services.get(MAIN)) and main.stdin is None and (old := recorded.services.get(MAIN)):
        main = replace(main, stdin=old.stdin, stdin_encoding=old.stdin_encoding)
        scenario = replace(scenario, services=scenario.services | {MAIN: main})
    if scenario_name is None:  # as in a replay, a cassette can name no code outside the working directory
        scenario = locate_code(relocate_scenario(scenario, to_portable_path), cassette.parent)
    # The file alone does not repeat a run whose faults came from the recording.
    is_repeatable = scenario.faults == file.resolve(recorded.variant, layers).faults
    return Program(scenario, file.get_layers(recorded.variant, layers), file=file if is_repeatable else None)


def apply_overrides(scenario: Scenario, overrides: Sequence[Layer]) -> Scenario:
    """Return the resolved `scenario` with `overrides`. Raise `BadInput` for an invalid one."""
    for layer in overrides:
        core = {key: value for key, value in layer.table.items() if key in CORE_KEYS}
        settings = {key: value for key, value in layer.table.items() if key not in CORE_KEYS}
        scenario = validate(merge(to_plain(scenario), core | {"settings": settings}), Scenario, layer.origin)
    return scenario


def _find_scenario_file(name: str, cassette: Path) -> Path:
    try:
        return find_code(name, cassette.parent, suffix=Path(name).suffix)
    except BadInput:
        raise BadInput(
            f"{cassette} was recorded from {name}, which is not inside the working directory. "
            "Change to the directory that contains it, or pass --scenario FILE."
        ) from None


def _refresh_prompts(scenario: Scenario, cassette: Path, report: Callable[[str], None]) -> Scenario:
    """Any other difference from the file may be a `--set` of the recording, which format 1 does not store."""
    if not scenario.roles:
        return scenario
    summary = f"{cassette} does not name the scenario file of {scenario.name}, so its stored settings apply"
    advice = "--scenario FILE takes every setting from a file."
    for name in (f"{scenario.name}.toml", "scenario.toml", f"scenarios/{scenario.name}.toml"):
        with suppress(BadInput):
            path = _find_scenario_file(name, cassette)
            if (current := ScenarioFile.open(path).resolve(scenario.variant)).name == scenario.name:
                report(f"{summary}, with the prompts in {to_portable_path(str(path))}. {advice}")
                roles = {
                    name: replace(role, prompt=current.roles.get(name, role).prompt)
                    for name, role in scenario.roles.items()
                }
                return replace(scenario, roles=roles)
    report(f"{summary}, prompts included. {advice}")
    return scenario
