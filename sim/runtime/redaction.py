"""Removes credentials from what a run stores: its journal, its scenario and its return value."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from sim.codec import encode, hash_bytes, to_json, to_plain
from sim.journal.events import CallStarted, Event
from sim.recording.redaction import Redactor
from sim.scenario.spec import Scenario
from sim.text import to_storable_text
lazy from sim.runtime.services.portability import redact_service

_MAX_RETURN_VALUE_BYTES = 200
_MAX_DESCRIBED_DEPTH = 6
_BATCH_SIZE = 4096


def redact_events(events: list[Event], redactor: Redactor, by_name: bool) -> list[Event]:
    """Redact `events` in place, and return them. Unless `by_name`, only the values in `redactor` are found."""
    if by_name:
        # The `key` of a model call is a hash, but would match by name in every call.
        _redact_candidates(events, redactor.may_contain_secret, redactor.redact, skipped_type=CallStarted)
    if by_name or redactor.secrets:  # a value that was found under its name may also occur in earlier events
        _redact_candidates(events, redactor.contains_known_secret, redactor.redact_values)
    return events


def _redact_candidates(
    events: list[Event],
    is_candidate: Callable[[bytes], bool],
    redact: Callable[[object], object],
    skipped_type: type[Event] | None = None,
) -> None:
    for start in range(0, len(events), _BATCH_SIZE):
        if not is_candidate(encode(batch := events[start : start + _BATCH_SIZE])):
            continue
        for index, event in enumerate(batch, start):
            if type(event) is not skipped_type and is_candidate(data := encode(event)):
                fields = msgspec.json.decode(data)
                if (redacted_fields := redact(fields)) != fields:
                    events[index] = msgspec.convert(redacted_fields, type(event))


def encode_scenario(scenario: Scenario) -> bytes:
    """Return the JSON of `scenario` without credentials."""
    redactor = Redactor()
    services = {name: redact_service(service, redactor) for name, service in scenario.services.items()}
    tables = to_plain(replace(scenario, services=services))
    # The secrets in a world's files are the subject of its study, and a replay must find the same ones.
    world_tables = Redactor().redact_values(
        {name: tables[name] for name in ("world", "scripted", "services")}
    )
    return encode(redactor.redact(tables | dict.fromkeys(world_tables)) | world_tables)


def encode_return_value(value: object, redactor: Redactor) -> str:
    """Return a short text that identifies `value`, after `redactor` has removed its credentials."""
    data = to_json(redactor.redact(_describe_value(value, _MAX_DESCRIBED_DEPTH)))
    return (
        data.decode() if len(data) <= _MAX_RETURN_VALUE_BYTES else f"a value with the hash {hash_bytes(data)}"
    )


def _describe_value(value: object, depth: int) -> object:
    """A `repr` may contain an address, so an object is described by its class and public attributes."""
    with suppress(TypeError, ValueError, RecursionError):
        return msgspec.json.decode(to_json(value))
    match value:
        case str():
            return to_storable_text(value)
        case _ if depth == 0:
            return type(value).__qualname__
        case set() | frozenset():
            return sorted(str(_describe_value(item, depth - 1)) for item in value)
        case list() | tuple():
            return [_describe_value(item, depth - 1) for item in value]
        case dict():
            return {
                str(_describe_value(key, depth - 1)): _describe_value(item, depth - 1)
                for key, item in value.items()
            }
    attributes = {
        name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")
    }
    return {type(value).__qualname__: _describe_value(attributes, depth - 1)}
