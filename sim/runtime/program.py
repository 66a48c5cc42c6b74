"""A scenario together with its code, checked and ready to run any number of times."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from msgspec.structs import replace

from sim.codec import from_plain, to_plain
from sim.config.files import format_suggestion
from sim.config.validation import get_field_types, make_setting_error, validate
from sim.errors import BadInput, RunFailed, SimError
from sim.exchange.source import Source
from sim.llm.sdk_hooks import block_live_calls
from sim.recording.redaction import Redactor
from sim.runtime.code import Function, UserModules, load_shipped_topology
from sim.runtime.tracebacks import describe_error
from sim.scenario.loading import CORE_KEYS, Layer, ScenarioFile
from sim.scenario.spec import Scenario
lazy from sim.runtime.isolation.child import call_isolated
lazy from sim.runtime.isolation.import_observer import Import
lazy from sim.runtime.isolation.preload import add_imports, service_variables
lazy from sim.runtime.services.command import validate_service
lazy from sim.runtime.services.streams import Terminal
lazy from sim.runtime.user_files import find_leading_libraries
lazy from sim.servers import import_server

_load_shipped_topology = cache(load_shipped_topology)


async def _run_no_topology(run: object) -> None:
    """The topology of a scenario with services, which has no settings."""


class Code(NamedTuple):
    main: Function
    arguments: tuple[object, ...]  # the topology's typed settings, if it takes any
    roles: dict[str, Function]
    responder: Function | None
    check: Function | None


class Program:
    """The code of `scenario`. `layers` locate errors, and `functions` replace the references that name them.

    `file` is what `layers` came from.
    Raises `BadInput` for invalid settings, and `RunFailed` if the user's code raises on import.
    """

    def __init__(
        self,
        scenario: Scenario,
        layers: Sequence[Layer] = (),
        functions: Mapping[str, Function] | None = None,
        file: ScenarioFile | None = None,
    ) -> None:
        self.scenario = scenario
        self.functions = dict(functions or {})
        # With these two, a recorded run can be resolved again from the edited file.
        self.file_path = file.origin if file and isinstance(file.origin, Path) and not functions else None
        self.overrides = [dict(layer.assignments) for layer in layers if layer.assignments]
        self.has_user_code = scenario.has_user_code
        self._layers = layers or [Layer(scenario.settings, scenario.name)]
        self.has_user_files = bool(
            scenario.services or set(scenario.get_code_references()) - set(self.functions)
        )
        # A function that the caller passed may change the caller's objects, so it runs in the caller's process.
        self.is_forked = bool(scenario.services) or (
            self.has_user_files and scenario.reload_code and not self.functions and hasattr(os, "fork")
        )
        self._code: Code | None = None
        for service in scenario.services.values():
            validate_service(service)
            service_variables.update(service.env)
            if service.builtin:
                import_server(service.builtin)  # once, and not in each child
        if len(scenario.services) > 1:
            service_variables.add("HOSTNAME")
        if self.is_forked and not scenario.services:
            settings, self.files = self._inspect_code_in_child()
        else:
            settings, self.files = self._inspect_code()
        if settings is not None:
            # With its defaults written out, a stored scenario outlives a change to them.
            self.scenario = replace(scenario, settings=settings)

    def _inspect_code(self) -> tuple[Any, list[Path]]:
        """Load the code, and return the topology's validated settings and the files that were imported."""
        try:
            with block_live_calls(), UserModules() as modules:
                self._code = code = self._load_functions(modules)
        except SimError:
            raise
        except Exception as error:
            raise RunFailed(describe_error(error)) from error
        return to_plain(code.arguments[0]) if code.arguments else None, modules.files

    def _inspect_code_in_child(self) -> tuple[Any, list[Path]]:
        entries = [Path(reference.rpartition(":")[0]) for reference in self.scenario.get_code_references()]
        add_imports({name: Import({}) for entry in entries for name in find_leading_libraries(entry)})
        return call_isolated(lambda _: self._inspect_code(), Source(), Redactor(), Terminal())

    @classmethod
    def from_file(
        cls,
        file: ScenarioFile,
        variant: str,
        overrides: Iterable[Layer] = (),
        functions: Mapping[str, Function] | None = None,
    ) -> Program:
        """Return the program for `variant` of `file`, with `overrides` and `functions`."""
        overrides = list(overrides)
        return cls(file.resolve(variant, overrides), file.get_layers(variant, overrides), functions, file)

    def replace_scenario(self, scenario: Scenario) -> Program:
        """Return the same code with `scenario`, which may differ in its faults, bus settings or schedule."""
        changed_program = object.__new__(Program)
        vars(changed_program).update(vars(self), scenario=scenario)
        return changed_program

    def load_code(self, modules: UserModules) -> Code:
        """Return the functions for one run. User code is imported again through `modules`, to isolate runs."""
        if self._code is None or (self.files and self.scenario.reload_code):
            return self._load_functions(modules)
        return self._code

    def _load_functions(self, modules: UserModules) -> Code:
        def find_function(reference: str) -> Function:
            return self.functions.get(reference) or modules.load_function(reference)

        scenario = self.scenario
        main = (
            _run_no_topology
            if scenario.services
            else find_function(scenario.topology)
            if ":" in scenario.topology
            else _load_shipped_topology(scenario.topology)
        )
        return Code(
            main,
            self._build_settings(main),
            {name: find_function(role.use) for name, role in scenario.roles.items() if role.use},
            find_function(scenario.scripted.responder) if scenario.scripted.responder else None,
            find_function(scenario.checks.function) if scenario.checks.function else None,
        )

    def _build_settings(self, main: Function) -> tuple[object, ...]:
        """Top-level keys that are not the simulator's go to `main`'s second parameter, by its type."""
        parameters = list(inspect.signature(main).parameters)
        if not inspect.iscoroutinefunction(main) or not parameters:
            raise BadInput(f"{self.scenario.topology} must be written as `async def main(run: sim.Run)`.")
        settings_type: Any = get_type_hints(main).get(parameters[1], dict) if parameters[1:] else None
        settings = self.scenario.settings
        if settings_type is None or get_field_types(settings_type):
            field_types = get_field_types(settings_type)
            for key in (key for key in settings if key not in field_types):
                _, origin, key_path, _ = next(layer for layer in self._layers if key in layer.table)
                suggestion = format_suggestion(key, [*field_types, *sorted(CORE_KEYS), "variants", "extends"])
                raise make_setting_error(origin, [*key_path, key], f"unknown key. {suggestion}")
        if settings_type is None:
            return ()
        try:
            return (from_plain(settings, settings_type),)
        except ValueError:
            # Report the last layer that sets a wrong value.
            for key in (key for key in settings if key in get_field_types(settings_type)):
                _, origin, key_path, _ = next(layer for layer in reversed(self._layers) if key in layer.table)
                validate(settings[key], get_field_types(settings_type)[key], origin, [*key_path, key])
            return (validate(settings, settings_type, self._layers[0].origin),)
