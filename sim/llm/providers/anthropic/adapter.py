"""The adapters for the Messages API."""

import os
from collections.abc import Iterator

import msgspec

from sim.codec import Json
from sim.journal.events import Usage
from sim.llm.providers.anthropic import messages, stream, usage, validation
from sim.llm.providers.anthropic.messages import COUNT_TOKENS, MESSAGES, MessageShape, RequestShape
from sim.llm.providers.base import EventKind, GenerativeProvider, Provider, UsageBound, truncate_text
from sim.net.messages import HttpRequest
from sim.recording.call import Request
from sim.recording.redaction import Redactor

_ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}
_EVENT_KINDS: dict[str, EventKind] = {
    "ping": "ping",
    "message_start": "preamble",
    "content_block_start": "preamble",
    "message_stop": "last",
    "error": "error",
}


class _AnthropicProvider(Provider):
    key_variable = "ANTHROPIC_API_KEY"

    def parse_request(self, http: HttpRequest, redactor: Redactor | None) -> Request | None:
        [endpoint] = self.endpoints
        if not http.url.partition("?")[0].endswith(endpoint):
            return None
        try:
            body = msgspec.json.decode(http.content, type=dict)
            msgspec.convert(body, RequestShape)
        except msgspec.DecodeError as error:
            if "anthropic-version" not in http.headers:
                return None  # other APIs use this path to send an SMS or an email
            raise ValueError(f"a request to {endpoint} is not one that the API accepts: {error}") from None
        if body.get("thread"):
            raise ValueError(
                "a message `thread` is not supported in a simulation. Send the whole conversation."
            )
        if not body.get("stream"):
            body.pop("stream", None)
        betas = {name.strip() for name in http.headers.get("anthropic-beta", "").split(",")}
        return Request(endpoint, body, tuple(sorted(betas - {""})), redactor)

    def get_model(self, request: Request) -> str:
        return usage.get_model(request.body)

    def get_prompt_size(self, request: Request) -> int:
        return messages.get_prompt_size(request)

    def get_usage(self, reply: Json) -> Usage:
        return usage.read_usage(reply.get("usage") or {})

    def get_billed_usage(self, request: Request, reply: Json) -> list[Usage]:
        return usage.get_billed_usage(request, reply)


class TokenCountProvider(_AnthropicProvider):
    endpoints = (COUNT_TOKENS,)

    def estimate_usage(self, request: Request) -> None:
        return None

    def validate_reply(self, request: Request, reply: Json) -> None:
        msgspec.convert(reply.get("input_tokens"), int)

    def get_stop_reason(self, reply: Json) -> str:
        return "counted"

    def build_fixed_reply(self, request: Request, input_tokens: int) -> Json:
        return {"input_tokens": input_tokens}


class MessagesProvider(_AnthropicProvider, GenerativeProvider):
    endpoints = (MESSAGES,)
    default_url = "https://api.anthropic.com"
    overloaded_status = 529
    tool_id_prefix = "toolu_"

    def get_base_url(self) -> str:
        """Return the base URL that the environment names."""
        return os.environ.get("ANTHROPIC_BASE_URL", self.default_url).rstrip("/")

    def estimate_usage(self, request: Request) -> UsageBound:
        return usage.estimate_usage(request)

    def validate_reply(self, request: Request, reply: Json) -> None:
        msgspec.convert(reply, MessageShape)

    def get_stop_reason(self, reply: Json) -> str:
        return reply.get("stop_reason") or "end_turn"

    def get_task(self, body: Json) -> str:
        return messages.get_text(next(turn["content"] for turn in body["messages"] if turn["role"] == "user"))

    def get_schema(self, body: Json) -> Json | None:
        schema: Json | None = ((body.get("output_config") or {}).get("format") or {}).get("schema")
        return schema

    def iter_request_errors(self, body: Json) -> Iterator[str]:
        return validation.iter_request_errors(body)

    def get_tools(self, body: Json) -> dict[str, Json]:
        if (body.get("tool_choice") or {}).get("type") == "none":
            return {}
        return {
            tool["name"]: tool["input_schema"] for tool in body.get("tools") or () if "input_schema" in tool
        }

    def get_forced_tools(self, body: Json) -> dict[str, Json]:
        choice = body.get("tool_choice") or {}
        if choice.get("type") not in ("any", "tool"):
            return {}
        tools = self.get_tools(body)
        return {name: tools[name]} if (name := choice.get("name", "")) in tools else tools

    def get_output_limit(self, body: Json) -> int:
        return int(body.get("max_tokens", 0))

    def build_reply(self, body: Json, blocks: list[Json], name: str, usage: Usage) -> Json:
        return {
            "id": f"msg_{name}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "content": blocks,
            "stop_reason": "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens},
        }

    def build_too_long_error(self, token_count: int, context_window: int) -> Json:
        return self.build_error(400, f"prompt is too long: {token_count} tokens > {context_window} maximum")

    def build_error(self, http_status: int, message: str) -> Json:
        error = {"type": _ERROR_TYPES.get(http_status, "api_error"), "message": message}
        return {"type": "error", "error": error}

    def truncate_reply(self, reply: Json, fraction: float, is_at_limit: bool) -> Json:
        content = [dict(block) for block in reply["content"]]
        for block in content[-1:]:
            if "text" in block:
                block["text"] = truncate_text(block["text"], fraction)
            elif "input" in block:
                block["input"] = {}
        stop_reason = "max_tokens" if is_at_limit else self.get_stop_reason(reply)
        return {**reply, "content": content, "stop_reason": stop_reason}

    def refuse_reply(self, reply: Json) -> Json:
        details = {"type": "refusal", "category": None, "explanation": None}
        return {**reply, "content": [], "stop_reason": "refusal", "stop_details": details}

    def allows_parallel_calls(self, body: Json) -> bool:
        return not (body.get("tool_choice") or {}).get("disable_parallel_tool_use")

    def get_output_items(self, reply: Json) -> list[Json]:
        content: list[Json] = reply["content"]
        return content

    def parse_tool_call(self, item: Json) -> Json | None:
        return {"name": item["name"], "input": item["input"]} if item["type"] == "tool_use" else None

    def update_tool_call(self, item: Json, block: Json, id_suffix: str = "") -> Json:
        return item | block | {"id": item["id"] + id_suffix}

    def iter_events(self, request: Request, reply: Json) -> Iterator[Json]:
        return stream.iter_events(reply)

    def assemble_stream(self, request: Request, events: list[Json]) -> Json:
        if len(events) == 1 and events[0]["type"] == "error":
            return {"content": []}
        return stream.assemble_stream(events[:-1], request.betas)

    def classify_event(self, event: Json) -> EventKind:
        return _EVENT_KINDS.get(event["type"], "content")

    def decode_event(self, name: str, data: Json) -> Json:
        return {"type": name, **data}


ANTHROPIC = MessagesProvider()
