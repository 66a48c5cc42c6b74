"""Converts between a Messages reply and the events of a stream."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
lazy import httpx2
lazy from anthropic.lib.streaming._beta_messages import accumulate_event

from sim.codec import Json
from sim.llm.providers.base import split_text


def iter_events(reply: Json) -> Iterator[Json]:
    """Yield the events of a stream that carries `reply`."""
    usage = reply.get("usage") or {}
    stop_fields = {name: reply.get(name) for name in ("stop_reason", "stop_sequence", "stop_details")}
    start = {**reply, **dict.fromkeys(stop_fields), "content": [], "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(reply["content"]):
        empty_block, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty_block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    output_tokens = usage.get("output_tokens") or 0
    yield {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": output_tokens}}
    yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, list[Json]]:
    def build_deltas(delta_type: str, field: str, text: str) -> list[Json]:
        return [{"type": delta_type, field: piece} for piece in split_text(text)]

    match block:
        case {"type": "text", "text": text}:
            return {**block, "text": ""}, build_deltas("text_delta", "text", text)
        case {"type": "thinking", "thinking": thinking}:
            signature = {"type": "signature_delta", "signature": block.get("signature", "")}
            empty_block = {**block, "thinking": "", "signature": ""}
            return empty_block, [*build_deltas("thinking_delta", "thinking", thinking), signature]
        case {"type": "tool_use", "input": arguments}:
            text = msgspec.json.encode(arguments).decode()
            return {**block, "input": {}}, build_deltas("input_json_delta", "partial_json", text)
    return block, []


def assemble_stream(events: Iterable[Json], betas: Iterable[str] = ()) -> Json:
    """Return the reply that the SDK assembles from `events`, under `betas`. Raise `ValueError` if there is none."""
    headers = httpx2.Headers({"anthropic-beta": ",".join(betas)})
    snapshot: Any = None
    buffers: dict[int, bytes] = {}
    event: Any
    for event in events:
        # The reply is billed even if the SDK rejects one of its events, so it must still be stored.
        with suppress(ValueError, LookupError, AttributeError, TypeError, RuntimeError):
            snapshot = accumulate_event(
                event=event, current_snapshot=snapshot, json_bufs=buffers, request_headers=headers
            )
    if snapshot is None:
        raise ValueError("the stream has no message_start event")
    reply: Json = snapshot.to_dict(mode="json", warnings=False)
    return reply
