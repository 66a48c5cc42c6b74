"""Reads a scenario file and applies overrides: variants, sweep axes and `--set`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim.bus.settings import PRESETS
from sim.codec import to_plain
from sim.config.characters import format_character_hint, is_invisible, to_ascii
from sim.config.files import SHIPPED_DIRECTORY, format_suggestion, locate_file, read_toml
from sim.config.keys import Table, get_nested, merge, nest
from sim.config.toml import parse_toml
from sim.config.validation import KeyPath, make_setting_error, validate
from sim.errors import BadInput
from sim.faults.plan import parse_plan, read_plan
from sim.scenario.services import MAIN, Service, find_service_error
from sim.scenario.spec import Scenario
from sim.world.loading import load_world
from sim.world.spec import load_playbook

# The keys of a scenario file. Any other top-level key is a setting of its topology.
CORE_KEYS = frozenset(Scenario.__struct_fields__) - {"variant", "candidates", "settings"}

_COMMAND_ORIGIN = "the command"
type ScenarioName = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]  # a sequence is a command


class Layer(NamedTuple):
    """A table of settings. Errors name its `origin` and its key path there, `under`."""

    table: Table
    origin: Path | str
    under: KeyPath = ()
    assignments: Mapping[str, Any] | None = None  # what `make_layer` was given


def make_layer(values: Mapping[str, Any], origin: Path | str, under: KeyPath = ()) -> Layer:
    """Return a layer of the dotted keys in `values`, with the files that they name loaded.

    Raise `BadInput`, naming the key path `under` in `origin`, if such a file is missing or invalid.
    """
    table: Table = {}
    for dotted_key, value in values.items():
        table = merge(table, nest(dotted_key.split("."), value))
    return _load_references(table, origin, under)._replace(assignments=values)


def parse_assignment(assignment: str, origin: str = "--set") -> Layer:
    """Return the layer for `assignment`, `KEY=VALUE` with TOML or bare text. Raise `BadInput` naming `origin`."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip() or any(map(is_invisible, key.strip())):
        name = re.split(r"[^\w.-]", key)[0]  # the rest may be a credential
        advice = f"write it as KEY=VALUE, such as bus.lease=10s. {format_character_hint(key)}"
        raise BadInput(f"--set {name}: {advice.rstrip()}")
    location = f"{origin}: {key.strip()}"
    if _is_toml_value(text) or _is_toml_value("".join(map(to_ascii, text))):
        value = parse_toml(f"value = {text}", location)["value"]  # a look-alike character is an error
    elif any(map(is_invisible, edges := text[:1] + text[-1:])):
        raise BadInput(f"{location}: invalid first or last character. {format_character_hint(edges)}")
    else:
        value = text
    return make_layer({key.strip(): value}, origin)


def _is_toml_value(text: str) -> bool:
    try:
        tomllib.loads(f"value = {text}")
    except ValueError, RecursionError:
        return False
    return True


class ScenarioFile:
    """An unresolved scenario with all of its variants."""

    def __init__(self, table: Table, origin: Path | str, name: str, descendants: Sequence[Path] = ()) -> None:
        self.origin = origin
        table = {"name": name, **table}
        variants = validate(table.pop("variants", {}), dict[str, Table], origin, ["variants"])
        self._base: list[Layer] = []
        self._variants: dict[str, list[Layer]] = {}
        if "extends" in table and isinstance(origin, Path):
            self._load_parent(validate(table.pop("extends"), str, origin, ["extends"]), origin, descendants)
        self._base.append(_load_references(table, origin))
        for variant, overrides in variants.items():
            self._variants.setdefault(variant, []).append(
                _load_references(overrides, origin, ["variants", variant])
            )

    def _load_parent(self, name: str, origin: Path, descendants: Sequence[Path]) -> None:
        descendants = [*descendants, origin.resolve()]
        try:
            path = locate_file(name, "scenario", origin.parent, "scenarios")
        except BadInput as error:
            raise make_setting_error(origin, ["extends"], str(error)) from None
        if path.resolve() in descendants:
            raise make_setting_error(
                origin, ["extends"], f"{path} would extend itself. Rename one of the files."
            )
        parent = ScenarioFile(read_toml(path), path, path.stem, descendants)
        self._base, self._variants = parent._base, parent._variants

    @classmethod
    def open(cls, name: ScenarioName) -> ScenarioFile:
        """Return the scenario at the path or shipped name `name`, or one whose service `main` is that command.

        Raise `BadInput` if it is missing or invalid.
        """
        if not isinstance(name, str | os.PathLike):
            command = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in name]
            return cls({"services": {MAIN: {"command": command}}}, _COMMAND_ORIGIN, _derive_name(command))
        path = locate_file(os.fspath(name), "scenario", Path(), "scenarios")
        if path.suffix == ".py":
            raise BadInput(f"{name} is a program, not a scenario. Put its command last: -- python {name}")
        return cls(read_toml(path), path, path.stem)

    @property
    def variants(self) -> list[str]:
        return list(self._variants) or ["default"]

    def get_layers(self, variant: str, overrides: Iterable[Layer] = ()) -> list[Layer]:
        """Return the layers of `variant`, then `overrides`. Raise `BadInput` if `variant` is unknown."""
        if variant not in self.variants:
            raise BadInput(
                f"{self.origin}: no variant `{variant}`. {format_suggestion(variant, self.variants)}"
            )
        return [*self._base, *self._variants.get(variant, ()), *overrides]

    def resolve(self, variant: str, overrides: Iterable[Layer] = ()) -> Scenario:
        """Return the scenario for `variant` with `overrides` applied. Raise `BadInput` if it is invalid."""
        layers = self.get_layers(variant, overrides)
        try:
            return replace(_build_scenario(layers), variant=variant)
        except BadInput:
            # Report the first layer that makes the settings invalid.
            for count in range(1, len(layers)):
                _build_scenario(layers[:count])
            raise


def _derive_name(command: Sequence[object]) -> str:
    """Return the name of the file, module or script that `command` runs."""
    for previous_word, word in pairwise(map(str, ["", *command])):
        if previous_word == "-c":
            break
        is_program = (
            previous_word == "-m" or word.endswith(".py") or (not previous_word and "python" not in word)
        )
        if is_program:
            return Path(word).name.removesuffix(".py")
    return "program"


def _build_scenario(layers: Sequence[Layer]) -> Scenario:
    table: Table = {}
    for layer in layers:
        table = merge(table, layer.table)
    _, origin, under, _ = layers[-1]
    plan = validate(table.pop("faults", {}), Table, origin, [*under, "faults"])
    faults, candidates = parse_plan(plan, origin, [*under, "faults"])
    core = {key: value for key, value in table.items() if key in CORE_KEYS}
    topology_settings = {key: value for key, value in table.items() if key not in CORE_KEYS}
    if services := validate(core.get("services", {}), dict[str, Service], origin, [*under, "services"]):
        if "topology" in core:
            raise make_setting_error(origin, [*under, "topology"], "give `topology` or `services`, not both.")
        for name in services:
            if message := find_service_error(name, services):
                raise make_setting_error(origin, [*under, "services", name], message)
    elif "topology" not in core:
        advice = 'Add a line like topology = "agents.py:main", or [services.main] with a command.'
        raise make_setting_error(origin, [], f"it names no topology. {advice}")
    if isinstance(investigator := core.get("investigator"), dict) and investigator.get("enabled") is True:
        core = merge(read_toml(SHIPPED_DIRECTORY / "scenarios" / "roles" / "investigator.toml"), core)
    if isinstance(bus := core.get("bus"), dict):
        core["bus"] = {**PRESETS.get(str(bus.get("preset")), {}), **bus}
    return replace(
        validate(core, Scenario, origin, under),
        faults=faults,
        candidates=candidates,
        settings=topology_settings,
    )


class _FileTable(dict[str, Any]):
    """A table loaded from its own file. It replaces the previous value instead of merging with it."""


def _load_references(table: Table, origin: Path | str, under: KeyPath = ()) -> Layer:
    """Return a layer of `table` with file names replaced by their content, and absolute code paths."""
    base = origin.parent if isinstance(origin, Path) else Path()

    def resolve_code_reference(reference: str) -> str:
        path, _, function = reference.rpartition(":")
        if not path.endswith(".py") or not function.isidentifier():
            raise BadInput(
                f'`{reference}` is not of the form "file.py:function". {format_character_hint(reference)}'.rstrip()
            )
        if not (base / path).is_file():
            siblings = (file.name for file in (base / path).parent.glob("*.py"))
            raise BadInput(f"no file {base / path}. {format_suggestion(Path(path).name, siblings)}")
        return f"{(base / path).resolve()}:{function}"

    readers = {
        ("faults",): lambda name: _FileTable(read_plan(name, base)),
        ("world",): lambda name: _FileTable(
            to_plain(load_world(locate_file(name, "world", base, "scenarios", "{}/world.toml")))
        ),
        ("scripted", "playbook"): lambda name: to_plain(
            load_playbook(locate_file(name, "playbook", base, "scenarios", "{}/playbook.toml"))
        ),
        ("topology",): lambda name: name if name.isidentifier() else resolve_code_reference(name),
        ("scripted", "responder"): resolve_code_reference,
        ("checks", "function"): resolve_code_reference,
    }
    if isinstance(table.get("roles"), dict):
        readers |= {("roles", role, "use"): resolve_code_reference for role in table["roles"]}
    for name, service in table["services"].items() if isinstance(table.get("services"), dict) else ():
        is_default_needed = (
            isinstance(origin, Path) or origin == _COMMAND_ORIGIN
        )  # `--set` keeps the directory
        if isinstance(service, dict) and "command" in service and is_default_needed:
            table = merge(nest(["services", name, "directory"], "."), table)
        readers["services", name, "directory"] = lambda directory: str((base / directory).resolve())
    for keys, read in readers.items():
        value = get_nested(table, keys)
        if not isinstance(value, str):
            continue
        try:
            value = read(value)
        except BadInput as error:
            raise make_setting_error(origin, [*under, *keys], str(error)) from None
        table = merge(table, nest(keys, value))
    return Layer(table, origin, under)
