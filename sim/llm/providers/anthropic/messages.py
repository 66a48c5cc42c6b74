"""The requests and replies of the Messages API."""

from typing import Any

import msgspec

from sim.codec import Index, Json
from sim.llm.providers.billing import ATTACHMENT_BYTES
from sim.recording.call import Request

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"


class _CacheWrites(msgspec.Struct):
    ephemeral_1h_input_tokens: Index | None = None


class _ServerToolUse(msgspec.Struct):
    web_search_requests: Index | None = None


class _UsageShape(msgspec.Struct):
    input_tokens: Index | None = None
    output_tokens: Index | None = None
    cache_creation_input_tokens: Index | None = None
    cache_read_input_tokens: Index | None = None
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerToolUse | None = None
    iterations: list[_UsageShape] | None = None
    model: str | None = None


class _BlockShape(msgspec.Struct):
    type: str
    text: str = ""


class RequestShape(msgspec.Struct):
    """The fields of a request that the simulator reads."""

    model: str
    messages: list[Json]
    max_tokens: Index = 0


class MessageShape(msgspec.Struct):
    """The fields of a reply that the simulator reads. Any others pass through unchanged."""

    content: list[_BlockShape]
    stop_reason: str | None = None
    usage: _UsageShape | None = None


def get_text(content: str | list[Json]) -> str:
    """Return the concatenated text blocks of `content`."""
    if isinstance(content, str):
        return content
    return "".join([block.get("text", "") for block in content if block.get("type") == "text"])


def get_prompt_size(request: Request) -> int:
    """Return the bytes in `request`, with each attachment counted as the text that would cost as much."""
    return len(request.data) - (
        _count_excess_bytes(request.body) if b'"type":"base64"' in request.data else 0
    )


def _count_excess_bytes(value: Any) -> int:
    if isinstance(value, dict):
        if value.get("type") == "base64":
            return len(str(value.get("data"))) - ATTACHMENT_BYTES
        value = list(value.values())
    return sum(map(_count_excess_bytes, value)) if isinstance(value, list) else 0
