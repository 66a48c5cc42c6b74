"""The adapter for chat completions."""

import re
from collections.abc import Iterator
from copy import deepcopy

import msgspec

from sim.codec import Count, Json
from sim.journal.events import Usage
from sim.llm.providers.base import END_EVENT, PING_EVENT, REFUSAL_TEXT, truncate_text
from sim.llm.providers.openai import chat_stream, validation
from sim.llm.providers.openai.base import CREATED_AT, GenerativeOpenAIProvider
from sim.llm.providers.openai.usage import UsageShape
from sim.recording.call import Request

CHAT_COMPLETIONS = "/v1/chat/completions"

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class _RequestShape(msgspec.Struct):
    model: str
    messages: list[Json]
    tools: list[Json] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: Count | None = None


class _ChoiceShape(msgspec.Struct):
    message: Json
    finish_reason: str | None = None


class _ReplyShape(msgspec.Struct):
    choices: list[_ChoiceShape]
    usage: UsageShape | None = None


class ChatProvider(GenerativeOpenAIProvider):
    endpoints = (CHAT_COMPLETIONS,)
    request_shape = _RequestShape
    reply_shape = _ReplyShape

    def get_stop_reason(self, reply: Json) -> str:
        choice: Json = next(iter(reply["choices"]), {"message": {}})
        message = choice["message"]
        has_tool_call = message.get("tool_calls") or message.get("function_call")
        default = "refusal" if message.get("refusal") else "tool_use" if has_tool_call else "end_turn"
        return _STOP_REASONS.get(choice.get("finish_reason") or "", default)

    def build_live_fields(self, request: Request, url: str, output_limit: int | None) -> Json:
        body, fields = request.body, {}
        if self.is_stream(request) and not _includes_usage(request):
            fields["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        if output_limit:
            # OpenAI's reasoning models reject `max_tokens`, and some other servers know nothing else.
            is_openai = re.match(r"gpt-|o\d", body["model"]) or "openai" in url
            fields["max_completion_tokens" if is_openai else "max_tokens"] = output_limit
        return fields

    def build_reply(self, body: Json, blocks: list[Json], name: str, usage: Usage) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None}
        for block in blocks:
            if block["type"] == "tool_use":
                function = {"name": block["name"], "arguments": msgspec.json.encode(block["input"]).decode()}
                if body.get("functions"):  # the form that came before `tools`
                    message["function_call"] = function
                else:
                    tool_call = {"id": block["id"], "type": "function", "function": function}
                    message.setdefault("tool_calls", []).append(tool_call)
            else:
                field = "content" if block["type"] == "text" else "reasoning_content"
                message[field] = (message.get(field) or "") + block[block["type"]]
        reason = next((field for field in ("tool_calls", "function_call") if field in message), "stop")
        choice = {"message": message, "logprobs": None, "finish_reason": reason}
        output_tokens = usage.output_tokens * (body.get("n") or 1)
        return {
            "id": f"chatcmpl-{name}",
            "object": "chat.completion",
            "created": CREATED_AT,
            "model": body["model"],
            "choices": [{"index": index, **deepcopy(choice)} for index in range(body.get("n") or 1)],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": output_tokens,
                "total_tokens": usage.input_tokens + output_tokens,
            },
        }

    def truncate_reply(self, reply: Json, fraction: float, is_at_limit: bool) -> Json:
        reply = deepcopy(reply)
        for choice in reply["choices"]:
            match message := choice["message"]:
                case {"tool_calls": [*_, {"function": function}]} | {"function_call": dict(function)}:
                    function["arguments"] = truncate_text(str(function.get("arguments", "")), fraction)
                case {"content": str(text)}:
                    message["content"] = truncate_text(text, fraction)
            if is_at_limit:
                choice["finish_reason"] = "length"
        return reply

    def refuse_reply(self, reply: Json) -> Json:
        message = {"role": "assistant", "content": None, "refusal": REFUSAL_TEXT}
        refusal = {"message": message, "logprobs": None, "finish_reason": "stop"}
        return reply | {"choices": [choice | refusal for choice in reply["choices"]]}

    def iter_request_errors(self, body: Json) -> Iterator[str]:
        return validation.iter_chat_errors(body)

    def get_output_items(self, reply: Json) -> list[Json]:
        return (reply["choices"] and reply["choices"][0]["message"].get("tool_calls")) or []

    def iter_events(self, request: Request, reply: Json) -> Iterator[Json]:
        return chat_stream.iter_events(reply, _includes_usage(request))

    def assemble_stream(self, request: Request, events: list[Json]) -> Json:
        return chat_stream.assemble_stream(events[:-1])

    def is_finished(self, events: list[Json]) -> bool:
        choices = chat_stream.assemble_stream(events)["choices"]
        return bool(choices) and all(choice.get("finish_reason") for choice in choices)

    def is_visible(self, request: Request, event: Json) -> bool:
        return bool(event.get("choices") or not event.get("usage") or _includes_usage(request))

    def encode_event(self, event: Json) -> bytes:
        if event == PING_EVENT:
            return b": ping\n\n"
        return b"data: %b\n\n" % (b"[DONE]" if event == END_EVENT else msgspec.json.encode(event))


def _includes_usage(request: Request) -> bool:
    return bool((request.body.get("stream_options") or {}).get("include_usage"))
