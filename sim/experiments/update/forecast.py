"""Predicts the calls of an update offline, by answering each missing call with the one that it replaces."""

import io
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from sim.analysis.calls import iter_finished_calls
from sim.exchange.source import Source
from sim.journal.events import CallFinished, CallStarted, OutsideCall, RequestSent
from sim.llm.pricing import compute_call_cost
from sim.recording.call import Call, KeyedRequest
from sim.recording.miss import CassetteMiss
from sim.recording.similarity import UnpairedCalls
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.stored_runs import StoredRun

_MISSING = "missing/"  # starts the key of a substitute in the journal, which comes back from a forked run
_RESENT_STATUSES = ("http_", "stream_error")


@dataclass
class Forecast:
    """The keys of the calls that a cassette lacks, if each gets the reply of the call that it replaces."""

    model_calls: dict[str, float | None] = field(default_factory=dict)  # with the dollars of that reply
    dependent_calls: set[str] = field(default_factory=set)  # model calls that a new reply may change too
    reads: set[str] = field(default_factory=set)
    effects: set[str] = field(default_factory=set)
    stand_ins: set[str] = field(default_factory=set)  # effects that a `stand_in` answers
    misses: list[CassetteMiss] = field(
        default_factory=list
    )  # calls that replace none, so the rest is unknown

    @property
    def is_empty(self) -> bool:
        return not (self.model_calls or self.reads or self.effects or self.misses)


class _ForecastSource(Source):
    unused_calls: UnpairedCalls  # of the recorded run

    def find_call(self, key: str, revision: str | None = None) -> Call | None:
        if call := super().find_call(key, revision):
            self.unused_calls.pop_call(key)
        return call

    def find_substitute(self, keyed_request: KeyedRequest) -> Call | None:
        request = keyed_request.request
        if call := self.unused_calls.pop_most_similar(
            keyed_request.agent, request.endpoint, request.stored_body
        ):
            return replace(call, key=_MISSING + keyed_request.key)
        return None


def forecast_calls(
    path: Path, runs: Iterable[tuple[StoredRun, Program]], is_live: bool, uses_stand_ins: bool
) -> Forecast:
    """Return the calls that the cassette at `path` lacks, when each of `runs` executes its new program.

    With `is_live`, recorded errors are sent again. With `uses_stand_ins`, a `stand_in` answers a new effect.
    """
    forecast, output = Forecast(), io.StringIO()
    with _ForecastSource(cassette=path, stand_ins=uses_stand_ins) as source:
        for stored, program in runs:
            source.draws, source.salt_override = stored.line.draws, stored.line.salt
            source.unused_calls = UnpairedCalls(stored.list_calls())
            with redirect_stdout(output), redirect_stderr(output):
                result = execute_run(program, stored.line.seed, source)
            _add_model_calls(forecast, result, is_live)
            _add_tool_calls(forecast, result, source)
            if isinstance(result.error, CassetteMiss):
                forecast.misses.append(result.error)
    return forecast


def _add_model_calls(forecast: Forecast, result: RunResult, is_live: bool) -> None:
    for start, end in iter_finished_calls(result.events):
        is_resent = is_live and start.key and end.status.startswith(_RESENT_STATUSES)
        if (start.key.startswith(_MISSING) or start.is_scripted or is_resent) and not end.reused:
            forecast.model_calls[start.key] = compute_call_cost(start.model, end, result.scenario.prices)
    keys, has_new_reply = {}, False
    for event in result.events:
        match event:
            case CallStarted(call=number, key=key) if key:
                keys[number] = key
                if has_new_reply and not key.startswith(_MISSING):
                    forecast.dependent_calls.add(key)
            case CallFinished(call=number) if keys.get(number) in forecast.model_calls:
                has_new_reply = True
            case OutsideCall(key=key) if key.startswith(_MISSING):
                has_new_reply = True


def _add_tool_calls(forecast: Forecast, result: RunResult, source: Source) -> None:
    read_keys = {event.key for event in result.of(RequestSent) if not event.is_effect}
    for event in result.of(OutsideCall):
        if event.key.startswith(_MISSING):
            is_read = event.key.removeprefix(_MISSING) in read_keys
            (forecast.reads if is_read else forecast.effects).add(event.key)
        elif event.key and not source.find_call(event.key):
            forecast.stand_ins.add(event.key)
