"""The adapter for the Responses API."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import msgspec

from sim.codec import Count, Json
from sim.journal.events import Usage
from sim.llm.providers.base import PING_EVENT, REFUSAL_TEXT, EventKind, truncate_text
from sim.llm.providers.openai import responses_stream, validation
from sim.llm.providers.openai.base import CREATED_AT, GenerativeOpenAIProvider
from sim.llm.providers.openai.usage import UsageShape
from sim.recording.call import Call, Request

RESPONSES = "/v1/responses"

_EVENT_KINDS: dict[str, EventKind] = {
    "response.completed": "last",
    "response.incomplete": "last",
    "response.failed": "error",
    "error": "error",
}


class _RequestShape(msgspec.Struct):
    model: str
    input: str | list[Json] | None = None
    tools: list[Json] | None = None
    max_output_tokens: int | None = None
    max_tool_calls: Count | None = None


class _ItemShape(msgspec.Struct):
    type: str
    content: Any = None


class _ReplyShape(msgspec.Struct):
    output: list[_ItemShape]
    usage: UsageShape | None = None


class ResponsesProvider(GenerativeOpenAIProvider):
    endpoints = (RESPONSES,)
    request_shape = _RequestShape
    reply_shape = _ReplyShape

    def get_stop_reason(self, reply: Json) -> str:
        match reply:
            case {"incomplete_details": {"reason": "content_filter"}}:
                return "refusal"
            case {"output": [*_, {"content": [{"type": "refusal"}]}]}:
                return "refusal"
            case {"status": "incomplete"}:
                return "max_tokens"
            case {"status": "queued" | "in_progress"}:  # a background response
                return "pause_turn"
            case {"status": "failed" | "cancelled" as status}:
                return str(status)
        has_tool_call = any("call_id" in item for item in reply["output"])
        return "tool_use" if has_tool_call else "end_turn"

    def build_live_fields(self, request: Request, url: str, output_limit: int | None) -> Json:
        return {"max_output_tokens": output_limit} if output_limit else {}

    def build_reply(self, body: Json, blocks: list[Json], name: str, usage: Usage) -> Json:
        return {
            "id": f"resp_{name}",
            "object": "response",
            "created_at": CREATED_AT,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "model": body["model"],
            "output": [_build_item(block, f"{name}{index}") for index, block in enumerate(blocks)],
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.tokens,
            },
        }

    def truncate_reply(self, reply: Json, fraction: float, is_at_limit: bool) -> Json:
        reply = deepcopy(reply)
        for item in reply["output"][-1:]:
            match item:
                case {"arguments": str(text)}:
                    item["arguments"] = truncate_text(text, fraction)
                case {"content": [*_, {"text": str(text)} as part]}:
                    part["text"] = truncate_text(text, fraction)
            if is_at_limit:
                item["status"] = "incomplete"
        if is_at_limit:
            reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return reply

    def refuse_reply(self, reply: Json) -> Json:
        item = _build_message({"type": "refusal", "refusal": REFUSAL_TEXT}, str(reply.get("id")))
        return reply | {"status": "completed", "incomplete_details": None, "output": [item]}

    def iter_request_errors(self, body: Json) -> Iterator[str]:
        return validation.iter_response_errors(body)

    def list_called_tools(self, body: Json) -> list[str]:
        """Stored history is not in the request, so the id of a default call ends with its tool's number."""
        names = super().list_called_tools(body)
        if validation.has_stored_history(body) and isinstance(body.get("input"), list):
            for item in body["input"]:
                if item.get("type") == "function_call_output":
                    number = re.fullmatch(r"call_\w{24}_(\d+)", item["call_id"])
                    names += [*self.get_tools(body)][: int(number[1]) if number else None]
        return names

    def get_output_items(self, reply: Json) -> list[Json]:
        output: list[Json] = reply["output"]
        return output

    def iter_events(self, request: Request, reply: Json) -> Iterator[Json]:
        return responses_stream.iter_events(reply)

    def assemble_stream(self, request: Request, events: list[Json]) -> Json:
        return responses_stream.assemble_stream(events)

    def classify_event(self, event: Json) -> EventKind:
        return _EVENT_KINDS.get(event["type"]) or super().classify_event(event)

    def get_last_event(self, call: Call) -> Json:
        event = super().get_last_event(call)  # it repeats the whole reply, and is stored without credentials
        return (
            event | {"response": call.original_reply}
            if call.original_reply and "response" in event
            else event
        )

    def decode_event(self, name: str, data: Json) -> Json:
        return {"type": name, **data}

    def encode_event(self, event: Json) -> bytes:
        return b": ping\n\n" if event == PING_EVENT else super().encode_event(event)


def _build_item(block: Json, name: str) -> Json:
    if block["type"] == "text":
        return _build_message({"type": "output_text", "text": block["text"], "annotations": []}, name)
    if block["type"] == "thinking":
        summary = {"type": "summary_text", "text": block["thinking"]}
        return {"id": f"rs_{name}", "type": "reasoning", "summary": [summary]}
    return {
        "id": f"fc_{name}",
        "type": "function_call",
        "status": "completed",
        "call_id": block["id"],
        "name": block["name"],
        "arguments": msgspec.json.encode(block["input"]).decode(),
    }


def _build_message(part: Json, name: str) -> Json:
    return {
        "id": f"msg_{name}",
        "type": "message",
        "status": "completed",
        "role": "assistant",
        "content": [part],
    }
