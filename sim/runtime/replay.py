"""Executes the runs of a cassette again, and reports where they diverge from their recordings."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sim.codec import encode
from sim.exchange.source import Source
from sim.journal import find_first_difference
from sim.journal.events import Event
from sim.recording.cassette import Cassette
from sim.recording.redaction import REDACTED, redact_message
from sim.recording.versions import get_versions
from sim.runtime.program import Program
from sim.runtime.recorded_files import find_changed_files
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.stored_runs import StoredRun, locate_code
from sim.runtime.tracebacks import describe_error
lazy from sim.runtime.services.streams import Terminal

_MAX_EVENT_LENGTH = 2000


class Replayed(NamedTuple):
    result: RunResult
    divergence: str | None  # None if the run matches its recording
    changed_files: list[str]


def load_program(stored: StoredRun, cassette: Path) -> Program:
    """Return the program of the run `stored` in `cassette`, with the user's code as it is today."""
    return Program(locate_code(stored.result.scenario, cassette.parent))


def replay_runs(
    runs: Sequence[StoredRun], cassette: Path, terminal: Terminal | None = None
) -> Iterator[Replayed]:
    """Execute each of `runs` with the calls in `cassette`, and yield how it compares with its recording.

    `terminal` shows the output of services.
    """
    with Source(cassette=cassette) as source:
        source.keeps_calls = terminal is None
        for stored_run in runs:
            stored_run.configure_source(source)
            result = execute_run(load_program(stored_run, cassette), stored_run.line.seed, source, terminal)
            changed_files = find_changed_files(stored_run.line.code, result, cassette)
            yield Replayed(result, _describe_divergence(stored_run, result), changed_files)


def describe_truncation(path: Path) -> str | None:
    """Return a message if the cassette at `path` has lost its end, so that runs may be missing from it."""
    if not Cassette.open(path).is_truncated:
        return None
    return (
        f"{path} is truncated: its end is missing, so it may have lost runs. The file was cut short, or its "
        "recording was killed or is still in progress. Restore it, or repeat the recording command to complete it."
    )


def format_difference(names: tuple[str, str], first: Sequence[Event], second: Sequence[Event]) -> str | None:
    """Return the first event in which the journals `first` and `second`, with `names`, differ, or None."""
    index = find_first_difference(first, second)
    if index is None:
        return None
    lines = [f"event {index} is the first that differs:"]
    for name, events in zip(names, (first, second), strict=True):
        text = (
            redact_message(encode(events[index]).decode())
            if index < len(events)
            else "(the journal ends here)"
        )
        lines.append(f"  {name}: {text[:_MAX_EVENT_LENGTH]}{'...' * (len(text) > _MAX_EVENT_LENGTH)}")
    return "\n".join(lines)


def _describe_divergence(stored_run: StoredRun, result: RunResult) -> str | None:
    recorded_line = stored_run.line
    reasons = []
    if (result.error and type(result.error).__name__) != recorded_line.error:
        reasons.append(describe_error(result.error) if result.error else str(stored_run.result.error))
    if difference := format_difference(("recorded", "replayed"), stored_run.result.events, result.events):
        reasons.append(difference)
    elif result.digest != recorded_line.digest:
        reasons.append(f"the recorded digest is {recorded_line.digest}, and the replay's is {result.digest}")
    elif recorded_line.returned not in (None, result.returned):
        reasons.append(
            f"`main` returned {recorded_line.returned} in the recording, and {result.returned} in the replay"
        )
    if not reasons:
        return None
    if REDACTED.encode() in encode([result.scenario.settings, result.scenario.services]):
        reasons.append(
            f"a credential in its settings or command was not stored, so the replay got {REDACTED}"
        )
    versions = result.versions or get_versions()
    for name, version in recorded_line.versions.items():
        if versions.get(name) != version:
            reasons.append(
                f"{name} was {version} in the recording, and is {versions.get(name, 'not loaded')} here"
            )
    return "\n".join(reasons)
