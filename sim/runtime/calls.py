"""The external calls of a run as typed values."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from sim.codec import Json
from sim.duration import SECOND_NS
from sim.exchange.call_log import LoggedCall, RequestData
from sim.journal.events import CallFinished, Event, OutsideCall
from sim.llm.pricing import compute_call_cost
from sim.llm.providers.registry import find_provider
from sim.llm.settings import Price
from sim.llm.turns import parse_reply_body, parse_request
from sim.recording.call import OUTSIDE, Call, Chunk
lazy from sim.tools.process.encoding import decode_data

_PENDING = "pending"


class ToolRequest(msgspec.Struct, frozen=True):
    """A call of the tool `name` that a model asked for, whether or not the program then made it."""

    name: str
    arguments: Any  # the text, if it is not valid JSON
    id: str | None
    agent: str


class ModelCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call of the model `name`. `request` and `reply` are in its provider's format, without credentials."""

    name: str
    agent: str
    start: float  # in virtual seconds
    end: float | None  # None while it is in progress
    status: str  # the stop reason, what failed, or "pending"
    reply: Json | None
    text: str  # of the reply
    tool_requests: tuple[ToolRequest, ...]
    tokens: int
    cost: float | None  # in dollars; None if the model has no known price
    _request_data: RequestData

    @property
    def request(self) -> Json:
        """The body of the request, which is decoded on each access."""
        return self._request_data.decode_body()

    @property
    def prompt(self) -> str:
        """The text of the system prompt and of every turn in `request`, tool results included."""
        parts = [part for turn in parse_request(self.request)[0] for part in turn.parts]
        parts = [each for part in parts for each in (part.content if part.kind == "tool_result" else [part])]
        return "\n".join(part.content for part in parts if part.kind == "text")


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call that the program made, without credentials. `protocol` is "function", "mcp", "http" or "process"."""

    name: str
    protocol: str
    agent: str
    start: float  # in virtual seconds
    end: float | None  # None while it is in progress
    status: str  # "ok", "raised", "pending", an HTTP status, an exit code, or what failed
    arguments: Json
    result: Any


def select_calls(
    log: Sequence[LoggedCall],
    events: Sequence[Event],
    prices: Mapping[str, Price],
    kind: object,
    name: str,
) -> list[Any]:
    """Return the calls in `log` of `kind` whose names match `name`, in the run with `events` and `prices`.

    No `kind` selects model calls and tool calls. Raise `TypeError` for an invalid `kind`.
    """
    if kind not in (None, ModelCall, ToolCall, ToolRequest):
        raise TypeError(
            f"kind must be sim.ModelCall, sim.ToolCall or sim.ToolRequest, got {kind!r}. "
            "The name comes second: calls(sim.ToolCall, 'refund')."
        )
    calls: list[Any] = []
    for logged in log:
        end = None if logged.end_index is None else events[logged.end_index]
        if not find_provider(logged.endpoint):
            calls += [_build_tool_call(logged, end)] if kind in (None, ToolCall) else []
        elif kind is not ToolCall:
            call = _build_model_call(logged, end, prices)
            calls += call.tool_requests if kind is ToolRequest else [call]
    return [call for call in calls if _has_name(call, name)]


def _has_name(call: ModelCall | ToolCall | ToolRequest, pattern: str) -> bool:
    is_function = isinstance(call, ToolCall) and call.protocol == "function"
    names = (call.name, call.name.rpartition(".")[2]) if is_function else (call.name,)
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _get_common_fields(logged: LoggedCall, end: Event | None) -> Json:
    return {
        "name": logged.name,
        "agent": logged.agent,
        "start": logged.start_ns / SECOND_NS,
        "end": end and end.time_ns / SECOND_NS,
    }


def _build_model_call(logged: LoggedCall, end: Event | None, prices: Mapping[str, Price]) -> ModelCall:
    assert end is None or isinstance(end, CallFinished)
    reply = None if end and end.unheard else logged.reply
    parts = parse_reply_body(logged.endpoint, reply).parts if reply and logged.status == 200 else []
    return ModelCall(
        **_get_common_fields(logged, end),
        status=end.status if end else _PENDING,
        _request_data=logged.request_data,
        reply=reply,
        text="".join(part.content for part in parts if part.kind == "text"),
        tool_requests=tuple(
            ToolRequest(part.name, part.content, part.call_id, logged.agent)
            for part in parts
            if part.kind == "tool_call"
        ),
        tokens=end.tokens if end else 0,
        cost=compute_call_cost(logged.name, end, prices) if end and end.tokens else 0.0,
    )


def _build_tool_call(logged: LoggedCall, end: Event | None) -> ToolCall:
    assert end is None or isinstance(end, OutsideCall)
    return ToolCall(
        **_get_common_fields(logged, end),
        protocol="function" if logged.endpoint == OUTSIDE else logged.endpoint,
        status=(end.status or ("raised" if end.raised else "ok")) if end else _PENDING,
        arguments=get_tool_arguments(logged),
        result=get_tool_result(logged),
    )


def get_tool_arguments(call: Call | LoggedCall) -> Json:
    """Return the arguments of the function or MCP tool in `call`, or else its whole request."""
    match call.endpoint, call.request:
        case "outside", {"arguments": dict(arguments)}:
            return arguments
        case "mcp", {"method": method, "params": dict(params)}:
            return (params.get("arguments") or {}) if method == "tools/call" else params
    return call.request


def get_tool_result(call: Call | LoggedCall) -> Any:
    """Return the value, response body or output in the tool call `call`, or its error. None if it has no reply."""
    match call.endpoint, call.reply:
        case "outside", {"raised": {"classes": [[_, name], *_], "message": message}}:
            return f"{name}: {message}"
        case ("outside", {"value": value}) | ("mcp", {"result": value} | {"error": value}):
            return value
        case "http", {"body": str(body)}:
            with suppress(msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(body)
            return body
        case "http", {"base64": str(data)}:
            return b64decode(data)
        case "process", dict(reply):
            output = {name: _join_output(call.chunks or [], name) for name in ("stdout", "stderr")}
            return {name: value for name, value in reply.items() if name != "events_hash"} | output
    return call.reply


def _join_output(chunks: list[Chunk], stream_name: str) -> str:
    data = b"".join(decode_data(stream_name, event) for _, event in chunks)
    return data.decode(errors="replace")
