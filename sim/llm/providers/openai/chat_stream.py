"""Converts between a chat completion and the chunks of a stream."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from sim.codec import Json
from sim.llm.providers.base import END_EVENT, split_text

_TEXT_FIELDS = ("reasoning", "reasoning_content", "content", "refusal")
_APPENDED_FIELDS = (*_TEXT_FIELDS, "arguments", "data", "transcript")


def iter_events(reply: Json, includes_usage: bool) -> Iterator[Json]:
    """Yield the chunks that carry `reply`. Only a stream that `includes_usage` reports its tokens."""
    header = {name: value for name, value in reply.items() if name not in ("choices", "usage")}
    header["object"] = "chat.completion.chunk"
    for index, choice in enumerate(reply["choices"]):
        for delta in _iter_deltas(choice["message"]):
            yield header | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        end = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}
        yield header | {"choices": [end]}
    if includes_usage:
        yield header | {"choices": [], "usage": reply.get("usage")}
    yield END_EVENT


def _iter_deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if message.get("content") is None else ""}
    for field in _TEXT_FIELDS:
        yield from ({field: text} for text in split_text(message.get(field) or ""))
    if function := message.get("function_call"):
        yield {"function_call": function}
    for index, tool_call in enumerate(message.get("tool_calls") or ()):
        function = tool_call.get("function") or {}
        yield {"tool_calls": [tool_call | {"index": index, "function": function | {"arguments": ""}}]}
        for text in split_text(function.get("arguments") or ""):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def assemble_stream(chunks: Iterable[Json]) -> Json:
    """Return the chat completion that `chunks` carried."""
    reply: Json = {"choices": []}
    for chunk in chunks:
        _merge_delta(reply, deepcopy(chunk))
    for choice in reply["choices"]:
        choice["message"] = choice.pop("delta", None) or {}
        for tool_call in choice["message"].get("tool_calls") or ():
            tool_call.pop("index", None)
    reply.pop("obfuscation", None)
    return reply | {"object": "chat.completion"}


def _merge_delta(target: Json, delta: Json) -> None:
    for name, value in delta.items():
        match target.get(name), value:
            case dict(current), dict():
                _merge_delta(current, value)
            case list(items), list():
                for item in value:
                    _merge_item(items, item)
            case str(text), str() if name in _APPENDED_FIELDS:
                target[name] = text + value
            case current, _ if value or not current:
                target[name] = value


def _merge_item(items: list[Any], item: Any) -> None:
    index = item.get("index") if isinstance(item, dict) else None
    for existing_item in items if index is not None else ():
        if existing_item.get("index") == index:
            return _merge_delta(existing_item, item)
    return items.append(item)
