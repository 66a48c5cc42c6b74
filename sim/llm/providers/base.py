"""The interface between model calls and one provider's wire format."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

from sim.codec import Json
from sim.journal.events import Usage
from sim.net.messages import HttpRequest
from sim.recording.call import Call, Request
from sim.recording.redaction import Redactor

RAW_BODY = "$raw"  # the field of a stored reply that holds an error body which is not JSON
PING_EVENT: Json = {"type": "ping"}
END_EVENT: Json = {"type": "end"}  # ends a stored stream whose format has no last event in JSON
REFUSAL_TEXT = "I cannot help with that."

_DELTA_LENGTH = 40
# Some frameworks put earlier tool calls in the assistant's text, as JSON or as a Python literal.
_CALLED_TOOL = re.compile(r"""name\\?["']: ?\\?["']([^"'\\]+)""")
_TOO_LONG = re.compile(r"too long|exceed.*context|context.*exceed|token count.*exceeds", re.IGNORECASE)

# `preamble` carries no content, `last` ends a complete stream, and `error` ends a failed one.
type EventKind = Literal["ping", "preamble", "content", "last", "error"]


class UsageBound(NamedTuple):
    """The most that a request can be billed for. It is only an estimate unless `is_strict`.

    `assumed_limit` is the model's own limit on output tokens, if the request sets none.
    `unbounded_tools` are the server tools whose cost has no estimate, each with what would give it one.
    """

    usage: list[Usage]
    is_strict: bool
    assumed_limit: int | None = None
    unbounded_tools: Mapping[str, str] = frozendict()


class Provider:  # not an `ABC`, whose `isinstance` is slow; mypy checks the abstract methods
    """The adapter of one wire format. It keeps no state."""

    endpoints: tuple[str, ...]  # under which its calls are recorded
    key_variable: str  # the environment variable from which the provider's SDK reads its key

    @abstractmethod
    def parse_request(self, http: HttpRequest, redactor: Redactor | None) -> Request | None:
        """Return the POST `http` as a request that `redactor` has redacted, or None if it has another format.

        The body has a "model". Raise `ValueError` if `http` is for this provider, and invalid or unsupported.
        """

    def get_model(self, request: Request) -> str:
        """Return the name under which the price of the model in `request` is listed."""
        return str(request.body["model"])

    def is_stream(self, request: Request) -> bool:
        """Return True if `request` asks for a stream of events."""
        return bool(request.body.get("stream"))

    @abstractmethod
    def get_prompt_size(self, request: Request) -> int:
        """Return the bytes in `request`, with each attachment counted as the text that would cost as much."""

    @abstractmethod
    def estimate_usage(self, request: Request) -> UsageBound | None:
        """Return the most that `request` can be billed for, or None if it is free."""

    @abstractmethod
    def validate_reply(self, request: Request, reply: Json) -> None:
        """Raise `msgspec.ValidationError` unless `reply` is a successful reply to `request`."""

    @abstractmethod
    def get_usage(self, reply: Json) -> Usage:
        """Return the token counts at the top level of `reply`."""

    @abstractmethod
    def get_billed_usage(self, request: Request, reply: Json) -> list[Usage]:
        """Return each item that `reply` to `request` is billed for, each with the name of its price."""

    @abstractmethod
    def get_stop_reason(self, reply: Json) -> str:
        """Return why `reply` ended, in the journal's terms, which are those of the Messages API."""

    def get_status(self, call: Call) -> str:
        """Return the `status` of the `CallFinished` event for `call`."""
        if call.status != 200:
            is_too_long = call.status == 413 or (call.status == 400 and _TOO_LONG.search(str(call.reply)))
            return "prompt_too_long" if is_too_long else f"http_{call.status}"
        if call.chunks and self.classify_event(call.chunks[-1][1]) == "error":
            return "stream_error"
        return self.get_stop_reason(call.reply)

    def classify_event(self, event: Json) -> EventKind:
        """Return the role of `event` in its stream."""
        if event.get("error"):
            return "error"
        return "ping" if event == PING_EVENT else "last" if event == END_EVENT else "content"

    def build_fixed_reply(self, request: Request, input_tokens: int) -> Json:
        """Return the scripted reply to `request`, which has `input_tokens` and generates nothing."""
        raise NotImplementedError


class GenerativeProvider(Provider):
    """A format in which a model writes a reply, which a responder can script and a fault can corrupt."""

    overloaded_status = 503
    tool_id_prefix = "call_"

    # Live calls

    def build_live_fields(self, request: Request, url: str, output_limit: int | None) -> Json:
        """Return the fields that the budget adds when it sends `request` to `url`, such as `output_limit`."""
        return {}

    # The scripted model

    @abstractmethod
    def get_task(self, body: Json) -> str:
        """Return the text of the first user turn in `body`."""

    @abstractmethod
    def get_schema(self, body: Json) -> Json | None:
        """Return the JSON Schema that `body` requires of the reply, if any."""

    @abstractmethod
    def iter_request_errors(self, body: Json) -> Iterator[str]:
        """Yield a message for each rule that `body` violates. A malformed `body` may raise any exception."""

    def find_request_error(self, body: Json) -> str | None:
        """Return the message of the 400 with which the provider would reject `body`, or None."""
        try:
            return next(self.iter_request_errors(body), None)
        except KeyError as error:
            return f"A message lacks the required field {error}."
        except TypeError, AttributeError:
            return "A message has a field of the wrong type."

    @abstractmethod
    def get_tools(self, body: Json) -> dict[str, Json]:
        """Return by name the input schemas of the client's tools that a reply to `body` may call."""

    def list_called_tools(self, body: Json) -> list[str]:
        """Return the names of the tools that the model has called in the conversation in `body`."""
        turns = body.get("messages") or body.get("input") or body.get("contents")
        outputs = [
            turn
            for turn in (turns if isinstance(turns, list) else ())
            if (turn.get("role") or turn.get("type")) in ("assistant", "model", "function_call")
        ]
        return _CALLED_TOOL.findall(msgspec.json.encode(outputs).decode())

    @abstractmethod
    def get_forced_tools(self, body: Json) -> dict[str, Json]:
        """Return by name the input schemas of the tools in `body` of which the reply must call one."""

    @abstractmethod
    def get_output_limit(self, body: Json) -> int | None:
        """Return the limit that `body` sets on output tokens, if any."""

    @abstractmethod
    def build_reply(self, body: Json, blocks: list[Json], name: str, usage: Usage) -> Json:
        """Return the reply to `body` with the Messages `blocks`, an id made from `name`, and `usage`."""

    @abstractmethod
    def build_too_long_error(self, token_count: int, context_window: int) -> Json:
        """Return the body of the error for a prompt whose `token_count` exceeds `context_window`."""

    # Faults

    @abstractmethod
    def build_error(self, http_status: int, message: str) -> Json:
        """Return the body of an error response with `http_status` and `message`."""

    @abstractmethod
    def truncate_reply(self, reply: Json, fraction: float, is_at_limit: bool) -> Json:
        """Return `reply` with `fraction` of its last part. With `is_at_limit`, it reports the token limit."""

    @abstractmethod
    def refuse_reply(self, reply: Json) -> Json:
        """Return `reply` with a refusal in place of its content."""

    def allows_parallel_calls(self, body: Json) -> bool:
        """Return True if a reply to `body` may have several tool calls."""
        return True

    @abstractmethod
    def get_output_items(self, reply: Json) -> list[Json]:
        """Return the list inside `reply` that holds its tool calls, and possibly other items."""

    @abstractmethod
    def parse_tool_call(self, item: Json) -> Json | None:
        """Return the "name" and "input" of the output `item`, or None if it is no well-formed tool call."""

    @abstractmethod
    def update_tool_call(self, item: Json, block: Json, id_suffix: str = "") -> Json:
        """Return the tool call `item` with the "name" and "input" of `block`, and `id_suffix` after its ids."""

    # Streams

    @abstractmethod
    def iter_events(self, request: Request, reply: Json) -> Iterator[Json]:
        """Yield the events of a stream that carries `reply` to `request`."""

    @abstractmethod
    def assemble_stream(self, request: Request, events: list[Json]) -> Json:
        """Return the reply to `request` in `events`, which include the last. Raise `ValueError` if there is none."""

    def is_finished(self, events: list[Json]) -> bool:
        """Return True if a stream that the server closes after `events` is complete without a last event."""
        return False

    def is_visible(self, request: Request, event: Json) -> bool:
        """Return False if `event` was sent only because of `build_live_fields`, and not for `request`."""
        return True

    def get_last_event(self, call: Call) -> Json:
        """Return the last event of the streamed `call`, as the caller receives it."""
        assert call.chunks
        return call.chunks[-1][1]

    def decode_event(self, name: str, data: Json) -> Json:
        """Return the stored form of the server-sent event with `name` and `data`."""
        return data or PING_EVENT

    def encode_event(self, event: Json) -> bytes:
        """Return `event` as a server-sent event."""
        return b"event: %b\ndata: %b\n\n" % (str(event["type"]).encode(), msgspec.json.encode(event))


def split_text(text: str) -> list[str]:
    """Return `text` in the pieces that a generated stream sends."""
    return [text[offset : offset + _DELTA_LENGTH] for offset in range(0, len(text), _DELTA_LENGTH)]


def truncate_text(text: str, fraction: float) -> str:
    """Return the first `fraction` of `text`."""
    return text[: int(len(text) * fraction)]
