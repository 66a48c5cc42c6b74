"""What a request to OpenAI can be billed for, and what its reply was billed for."""

import re

import msgspec
from msgspec.structs import replace

from sim.codec import Index, Json
from sim.journal.events import Usage
from sim.llm.price_list import add_tier
from sim.llm.providers.base import UsageBound
from sim.llm.providers.billing import (
    DEFAULT_TOOL_USE_COUNT,
    HIDDEN_PROMPT_TOKENS,
    TOKENS_PER_TOOL_USE,
    add_tool_tokens,
    get_prompt_size,
    split_modality,
)
from sim.recording.call import Request

# The price list has no output limits. Later models have the last of these.
_OUTPUT_LIMITS = {
    r"gpt-(3\.5|4(-|$))": 8_192,
    "gpt-4o": 16_384,
    r"gpt-4\.1": 32_768,
    "gpt-5-pro": 272_000,
    "": 128_000,
}
_SERVER_TOOL_PREFIXES = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_UNSIZED_INPUT = re.compile(
    rb'"(previous_response_id|conversation|prompt|file_id|file_url|file_data|image_url|input_audio)":[{"]'
    rb'|"item_reference"'
)
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
_TOKENS_PER_IMAGE = 8_000


class _TokenDetails(msgspec.Struct):
    cached_tokens: Index | None = None
    cache_write_tokens: Index | None = None
    audio_tokens: Index | None = None


class UsageShape(msgspec.Struct):
    """The token counts of a reply. Responses name them input and output."""

    prompt_tokens: Index | None = None
    input_tokens: Index | None = None
    completion_tokens: Index | None = None
    output_tokens: Index | None = None
    total_tokens: Index | None = None
    prompt_tokens_details: _TokenDetails | None = None
    input_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


def get_model(body: Json) -> str:
    """Return the price name for the model and the service tier in `body`, a request or a reply."""
    return add_tier(str(body.get("model")), body.get("service_tier"))


def read_usage(reply: Json) -> Usage:
    """Return the tokens of `reply`. Its prompt count includes cached tokens, and `input_tokens` does not."""
    counts = reply.get("usage") or {}
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    prompt = counts.get("prompt_tokens") or counts.get("input_tokens") or 0
    output = counts.get("completion_tokens") or counts.get("output_tokens") or 0
    cache_write_tokens, cache_read_tokens = (
        details.get("cache_write_tokens") or 0,
        details.get("cached_tokens") or 0,
    )
    # Some compatible servers count reasoning tokens in the total alone.
    output = max(output, (counts.get("total_tokens") or 0) - prompt)
    return Usage(
        max(0, prompt - cache_write_tokens - cache_read_tokens), output, cache_write_tokens, cache_read_tokens
    )


def get_billed_usage(request: Request, reply: Json) -> list[Usage]:
    """Return each item that `reply` to `request` is billed for."""
    body, counts = request.body, reply.get("usage") or {}
    model = get_model({name: reply.get(name) or body.get(name) for name in ("model", "service_tier")})
    item_types = [item["type"] for item in reply.get("output") or ()]
    search_count = item_types.count("web_search_call") + _has_chat_search(body)
    items = [replace(read_usage(reply), model=model, web_searches=search_count)]
    input_audio, output_audio = (
        (counts.get(name) or {}).get("audio_tokens") or 0
        for name in ("prompt_tokens_details", "completion_tokens_details")
    )
    split_modality(items, f"{body['model']}/audio", input_audio, output_audio)
    if search_count := item_types.count("file_search_call"):
        items.append(Usage(web_searches=search_count, model=f"{body['model']}/file_search"))
    if image_count := item_types.count("image_generation_call"):
        tokens = (reply.get("tool_usage") or {}).get("image_gen") or {}
        output_tokens = tokens.get("output_tokens") or image_count * _TOKENS_PER_IMAGE
        items.append(Usage(tokens.get("input_tokens") or 0, output_tokens, model=_get_image_model(body)))
    return items


def estimate_usage(request: Request, output_limit: int | None) -> UsageBound:
    """Return the most that `request`, with `output_limit`, can be billed for. No token is shorter than a byte."""
    body = request.body
    model_limit = next(limit for name, limit in _OUTPUT_LIMITS.items() if re.match(name, body["model"]))
    tool_types = [str(tool.get("type")) for tool in body.get("tools") or ()]
    server_tools = [name for name in tool_types if name.startswith(_SERVER_TOOL_PREFIXES)]
    use_count = body.get("max_tool_calls") or DEFAULT_TOOL_USE_COUNT if server_tools else 0
    prompt_tokens = get_prompt_size(request) + HIDDEN_PROMPT_TOKENS
    is_limited = bool(body.get("max_tool_calls"))
    item = Usage(
        add_tool_tokens(prompt_tokens, use_count)
        if is_limited
        else prompt_tokens + use_count * TOKENS_PER_TOOL_USE,
        (output_limit or model_limit) * (body.get("n") or 1),
        web_searches=use_count + _has_chat_search(body),
    )
    model = f"{body['model']}/audio" if "audio" in (body.get("modalities") or ()) else get_model(body)
    # OpenRouter falls back to the other `models`.
    items = [replace(item, model=name) for name in dict.fromkeys([model, *(body.get("models") or ())])]
    if "image_generation" in server_tools:
        items.append(
            Usage(
                output_tokens=_TOKENS_PER_IMAGE * (use_count if is_limited else 1),
                model=_get_image_model(body),
            )
        )
    is_strict = not (server_tools or _has_chat_search(body) or _UNSIZED_INPUT.search(request.data))
    unbounded_tools = {} if is_limited else dict.fromkeys(server_tools, "max_tool_calls")
    for name, tool in zip(tool_types, body.get("tools") or (), strict=True):
        # No reply reports the fee of a container, or limits what an MCP server returns.
        if name in ("code_interpreter", "mcp") or (
            name == "shell" and "container" in str(tool.get("environment"))
        ):
            unbounded_tools[name] = ""
    return UsageBound(items, is_strict, None if output_limit else model_limit, unbounded_tools)


def _has_chat_search(body: Json) -> bool:
    return body.get("web_search_options") is not None or "-search-" in body["model"]


def _get_image_model(body: Json) -> str:
    models = [tool.get("model") for tool in body.get("tools") or () if tool.get("type") == "image_generation"]
    return f"{next(filter(None, models), _DEFAULT_IMAGE_MODEL)}/image"
