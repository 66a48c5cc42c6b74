"""What a Messages request can be billed for, and what its reply was billed for."""

from msgspec.structs import replace

from sim.codec import Json
from sim.journal.events import Usage
from sim.llm.price_list import add_tier
from sim.llm.providers.anthropic.messages import get_prompt_size
from sim.llm.providers.base import UsageBound
from sim.llm.providers.billing import (
    DEFAULT_TOOL_USE_COUNT,
    HIDDEN_PROMPT_TOKENS,
    TOKENS_PER_TOOL_USE,
    add_tool_tokens,
)
from sim.recording.call import Request

_REGIONAL_MULTIPLIER = 1.1  # for any `inference_geo` but "global"
_SERVER_TOOL_PREFIXES = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_toolset")
# The fields that limit each tool's work. Tool search has no fee, and returns definitions that the request has.
_LIMIT_FIELDS = frozendict(
    web_search=("max_uses",),
    web_fetch=("max_uses", "max_content_tokens"),
    advisor=("max_uses",),
    tool_search=(),
)
_UNSIZED_SOURCES = (b'"type":"url"', b'"type":"file"', b"application/pdf")
_DEFAULT_FALLBACK_MODEL = "claude-fable-5"  # the provider chooses the model, so assume the highest price


def get_model(body: Json) -> str:
    """Return the price name for the model and the speed of the request or fallback `body`."""
    return add_tier(str(body.get("model", "")), body.get("speed"))


def read_usage(counts: Json) -> Usage:
    """Return the tokens in `counts`, which is a reply's `usage` or one of its iterations."""
    return Usage(
        counts.get("input_tokens") or 0,
        counts.get("output_tokens") or 0,
        counts.get("cache_creation_input_tokens") or 0,
        counts.get("cache_read_input_tokens") or 0,
        (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    )


def get_billed_usage(request: Request, reply: Json) -> list[Usage]:
    """Return each item that `reply` to `request` is billed for."""
    usage = reply.get("usage") or {}
    iterations = list(usage.get("iterations") or ())
    if not any(iteration.get("type") in ("message", "fallback_message") for iteration in iterations):
        iterations.append(usage | {"model": reply.get("model")})  # the top level excludes compactions
    region = usage.get("inference_geo") or request.body.get("inference_geo")
    multiplier = 1.0 if region in (None, "global", "not_available") else _REGIONAL_MULTIPLIER
    speed = usage.get("speed") or request.body.get("speed")
    items = []
    for iteration in iterations:
        model = get_model({"model": iteration.get("model") or request.body.get("model"), "speed": speed})
        items.append(replace(read_usage(iteration), model=model, multiplier=multiplier))
    items[-1] = replace(
        items[-1], web_searches=(usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    )
    return items


def estimate_usage(request: Request) -> UsageBound:
    """Return the most that `request` can be billed for. No token is shorter than a byte."""
    body = request.body
    tools = [
        tool for tool in body.get("tools") or () if str(tool.get("type")).startswith(_SERVER_TOOL_PREFIXES)
    ]
    use_counts = [(tool["type"], tool.get("max_uses") or DEFAULT_TOOL_USE_COUNT) for tool in tools]
    prompt_tokens = get_prompt_size(request) + HIDDEN_PROMPT_TOKENS
    limited_tools = [tool for tool in tools if tool.get("max_uses")]
    prompt_tokens += sum(tool["max_uses"] * (tool.get("max_content_tokens") or 0) for tool in limited_tools)
    prompt_tokens = add_tool_tokens(prompt_tokens, sum(tool["max_uses"] for tool in limited_tools))
    prompt_tokens += TOKENS_PER_TOOL_USE * DEFAULT_TOOL_USE_COUNT * (len(tools) - len(limited_tools))
    is_compacted = "compact" in str(body.get("context_management") or body.get("compaction") or "")
    fallbacks = body.get("fallbacks") or []
    attempts: list[Json] = [{}] * (1 + is_compacted)
    attempts += (
        [{"model": _DEFAULT_FALLBACK_MODEL, "speed": None}] if isinstance(fallbacks, str) else fallbacks
    )
    attempts += [{"model": tool["model"], "speed": None} for tool in tools if "model" in tool]
    # Input that may be cached is priced as the most expensive cache write.
    cached_tokens = prompt_tokens if b'"cache_control"' in request.data else 0
    item = Usage(
        input_tokens=prompt_tokens - cached_tokens,
        cache_write_tokens=cached_tokens,
        hour_cache_tokens=cached_tokens,
        web_searches=sum(count for tool_type, count in use_counts if tool_type.startswith("web_search")),
        multiplier=1.0
        if body.get("inference_geo") == "global"
        else _REGIONAL_MULTIPLIER,  # a workspace may set it
    )
    items = [
        replace(
            item,
            model=get_model(body | attempt),
            output_tokens=attempt.get("max_tokens") or body.get("max_tokens") or 0,
        )
        for attempt in attempts
    ]
    has_unsized_input = any(source in request.data for source in _UNSIZED_SOURCES)
    is_strict = not (tools or is_compacted or has_unsized_input or isinstance(fallbacks, str))
    return UsageBound(items, is_strict, None, _find_unbounded_tools(tools, bool(body.get("mcp_servers"))))


def _find_unbounded_tools(tools: list[Json], has_mcp_servers: bool) -> dict[str, str]:
    unbounded = {"mcp_toolset": ""} if has_mcp_servers else {}
    for tool in tools:
        name = next(prefix for prefix in _SERVER_TOOL_PREFIXES if tool["type"].startswith(prefix))
        if name not in _LIMIT_FIELDS:
            unbounded[name] = ""
        elif missing := [field for field in _LIMIT_FIELDS[name] if not tool.get(field)]:
            unbounded[name] = " or ".join(missing)
    return unbounded
