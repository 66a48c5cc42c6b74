"""Migrates the streams of format 1, which stored events without the assembled reply.

The digests of those runs contain a hash of exactly this assembly, so it must not change.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from sim.codec import Json


def assemble_reply(events: Iterable[Json]) -> Json:
    """Return the reply that `events` carried. Raise `ValueError` if they are not a complete stream."""
    reply: Json = {}
    deltas: dict[tuple[int, str], list[Any]] = {}
    try:
        for event in events:
            match event["type"]:
                case "message_start":
                    reply = {**event["message"], "content": []}
                case "content_block_start":
                    reply["content"].append(dict(event["content_block"]))
                case "content_block_delta":
                    for field, delta in event["delta"].items():
                        deltas.setdefault((event["index"], field), []).append(delta)
                case "message_delta":
                    counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
                    reply |= {**event["delta"], "usage": {**(reply.get("usage") or {}), **counts}}
        blocks = reply["content"]
        for (index, field), parts in deltas.items():
            _apply_deltas(blocks[index], field, parts)
    except LookupError, TypeError, AttributeError:
        raise ValueError("the call has no reply, and its chunks are not a complete stream") from None
    return reply


def _apply_deltas(block: Json, field: str, parts: list[Any]) -> None:
    if field in ("text", "thinking", "signature"):
        block[field] = (block.get(field) or "") + "".join(parts)
    elif field == "citation":
        block["citations"] = [*(block.get("citations") or ()), *parts]
    elif field == "partial_json":
        with suppress(msgspec.DecodeError):  # `max_tokens` may end the stream inside a tool's input
            block["input"] = msgspec.json.decode("".join(parts))
