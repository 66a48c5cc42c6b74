"""Runs as a cassette stores them, with the user's code identified by a relative path and a hash."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sim.codec import decode, encode, to_plain
from sim.config.files import SHIPPED_DIRECTORY, format_suggestion
from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.journal.events import AnyEvent
from sim.recording.call import Call
from sim.recording.cassette import FORMAT_VERSION, Cassette, RunLine, compute_run_id
from sim.recording.directories import Directories
from sim.recording.miss import CassetteMiss
from sim.recording.redaction import Redactor
from sim.recording.versions import get_versions
from sim.runtime.program import Program
from sim.runtime.recorded_files import hash_run_files
from sim.runtime.redaction import encode_scenario
from sim.runtime.result import RunResult
from sim.scenario.services import Service
from sim.scenario.spec import Scenario
lazy from sim.runtime.services.command import Command, validate_service
lazy from sim.runtime.services.portability import make_portable

_IDENTITY_KEYS = ("name", "variant", "topology", "faults", "schedule", "services")


class StoredRun(NamedTuple):
    result: RunResult  # with the recorded journal
    line: RunLine
    line_number: int  # its calls come before this line
    cassette: Cassette

    def find_call(self, key: str) -> Call | None:
        """Return the call that answered `key` in this run."""
        return self.cassette.find_call(key, before=self.line_number)

    def list_calls(self) -> list[Call]:
        """Return the recorded calls of this run, in the order of its journal."""
        keys = dict.fromkeys(getattr(event, "key", "") for event in self.result.events)
        return list(filter(None, map(self.find_call, keys)))

    def configure_source(self, source: Source) -> None:
        """Make `source` answer as it did when this run was recorded."""
        source.draws, source.before = self.line.draws, self.line_number
        source.salt_override, source.format_version = self.line.salt, self.line.format
        source.key_variables = list(self.line.key_variables)


def store_run(
    source: Source, result: RunResult, program: Program | None = None, replaced: RunLine | None = None
) -> bool:
    """Append `result` to the cassette that `source` records to, if any. Return False if nothing was appended.

    It supersedes the run `replaced`, or else its older recordings. `program` names its scenario file.
    """
    cassette = source.cassette
    if not (source.records and cassette) or isinstance(result.error, CassetteMiss):
        return False
    run = RunLine(
        scenario=msgspec.Raw(encode_scenario(relocate_scenario(result.scenario, to_portable_path))),
        seed=result.seed,
        draws=source.draws,
        digest=result.digest,
        journal=msgspec.Raw(encode(result.events)),
        code=hash_run_files(result, to_portable_path),
        versions=result.versions or get_versions(),
        error=type(result.error).__name__ if result.error else None,
        format=FORMAT_VERSION,
        salt=source.salt,
        returned=result.returned,
        key_variables=result.key_variables,
    )
    if program and program.file_path:
        run.scenario_file = to_portable_path(str(program.file_path.resolve()))
        run.overrides = Directories.for_project(Path.cwd()).hider.replace(
            Redactor().redact(to_plain(program.overrides))
        )
    older = [
        (number, old)
        for number, old in cassette.iter_runs(seed=run.seed)
        if (compute_run_id(old) == compute_run_id(replaced) if replaced else _is_superseded(old, run))
    ]
    # After an edit, a run with the same settings is the one to replace. Those with other settings stay.
    older = [(number, old) for number, old in older if _has_same_settings(old, run)] or older
    # An equal run is stored again only if it needs calls that were appended after it.
    is_new = not any(
        _has_same_outcome(old, run) and number > _get_last_call_line(cassette, result)
        for number, old in older
    ) or bool(replaced and decode(replaced.scenario, Scenario) != decode(run.scenario, Scenario))
    if is_new:
        run.supersedes = tuple(compute_run_id(old) for _, old in older)
        cassette.add_run(run)
    source.unstored_run_count -= 1
    return is_new


def _is_superseded(old_line: RunLine, new_line: RunLine) -> bool:
    """Other code may have other settings, so then only the keys that name the run are compared."""
    old_tables, new_tables = msgspec.json.decode(old_line.scenario), msgspec.json.decode(new_line.scenario)
    keys = _IDENTITY_KEYS if old_line.code != new_line.code else old_tables.keys() - {"budget"}
    old_tables.setdefault("services", {})  # format 1 has none
    return old_line.draws == new_line.draws and all(
        old_tables.get(key) == new_tables.get(key) for key in keys
    )


def _has_same_settings(old_line: RunLine, new_line: RunLine) -> bool:
    old_settings, new_settings = (
        msgspec.json.decode(run.scenario).get("settings", {}) for run in (old_line, new_line)
    )
    return all(old_settings[key] == new_settings[key] for key in old_settings.keys() & new_settings.keys())


def _has_same_outcome(old_line: RunLine, new_line: RunLine) -> bool:
    is_equal = (old_line.digest, old_line.error, old_line.code, old_line.salt) == (
        new_line.digest,
        new_line.error,
        new_line.code,
        new_line.salt,
    )
    return is_equal and (old_line.returned or "null") == new_line.returned


def _get_last_call_line(cassette: Cassette, result: RunResult) -> int:
    calls = (cassette.find_call(key) for event in result.events if (key := getattr(event, "key", None)))
    return max((call.line_number for call in calls if call), default=0)


def iter_stored_runs(cassette: Cassette) -> Iterator[StoredRun]:
    """Yield the current runs of `cassette`. Raise `BadInput` for a damaged one."""
    for number, (line_number, line) in enumerate(cassette.iter_runs(), 1):
        try:
            scenario, events = decode(line.scenario, Scenario), decode(line.journal, list[AnyEvent])
        except (msgspec.DecodeError, RecursionError) as damage:
            message = (
                f"{cassette.path}: run {number} is damaged: {damage}. Restore the file, or record again."
            )
            raise BadInput(message) from None
        error = RunFailed(f"the recorded run ended with {line.error}") if line.error else None
        yield StoredRun(
            RunResult(scenario, line.seed, cassette.label, events, error=error), line, line_number, cassette
        )


def read_runs(path: Path, variants: Collection[str] = ()) -> list[StoredRun]:
    """Return the runs in the cassette at `path`, or only those of `variants`. Raise `BadInput` if there is none."""
    cassette = Cassette.open(path)
    runs = list(iter_stored_runs(cassette))
    if not runs:
        raise BadInput(
            f"{path} holds no finished run, only calls{' (it is truncated)' * cassette.is_truncated}. Run the "
            f"scenario with --record {path} to add one: the calls that it holds are not paid for again."
        )
    stored_variants = dict.fromkeys(run.result.variant for run in runs)
    for variant in variants:
        if variant not in stored_variants:
            suggestion = format_suggestion(variant, stored_variants)
            raise BadInput(f"{path} holds no run of the variant `{variant}`. {suggestion}")
    return [run for run in runs if not variants or run.result.variant in variants]


def to_portable_path(file: str) -> str:
    """Return a name for the code `file` that reveals no directory of this machine."""
    path, shipped_directory, working_directory = Path(file), SHIPPED_DIRECTORY.resolve(), Path.cwd().resolve()
    if path.is_relative_to(shipped_directory / "scenarios"):
        return path.relative_to(shipped_directory).as_posix()
    return (
        path.relative_to(working_directory).as_posix()
        if path.is_relative_to(working_directory)
        else path.name
    )


def relocate_scenario(scenario: Scenario, map_path: Callable[[str], str]) -> Scenario:
    """Return `scenario` with `map_path` applied to its code paths, and no other path to a service's directory."""
    services = {name: make_portable(service) for name, service in scenario.services.items()}
    return replace(scenario, services=services).map_code_paths(map_path)


def locate_code(scenario: Scenario, directory: Path, base: str = "") -> Scenario:
    """Return the stored `scenario` with absolute code paths, for a cassette or sweep in `directory`.

    Its paths are relative to `base`. Raise `BadInput` as `find_code` does.
    """
    located_scenario = replace(scenario, services={}).map_code_paths(
        lambda name: str(find_code(str(Path(base, name)), directory))
    )
    services = {
        name: service
        if service.builtin
        else replace(
            service, directory=str(_find_directory(service, Path(base, service.directory), directory))
        )
        for name, service in scenario.services.items()
    }
    return replace(located_scenario, services=services)


def _find_directory(service: Service, name: Path, directory: Path) -> Path:
    roots = Path.cwd().resolve(), SHIPPED_DIRECTORY.resolve() / "scenarios"
    command = Command.parse(service.command)
    for candidate in (roots[0] / name, directory / name, directory, roots[0], SHIPPED_DIRECTORY / name):
        path = candidate.resolve()
        if path.is_dir() and any(map(path.is_relative_to, roots)):
            with suppress(BadInput):
                validate_service(replace(service, directory=str(path)))
                return path
    raise BadInput(
        f"the recording runs {command.target}, which is not inside the working directory. "
        "Code is loaded from nowhere else: change to the directory that contains it."
    )


def find_code(name: str, directory: Path, suffix: str = ".py") -> Path:
    """Return the file with `suffix` that `name` refers to in a cassette or sweep in `directory`.

    The file will be executed, so raise `BadInput` unless it is shipped or inside the working directory.
    """
    roots = Path.cwd().resolve(), SHIPPED_DIRECTORY.resolve() / "scenarios"
    base_name = Path(name).name
    for candidate in (
        roots[0] / name,
        directory / name,
        directory / base_name,
        roots[0] / base_name,
        SHIPPED_DIRECTORY / name,
    ):
        path = candidate.resolve()
        if path.suffix == suffix and any(map(path.is_relative_to, roots)) and path.is_file():
            return path
    raise BadInput(
        f"the recording runs code from {name}, which is not inside the working directory. "
        "Code is loaded from nowhere else: change to the directory that contains it."
    )
