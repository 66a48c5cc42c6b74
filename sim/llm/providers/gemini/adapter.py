"""The adapter for `generateContent`."""

import re
from collections.abc import Iterator
from copy import deepcopy
from urllib.parse import unquote, urlsplit

import msgspec

from sim.codec import Index, Json
from sim.journal.events import Usage
from sim.llm.providers import billing
from sim.llm.providers.base import END_EVENT, PING_EVENT, GenerativeProvider, UsageBound, truncate_text
from sim.llm.providers.gemini import stream, usage, validation
from sim.llm.providers.gemini.fields import get_field, get_items, get_schema
from sim.net.messages import HttpRequest
from sim.recording.call import Request
from sim.recording.redaction import Redactor

GENERATE_CONTENT = ":generateContent"
STREAM_GENERATE_CONTENT = ":streamGenerateContent"

_PATH = re.compile(f"/([^/]+)({GENERATE_CONTENT}|{STREAM_GENERATE_CONTENT})$")
_ERROR_STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_REFUSAL_REASONS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|MODEL_ARMOR")


class _UsageShape(msgspec.Struct, rename="camel"):
    prompt_token_count: Index | None = None
    tool_use_prompt_token_count: Index | None = None
    cached_content_token_count: Index | None = None
    candidates_token_count: Index | None = None
    thoughts_token_count: Index | None = None


class _ContentShape(msgspec.Struct):
    parts: list[Json] = []


class _CandidateShape(msgspec.Struct, rename="camel"):
    content: _ContentShape | None = None
    finish_reason: str | None = None


class _ReplyShape(msgspec.Struct, rename="camel"):
    candidates: list[_CandidateShape] | None = None
    prompt_feedback: Json | None = None  # of a blocked prompt, which has no candidates
    usage_metadata: _UsageShape | None = None

    def __post_init__(self) -> None:
        if self.candidates is None and self.prompt_feedback is None:
            raise ValueError("Object missing required field `candidates`")


class GeminiProvider(GenerativeProvider):
    endpoints = (GENERATE_CONTENT, STREAM_GENERATE_CONTENT)
    key_variable = "GEMINI_API_KEY"

    def parse_request(self, http: HttpRequest, redactor: Redactor | None) -> Request | None:
        url = urlsplit(http.url)
        match = _PATH.search(unquote(url.path))
        # Without `alt=sse` a stream is one JSON array, which no current SDK requests.
        if not match or (match[2] == STREAM_GENERATE_CONTENT and "alt=sse" not in url.query):
            return None
        try:
            body = msgspec.json.decode(http.content, type=dict)
        except msgspec.DecodeError:
            return None
        return Request(match[2], body | {"model": match[1]}, redactor=redactor)

    def get_model(self, request: Request) -> str:
        return usage.get_model(request.body)

    def is_stream(self, request: Request) -> bool:
        return request.endpoint == STREAM_GENERATE_CONTENT

    def get_prompt_size(self, request: Request) -> int:
        return billing.get_prompt_size(request)

    def estimate_usage(self, request: Request) -> UsageBound:
        return usage.estimate_usage(request, self.get_output_limit(request.body))

    def validate_reply(self, request: Request, reply: Json) -> None:
        msgspec.convert(reply, _ReplyShape)

    def get_usage(self, reply: Json) -> Usage:
        return usage.read_usage(reply)

    def get_billed_usage(self, request: Request, reply: Json) -> list[Usage]:
        return usage.get_billed_usage(request, reply)

    def get_stop_reason(self, reply: Json) -> str:
        if not reply.get("candidates"):
            return "refusal"
        reason = reply["candidates"][0].get("finishReason") or "STOP"
        if reason != "STOP":
            return "refusal" if _REFUSAL_REASONS.search(reason) else reason.lower()
        parts = get_items(reply["candidates"][0], "content", "parts")
        return "tool_use" if any("functionCall" in part for part in parts) else "end_turn"

    def build_live_fields(self, request: Request, url: str, output_limit: int | None) -> Json:
        name = "generation_config" if "generation_config" in request.body else "generationConfig"
        return (
            {name: (request.body.get(name) or {}) | {"maxOutputTokens": output_limit}} if output_limit else {}
        )

    def get_task(self, body: Json) -> str:
        turn = next(turn for turn in get_items(body, "contents") if turn.get("role", "user") == "user")
        return "".join(part.get("text", "") for part in get_items(turn, "parts"))

    def get_schema(self, body: Json) -> Json | None:
        config = get_field(body, "generationConfig")
        default = {"type": "object"} if get_field(config, "responseMimeType") == "application/json" else None
        return get_schema(config, "responseJsonSchema", "responseSchema") or default

    def iter_request_errors(self, body: Json) -> Iterator[str]:
        return validation.iter_request_errors(body)

    def get_forced_tools(self, body: Json) -> dict[str, Json]:
        mode = get_field(body, "toolConfig", "functionCallingConfig", "mode")
        return self.get_tools(body) if str(mode).upper() == "ANY" else {}

    def get_tools(self, body: Json) -> dict[str, Json]:
        config = get_field(body, "toolConfig", "functionCallingConfig")
        if get_field(config, "mode") in ("NONE", "none"):
            return {}
        names = get_items(config, "allowedFunctionNames")
        return {
            function["name"]: get_schema(function, "parametersJsonSchema", "parameters") or {"type": "object"}
            for tool in get_items(body, "tools")
            for function in get_items(tool, "functionDeclarations")
            if not names or function["name"] in names
        }

    def get_output_limit(self, body: Json) -> int | None:
        return int(get_field(body, "generationConfig", "maxOutputTokens") or 0) or None

    def build_reply(self, body: Json, blocks: list[Json], name: str, usage: Usage) -> Json:
        count = get_field(body, "generationConfig", "candidateCount") or 1
        return {
            "candidates": [
                {
                    "content": {"role": "model", "parts": [*map(_build_part, blocks)]},
                    "finishReason": "STOP",
                    "index": index,
                }
                for index in range(count)
            ],
            "usageMetadata": {
                "promptTokenCount": usage.input_tokens,
                "candidatesTokenCount": usage.output_tokens * count,
                "totalTokenCount": usage.input_tokens + usage.output_tokens * count,
            },
            "modelVersion": body["model"],
            "responseId": name,
        }

    def build_too_long_error(self, token_count: int, context_window: int) -> Json:
        return self.build_error(
            400,
            f"The input token count ({token_count}) exceeds the maximum number of tokens allowed "
            f"({context_window}).",
        )

    def build_error(self, http_status: int, message: str) -> Json:
        status = _ERROR_STATUSES.get(http_status, "INTERNAL")
        return {"error": {"code": http_status, "message": message, "status": status}}

    def truncate_reply(self, reply: Json, fraction: float, is_at_limit: bool) -> Json:
        reply = deepcopy(reply)
        for candidate in reply.get("candidates") or ():
            parts = get_items(candidate, "content", "parts")
            # A stream may end with an empty text that carries a thought signature.
            match [part for part in parts if part.get("text") or "functionCall" in part]:
                case [*_, {"functionCall": function}]:
                    function["args"] = {}
                case [*_, part]:
                    part["text"] = truncate_text(part["text"], fraction)
            if is_at_limit:
                candidate["finishReason"] = "MAX_TOKENS"
        return reply

    def refuse_reply(self, reply: Json) -> Json:
        return reply | {"candidates": [{"finishReason": "SAFETY", "index": 0}]}

    def get_output_items(self, reply: Json) -> list[Json]:
        return get_items(next(iter(reply.get("candidates") or ()), None), "content", "parts")

    def parse_tool_call(self, item: Json) -> Json | None:
        function = item.get("functionCall")
        return {"name": function["name"], "input": function.get("args") or {}} if function else None

    def update_tool_call(self, item: Json, block: Json, id_suffix: str = "") -> Json:
        function = item["functionCall"] | {"name": block["name"], "args": block["input"]}
        if "id" in function:
            function["id"] += id_suffix
        # Of parallel calls, only the first has a thought signature.
        return ({} if id_suffix else item) | {"functionCall": function}

    def iter_events(self, request: Request, reply: Json) -> Iterator[Json]:
        return stream.iter_events(reply)

    def assemble_stream(self, request: Request, events: list[Json]) -> Json:
        return stream.assemble_stream(events[:-1])

    def is_finished(self, events: list[Json]) -> bool:
        reply = stream.assemble_stream(events)
        reasons = [candidate.get("finishReason") for candidate in reply["candidates"]]
        return all(reasons or [get_field(reply, "promptFeedback", "blockReason")])

    def encode_event(self, event: Json) -> bytes:
        # The SDK reads a comment as part of an error body, and skips an empty line.
        return (
            b"\r\n" if event in (PING_EVENT, END_EVENT) else b"data: %b\r\n\r\n" % msgspec.json.encode(event)
        )


def _build_part(block: Json) -> Json:
    if block["type"] == "tool_use":
        return {"functionCall": {"id": block["id"], "name": block["name"], "args": block["input"]}}
    return (
        {"text": block["text"]} if block["type"] == "text" else {"text": block["thinking"], "thought": True}
    )
