"""What a Gemini request can be billed for, and what its reply was billed for."""

import re

from msgspec.structs import replace

from sim.codec import Json
from sim.journal.events import Usage
from sim.llm.price_list import add_tier
from sim.llm.providers.base import UsageBound
from sim.llm.providers.billing import (
    DEFAULT_TOOL_USE_COUNT,
    HIDDEN_PROMPT_TOKENS,
    TOKENS_PER_TOOL_USE,
    get_prompt_size,
    split_modality,
)
from sim.llm.providers.gemini.fields import get_field, get_items
from sim.recording.call import Request

_MODEL_OUTPUT_LIMIT = 65_536  # thinking included
_UNSIZED_INPUT = re.compile(rb'"(cached_?content|file_?data|inline_?data)":', re.IGNORECASE)


def get_model(body: Json) -> str:
    """Return the price name for the model and the service tier of the request `body`."""
    return add_tier(body["model"], body.get("serviceTier") or body.get("service_tier"))


def read_usage(reply: Json) -> Usage:
    """Return the tokens of `reply`. Thinking is billed as output, and the results of server tools as input."""
    counts = reply.get("usageMetadata") or {}
    prompt_tokens, tool_tokens, cached_tokens, output_tokens, thinking_tokens = (
        counts.get(f"{name}TokenCount") or 0
        for name in ("prompt", "toolUsePrompt", "cachedContent", "candidates", "thoughts")
    )
    return Usage(
        max(0, prompt_tokens + tool_tokens - cached_tokens),
        output_tokens + thinking_tokens,
        cache_read_tokens=cached_tokens,
    )


def get_billed_usage(request: Request, reply: Json) -> list[Usage]:
    """Return each item that `reply` to `request` is billed for."""
    body, counts = request.body, reply.get("usageMetadata") or {}
    tier = counts.get("serviceTier") or counts.get("trafficType") or get_field(body, "serviceTier")
    search_count = sum(
        len(get_items(candidate, "groundingMetadata", "webSearchQueries"))
        for candidate in reply.get("candidates") or ()
    )
    model = add_tier(reply.get("modelVersion") or body["model"], tier)
    items = [replace(read_usage(reply), model=model, web_searches=search_count)]
    for modality in ("audio", "image"):
        input_tokens, output_tokens = (
            sum(
                detail.get("tokenCount") or 0
                for detail in get_items(counts, name)
                if detail.get("modality") == modality.upper()
            )
            for name in ("promptTokensDetails", "candidatesTokensDetails")
        )
        split_modality(items, f"{body['model']}/{modality}", input_tokens, output_tokens)
    return items


def estimate_usage(request: Request, output_limit: int | None) -> UsageBound:
    """Return the most that `request`, with `output_limit`, can be billed for. No token is shorter than a byte."""
    body = request.body
    server_tools = {
        name: ""  # this format has no limit on their uses
        for tool in get_items(body, "tools")
        for name in tool
        if name not in ("functionDeclarations", "function_declarations")
    }
    use_count = DEFAULT_TOOL_USE_COUNT * bool(server_tools)
    outputs = f"{body['model']} {get_field(body, 'generationConfig', 'responseModalities')}".lower()
    modality = next((name for name in ("image", "audio") if name in outputs), None)
    item = Usage(
        get_prompt_size(request) + HIDDEN_PROMPT_TOKENS + use_count * TOKENS_PER_TOOL_USE,
        (output_limit or _MODEL_OUTPUT_LIMIT) * (get_field(body, "generationConfig", "candidateCount") or 1),
        web_searches=use_count,
        model=f"{body['model']}/{modality}" if modality else get_model(body),
    )
    is_strict = not (server_tools or _UNSIZED_INPUT.search(request.data))
    return UsageBound([item], is_strict, None if output_limit else _MODEL_OUTPUT_LIMIT, server_tools)
